"""Reads TFRecord files into Arrow, then feeds them shuffled, stops, and resumes on two ranks.

The environment variable DATA names the files. Without it, sample shards are written first.
"""

import itertools
import json
import os
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa

import recordfeed as rf

BATCH = 256


def write_sample(folder: str, count: int = 400_000) -> str:
    rng = np.random.default_rng(0)
    columns = {"id": np.arange(count), "label": rng.integers(10, size=count)}
    columns |= {f"x{i}": rng.random(count, np.float32) for i in range(10)}
    columns["tokens"] = pa.FixedSizeListArray.from_arrays(rng.integers(30_000, size=count * 16), 16)
    written = rf.write(columns, f"{folder}/sample@4.tfrecord")
    print(f"Wrote {written.count:,} records to {len(written.paths)} shards.\n")
    return folder


def read(ds: rf.Dataset) -> None:
    print(ds, f"Columns: {', '.join(ds.schema.names)}", sep="\n")
    start = time.perf_counter()
    count = sum(batch.num_rows for batch in ds.batches(1024))
    seconds = time.perf_counter() - start
    print(f"\nRead {count:,} records into Arrow in {seconds:.2f} s, checksums on: ", end="")
    print(f"{count / seconds:,.0f} a second.")


def stop_and_resume(ds: rf.Dataset) -> None:
    def feed(batch_size: int, rank: int = 0, world_size: int = 1) -> rf.Feed:
        return ds.feed(
            batch_size, shuffle=True, rank=rank, world_size=world_size, tail="keep", output="arrow"
        )

    first = feed(BATCH)
    steps = min(len(first) // 2, 500)
    before = sum(batch.num_rows for batch in itertools.islice(first, steps))
    state = json.dumps(first.state_dict())
    print(f"\nFed {before:,} shuffled records on one rank and stopped. The state:\n{state}")

    ranks = [feed(BATCH // 2, rank, 2) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(json.loads(state))
    after = 0
    for expected, *halves in zip(itertools.islice(feed(BATCH), steps, None), *ranks, strict=True):
        # As text, since NaN does not equal itself.
        joined = pa.concat_batches(halves)
        if not joined.equals(expected) and repr(joined.to_pydict()) != repr(expected.to_pydict()):
            sys.exit("The resumed feed differs from the unbroken one.")
        after += joined.num_rows
    print(f"Resumed on two ranks: the other {after:,} came as in an unbroken run.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ds = rf.open(os.environ.get("DATA") or write_sample(folder))
        read(ds)
        stop_and_resume(ds)


if __name__ == "__main__":
    try:
        main()
    except (rf.Error, OSError) as error:
        sys.exit(str(error))
