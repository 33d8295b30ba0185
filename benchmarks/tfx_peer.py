"""Times tfx-bsl on one workload. It pins an old pyarrow, so it runs in its own environment."""

import sys
import time

import tensorflow as tf
import workloads
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.coders import example_coder


def main(name: str, compression: str = "") -> None:
    kinds = {"int": schema_pb2.INT, "float": schema_pb2.FLOAT, "bytes": schema_pb2.BYTES}
    schema = schema_pb2.Schema()
    for key, (kind, _) in workloads.SCHEMAS[name].items():
        schema.feature.add(name=key, type=kinds[kind])
    decoder = example_coder.ExamplesToRecordBatchDecoder(schema.SerializeToString())
    records = tf.data.TFRecordDataset(workloads.path(name, bool(compression)), compression)
    batches = records.batch(workloads.batch_size(name)).prefetch(tf.data.AUTOTUNE)
    start = time.perf_counter()
    count = sum(decoder.DecodeBatch(batch).num_rows for batch in batches.as_numpy_iterator())
    assert count == workloads.SIZES[name][0]
    print(count / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
