"""The text indexes of DALI and the `tfrecord` package."""

import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest
from commands import ok, run
from wire import example, frames

import recordfeed as rf
from recordfeed.formats.records import catalog

PAYLOADS = [example({"id": i, "pad": b"x" * (i % 50)}) for i in range(400)]


def lines(payloads):
    found, offset = [], 0
    for payload in payloads:
        found.append(f"{offset} {len(payload) + 16}\n")
        offset += len(payload) + 16
    return found


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for name, payloads in {"a": PAYLOADS[:300], "b": [], "c": PAYLOADS[300:]}.items():
        (tmp_path / f"data/{name}.tfrecord").write_bytes(frames(*payloads))
        (tmp_path / f"data/{name}.tfindex").write_text("".join(lines(payloads)))
    return tmp_path


def test_what_is_written_equals_the_tfrecord_packages(folder):
    # In a process of its own, since that package and TensorFlow register the same protos.
    code = "import sys, tfrecord.tools.tfrecord2idx as tool; tool.create_index(*sys.argv[1:])"
    assert ok("index", "data", "--format", "dali", "-o", "out", "--json").json["records"] == 400
    for name in "bc":
        subprocess.run([sys.executable, "-c", code, f"data/{name}.tfrecord", "theirs"], check=True)
        assert (folder / f"out/{name}.tfrecord.idx").read_text() == (folder / "theirs").read_text()
    ok("index", "data/c.tfrecord", "--format", "dali", "-o", "one.txt")
    assert (folder / "one.txt").read_text() == (folder / "theirs").read_text()


@pytest.mark.parametrize("index", ["data", "data/*.tfindex"])
def test_it_gives_counts_cuts_and_records_with_no_pass_over_the_data(index, monkeypatch):
    monkeypatch.setattr(catalog, "build_index", None)
    monkeypatch.setattr("recordfeed.formats.records.known.EXACT_BYTES", 0)  # as if it were large
    ds = rf.open("data", index=index, schema=pa.schema({"id": pa.int64()}))
    assert (len(ds), ds[299], ds[300]) == (400, {"id": 299}, {"id": 300})
    parts = ds.partitions(4000)
    assert len(parts) > 4 and [record for part in parts for record in part.records()] == PAYLOADS
    batches = ds.feed(64, shuffle="global")
    assert sorted(i for batch in batches for i in batch["id"]) == list(range(400))


def test_the_schema_still_comes_from_the_records():
    ds = rf.open("data/a.tfrecord", index="data/a.tfindex")
    assert ds.to_arrow() == rf.open("data/a.tfrecord").to_arrow()
    assert ds[7] == {"id": 7, "pad": b"x" * 7}


def test_a_remote_file_is_checked_too(folder):
    rf.write(PAYLOADS[:300], "memory://texts/a")
    rf.write(PAYLOADS[:300][::-1], "memory://texts/b")
    assert len(rf.open("memory://texts/a", index="data/a.tfindex")) == 300
    with pytest.raises(rf.StateError, match="no record of"):
        len(rf.open("memory://texts/b", index="data/a.tfindex"))


GOOD = lines(PAYLOADS[:300])
JOINED = f"{GOOD[100].split()[0]} {len(frames(*PAYLOADS[100:102]))}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD[:-1], "it ends at byte"),
        ([], "it ends at byte 0"),
        (GOOD[:5] + GOOD[6:], "do not follow each other"),
        ([*GOOD[:100], JOINED, *GOOD[102:]], f"starts at byte {GOOD[100].split()[0]}"),
        (["0 1 2\n"], "nor lines of"),
        ([*GOOD, "12\n"], "nor lines of"),
        (["0 99999999999999999999999\n"], "nor lines of"),
    ],
)
def test_an_index_that_the_file_does_not_bear_out_is_refused(folder, text, message):
    (folder / "wrong.idx").write_text("".join(text))
    with pytest.raises(rf.StateError, match=message):
        len(rf.open("data/a.tfrecord", index="wrong.idx"))


def test_a_file_with_no_index_is_named():
    os.remove("data/c.tfindex")
    with pytest.raises(rf.StateError, match=r"no text index of its own for c\.tfrecord"):
        len(rf.open("data", index="data"))


def test_verify_finds_a_file_cut_between_records(folder):
    ok("verify", "data", "--index", "data")
    (folder / "data/c.tfrecord").write_bytes(frames(*PAYLOADS[300:-1]))
    result = run("verify", "data", "--index", "data")
    assert result.status == 1 and "does not match data/c.tfrecord" in result.out


def test_none_is_written_for_a_file_that_it_cannot_describe(folder):
    rf.write(PAYLOADS, "packed.gz")
    (folder / "cut").write_bytes(frames(*PAYLOADS)[:-1])
    for name, message in {"packed.gz": "is gzip", "cut": "record 399 at byte"}.items():
        result = run("index", name, "--format", "dali", "-o", "out.idx")
        assert result.status == 1 and message in result.err and not os.path.exists("out.idx")
    shutil.copytree("data", "twin")
    assert "2 files are named" in run("index", "data", "twin", "--format", "dali", "-o", "x").err
    assert run("index", "data", "--format", "dali").status == 2


@pytest.mark.parametrize("name", ["tfrecord/train.idx", "coco_dummy/small_coco_index.idx"])
def test_dalis_own_indexes_are_read(corpus, folder, name):
    index = corpus / "dali-index" / name
    sizes = [int(line.split()[1]) for line in index.read_text().splitlines()]
    rf.write((bytes(size - 16) for size in sizes), "like")
    assert len(rf.open("like", index=index)) == len(sizes)
