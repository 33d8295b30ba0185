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


def test_the_jax_example_learns(digits):
    command = [sys.executable, EXAMPLES / "digits_jax.py", digits]
    assert final_accuracy(subprocess.run(command, capture_output=True, text=True)) > 0.9
