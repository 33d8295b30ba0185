"""Every command on real files that other programs wrote."""

import hashlib
import json
from pathlib import Path

import pytest
from commands import EVERY_COMMAND, ok, run

import recordfeed as rf


def entries(corpus, *kinds):
    manifest = json.loads((corpus / "manifest.json").read_text())
    found = [entry for entry in manifest if entry["kind"] in kinds and "tf_error" not in entry]
    assert found
    return found


def sha256(path):
    framed = (len(record).to_bytes(8, "little") + record for record in rf.open(path).records())
    return hashlib.sha256(b"".join(framed)).hexdigest()


def check_the_commands_that_look(path, count, *flags):
    shown = min(count, 3)
    assert ok("size", path, *flags).out == f"{count}\n"
    assert ok("index", path, "--json", *flags).json["records"] == count
    assert ok("verify", path, "--deep", "--json", *flags).json["records"] == count
    assert f"record {shown - 1}\n  " in ok("head", path, "-n", 3, *flags).out
    assert len(ok("head", path, "-n", 3, "--json", *flags).rows) == shown
    assert ok("pp", path, "-n", 3, *flags).out.count("\n--------\n\n\n") == shown
    assert ok("schema", path, *flags).out
    assert ok("stats", path, *flags).out.startswith(f"{count:,} record")
    ok("view", path, "-n", 3, "--out", "page.html", *flags)
    assert f"<dd>{count:,}</dd>" in Path("page.html").read_text()


@pytest.mark.parametrize("kind", ["example", "sequence_example", "other"])
def test_every_command_on_every_tfrecord_file(corpus, kind):
    for entry in entries(corpus, kind):
        path, count = corpus / entry["path"], entry["records"]
        check_the_commands_that_look(path, count)
        ok("convert", path, "out@2.gz")
        ok("repair", path, "repaired")
        assert sha256("out@2.gz") == sha256("repaired") == entry["sha256"]
        assert ok("convert", path, "out.parquet", "--json").json["records"] == count
        assert ok("sample", 3, path, "sample", "--json").json["records"] == min(count, 3)
        assert set(rf.open("sample").records()) <= set(rf.open(path).records())


def test_stats_count_what_protobuf_counted(corpus):
    for entry in entries(corpus, "example"):
        found = ok("stats", corpus / entry["path"], "--json").json["features"]
        assert {f["name"]: (f["present"], f["values"]) for f in found if f["present"]} == {
            name: (f["present"], f["values"]) for name, f in entry["features"].items()
        }


@pytest.mark.parametrize("kind", ["parquet", "petastorm"])
def test_every_command_on_every_parquet_file_and_store(corpus, kind):
    own = [{"path": "petastorm-0.13.1", "rows": 60}] if kind == "petastorm" else []
    for entry in entries(corpus, kind) + own:
        path, count = corpus / entry["path"], entry["rows"]
        check_the_commands_that_look(path, count)
        assert ok("convert", path, "out.jsonl", "--json").json["records"] == count
        assert ok("repair", path, "out.parquet", "--json").json["records"] == count
        assert ok("sample", 3, path, "out.parquet", "--json").json["records"] == min(count, 3)


def test_every_command_on_robot_episodes(corpus):
    path = corpus / "octo-rlds"
    check_the_commands_that_look(path, 50)
    check_the_commands_that_look(path, 25, "--split", "val")
    assert Path("page.html").read_text().count('alt="frame ') == 3 * 4 * 10
    ok("convert", path, "out", "--split", "val")
    assert Path("out").read_bytes() == next(path.rglob("*-val.*")).read_bytes()
    assert ok("sample", 3, path, "out.parquet", "--split", "val", "--json").json["records"] == 3


@pytest.mark.parametrize("name", [name for name in EVERY_COMMAND if name != "repair"])
def test_every_command_names_a_git_lfs_pointer(corpus, name):
    path = corpus / "dali-index/coco_dummy/small_coco.tfrecord"
    result = run(name, *EVERY_COMMAND[name]([path], "out"))
    assert result.status == 1
    assert "Git LFS pointer" in result.out + result.err
