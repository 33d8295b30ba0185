"""Fuzz the reader of Petastorm's pickles for FUZZ_SECONDS (default 600), with Hypothesis."""

import os
import sys
import time
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from pickle_cases import check_read_or_refused, mutated_pickles

ROUND = 1000


@settings(max_examples=ROUND, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(mutated_pickles() | st.binary(max_size=200))
def fuzz(data):
    start = time.process_time()
    check_read_or_refused(data)
    assert time.process_time() - start < 1


if __name__ == "__main__":
    end, rounds = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 600)), 0
    while time.monotonic() < end:
        fuzz()
        rounds += 1
    print(f"pickle reader: {rounds * ROUND} inputs, no failure")
