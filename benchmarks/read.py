"""`Dataset.batches` and `ds[i]`, beside tf.data and the other readers.

python benchmarks/read.py [speed] [peers] [scaling] [rows] [memory]
"""

import itertools
import random
import sys
from collections.abc import Iterator

import apart
import readers
import workloads
from harness import (
    ROOT,
    SECONDS,
    Stream,
    endless,
    gil_share,
    peak_memory,
    rate_text,
    run,
    steady,
    table,
)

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
        with apart.started(commands) as others:
            found = steady({"ours": ours(name, gzip), **others}, seconds=SECONDS / 3)
        ratios = {each: f"{found['ours'] / found[each]:.1f}x" for each in others}
        yield [label, *(ratios.get(each, "-") for each in readers.READERS)]


def scaling_rows() -> Iterator[list[str]]:
    for label, case in workloads.CASES.items():
        contenders = {"1": ours(*case, threads=1), "2": ours(*case, threads=2)}
        contenders |= {"ours": ours(*case, 32), "tf.data": tf_data(*case, 32)}
        one, two, own, peer = steady(contenders, seconds=SECONDS / 3).values()
        yield [label, rate_text(one), f"{two / one:.2f}x", rate_text(own), f"{own / peer:.1f}x"]


def row_rows() -> Iterator[list[str]]:
    for name in workloads.SIZES:
        ds = rf.open(workloads.path(name))
        numbers = random.Random(0).choices(range(len(ds)), k=100_000)

        def fetch(ds: rf.Dataset = ds, numbers: list[int] = numbers) -> Iterator[int]:
            for start in itertools.cycle(range(0, len(numbers), 100)):
                yield len([ds[i] for i in numbers[start : start + 100]])

        yield [name, f"{1e6 / steady({name: fetch}, seconds=SECONDS / 3)[name]:.0f}"]


def peak(name: str, gzip: bool, copies: int) -> str:
    with workloads.linked([workloads.path(name, gzip)], copies) as folder:
        _, megabytes = peak_memory(
            "import recordfeed as rf, workloads\n"
            f"ds = rf.open({workloads.files(folder)!r}, schema=workloads.arrow_schema({name!r}))\n"
            f"for batch in ds.batches(workloads.batch_size({name!r})): pass"
        )
    return f"{megabytes:.0f}"


def speed() -> None:
    header = ["workload", "recordfeed", "tf.data", "ratio", "GIL held"]
    table("Records a second, in batches of 1,024 (images: 64)", header, speed_rows())


def peers() -> None:
    table("The lead over other readers", ["workload", *readers.READERS], peer_rows())


def scaling() -> None:
    header = ["workload", "one thread", "two to one", "batches of 32", "to tf.data at 32"]
    table("Threads and small batches", header, scaling_rows())


def rows() -> None:
    table("ds[i] at random", ["workload", "microseconds"], row_rows())


def memory() -> None:
    table(
        "Peak megabytes of a process that streams a workload",
        ["workload", "the data", "ten times it"],
        ((label, peak(*case, 1), peak(*case, 10)) for label, case in workloads.CASES.items()),
    )


if __name__ == "__main__":
    run(speed, peers, scaling, rows, memory)
