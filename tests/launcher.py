"""Starts scripts as a cluster would, many times over, and pays for their imports only once."""

import faulthandler
import importlib
import multiprocessing
import os
import runpy
import signal
import socket
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

_SECONDS = 120
_ENVIRONMENT = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "ACCELERATE_USE_CPU": "true",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_NUM_CPU_DEVICES": "2",
}


class Ended(NamedTuple):
    codes: list[int]
    output: str


class Launcher:
    """A process that imports some modules, and then forks itself for each rank of each launch."""

    def __init__(self, *modules):
        spawn = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(1, spawn, _load, modules)

    def __call__(self, script, *arguments, processes=1):
        """Run a script to its end. Several processes get the variables that torchrun sets."""
        return self._pool.submit(_launch, [*map(str, (script, *arguments))], processes).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()


def _load(*modules):
    os.environ.update(_ENVIRONMENT)
    for module in modules:
        importlib.import_module(module)


def _launch(command, processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ["MASTER_PORT"] = str(free.getsockname()[1])
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryFile("a+") as output:
        ranks = [
            fork.Process(target=_run, args=(command, rank, processes, output.fileno()))
            for rank in range(processes)
        ]
        for rank in ranks:
            rank.start()
        deadline = time.monotonic() + _SECONDS
        for rank in ranks:
            rank.join(max(0, deadline - time.monotonic()))
            rank.terminate()
            rank.join()
        output.seek(0)
        return Ended([rank.exitcode for rank in ranks], output.read())


def _run(command, rank, processes, output):
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.register(signal.SIGTERM, output, chain=True)  # shows where a rank hung
    if processes > 1:
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(processes))
        os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(processes))
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).parent))
    runpy.run_path(command[0], run_name="__main__")
