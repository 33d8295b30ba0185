"""How much of its speed streaming over HTTP keeps when each request takes 50 ms longer."""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa

import recordfeed as rf

sys.path.insert(0, str(harness.ROOT / "tests"))
from stores import WebServer

ROWS, COLUMNS = 400_000, 40
LAYOUTS = (1, 4, 64)
# Each file is named this many times, so that one iterator lasts for a whole turn.
PASSES = 16


def serve(path, pipe):
    """In a process of its own, so that the servers do not share the reader's GIL."""
    near, far = WebServer(), WebServer()
    far.latency, far.objects = 0.05, near.objects
    for file in Path(path).iterdir():
        near.put(file.name, file.read_bytes())
    pipe.send((near.url, far.url))
    pipe.recv()


def measure(table, shards):
    with tempfile.TemporaryDirectory() as folder:
        rf.write(table, f"{folder}/a@{shards}")
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        ours, theirs = multiprocessing.Pipe()
        server = multiprocessing.get_context("spawn").Process(target=serve, args=(folder, theirs))
        server.start()
        urls = ours.recv()

    def reader(url):
        dataset = rf.open([f"{url}/a@{shards}"] * PASSES, schema=table.schema)
        return harness.endless(lambda: (batch.num_rows for batch in dataset.batches(1024)))

    try:
        streams = {url: reader(url) for url in urls}
        near, far = harness.steady(streams, seconds=harness.SECONDS * 2 / 3).values()
    finally:
        ours.send(None)
        server.join()
    layout = f"{shards * PASSES} x {size / shards / 1e6:.0f} MB"
    return layout, harness.rate_text(near), harness.rate_text(far), f"{far / near:.0%}"


def speed():
    values = np.random.default_rng(0).integers(0, 1 << 20, (COLUMNS, ROWS))
    table = pa.table({f"feature_{i}": column for i, column in enumerate(values)})
    header = ("files", "records/s", "with 50 ms", "kept")
    harness.table("Remote streaming", header, (measure(table, shards) for shards in LAYOUTS))


if __name__ == "__main__":
    harness.run(speed)
