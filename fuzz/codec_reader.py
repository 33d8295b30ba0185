"""Fuzzes the readers of Snappy and LZ4 blocks, Zstandard frames, bzip2 and xz for FUZZ_SECONDS."""

import os
import sys
import time
from pathlib import Path

from hypothesis import given, settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from codec_fuzz import check_file, mutated_files

if __name__ == "__main__":
    run = settings(max_examples=1000, deadline=None)(given(mutated_files())(check_file))
    end, rounds = time.monotonic() + int(os.environ.get("FUZZ_SECONDS", 600)), 0
    while time.monotonic() < end:
        run()
        rounds += 1
    print(f"{rounds * 1000:,} compressed files, no failure")
