"""`verify` beside merely reading the same bytes, and how soon `recordfeed size` ends.

python benchmarks/verify.py [speed] [start]
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import workloads
from harness import CORES, SECONDS, endless, rates, run, steady, table

import recordfeed as rf
from recordfeed.core.options import ReadOptions
from recordfeed.tools.verify import verify

COPIES = 2 * CORES


def bare_read(path: str) -> int:
    buffer, total = bytearray(1 << 20), 0
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(buffer):
            total += count
    return total


def speed_row(name: str) -> list[str]:
    """Both sides go over the same files again and again, on every core."""
    paths = [workloads.path(name)] * COPIES

    def verified() -> Iterator[int]:
        report = verify(paths, ReadOptions())
        assert report.ok and report.records == workloads.SIZES[name][0] * COPIES
        yield sum(file.size for file in report.files)

    with ThreadPoolExecutor(CORES) as pool:
        passes = {"verify": verified, "read": lambda: [sum(pool.map(bare_read, paths))]}
        own, bare = steady({k: endless(v) for k, v in passes.items()}, seconds=SECONDS / 3).values()
    return [name, f"{own / 1e9:.1f}", f"{bare / 1e9:.1f}", f"{own / bare:.0%}"]


def start_rows() -> Iterator[list[str]]:
    def ran(*arguments: str) -> int:
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return 1

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/small.tfrecord"

        def size() -> int:
            rf.write({"id": list(range(1000))}, path)  # a new file each time, so no index helps
            return ran("-m", "recordfeed", "size", path)

        importing = partial(ran, "-c", "import tensorflow")
        found = rates({"recordfeed size": size, "import tensorflow": importing})
    return ([name, f"{1 / rate:.2f}"] for name, rate in found.items())


def speed() -> None:
    rows = map(speed_row, ("tabular", "text", "tokens", "images"))
    table("GB a second, from the page cache", ["workload", "verify", "only reading", "ratio"], rows)


def start() -> None:
    table("A whole process", ["command", "seconds"], start_rows())


if __name__ == "__main__":
    run(speed, start)
