"""`batches()` against pyarrow's own scanner, both verifying page checksums.

Both keep footers from one epoch to the next, so the last row opens the files anew for each.

    python benchmarks/parquet.py [scan] [feed]
"""

from functools import partial

import harness
import numpy as np
import pyarrow as pa
import pyarrow.dataset as pads
import pyarrow.parquet as pq
import workloads

import recordfeed as rf


def tabular(rows):
    rng = np.random.default_rng(0)
    words = pa.array([f"word{i}" for i in range(500)])
    return pa.table(
        {f"int_{i}": rng.integers(0, 1000, rows) for i in range(15)}
        | {f"float_{i}": rng.random(rows, "float32") for i in range(15)}
        | {f"text_{i}": words.take(rng.integers(0, 500, rows)) for i in range(10)}
    )


def images(rows):
    rng = np.random.default_rng(0)
    return pa.table({"id": np.arange(rows), "image": [rng.bytes(100_000) for _ in range(rows)]})


# The table, its rows, the number of files, the rows in a row group, and the batch size.
CASES = {
    "tabular": (tabular, 400_000, 4, 50_000, 8192),
    "tabular, one huge row group": (tabular, 1_000_000, 1, 1_000_000, 8192),
    "tabular, tiny row groups": (tabular, 50_000, 4, 500, 8192),
    "tabular, tiny files": (tabular, 1000, 200, 1000, 8192),
    "images": (images, 1000, 4, 150, 64),
}
SECONDS = harness.SECONDS / 2


def folder_of(name):
    make, rows, files, group_rows, _ = CASES[name]

    def write(folder):
        table = make(rows)
        for i in range(files):
            pq.write_table(table, folder / f"{i}.parquet", group_rows, write_page_checksum=True)

    return workloads.folder(f"parquet-{make.__name__}-{files}x{rows}-{group_rows}", write)


def ours(folder):
    return rf.open(folder).batches


def scanner(folder):
    options = pads.ParquetFragmentScanOptions(page_checksum_verification=True)
    dataset = pads.dataset(
        folder, format=pads.ParquetFileFormat(default_fragment_scan_options=options)
    )
    return lambda batch_size: dataset.to_batches(batch_size=batch_size)


def epochs(opener, folder, batch_size, reopen):
    batches = opener(folder)
    while True:
        yield from (batch.num_rows for batch in batches(batch_size))
        batches = opener(folder) if reopen else batches


def measure(name, reopen=False):
    _, rows, files, _, batch_size = CASES[name]
    streams = {f: partial(epochs, f, folder_of(name), batch_size, reopen) for f in (ours, scanner)}
    own, peer = harness.steady(streams, rows * files, SECONDS).values()
    share = harness.gil_share(streams[ours], 2 * SECONDS)
    label = f"{name}, opened for each epoch" if reopen else name
    return label, *map(harness.rate_text, (own, peer)), f"{own / peer:.2f}", f"{share:.0%}"


def scan_rows():
    yield from map(measure, CASES)
    yield measure("tabular, tiny files", reopen=True)


def scan():
    header = ["Data", "recordfeed", "pyarrow", "Ratio", "GIL held"]
    harness.table("Rows a second", header, scan_rows())


def feed():
    def stream(dataset):
        return lambda: harness.sizes(dataset.feed(1024, shuffle=True).repeat())

    whole = rf.open(folder_of("tabular"))
    numbers = whole.select(name for name in whole.schema.names if "text" not in name)
    streams = {"the numbers": stream(numbers), "with `str` objects": stream(whole)}
    rows = (
        (name, harness.rate_text(rate), f"{harness.gil_share(streams[name]):.0%}")
        for name, rate in harness.steady(streams).items()
    )
    harness.table("A shuffled feed of tabular", ["Columns", "Rows a second", "GIL held"], rows)


if __name__ == "__main__":
    harness.run(scan, feed)
