"""The first release writes files, an index and states. The present code carries on from them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import released_job as job

import recordfeed as rf

RELEASED = Path(__file__).parents[1] / ".venv-released" / "site"
pytestmark = pytest.mark.filterwarnings("ignore:.*mix poorly")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not RELEASED.exists():
        pytest.skip('no first release: run "make .venv-released/ready" in a clone with history')
    folder = tmp_path_factory.mktemp("released")
    path = os.pathsep.join([str(RELEASED), *sys.path])
    env = os.environ | {"PYTHONPATH": path, "RECORDFEED_CACHE": str(folder / "cache")}
    # -S leaves out the import hook of the editable install, which would find the present code.
    subprocess.run([sys.executable, "-S", job.__file__], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture
def notes(folder, monkeypatch):
    monkeypatch.chdir(folder)
    notes = json.loads(Path("notes.json").read_text())
    assert Path(notes["package"]).is_relative_to(RELEASED)
    return notes


@pytest.mark.parametrize("name", job.FILES)
def test_its_files_hold_the_rows(folder, name):
    assert rf.open(folder / name).to_arrow().to_pylist() == job.ROWS


@pytest.mark.parametrize("cache", ["released", "empty"])
@pytest.mark.parametrize("name", job.READERS)
def test_its_states_resume(notes, name, cache, monkeypatch):
    if cache == "released":
        monkeypatch.setenv("RECORDFEED_CACHE", str(Path("cache").resolve()))
    state, rest = notes[name]["state"], notes[name]["rest"]
    assert len(rest) > 5
    assert job.resume(name, state) == rest
