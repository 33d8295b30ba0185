import os

import pytest

import recordfeed as rf
from recordfeed.storage.output import Output
from recordfeed.storage.patterns import list_folder
from recordfeed.storage.publish import publish


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_failure_among_the_shards_restores_the_older_ones(tmp_path, monkeypatch):
    rf.write([b"old"] * 3, tmp_path / "out/a@3")
    (tmp_path / "out/a-00001-of-00003").unlink()
    before, replace = contents(tmp_path / "out"), os.replace

    def fail_last(source, target):
        if target.endswith("00002-of-00003"):
            raise OSError("no room")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no room"):
        patch.setattr(os, "replace", fail_last)
        rf.write([b"new"] * 3, tmp_path / "out/a@3")
    assert contents(tmp_path / "out") == before
    rf.write([b"new"] * 3, tmp_path / "out/a@3")
    assert len(contents(tmp_path / "out")) == 3
    assert list(rf.open(tmp_path / "out").records()) == [b"new"] * 3


@pytest.mark.parametrize("replace", [True, False])
def test_a_failure_of_the_last_step_takes_back_remote_files(tmp_path, replace):
    folder = f"memory://publish/{tmp_path.name}"
    for name in (".hidden", "other"):
        Output(f"{folder}/{name}").commit()
    files = {f"{folder}/a": f"{folder}/.hidden", f"{folder}/b": Output(f"{folder}/b")}
    with pytest.raises(ZeroDivisionError):
        publish(files, None, replace, then=lambda: 1 / 0)
    assert [file.path for file in list_folder(folder, None)[0]] == [f"{folder}/other"]
