"""`Dataset.batches` and `ds[i]`, beside tf.data and the other readers.

python benchmarks/read.py [speed] [peers] [scaling] [rows] [memory]
"""

import itertools
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import apart
import readers
import workloads
from harness import ROOT, Stream, endless, gil_share, machine, peak_memory, rate_text, steady, table

import recordfeed as rf


def ours(name: str, gzip: bool, batch: int = 0, threads: int | None = None) -> Stream:
    ds = rf.open(workloads.path(name, gzip), schema=workloads.arrow_schema(name), threads=threads)
    return endless(lambda: (b.num_rows for b in ds.batches(batch or workloads.batch_size(name))))


def tf_data(name: str, gzip: bool, batch: int = 0) -> Stream:
    dataset = workloads.tf_dataset(name, gzip=gzip, batch=batch, repeat=True)
    key = next(iter(workloads.SCHEMAS[name]))
    return lambda: (b[key].shape[0] for b in dataset)


def speed_rows() -> Iterator[list[str]]:
    for label, case in workloads.CASES.items():
        own, peer = steady({"ours": ours(*case), "tf.data": tf_data(*case)}).values()
        held = gil_share(ours(*case))
        yield [label, rate_text(own), rate_text(peer), f"{own / peer:.1f}x", f"{held:.1%}"]


def peer_rows() -> Iterator[list[str]]:
    for label, (name, gzip) in workloads.CASES.items():
        pythons = dict.fromkeys(readers.READERS, sys.executable)
        pythons["tfx-bsl"] = ROOT / ".venv-tfx/bin/python"
        if gzip:
            del pythons["tfrecord-lite"]  # it reads no gzip
        commands = {each: [pythons[each], readers.__file__, each, label] for each in pythons}
        with apart.started(commands) as peers:
            found = steady({"ours": ours(name, gzip), **peers}, seconds=0.5)
        ratios = {each: f"{found['ours'] / found[each]:.1f}x" for each in peers}
        yield [label, *(ratios.get(each, "-") for each in readers.READERS)]


def scaling_rows() -> Iterator[list[str]]:
    for label, case in workloads.CASES.items():
        contenders = {"1": ours(*case, threads=1), "2": ours(*case, threads=2)}
        contenders |= {"ours": ours(*case, 32), "tf.data": tf_data(*case, 32)}
        one, two, own, peer = steady(contenders, seconds=0.5).values()
        yield [label, rate_text(one), f"{two / one:.2f}x", rate_text(own), f"{own / peer:.1f}x"]


def row_rows() -> Iterator[list[str]]:
    for name in workloads.SIZES:
        ds = rf.open(workloads.path(name))
        numbers = random.Random(0).choices(range(len(ds)), k=100_000)

        def rows(ds: rf.Dataset = ds, numbers: list[int] = numbers) -> Iterator[int]:
            for start in itertools.cycle(range(0, len(numbers), 100)):
                yield len([ds[i] for i in numbers[start : start + 100]])

        yield [name, f"{1e6 / steady({name: rows}, seconds=0.3)[name]:.0f}"]


def memory_rows() -> Iterator[list[str]]:
    for label, (name, gzip) in workloads.CASES.items():
        row, data = [label], Path(workloads.path(name, gzip))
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
    if "speed" in parts:
        header = ["workload", "recordfeed", "tf.data", "ratio", "GIL held"]
        table("Records a second, in batches of 1,024 (images: 64)", header, speed_rows())
    if "peers" in parts:
        table("The lead over other readers", ["workload", *readers.READERS], peer_rows())
    if "scaling" in parts:
        header = ["workload", "one thread", "two to one", "batches of 32", "to tf.data at 32"]
        table("Threads and small batches", header, scaling_rows())
    if "rows" in parts:
        table("ds[i] at random", ["workload", "microseconds"], row_rows())
    if "memory" in parts:
        header = ["workload", "time", "memory", "time at 10x", "memory at 10x"]
        table("A whole process, start-up included", header, memory_rows())


if __name__ == "__main__":
    main(sys.argv[1:] or ["speed", "peers", "scaling", "rows", "memory"])
