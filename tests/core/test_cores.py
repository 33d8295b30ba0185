import os

import pytest

from recordfeed.core import cores

LIGHTNING = {"MASTER_ADDR": "127.0.0.1", "LOCAL_RANK": "0", "WORLD_SIZE": "8"}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The usable cores on a host of 64, with this affinity, cgroup and environment."""

    def host(affinity=64, member="0::/job/step", files=(), **variables):
        for name, text in dict(files, member=member).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
        monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "member")
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return cores.usable_cores()

    return host


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, 64),
        ({"affinity": 6}, 6),
        ({"LOCAL_WORLD_SIZE": "8"}, 8),
        ({"affinity": 8, "LOCAL_WORLD_SIZE": "8"}, 8),
        ({"LOCAL_WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}, 16),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "100"}, 1),
        ({"LOCAL_WORLD_SIZE": "0"}, 64),
        (LIGHTNING, 8),
        (LIGHTNING | {"SLURM_STEP_TASKS_PER_NODE": "1"}, 8),
        (LIGHTNING | {"LOCAL_WORLD_SIZE": "1"}, 64),
        (LIGHTNING | {"MASTER_ADDR": "localhost"}, 64),
        ({"files": {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}}, 3),
        ({"files": {"cpu.max": "1600000 100000"}, "LOCAL_WORLD_SIZE": "2"}, 8),
        ({"files": {"job/cpuset.cpus.effective": "0-6,9"}, "LOCAL_WORLD_SIZE": "2"}, 4),
    ],
)
def test_a_process_takes_its_part_of_the_cores(host, given, expected):
    assert host(**given) == expected


@pytest.mark.parametrize(("quota", "expected"), [("400000", 4), ("-1", 64)])
def test_the_quota_of_a_version_1_cgroup_counts(host, quota, expected):
    files = {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    assert host(member="3:cpu,cpuacct:/docker/a", files=files) == expected
