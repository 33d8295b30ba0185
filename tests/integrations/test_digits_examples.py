import re
import subprocess
import sys
from pathlib import Path

import pytest
from torchrun import torchrun

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    subprocess.run([sys.executable, EXAMPLES / "digits_data.py", folder], check=True)
    return folder


def final_accuracy(done):
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split("epoch 7: accuracy")[1])


def test_the_ddp_example_learns(digits, tmp_path):
    done = torchrun(2, EXAMPLES / "digits_torch.py", digits, tmp_path / "checkpoint.pt")
    assert final_accuracy(done) > 0.9


@pytest.mark.parametrize("trainer", ["lightning", "transformers", "accelerate", "jax"])
def test_a_trainers_example_learns_and_resumes(trainer, launchers, digits, tmp_path):
    def run(processes):
        devices = [processes] if trainer == "lightning" else []
        command = [EXAMPLES / f"digits_{trainer}.py", digits, tmp_path / "saved", *devices]
        codes, output = launchers[trainer](*command, processes=processes)
        assert set(codes) == {0}, output
        return dict(re.findall(r"epoch (\d): accuracy ([\d.]+)", output))

    first = run(1 if trainer == "jax" else 2)
    assert float(first["7"]) > 0.9
    again = run(1)
    assert "0" not in again
    if trainer != "lightning":  # its last checkpoint is at the very end
        assert float(again["7"]) == pytest.approx(float(first["7"]), abs=0.01)
