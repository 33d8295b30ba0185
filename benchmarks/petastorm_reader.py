"""`compat.petastorm` against the original, on the `bench` store that the original wrote.

Each side runs the same program in its own environment, over endless epochs with every field
decoded. The original uses whichever of its pools is fastest in a trial.
"""

import importlib
import subprocess
import sys
from pathlib import Path

import apart
import harness
import workloads
from petastorm_stores import BENCH_ROWS

ORIGINAL = harness.ROOT / ".venv-petastorm" / "bin" / "python"
OURS = "recordfeed.compat.petastorm"
POOLS = [("thread", harness.CORES), ("dummy", 1), ("process", harness.CORES)]
USES = {
    "rows": "make_reader",
    "tensors": "make_petastorm_dataset, row by row",
    "batches": "make_petastorm_dataset(...).batch(256)",
}
SECONDS = harness.SECONDS * 2 / 3


def serve(package, url, use, pool, workers):
    make_reader = importlib.import_module(package).make_reader
    tf_utils = use != "rows" and importlib.import_module(f"{package}.tf_utils")
    reader = make_reader(url, reader_pool_type=pool, workers_count=int(workers), num_epochs=None)
    items = tf_utils.make_petastorm_dataset(reader) if tf_utils else reader
    if use == "batches":
        apart.serve(len(batch.image) for batch in items.batch(256))
    else:
        apart.serve(1 for _ in items)


def compare(url, use):
    commands = {
        p: apart.command(__file__, "petastorm", url, use, *p, python=ORIGINAL) for p in POOLS
    }
    commands[OURS] = apart.command(__file__, OURS, url, use, "thread", 10)
    with apart.started(commands) as contenders:
        trial = harness.steady({pool: contenders[pool] for pool in POOLS}, 0, SECONDS, rounds=1)
        best = max(trial, key=trial.get)
        theirs, ours = harness.steady({n: contenders[n] for n in (best, OURS)}, 0, SECONDS).values()
    rates = f"{harness.rate_text(theirs)} ({best[0]}, {best[1]})", harness.rate_text(ours)
    return USES[use], *rates, f"{ours / theirs:.1f}x"


def write_store(folder):
    script = Path(__file__).with_name("petastorm_stores.py")
    subprocess.run([ORIGINAL, script, folder, "bench"], check=True, stdout=sys.stderr)


def speed():
    store = workloads.folder("petastorm", write_store) / "bench"
    harness.table(
        f"Rows a second, from a store of {BENCH_ROWS:,}",
        ["Use", "Petastorm (best pool, workers)", "recordfeed", "Ratio"],
        (compare(f"file://{store.absolute()}", use) for use in USES),
    )


if __name__ == "__main__":
    harness.run(speed, serve=serve)
