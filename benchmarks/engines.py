"""Ray against its own reader, Spark on one and two cores, and planning over 100,000 files.

The engines run whole jobs, so each job's start is timed too, but not the engine's.

    python benchmarks/engines.py [planning] [spark] [ray]
"""

import os
import runpy
import statistics
import tempfile
from functools import wraps
from pathlib import Path

import apart
import harness
import workloads

import recordfeed as rf

# Ray's reader would take far too long over the whole workload, so its rate is taken on a part.
PEER_RECORDS = 2_000
FILES, FILE_BYTES, RANKS = 100_000, 10**9, 1024


def engines():
    """The tests' way to start each engine on loopback. This script has that module's name."""
    return runpy.run_path(str(harness.ROOT / "tests/engines.py"))


def in_scratch(part):
    """Gives a part a temporary folder, which also holds its indexes."""

    @wraps(part)
    def run():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["RECORDFEED_CACHE"] = f"{folder}/cache"
            part(folder)

    return run


@in_scratch
def ray(folder):
    path, total = workloads.path("tabular"), workloads.SIZES["tabular"][0]
    rf.write(rf.open(path)[:PEER_RECORDS], f"{folder}/peer/part@2.tfrecord")  # one for each core
    with engines()["local_ray"](folder):
        from ray.data import read_tfrecords

        from recordfeed.integrations.ray import read

        def drain(dataset):
            batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
            return sum(len(batch) for batch in batches if batch.num_columns == 40)

        def theirs():
            return drain(read_tfrecords(f"{folder}/peer", override_num_blocks=2))

        # The first round starts the workers and imports TensorFlow there.
        assert (theirs(), drain(read(path))) == (PEER_RECORDS, total)
        rates = harness.rates({"ours": lambda: drain(read(path)), "ray": theirs})
    row = [*map(harness.rate_text, rates.values()), f"{rates['ours'] / rates['ray']:.0f}x"]
    header = ["recordfeed", "read_tfrecords", "Ratio"]
    harness.table("Ray, tabular, records a second", header, [row])


@in_scratch
def spark(folder):
    """Each side has a process of its own, held to that many cores, the JVM's own threads too."""
    source, path = Path(workloads.path("tabular")), Path(folder, "large.tfrecord")
    with path.open("wb") as file:
        for _ in range(4):
            file.write(source.read_bytes())
    total = len(rf.open(path))
    commands = {cores: apart.command(__file__, path, cores) for cores in (1, 2)}
    with apart.started(commands) as sides:
        jobs = {cores: lambda side=side: next(side()) for cores, side in sides.items()}
        rates = list(harness.rates(jobs, total).values())
    row = [*map(harness.rate_text, rates), f"{rates[1] / rates[0]:.2f}x"]
    title = f"Spark, one file of {path.stat().st_size / 1e9:.1f} GB, records a second"
    harness.table(title, ["One core", "Two cores", "Ratio"], [row])


def serve_spark(path, cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    from recordfeed.integrations.spark import register

    session = engines()["start_spark"](f"local[{cores}]")
    register(session)
    df = session.read.load(path, "tfrecord")

    def jobs():
        yield (total := df.count())  # this also warms the JVM up
        while True:
            df.write.save(format="noop", mode="overwrite")
            yield total

    apart.serve(jobs())


def make_files(folder):
    """Sparse files, with an index that gives each the entry of a real gigabyte of tabular."""
    from recordfeed.core.options import ReadOptions
    from recordfeed.formats.records.index import FileIndex, write_index
    from recordfeed.formats.records.indexing import _version_of
    from recordfeed.storage.patterns import list_files

    index = rf.open(workloads.path("tabular"))._source.known.index()
    entry = index.entries[0]
    records = entry.records * FILE_BYTES // entry.size
    os.mkdir(f"{folder}/data")
    for number in range(FILES):
        with open(f"{folder}/data/train-{number:06d}-of-{FILES}", "wb") as file:
            file.truncate(FILE_BYTES)
    # Planning reads no marks, so they are left out.
    entry = entry._replace(size=FILE_BYTES, nbytes=FILE_BYTES, records=records)
    entry = entry._replace(marks_bytes=0, marks_crc=0)
    empty = type(index.survey)()
    with open(f"{folder}/index", "wb") as out:
        write_index(
            out.write,
            (
                FileIndex(
                    entry._replace(
                        name=os.path.basename(file.path),
                        version=_version_of(file),
                        content=hash(file.path) % 2**64,
                    ),
                    b"",
                    empty if number else index.survey,
                )
                for number, file in enumerate(list_files(f"{folder}/data", ReadOptions()))
            ),
        )


# All that a rank does before its first read of data: list, load the index, cut and permute the
# strands, and work out which records make its first window.
PLAN = """
import recordfeed as rf
from recordfeed.feed.order import Order, cut_strands
ds = rf.open({folder!r} + "/data", index={folder!r} + "/index")
feed = ds.feed(256, shuffle=True, rank=500, world_size={ranks})
assert len(feed) > 0 and feed.state_dict() and len(ds.files) == {files}
order = Order(cut_strands(ds._source.layout(), 256 << 20), {ranks}, 256 << 20, key=1)
assert len(order.lane(500).window_at(0).records) > 0
"""


@in_scratch
def planning(folder):
    make_files(folder)
    code = PLAN.format(folder=folder, ranks=RANKS, files=FILES)
    rounds = [harness.peak_memory(code) for _ in range(harness.ROUNDS)]
    seconds, megabytes = statistics.median_low(rounds)
    title = f"Planning a shuffled feed: {FILES:,} indexed files of 1 GB, one rank of {RANKS:,}"
    harness.table(title, ["Seconds", "Peak MB"], [[f"{seconds:.1f}", f"{megabytes:.0f}"]])


if __name__ == "__main__":
    harness.run(planning, spark, ray, serve=serve_spark)
