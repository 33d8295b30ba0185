"""Fuzzes the index reader for FUZZ_SECONDS."""

import os
import sys
import time
from pathlib import Path

from hypothesis import given, settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from index_fuzz import check_index, mutated_indexes

if __name__ == "__main__":
    run = settings(max_examples=1000, deadline=None)(given(mutated_indexes())(check_index))
    end, rounds = time.monotonic() + int(os.environ.get("FUZZ_SECONDS", 600)), 0
    while time.monotonic() < end:
        run()
        rounds += 1
    print(f"{rounds * 1000:,} indexes, no failure")
