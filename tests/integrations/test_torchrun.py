import json
import re
import shutil
from collections import Counter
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


def test_ranks_are_found_late_or_in_a_group_and_check_each_other(tmp_path):
    done = torchrun(2, JOB.with_name("ranks_job.py"), write_shards(tmp_path, [100]))
    assert done.returncode == 0, done.stderr
    one, other = map(json.loads, done.stdout.splitlines())
    assert sorted(one.pop("early") + other.pop("early")) == list(range(100))
    assert one == other
    assert one.pop("group") == list(range(100))
    assert one.pop("rank").startswith("No process feeds rank 1 of 2")
    named = [re.match(r"The feeds disagree on (\w+)", message)[1] for message in one.values()]
    assert named == ["seed", "data", "batch_size", "epoch"]


# Notes the records of each finished step. The first run is killed once step 25 is saved.
WATCH = """
import os, signal, torch, recordfeed as rf

def watched(feed, repeat=rf.Feed.repeat, **options):
    is_first_run = not os.path.exists("last.pt")
    for step, batch in enumerate(repeat(feed, **options), 1):
        yield batch
        with open(f"seen-{os.getpid()}", "a") as seen:
            print(*batch["x"][batch["_valid"]].tolist(), file=seen)
        if is_first_run and step == 25:
            torch.distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

rf.Feed.repeat = watched
"""


def test_the_readmes_loop_trains_three_epochs_though_it_is_killed(tmp_path, monkeypatch):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    data, loop = re.findall(r"(?s)```python\n(.*?)```", readme)[:2]
    monkeypatch.chdir(tmp_path)
    exec(data, {})
    Path("train.py").write_text(WATCH + loop)
    assert "SIGKILL" in torchrun(2, "train.py").stderr
    resumed = torchrun(2, "train.py")
    assert resumed.returncode == 0, resumed.stderr
    seen = Counter(x for path in tmp_path.glob("seen-*") for x in path.read_text().split())
    assert (len(seen), set(seen.values())) == (9_000, {3})
