"""`verify` beside merely reading the same bytes, and how soon `recordfeed size` ends."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import workloads
from harness import machine, rates, table

import recordfeed as rf
from recordfeed.core.options import ReadOptions
from recordfeed.tools.verify import verify

COPIES = 4


def bare_read(paths: list[str]) -> int:
    buffer, total = bytearray(1 << 20), 0
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while count := file.readinto(buffer):
                total += count
    return total


def verified(paths: list[str], records: int, deep: bool) -> int:
    report = verify(paths, ReadOptions(), deep)
    assert report.ok and report.records == records
    return sum(file.size for file in report.files)


def verify_row(name: str, files: int) -> list[object]:
    paths, records = [workloads.path(name)] * files, workloads.SIZES[name][0] * files
    found = rates(
        {
            "read": lambda: bare_read(paths),
            "verify": lambda: verified(paths, records, deep=False),
            "deep": lambda: verified(paths, records, deep=True),
        },
        expected=Path(paths[0]).stat().st_size * files,
    )
    speeds = (f"{rate / 1e9:.2f}" for rate in found.values())
    return [name, files, *speeds, f"{found['verify'] / found['read']:.0%}"]


def start_rows() -> Iterator[list[str]]:
    def ran(*arguments: str) -> int:
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return 1

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/small.tfrecord"

        def size() -> int:
            rf.write({"id": list(range(1000))}, path)  # a new file each time, so no index helps
            return ran("-m", "recordfeed", "size", path)

        found = rates(
            {"recordfeed size": size, "import pyarrow": lambda: ran("-c", "import pyarrow")}
        )
    found |= rates({"import tensorflow": lambda: ran("-c", "import tensorflow")}, rounds=1)
    return ([name, f"{1 / rate:.2f}"] for name, rate in found.items())


def main(parts: list[str]) -> None:
    print(machine())
    if "verify" in parts:
        header = ["workload", "files", "bare read", "verify", "verify --deep", "verify to read"]
        names = ("tabular", "text", "tokens", "images")
        rows = (verify_row(name, files) for name in names for files in (1, COPIES))
        table("GB a second, on plain files in the page cache", header, rows)
    if "start" in parts:
        table("A whole process", ["command", "seconds"], start_rows())


if __name__ == "__main__":
    main(sys.argv[1:] or ["verify", "start"])
