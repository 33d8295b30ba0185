import shutil
from pathlib import Path

import torch
from feed_data import write_shards
from torchrun import torchrun

JOB = Path(__file__).with_name("counting_job.py")


def times_trained(checkpoint):
    return torch.load(checkpoint)["counts"]["weight"].flatten().round().int().tolist()


def test_a_killed_job_resumes_as_one_process_and_as_three(tmp_path):
    data = write_shards(tmp_path / "data", [400, 0, 3, 600])
    killed = torchrun(2, JOB, data, tmp_path / "killed.pt", 13)
    assert killed.returncode != 0
    assert "SIGKILL" in killed.stderr
    assert sorted(times_trained(tmp_path / "killed.pt")) == [0] * 683 + [1] * 320

    for processes in (1, 3):
        checkpoint = shutil.copy(tmp_path / "killed.pt", tmp_path / f"{processes}.pt")
        resumed = torchrun(processes, JOB, data, checkpoint, 0)
        assert resumed.returncode == 0, resumed.stderr
        assert times_trained(checkpoint) == [1] * 1_003
