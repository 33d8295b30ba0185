"""`tfrutil` prints what PolyAI's script printed."""

import os
import pty
import subprocess
import sys
from functools import partial

import commands
import fsspec.config
import pytest
from stores import gcs  # noqa: F401
from wire import example, frames

import recordfeed as rf
from recordfeed.compat.tfrutil import main

ok = partial(commands.ok, program=main)
run = partial(commands.run, program=main)

TALK = example(
    {"id": b"k", "response": b"r", "context/1": b"c1", "context": b"c", "context/0": b"c0"}
)
PRINTED = (
    "Example 0\n--------\n[Context]:\n\tc\n[Response]:\n\tr\n"
    "\nExtra Contexts:\n\t[context/1]:\n\t\tc1\n\t[context/0]:\n\t\tc0\n"
    "\nOther features:\n\t[id]:\n\t\tk\n--------\n\n\n"
)


@pytest.fixture
def file(tmp_path):
    def write(*payloads):
        (tmp_path / "in").write_bytes(frames(*payloads))
        return tmp_path / "in"

    return write


def test_pp_lays_a_conversation_out(file):
    assert ok("pp", file(TALK)) == (0, PRINTED, "")
    assert commands.ok("pp", file(TALK)).out == PRINTED


def test_pp_keeps_the_originals_rules(file):
    context = "é😀\n[bold]\t\r\x85".encode()
    features = {"context": [context, b"second"], "response": b"", "context/1": b"past a gap"}
    assert ok("pp", file(TALK, example(features))).out == PRINTED + (
        "Example 1\n--------\n[Context]:\n\té😀\\n [bold]\t\r\x85\n[Response]:\n\t\n--------\n\n\n"
    )


def test_pp_orders_many_contexts_by_number(file):
    turns = {f"context/{n}": b"t" for n in range(12)}
    lines = ok("pp", file(example({"context": b"c", "response": b"r", **turns}))).out.splitlines()
    assert [line for line in lines if "/" in line] == [f"\t[{n}]:" for n in reversed(turns)]


def test_pp_prints_what_the_original_failed_on(file):
    path = file(example({"context": b"c", "response": b"r", "n": [1, 2]}), example({"x": 0.5}))
    printed = ok("pp", path).out
    assert "Other features:\n\t[n]:\n\t\t[1, 2]\n" in printed
    assert "Example 1\n--------\n[x]:\n\t0.5\n" in printed


def test_pp_spells_out_control_codes_on_a_terminal(file):
    path = file(example({"context": b"\x1b[2J\r", "response": "\x9b".encode()}))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "recordfeed.compat.tfrutil", "pp", path]
    subprocess.run(command, stdout=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(4096)
    assert b"\t\\x1b[2J\\r\r\n[Response]:\r\n\t\\x9b\r\n" in shown


def test_size_prints_the_count_alone(file):
    assert ok("size", file(*[TALK] * 1234)) == (0, "1234\n", "")


def test_a_short_sample_is_all_there_is_with_a_warning(file, tmp_path):
    out = tmp_path / "out"
    assert ok("sample", 5, file(TALK, b"other"), out) == (
        0,
        f"Wrote 2 examples to {out}.\n",
        "Not enough examples to sample from. Found 2 but requested 5.\n",
    )
    assert sorted(rf.open(out).records()) == sorted([TALK, b"other"])


def test_usage_exits_with_2_and_failure_with_1(file, tmp_path):
    assert run("size").status == run("sample", "many", file(), "out").status == 2
    assert run("size", tmp_path / "absent").status == 1
    assert run("sample", 1, tmp_path / "absent-*", tmp_path / "out").status == 1


def test_all_three_work_on_google_cloud_storage(gcs, monkeypatch):  # noqa: F811
    monkeypatch.setitem(fsspec.config.conf, "gcs", gcs.options)  # as FSSPEC_GCS would
    url = gcs.put("train-0", frames(TALK))
    gcs.put("train-1", frames(TALK, TALK, TALK))
    assert ok("size", url).out == "1\n"
    assert ok("pp", url).out == PRINTED
    ok("sample", 2, f"{gcs.url}/train-*", f"{gcs.url}/small")
    assert gcs.get("small") == frames(TALK, TALK)


def test_sample_replaces_its_earlier_output_but_not_a_shard(tmp_path):
    rf.write([TALK] * 9, tmp_path / "sample1000")
    for count in (5, 3):
        ok("sample", count, tmp_path / "sample1000", tmp_path / "sample5")
    assert len(rf.open(tmp_path / "sample5")) == 3
    rf.write([TALK] * 8, tmp_path / "train@2")
    first, last = sorted(tmp_path.glob("train-*"))  # what the shell makes of the pattern
    assert "Give OUT last" in run("sample", 1, first, last).err
    assert len(rf.open(last)) == 4
