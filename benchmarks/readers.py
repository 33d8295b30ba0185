"""The other TFRecord readers, each for a process of its own: python readers.py READER WORKLOAD.

tfx-bsl pins an old pyarrow, and `tfrecord` registers TensorFlow's protos again.
"""

import sys

import apart
import harness
import workloads


def tfx_bsl(name, gzip):
    import tensorflow as tf
    from tensorflow_metadata.proto.v0 import schema_pb2
    from tfx_bsl.coders import example_coder

    kinds = {"int": schema_pb2.INT, "float": schema_pb2.FLOAT, "bytes": schema_pb2.BYTES}
    schema = schema_pb2.Schema()
    for key, (kind, _) in workloads.SCHEMAS[name].items():
        schema.feature.add(name=key, type=kinds[kind])
    decoder = example_coder.ExamplesToRecordBatchDecoder(schema.SerializeToString())
    records = tf.data.TFRecordDataset(workloads.path(name, gzip), "GZIP" if gzip else "").repeat()
    batches = records.batch(workloads.batch_size(name)).prefetch(tf.data.AUTOTUNE)
    return (decoder.DecodeBatch(batch).num_rows for batch in batches.as_numpy_iterator())


def tfrecord(name, gzip):
    from tfrecord import tfrecord_loader

    kinds = {k: kind.replace("bytes", "byte") for k, (kind, _) in workloads.SCHEMAS[name].items()}
    arguments = workloads.path(name, gzip), None, kinds, None, None, "gzip" if gzip else None
    return harness.endless(lambda: (1 for _ in tfrecord_loader(*arguments)))()


def tfrecord_lite(name, gzip):
    from tfrecord_lite import tf_record_iterator

    return harness.endless(lambda: (1 for _ in tf_record_iterator(workloads.path(name, gzip))))()


READERS = {"tfx-bsl": tfx_bsl, "tfrecord": tfrecord, "tfrecord-lite": tfrecord_lite}

if __name__ == "__main__":
    apart.serve(READERS[sys.argv[1]](*workloads.CASES[sys.argv[2]]))
