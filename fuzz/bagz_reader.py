"""Fuzzes the Bagz reader for FUZZ_SECONDS."""

import os
import sys
import time
from pathlib import Path

from hypothesis import HealthCheck, given, settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from bagz_fuzz import check_bag, mutated_bags

if __name__ == "__main__":
    rules = settings(max_examples=500, deadline=None, suppress_health_check=list(HealthCheck))
    run = settings(rules, database=None)(given(mutated_bags())(check_bag))
    end, rounds = time.monotonic() + int(os.environ.get("FUZZ_SECONDS", 600)), 0
    while time.monotonic() < end:
        run()
        rounds += 1
    print(f"{rounds * 500:,} Bagz files, no failure")
