"""Starts a script under the real torchrun, on loopback only."""

import os
import socket
import subprocess
import sys


def torchrun(processes, *script):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=static"]
    place = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.run(
        [*launcher, *place, "--nnodes=1", f"--nproc-per-node={processes}", *map(str, script)],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
