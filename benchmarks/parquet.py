"""`batches()` against pyarrow's own scanner, both verifying page checksums. The target is 0.9."""

import tempfile
from functools import partial

import harness
import numpy as np
import pyarrow as pa
import pyarrow.dataset as pads
import pyarrow.parquet as pq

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


def ours(folder, batch_size):
    return sum(batch.num_rows for batch in rf.open(folder).batches(batch_size))


def scanner(folder, batch_size):
    options = pads.ParquetFragmentScanOptions(page_checksum_verification=True)
    dataset = pads.dataset(
        folder, format=pads.ParquetFileFormat(default_fragment_scan_options=options)
    )
    return sum(batch.num_rows for batch in dataset.to_batches(batch_size=batch_size))


def measure(name):
    make, rows, files, group_rows, batch_size = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        table = make(rows)
        for i in range(files):
            pq.write_table(table, f"{folder}/{i}.parquet", group_rows, write_page_checksum=True)
        contenders = {run.__name__: partial(run, folder, batch_size) for run in (ours, scanner)}
        own, peer = harness.rates(contenders, rows * files).values()
    return name, harness.rate_text(own), harness.rate_text(peer), f"{own / peer:.2f}"


if __name__ == "__main__":
    title = f"Parquet, rows a second ({harness.machine()})"
    harness.table(title, ["Data", "recordfeed", "pyarrow", "Ratio"], map(measure, CASES))
