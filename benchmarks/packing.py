"""Shuffled rows of 4,096 tokens with segment ids and positions, against tf.data and Grain.

The documents have log-normal lengths (median 400, sigma 1) and Zipf-like tokens. Every contender
gives endless int32 batches of 32 rows, from ten links to each file. It runs in a process of its
own, and is timed once its buffers are full.

tf.data has no packer, so it parses in bulk for one written in NumPy; "by hand" is that
packer over a plain feed. Neither can resume. Grain reads uncompressed ArrayRecord, on processes.
Give a number of documents to run on less data.
"""

import math
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import apart
import harness
import numpy as np
import workloads

DOCUMENTS, SHARDS, ROW, BATCH = 200_000, 8, 4_096, 32
COPIES = 10


def generate(folder: Path, documents: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from array_record.python.array_record_module import ArrayRecordWriter

    import recordfeed as rf

    rng = np.random.default_rng(1)
    for shard in range(SHARDS):
        lengths = rng.lognormal(math.log(400), 1, documents // SHARDS).round().clip(1, 65_536)
        offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
        tokens = (128_000 ** rng.random(offsets[-1], np.float32)).astype(np.int32)
        table = pa.table({"tokens": pa.ListArray.from_arrays(offsets, tokens)})
        rf.write(table, folder / f"{shard}.tfrecord")
        rf.write(table, folder / f"{shard}.tfrecord.gz")
        pq.write_table(table, folder / f"{shard}.parquet")
        pq.write_table(table, folder / f"{shard}.small-groups", row_group_size=1_000)
        writer = ArrayRecordWriter(str(folder / f"{shard}.array"), "group_size:1,uncompressed")
        for record in rf.open(folder / f"{shard}.tfrecord").records():
            writer.write(record)
        writer.close()
    for copies in (1, COPIES):
        repeated(folder, copies)


def files(folder, suffix):
    return sorted(map(str, Path(folder).glob(f"*.{suffix}")))


def repeated(folder: Path, copies: int) -> Path:
    """A folder with so many links to each file, since pretraining is one long epoch."""
    if not (many := folder / f"copies-{copies}").exists():
        many.mkdir()
        for suffix in ("tfrecord", "array"):
            for number, path in enumerate(files(folder, suffix) * copies):
                (many / f"{number}.{suffix}").hardlink_to(path)
    return many


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def opened(folder, suffix="tfrecord"):
    import pyarrow as pa

    import recordfeed as rf

    return rf.open(files(folder, suffix), schema=pa.schema({"tokens": pa.list_(pa.int32())}))


def recordfeed(folder, **options):
    packed = opened(folder).pack("tokens", ROW, **options)
    return packed.feed(BATCH, shuffle=True, tail="drop").repeat()


def numpy_packer(chunks):
    """Concatenate and split. A chunk is the tokens and the lengths of many documents."""
    size = BATCH * ROW
    steps, rows = np.tile(np.arange(ROW, dtype=np.int32), BATCH), np.arange(0, size, ROW)
    held, starts = np.empty(0, np.int32), np.empty(0, np.int64)
    for tokens, lengths in chunks:
        starts = np.concatenate([starts, len(held) + np.cumsum(lengths) - lengths])
        held = np.concatenate([held, tokens], dtype=np.int32, casting="unsafe")
        while len(held) >= size:
            inside = np.searchsorted(starts, size)
            begins = np.union1d(starts[:inside], rows)
            sizes = np.diff(begins, append=size)
            ids = np.arange(1, len(begins) + 1) - np.searchsorted(begins, rows)[begins // ROW]
            positions = steps - np.repeat((begins % ROW).astype(np.int32), sizes)
            yield {
                "tokens": held[:size].reshape(-1, ROW),
                "segment_ids": np.repeat(ids.astype(np.int32), sizes).reshape(-1, ROW),
                "positions": positions.reshape(-1, ROW),
            }
            held, starts = held[size:], starts[inside:] - size


def by_hand(folder):
    import recordfeed as rf

    feed = rf.open(files(folder, "tfrecord")).feed(1_024, shuffle=True, window_bytes=32 << 20)
    return numpy_packer((b["tokens"].values, b["tokens"].lengths) for b in feed.repeat())


def tf_data(folder):
    import tensorflow as tf

    def parse(records):
        tokens = tf.io.parse_example(records, {"tokens": tf.io.RaggedFeature(tf.int64)})["tokens"]
        return tokens.values, tokens.row_lengths()

    ds = tf.data.Dataset.from_tensor_slices(files(folder, "tfrecord")).shuffle(SHARDS).repeat()
    ds = ds.interleave(lambda path: tf.data.TFRecordDataset(path, buffer_size=1 << 20), SHARDS)
    ds = ds.shuffle(10_000).batch(1_024).map(parse, tf.data.AUTOTUNE).prefetch(4)
    return numpy_packer(ds.as_numpy_iterator())


def grain(folder):
    import importlib.util
    import runpy

    import grain
    from absl import flags

    # The `tfrecord` package has the Example class without TensorFlow, but would import PyTorch.
    path = str(Path(importlib.util.find_spec("tfrecord").origin).with_name("example_pb2.py"))
    loaded = {}

    def parse(record):
        if not loaded:
            loaded.update(Example=runpy.run_path(path)["Example"])
        tokens = loaded["Example"].FromString(record).features.feature["tokens"]
        return {"tokens": np.asarray(tokens.int64_list.value, np.int32)}

    flags.FLAGS.mark_as_parsed()
    ds = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(files(folder, "array")))
    ds = ds.seed(0).shuffle().repeat().map(parse).to_iter_dataset(grain.ReadOptions(0, 0))
    ds = grain.experimental.ConcatThenSplitIterDataset(ds, length_struct={"tokens": ROW})
    workers = grain.MultiprocessingOptions(len(os.sched_getaffinity(0)), per_worker_buffer_size=4)
    batches = ds.batch(BATCH).mp_prefetch(workers)
    return ({name.removeprefix("tokens_"): b[name] for name in b} for b in batches)


CONTENDERS = {
    "recordfeed": recordfeed,
    "recordfeed, split=False": lambda folder: recordfeed(folder, split=False, overlong="split"),
    "by hand": by_hand,
    "tf.data": tf_data,
    "Grain": grain,
}


def check(batch) -> None:
    tokens, ids, positions = batch["tokens"], batch["segment_ids"], batch["positions"]
    assert all((a.shape, a.dtype) == ((BATCH, ROW), np.int32) for a in (tokens, ids, positions))
    assert ((tokens > 0) == (ids > 0)).all()
    goes_on = (np.diff(ids, prepend=0) == 0) & (ids > 0)
    assert (positions == np.where(goes_on, np.roll(positions, 1, 1) + 1, 0)).all()


def serve(name: str, folder: str) -> None:
    batches = iter(CONTENDERS[name](folder))
    check(next(batches))
    apart.serve(len(batch["tokens"]) for batch in batches)


def speeds(folder: Path) -> None:
    many = repeated(folder, COPIES)
    commands = {name: [sys.executable, __file__, "--serve", name, many] for name in CONTENDERS}
    with apart.started(commands) as contenders:
        medians = harness.steady(contenders)
    ours = medians["recordfeed"]
    rows = [(name, harness.rate_text(r), f"{ours / r:.1f}x") for name, r in medians.items()]
    harness.table(f"Rows of {ROW:,} tokens a second", ["", "Rows", "recordfeed's lead"], rows)


def one_epoch(folder: Path, label: str, suffix: str):
    packed = opened(folder, suffix).pack("tokens", ROW)
    start = time.perf_counter()
    feed = packed.feed(BATCH, shuffle=True)
    planned, before = time.perf_counter(), bytes_read()
    rate = sum(len(batch["tokens"]) for batch in feed) / (time.perf_counter() - planned)
    read = (bytes_read() - before) / sum(map(os.path.getsize, packed.files))
    return label, f"{planned - start:.2f} s", harness.rate_text(rate), f"{read:.2f}x"


def peak(folder: Path, copies: int) -> str:
    """Of the scan and as many batches, whatever the size of the data."""
    packed = f"packing.opened({str(repeated(folder, copies))!r}).pack('tokens', {ROW})"
    batches = f"zip(range(5000), {packed}.feed({BATCH}, shuffle=True).repeat())"
    _, megabytes = harness.peak_memory(f"import packing\nfor _ in {batches}: pass")
    return f"{megabytes:.0f} MB"


def costs(folder: Path):
    whole = opened(folder).pack("tokens", ROW, split=False, overlong="split")
    tokens = sum(np.count_nonzero(batch["segment_ids"]) for batch in whole.feed(BATCH))
    yield "Padding with split=False", f"{1 - tokens / (len(whole) * ROW):.2%}"
    yield "Peak memory", peak(folder, 1)
    yield "Peak memory on ten times the data", peak(folder, COPIES)
    plan = whole._source._plan
    nbytes = plan.documents.nbytes + plan.slots.nbytes + plan.checksums.nbytes
    yield "The plan for 10^12 tokens", f"{nbytes / tokens * 1e6:.0f} MB"


def main(documents: int = DOCUMENTS) -> None:
    print(harness.machine())
    warnings.filterwarnings("ignore", ".*mix poorly")
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["RECORDFEED_CACHE"] = f"{temporary}/cache"
        folder = workloads.folder(f"packing-{documents}", lambda at: generate(at, documents))
        formats = {
            "TFRecord": "tfrecord",
            "gzip": "tfrecord.gz",
            "Parquet, a row group a file": "parquet",
            "Parquet, 1,000 documents a row group": "small-groups",
        }
        harness.table(
            "The first shuffled epoch",
            ["", "Index and plan", "Rows a second", "Bytes read against the data"],
            (one_epoch(folder, *each) for each in formats.items()),
        )
        speeds(folder)
        harness.table("Other costs", ["", ""], costs(folder))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        main(*map(int, sys.argv[1:]))
