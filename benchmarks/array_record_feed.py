"""A shuffled, decoded feed from ArrayRecord, against Grain, and its memory at ten times the data.

The real array-record writes the files, with a record to a chunk. Both readers check the hashes
and deliver every feature. Grain parses with protobuf, on threads and on processes, and the faster
counts.

    python benchmarks/array_record_feed.py [speed] [memory]
"""

from functools import partial

import apart
import harness
import numpy as np
import workloads

NAMES = "tabular", "images"
CODECS = {"zstd": "zstd:3", "uncompressed": "uncompressed"}
SHARDS = 8


def files(name, codec):
    def write(folder):
        from array_record.python.array_record_module import ArrayRecordWriter

        import recordfeed as rf

        paths = (f"{folder}/data.array_record-{n:05}-of-{SHARDS:05}" for n in range(SHARDS))
        writers = [ArrayRecordWriter(path, f"group_size:1,{CODECS[codec]}") for path in paths]
        for number, record in enumerate(rf.open(workloads.path(name)).records()):
            writers[number % SHARDS].write(record)
        for writer in writers:
            writer.close()

    return workloads.files(workloads.folder(f"array-record-{name}-{codec}", write))


def ours(name, paths, **options):
    import recordfeed as rf

    dataset = rf.open(paths, schema=workloads.arrow_schema(name))
    return harness.sizes(dataset.feed(workloads.batch_size(name), shuffle=True, **options).repeat())


def parse(schema, record):
    features, lists = workloads.example_class().FromString(record).features.feature, workloads.LISTS
    return {key: getattr(features[key], lists[kind]).value[0] for key, (kind, _) in schema.items()}


def columns(schema, rows):
    """Grain's own batching would copy all bytes values into one array of the greatest width."""
    kinds = {"int": np.int64, "float": np.float32, "bytes": object}
    return {key: np.array([row[key] for row in rows], kinds[k]) for key, (k, _) in schema.items()}


def serve(name, codec, pool):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # which Grain's processes need
    workloads.example_class()  # before threads race for it
    schema, threads = workloads.SCHEMAS[name], harness.CORES if pool == "threads" else 0
    dataset = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(files(name, codec)))
    dataset = dataset.seed(0).shuffle().repeat().map(partial(parse, schema))
    dataset = dataset.batch(workloads.batch_size(name), batch_fn=partial(columns, schema))
    dataset = dataset.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
    if pool == "processes":
        workers = grain.MultiprocessingOptions(harness.CORES, per_worker_buffer_size=4)
        dataset = dataset.mp_prefetch(workers)
    apart.serve(harness.sizes(dataset))


def speed():
    def row(name, codec):
        feed = partial(ours, name, files(name, codec))
        commands = {p: apart.command(__file__, name, codec, p) for p in ("threads", "processes")}
        with apart.started(commands) as grains:
            own, *peer = harness.steady({"ours": feed, **grains}, workloads.SIZES[name][0]).values()
        return f"{name}, {codec}", *map(harness.rate_text, (own, *peer)), f"{own / max(peer):.1f}x"

    harness.table(
        "Records a second, shuffled and decoded",
        ["Workload", "recordfeed", "Grain, threads", "Grain, processes", "Ratio"],
        (row(name, codec) for name in NAMES for codec in CODECS),
    )


def memory():
    def peak(name, copies):
        """Over as many batches as one copy has. The windows are small, so that it fills them."""
        steps = workloads.SIZES[name][0] // workloads.batch_size(name)
        with workloads.linked(files(name, "zstd"), copies) as folder:
            _, megabytes = harness.peak_memory(
                "from array_record_feed import ours\n"
                f"feed = ours({name!r}, {workloads.files(folder)!r}, window_bytes=32 << 20)\n"
                f"for _ in zip(range({steps}), feed): pass"
            )
        return f"{megabytes:.0f}"

    harness.table(
        "Peak megabytes of a shuffled feed with a 32 MiB window",
        ["Workload", "The data", "Ten times it"],
        ((name, peak(name, 1), peak(name, 10)) for name in NAMES),
    )


if __name__ == "__main__":
    harness.run(speed, memory, serve=serve)
