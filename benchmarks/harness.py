"""Timing, memory and tables for the benchmarks. Run each as `python benchmarks/<name>.py`."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 5))


def rates(
    contenders: Mapping[str, Callable[[], int]], expected: int | None = None, rounds: int = ROUNDS
) -> dict[str, float]:
    """The median items a second of each function, which returns how many items it delivered.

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


def peak_memory(code: str, python: str = sys.executable) -> tuple[float, float]:
    """Run `code` in a fresh process. Returns its seconds, and its peak resident megabytes."""
    report = "\nprint(*[l.split()[1] for l in open('/proc/self/status') if 'VmHWM' in l])"
    start = time.perf_counter()
    output = subprocess.check_output([python, "-c", code + report], cwd=ROOT / "benchmarks")
    return time.perf_counter() - start, int(output.split()[-1]) * 1024 / 1e6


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
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model or platform.machine()}, Python {platform.python_version()}"
