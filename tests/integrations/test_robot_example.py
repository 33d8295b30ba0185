import json
import runpy
import signal
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from commands import ok

EXAMPLES = Path(__file__).parents[2] / "examples"
JOB = Path(__file__).with_name("trainers") / "robot_job.py"


def test_the_policy_is_killed_on_two_ranks_and_goes_on_alike_on_one(launchers, tmp_path):
    runpy.run_path(str(EXAMPLES / "robot_data.py"))["main"](tmp_path)
    for name in ("arm", "gantry"):
        (tmp_path / f"{name}.json").write_text(ok("stats", tmp_path / name, "--json").out)

    def run(checkpoint, processes, killed_after=0):
        """Each step's global batch, and its loss."""
        (log := tmp_path / "log").write_text("")
        arguments = tmp_path, tmp_path / checkpoint, log, killed_after
        codes, output = launchers["torch"](JOB, *arguments, processes=processes)
        assert (-signal.SIGKILL in codes) if killed_after else (set(codes) == {0}), output
        lines = sorted(map(json.loads, log.read_text().splitlines()))
        steps = [list(ranks) for _, ranks in groupby(lines, lambda line: line[0])]
        batches = [[row for _, _, rows, _ in ranks for row in rows] for ranks in steps]
        return batches, [np.mean([loss for *_, loss in ranks]) for ranks in steps]

    whole, losses = run("whole.pt", 2)
    before, _ = run("broken.pt", 2, killed_after=35)
    after, later_losses = run("broken.pt", 1)
    assert {len(batch) for batch in whole} == {48}
    assert before[:30] + after == whole  # the last checkpoint was that of step 30
    assert later_losses[:5] == pytest.approx(losses[30:35], abs=1e-3)
    # The two robots' units differ 4,000 times, so only normalised actions can be learnt together.
    assert np.mean(later_losses[-10:]) < 0.3 * np.mean(losses[:3])
