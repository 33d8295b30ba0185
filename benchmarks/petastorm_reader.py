"""`compat.petastorm` against the original, on the `bench` store that the original wrote.

Each side runs the same program in its own environment. The time covers opening the reader and
one epoch, with every field decoded. The original's thread pool sometimes ends early with no error;
such a run is repeated.

    python benchmarks/petastorm_reader.py [STORE]
"""

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import harness
from petastorm_stores import BENCH_ROWS

ORIGINAL = harness.ROOT / ".venv-petastorm" / "bin" / "python"
OURS = "recordfeed.compat.petastorm"
POOLS = [("thread", 10), ("thread", 2), ("dummy", 1), ("process", 2)]
USES = {
    "rows": "make_reader",
    "tensors": "make_petastorm_dataset, row by row",
    "batches": "make_petastorm_dataset(...).batch(256)",
}
TARGETS = {"rows": 5, "tensors": 3, "batches": 3}
ROUNDS = min(harness.ROUNDS, 3)  # the original needs up to half a minute for each


def measure(package, url, use, pool, workers):
    """Rows a second over one epoch; this runs in the package's own process."""
    make_reader = importlib.import_module(package).make_reader
    tf_utils = use != "rows" and importlib.import_module(f"{package}.tf_utils")
    for _ in range(5):
        start = time.perf_counter()
        with make_reader(url, reader_pool_type=pool, workers_count=workers) as reader:
            items = tf_utils.make_petastorm_dataset(reader) if tf_utils else reader
            if use == "batches":
                count = sum(len(batch.image) for batch in items.batch(256))
            else:
                count = sum(1 for _ in items)
        if count == BENCH_ROWS:
            return count / (time.perf_counter() - start)
        if package == OURS:
            break
    raise AssertionError(f"{package} delivered {count} rows, not {BENCH_ROWS}")


def rate(package, url, use, pool="thread", workers=10):
    python = sys.executable if package == OURS else ORIGINAL
    command = [python, __file__, "--measure", package, url, use, pool, str(workers)]
    return float(subprocess.check_output(command).split()[-1])


def best_pool(url, use):
    found = {}
    for pool in POOLS:
        try:
            found[pool] = rate("petastorm", url, use, *pool)
        except subprocess.CalledProcessError:  # its processes get only 20 seconds to start
            print(f"Petastorm's pool {pool} failed, and is left out of {USES[use]}.", flush=True)
    return max(found, key=found.get)


def compare(url, use):
    best = best_pool(url, use)
    rounds = [(rate("petastorm", url, use, *best), rate(OURS, url, use)) for _ in range(ROUNDS)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    rates = f"{harness.rate_text(theirs)} ({best[0]}, {best[1]})", harness.rate_text(ours)
    return USES[use], *rates, f"{ours / theirs:.1f}x", f"{TARGETS[use]}x"


def main(store=None):
    with tempfile.TemporaryDirectory() as folder:
        if store is None:
            script = Path(__file__).with_name("petastorm_stores.py")
            subprocess.run([ORIGINAL, script, folder, "bench"], check=True, stdout=sys.stderr)
        url = f"file://{Path(store or f'{folder}/bench').absolute()}"
        harness.table(
            f"Petastorm store of {BENCH_ROWS:,} rows, in rows a second ({harness.machine()})",
            ["Use", "Petastorm (best pool, workers)", "recordfeed", "Ratio", "Target"],
            (compare(url, use) for use in USES),
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        warnings.simplefilter("ignore")
        print(measure(*sys.argv[2:6], int(sys.argv[6])))
    else:
        main(*sys.argv[1:])
