"""The shuffled feed from compressed TFRecord: speed against tf.data on its gzip, and memory.

python benchmarks/codec_feed.py [speed] [memory]
"""

import harness
import workloads

import recordfeed as rf

NAMES = ("tabular", "text")
CODECS = ("snappy", "hadoop-snappy", "zstd")
BATCH = 1024


def path(name, codec):
    """TensorFlow writes its own Snappy, in which records straddle the blocks."""

    def write(folder):
        if codec == "snappy":
            import tensorflow as tf

            records = tf.data.TFRecordDataset(workloads.path(name))
            tf.data.experimental.TFRecordWriter(str(folder / "data"), "SNAPPY").write(records)
        else:
            rf.write(rf.open(workloads.path(name)).records(), folder / "data", compression=codec)

    return workloads.folder(f"{name}-{codec}", write) / "data"


def ours(name, codec):
    ds = rf.open(path(name, codec))
    return lambda: harness.sizes(ds.feed(BATCH, shuffle=True).repeat())


def tf_data(name):
    batches = workloads.tf_dataset(name, gzip=True, shuffle=10_000, repeat=True)
    return lambda: harness.sizes(batches.as_numpy_iterator())


def speed():
    def row(name):
        contenders = {"tf.data": tf_data(name)} | {codec: ours(name, codec) for codec in CODECS}
        peer, *own = harness.steady(contenders, workloads.SIZES[name][0]).values()
        cells = (f"{harness.rate_text(rate)} ({rate / peer:.1f}x)" for rate in own)
        return name, harness.rate_text(peer), *cells

    harness.table(
        "Records a second, shuffled and decoded to NumPy",
        ["workload", "tf.data, gzip", *CODECS],
        map(row, NAMES),
    )


def memory():
    def peak(codec, copies):
        with workloads.linked([path("tabular", codec)], copies) as folder:
            len(rf.open(paths := workloads.files(folder)))  # makes the index
            _, megabytes = harness.peak_memory(
                "import recordfeed as rf\n"
                f"feed = rf.open({paths!r}).feed({BATCH}, shuffle=True, window_bytes=64 << 20)\n"
                f"for batch in feed.repeat({10 // copies}): pass"
            )
        return f"{megabytes:.0f}"

    harness.table(
        "Peak megabytes of a shuffled feed with a 64 MiB window",
        ["codec", "the tabular file", "ten times the data"],
        ((codec, peak(codec, 1), peak(codec, 10)) for codec in ("snappy", "zstd")),
    )


if __name__ == "__main__":
    harness.run(speed, memory)
