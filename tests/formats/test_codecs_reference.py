"""TensorFlow and Hadoop's codec classes write what we read, and read what we write."""

import random
from itertools import pairwise
from pathlib import Path

import pytest
from wire import example, frames

import recordfeed as rf
from recordfeed.compat.hadoop import TFRecordFileOutputFormat

NOISE = random.Random(0).randbytes
SMALL = [example({"id": n, "x": NOISE(n % 90)}) for n in range(9000)]
# One that is longer than a block, and does not shrink, lies in the middle and at the end.
PAYLOADS = [*SMALL[:5000], example({"x": NOISE(600_000)}), *SMALL[5000:], NOISE(300_000)]
CODECS = {"SnappyCodec": ".snappy", "Lz4Codec": ".lz4", "BZip2Codec": ".bz2"}


@pytest.mark.parametrize("payloads", [PAYLOADS, []], ids=["full", "empty"])
def test_tensorflow_both_ways(tmp_path, payloads):
    import tensorflow as tf

    from recordfeed.compat.tensorflow import tf_record_iterator
    from recordfeed.compat.torch_xla import TfRecordReader

    theirs, ours = str(tmp_path / "theirs"), str(tmp_path / "ours")
    records = tf.data.Dataset.from_tensor_slices(tf.constant(payloads, tf.string))
    tf.data.experimental.TFRecordWriter(theirs, "SNAPPY").write(records)
    assert list(rf.open(theirs).records()) == list(tf_record_iterator(theirs)) == payloads
    assert list(iter(TfRecordReader(theirs, "SNAPPY").read_record, None)) == payloads
    rf.write(payloads, ours, compression="SNAPPY")
    batches = tf.data.TFRecordDataset(ours, "SNAPPY").batch(1 << 14).as_numpy_iterator()
    assert [each for batch in batches for each in batch] == payloads


@pytest.fixture(scope="module")
def java():
    import pyspark
    from py4j.java_gateway import JavaGateway

    jars = Path(pyspark.__file__).with_name("jars")
    gateway = JavaGateway.launch_gateway(
        jarpath=str(next(jars.glob("py4j*"))),
        classpath=str(jars / "*"),
        javaopts=["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"],
        die_on_exit=True,
        enable_auth=True,
    )
    yield gateway.jvm
    gateway.shutdown()


@pytest.mark.parametrize("payloads", [PAYLOADS, []], ids=["full", "empty"])
@pytest.mark.parametrize("name", CODECS)
def test_hadoop_both_ways(tmp_path, java, name, payloads):
    hadoop = java.org.apache.hadoop
    codec = getattr(hadoop.io.compress, name)()
    codec.setConf(hadoop.conf.Configuration(False))
    stream = codec.createOutputStream(java.java.io.FileOutputStream(str(tmp_path / "theirs")))
    plain = frames(*payloads)
    cuts = [0, 100_001, 200_002, 300_003, len(plain)]  # the last write makes a block of pieces
    for start, stop in pairwise(cuts):
        stream.write(plain[start:stop])
    stream.close()
    assert list(rf.open(tmp_path / "theirs").records()) == payloads

    settings = {
        "outputdir": tmp_path,
        "compress": True,
        "compress.codec": codec.getClass().getName(),
    }
    conf = {f"mapreduce.output.fileoutputformat.{key}": value for key, value in settings.items()}
    with TFRecordFileOutputFormat().get_record_writer(conf) as writer:
        for payload in payloads:
            writer.write(payload)
    ours = java.java.io.FileInputStream(str(tmp_path / f"part-r-00000{CODECS[name]}"))
    stream = codec.createInputStream(java.java.io.BufferedInputStream(ours))
    stream.transferTo(java.java.io.FileOutputStream(str(tmp_path / "plain")))
    assert (tmp_path / "plain").read_bytes() == plain
