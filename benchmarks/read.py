"""`Dataset.batches` beside tf.data and the other readers.

python benchmarks/read.py [peers] [scaling] [memory]
"""

import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import workloads
from harness import ROOT, machine, peak_memory, rate_text, rates, table

import recordfeed as rf

CASES = [(name, False) for name in workloads.SIZES] + [("tabular", True)]
TFX_PYTHON = ROOT / ".venv-tfx/bin/python"
# The readers that go a record at a time are timed on this share of the file.
SLOW_SHARE = 10


def label(name: str, gzip: bool) -> str:
    return f"{name}, gzip" if gzip else name


def ours(name: str, gzip: bool, batch: int = 0, threads: int | None = None) -> Callable[[], int]:
    path, schema = workloads.path(name, gzip), workloads.arrow_schema(name)

    def run() -> int:
        batches = rf.open(path, schema=schema, threads=threads).batches
        return sum(b.num_rows for b in batches(batch or workloads.batch_size(name)))

    return run


def tf_data(name: str, gzip: bool, batch: int = 0) -> Callable[[], int]:
    dataset = workloads.tf_dataset(name, gzip=gzip, batch=batch)
    key = next(iter(workloads.SCHEMAS[name]))
    return lambda: sum(b[key].shape[0] for b in dataset)


def bare_read(name: str, gzip: bool) -> Callable[[], int]:
    """One thread that reads the stored bytes into one buffer, and does nothing with them."""

    def run() -> int:
        buffer = bytearray(1 << 20)
        with open(workloads.path(name, gzip), "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
        return workloads.SIZES[name][0]

    return run


def slow_peers(name: str, gzip: bool) -> dict[str, float]:
    """Run this in a process with no TensorFlow, whose protos `tfrecord` registers again."""
    import tfrecord
    import tfrecord_lite

    path, most = workloads.path(name, gzip), workloads.SIZES[name][0] // SLOW_SHARE
    kinds = {k: kind.replace("bytes", "byte") for k, (kind, _) in workloads.SCHEMAS[name].items()}

    def count(records: Iterable[object]) -> int:
        return sum(1 for _ in islice(records, most))

    codec = "gzip" if gzip else None
    peers = {
        "tfrecord": lambda: count(tfrecord.tfrecord_loader(path, None, kinds, None, None, codec))
    }
    if not gzip:  # it reads no gzip
        peers["tfrecord-lite"] = lambda: count(tfrecord_lite.tf_record_iterator(path))
    return rates(peers, rounds=1)


def peer_rows() -> Iterator[list[str]]:
    for name, gzip in CASES:
        contenders = {"us": ours(name, gzip), "tf": tf_data(name, gzip)}
        found = rates(contenders | {"read": bare_read(name, gzip)}, workloads.SIZES[name][0])
        with multiprocessing.get_context("spawn").Pool(1) as apart:
            found |= apart.apply(slow_peers, (name, gzip))
        command = [TFX_PYTHON, ROOT / "benchmarks/tfx_peer.py", name, "GZIP" if gzip else ""]
        found["tfx"] = float(subprocess.run(command, capture_output=True, check=True).stdout)
        peers = [found.get(peer) for peer in ("us", "tf", "tfx", "tfrecord", "tfrecord-lite")]
        yield [
            label(name, gzip),
            *(rate_text(rate) if rate else "-" for rate in peers),
            f"{found['us'] / found['tf']:.1f}x",
            f"{found['us'] / found['read']:.0%}",
        ]


def scaling_rows() -> Iterator[list[str]]:
    for name, gzip in CASES:
        records = workloads.SIZES[name][0]
        threads = rates({n: ours(name, gzip, threads=int(n)) for n in "12"}, records, rounds=9)
        small = rates({"us": ours(name, gzip, 32), "tf": tf_data(name, gzip, 32)}, records, 3)
        yield [
            label(name, gzip),
            rate_text(threads["1"]),
            f"{threads['2'] / threads['1']:.2f}x",
            rate_text(small["us"]),
            f"{small['us'] / small['tf']:.1f}x",
        ]


def memory_rows() -> Iterator[list[str]]:
    for name, gzip in CASES:
        row, data = [label(name, gzip)], Path(workloads.path(name, gzip))
        with tempfile.NamedTemporaryFile(dir=workloads.DATA) as large:
            for _ in range(10):
                large.write(data.read_bytes())
            large.flush()
            for path in (str(data), large.name):
                seconds, megabytes = peak_memory(
                    "import recordfeed as rf, workloads\n"
                    f"ds = rf.open({path!r}, schema=workloads.arrow_schema({name!r}))\n"
                    f"for batch in ds.batches(workloads.batch_size({name!r})): pass"
                )
                row += [f"{seconds:.2f} s", f"{megabytes:.0f} MB"]
        yield row


def main(parts: list[str]) -> None:
    print(machine())
    if "peers" in parts:
        peers = ["recordfeed", "tf.data", "tfx-bsl", "tfrecord", "tfrecord-lite"]
        header = ["workload", *peers, "to tf.data", "of a bare read"]
        table("Records a second, in batches of 1,024 (images: 64)", header, peer_rows())
    if "scaling" in parts:
        header = ["workload", "one thread", "two to one", "batches of 32", "to tf.data at 32"]
        table("Threads and small batches", header, scaling_rows())
    if "memory" in parts:
        header = ["workload", "time", "memory", "time at 10x", "memory at 10x"]
        table("A whole process, start-up included", header, memory_rows())


if __name__ == "__main__":
    main(sys.argv[1:] or ["peers", "scaling", "memory"])
