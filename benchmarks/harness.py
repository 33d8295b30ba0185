"""Timing, memory and tables for the benchmarks. Run each as `python benchmarks/<name>.py`."""

import ctypes
import functools
import itertools
import os
import platform
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 5))
SECONDS = float(os.environ.get("BENCH_SECONDS", 1.5))

# Starts an endless stream, which gives the number of items in each of its batches.
Stream = Callable[[], Iterator[int]]


def steady(
    contenders: Mapping[str, Stream], epoch: int = 0, seconds: float = SECONDS, rounds: int = ROUNDS
) -> dict[str, float]:
    """The median items a second of each stream, in mid-flow, so that no start or end is timed.

    The contenders take turns within each round. Each turn starts a new stream, since one that
    stood idle would have read ahead for free. It runs untimed for a third of `seconds`, and is then
    timed for at least `seconds`. One that gets through an `epoch` of items in that time is timed
    over whole epochs.
    """
    found: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, start in contenders.items():
            stream = start()
            next(stream)
            _timed(stream, seconds / 3, 0)
            found[name].append(_timed(stream, seconds, epoch))
            del stream
    return {name: statistics.median(values) for name, values in found.items()}


def _timed(stream: Iterator[int], seconds: float, epoch: int) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += next(stream)
    if 0 < epoch <= count:
        whole = -(-count // epoch) * epoch
        while count < whole:
            count += next(stream)
    return count / (time.perf_counter() - start)


def endless(one_pass: Callable[[], Iterable[int]]) -> Stream:
    """A stream of pass after pass, for a reader that has no way to repeat."""
    return lambda: (count for _ in itertools.count() for count in one_pass())


def sizes(batches: Iterable[Mapping[str, Sized]]) -> Iterator[int]:
    return (len(next(iter(batch.values()))) for batch in batches)


def gil_share(start: Stream, seconds: float = 2 * SECONDS) -> float:
    """The share of a stream's CPU time in which the running thread holds the GIL.

    Its inverse is the most cores that one process can keep busy.
    """
    sampler, stream = _gil_sampler(), start()
    _timed(stream, seconds / 6, 0)
    sampler.start()
    _timed(stream, seconds, 0)
    return sampler.stop()


@functools.cache
def _gil_sampler() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built, headers = f"{folder}/gil.so", sysconfig.get_path("include")
        source = Path(__file__).with_name("gil.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-I", headers, source, "-o", built], check=True)
        sampler = ctypes.CDLL(built)
    sampler.stop.restype = ctypes.c_double
    return sampler


def rates(
    contenders: Mapping[str, Callable[[], int]], expected: int | None = None, rounds: int = ROUNDS
) -> dict[str, float]:
    """The median items a second of jobs that run once, and return how many items they delivered.

    The contenders take turns within each round, so that a slow spell falls on all of them.
    """
    found: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            count = run()
            found[name].append(count / (time.perf_counter() - start))
            if expected is not None and count != expected:
                raise AssertionError(f"{name} delivered {count} items, not {expected}")
    return {name: statistics.median(values) for name, values in found.items()}


def peak_memory(code: str) -> tuple[float, float]:
    """Run `code` in a fresh process. Returns its seconds, and its peak resident megabytes."""
    report = "\nprint(*[l.split()[1] for l in open('/proc/self/status') if 'VmHWM' in l])"
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code + report], cwd=ROOT / "benchmarks")
    return time.perf_counter() - start, int(output.split()[-1]) * 1024 / 1e6


def bytes_read() -> int:
    """By this process so far, from the page cache too."""
    return int(Path("/proc/self/io").read_text().split()[1])


def rate_text(rate: float) -> str:
    if rate >= 1e6:
        return f"{rate / 1e6:.2f}M"
    return f"{rate / 1e3:.{0 if rate >= 1e5 else 1}f}k" if rate >= 1e3 else f"{rate:.0f}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in lines if "model name" in line), "")
    return f"{CORES} cores of {model or platform.machine()}, Python {platform.python_version()}"


def run(*parts: Callable[[], None], serve: Callable[..., None] | None = None) -> None:
    """Run the parts that the command line names, or all. `serve` answers an `apart.command`."""
    named, chosen = {part.__name__: part for part in parts}, sys.argv[1:]
    if serve and chosen[:1] == ["--serve"]:
        return serve(*chosen[1:])
    if unknown := set(chosen) - set(named):
        sys.exit(f"There is no part {min(unknown)!r}. Choose from {', '.join(named)}.")
    print(machine(), flush=True)
    for name in chosen or named:
        named[name]()
