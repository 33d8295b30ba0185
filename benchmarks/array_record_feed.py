"""A shuffled, decoded feed from ArrayRecord, against Grain, and its memory at ten times the data.

The real array-record writes the files, with a record to a chunk. Both readers check the hashes
and deliver every feature. Grain parses with protobuf, on threads and on processes, and the faster
counts.
"""

import os
import runpy
import shutil
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import workloads
from harness import ROUNDS, SECONDS, machine, peak_memory, rate_text, steady, table

import recordfeed as rf

CODECS = {"zstd": "zstd:3", "none": "uncompressed"}
FOLDER = workloads.DATA / "array_record"
SHARDS = 8


def files(name, codec):
    from array_record.python.array_record_module import ArrayRecordWriter

    paths = [FOLDER / f"{name}-{codec}.array_record-{n:05}-of-{SHARDS:05}" for n in range(SHARDS)]
    if not paths[-1].exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        writers = [ArrayRecordWriter(f"{p}.part", f"group_size:1,{CODECS[codec]}") for p in paths]
        for number, record in enumerate(rf.open(workloads.path(name)).records()):
            writers[number % SHARDS].write(record)
        for writer, path in zip(writers, paths, strict=True):
            writer.close()
            os.rename(f"{path}.part", path)
    return list(map(str, paths))


def ours(name, paths):
    dataset = rf.open(paths, schema=workloads.arrow_schema(name))
    feed = dataset.feed(workloads.batch_size(name), shuffle=True)
    return (len(next(iter(batch.values()))) for batch in feed.repeat())


@cache
def example_class():
    """The `tfrecord` package has it without TensorFlow, but importing that would bring PyTorch."""
    return runpy.run_path(str(Path(find_spec("tfrecord").origin).with_name("example_pb2.py")))[
        "Example"
    ]


def parse(schema, record):
    features = example_class().FromString(record).features.feature
    lists = {"int": "int64_list", "float": "float_list", "bytes": "bytes_list"}
    return {key: getattr(features[key], lists[kind]).value[0] for key, (kind, _) in schema.items()}


def columns(schema, rows):
    """Grain's own batching would copy all bytes values into one array of the greatest width."""
    kinds = {"int": np.int64, "float": np.float32, "bytes": object}
    return {key: np.array([row[key] for row in rows], kinds[k]) for key, (k, _) in schema.items()}


def grain(name, paths, processes):
    import grain

    schema = workloads.SCHEMAS[name]
    example_class()  # before threads race for it
    dataset = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths))
    dataset = dataset.seed(0).shuffle().repeat().map(partial(parse, schema))
    dataset = dataset.batch(workloads.batch_size(name), batch_fn=partial(columns, schema))
    cores = len(os.sched_getaffinity(0))
    threads = 0 if processes else cores
    dataset = dataset.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
    if processes:
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(cores, per_worker_buffer_size=4))
    return (len(next(iter(batch.values()))) for batch in dataset)


def speed_row(name, codec):
    paths = files(name, codec)
    contenders = {
        "ours": partial(ours, name, paths),
        "threads": partial(grain, name, paths, False),
        "processes": partial(grain, name, paths, True),
    }
    found = steady(contenders, workloads.SIZES[name][0], min(SECONDS, 1), min(ROUNDS, 3))
    ratio = found["ours"] / max(found["threads"], found["processes"])
    return name, codec, *map(rate_text, found.values()), f"{ratio:.1f}x"


def memory_row(name, copies):
    """The copies are links to the same files. Windows are small, so that one copy fills them."""
    (folder := FOLDER / "copies").mkdir()
    try:
        for number, path in enumerate(files(name, "zstd") * copies):
            os.link(path, folder / f"{number}.array_record")
        code = f"""
import itertools, recordfeed as rf, workloads
dataset = rf.open({str(folder)!r}, schema=workloads.arrow_schema({name!r}))
feed = dataset.feed(workloads.batch_size({name!r}), shuffle=True, window_bytes=32 << 20)
for _ in itertools.islice(feed, len(feed) // {copies}): pass"""
        size = sum(path.stat().st_size for path in folder.iterdir())
        return name, f"{size / 1e9:.1f}", f"{peak_memory(code)[1]:.0f}"
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # which Grain's processes need
    names = "tabular", "images"
    table(
        f"Records a second, on {machine()}",
        ["Records", "Codec", "recordfeed", "Grain, threads", "Grain, processes", "Ratio"],
        (speed_row(name, codec) for name in names for codec in CODECS),
    )
    table(
        "Peak memory of a shuffled feed",
        ["Records", "GB stored", "MB"],
        (memory_row(name, copies) for name in names for copies in (1, 10)),
    )
