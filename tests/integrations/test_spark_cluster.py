"""Spark with executors in processes of their own, which needs a driver process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import recordfeed as rf

HERE = Path(__file__).parent


def test_a_task_that_fails_once_leaves_no_duplicate_and_no_partial_file(tmp_path):
    rf.write({"id": np.arange(200_000)}, tmp_path / "in")
    done = subprocess.run(
        [sys.executable, HERE / "flaky_spark_job.py", tmp_path],
        # Executors work under SPARK_HOME unless they are told otherwise.
        env=os.environ | {"PYTHONPATH": str(HERE.parent), "SPARK_WORKER_DIR": str(tmp_path / "w")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    assert (tmp_path / "partial").exists(), "the first attempt had begun its file"
    assert [name[:10] for name in sorted(os.listdir(tmp_path / "out"))] == [
        "_SUCCESS",
        "part-00000",
        "part-00001",
    ]
    assert np.array_equal(rf.open(tmp_path / "out").to_arrow()["id"], np.arange(200_000))
