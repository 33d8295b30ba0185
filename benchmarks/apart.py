"""Contenders that each need a process of their own, as streams for `harness.steady`.

A process starts once, since importing a framework and filling a shuffle buffer take far longer
than a turn. It is frozen between its turns, so it takes no CPU time and reads nothing ahead.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_REPORT_SECONDS = 0.01


def command(script, *arguments, python=sys.executable):
    """What makes a script's `harness.run` call its `serve` with these arguments, as strings."""
    return [python, script, "--serve", *arguments]


def serve(counts):
    """In a contender's process: run an endless stream. Its first batch is not timed."""
    next(counts)
    os.killpg(0, signal.SIGSTOP)
    pipe, total = int(os.environ["BENCH_PIPE"]), 0
    reported = time.perf_counter()
    for count in counts:
        total += count
        if time.perf_counter() - reported > _REPORT_SECONDS:
            os.write(pipe, f"{total}\n".encode())
            reported, total = time.perf_counter(), 0


class Contender:
    """Call it for its stream. It has a process group, so that its workers freeze with it."""

    def __init__(self, arguments):
        ours, theirs = os.pipe()
        self._process = subprocess.Popen(
            list(map(str, arguments)),
            stdin=subprocess.DEVNULL,
            # Petastorm warns for each row group, and Grain's workers when they are ended.
            env={**os.environ, "BENCH_PIPE": str(theirs), "PYTHONWARNINGS": "ignore"},
            pass_fds=[theirs],
            process_group=0,
        )
        os.close(theirs)
        self._reports = os.fdopen(ours)

    def __call__(self):
        os.killpg(self._process.pid, signal.SIGCONT)
        try:
            yield from map(int, self._reports)
            raise RuntimeError(f"{self._process.args} ended.")
        finally:
            os.killpg(self._process.pid, signal.SIGSTOP)

    @property
    def peak_megabytes(self):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def wait_until_ready(self):
        found = os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if found.si_code != os.CLD_STOPPED:
            raise RuntimeError(f"{self._process.args} ended before its first batch.")

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGTERM)
            os.killpg(self._process.pid, signal.SIGCONT)
        self._process.wait()
        self._reports.close()


@contextmanager
def started(commands):
    """A contender for each named command, which must call `serve`."""
    with ExitStack() as stack:
        contenders = {}
        for name, arguments in commands.items():
            contenders[name] = Contender(arguments)
            stack.callback(contenders[name].close)
        for contender in contenders.values():
            contender.wait_until_ready()
        yield contenders
