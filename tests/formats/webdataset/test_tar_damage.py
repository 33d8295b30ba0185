"""A damaged tar gives whole samples only, and says what it lost."""

import gzip
import random
import subprocess
import tarfile
import warnings

import pyarrow as pa
import pytest
from commands import ok, run
from stores import web  # noqa: F401
from tar_data import archive, member, members_of, put, samples, shard

import recordfeed as rf
from recordfeed.formats.webdataset.format import _codec_of

pytestmark = pytest.mark.filterwarnings("ignore:.*Skipped")

ROWS = samples(8)
DATA = shard(ROWS)
MEMBER, SAMPLE = 2048, 4096  # a PAX header, its content, a header and the content


def changed(data, at, new=b"?"):
    return data[:at] + new + data[at + len(new) :]


def survivors(path):
    """The samples and the notes, on which a stream, an index and partitions all agree."""
    streamed, indexed = (rf.open(path, on_damage="skip") for _ in range(2))
    rows = list(streamed)
    assert indexed.take(range(len(indexed))).to_pylist() == rows
    assert streamed.damage == indexed.damage
    parts = rf.open(path, on_damage="skip").partitions(5000)
    assert [row for part in parts for row in part] == rows
    return rows, streamed.damage


@pytest.mark.parametrize("at", [5, 512, 1024 + 130])
@pytest.mark.parametrize(("field", "lost"), [(0, [2, 3]), (1, [3, 4])])
def test_a_bad_header_costs_the_samples_on_both_sides_of_it(tmp_path, field, lost, at):
    start = 3 * SAMPLE + field * MEMBER
    path = put(tmp_path / "a.tar", changed(DATA, start + at))
    lost = [3] if field and at < 1024 else lost  # the member's own header is still there
    rows, [note] = survivors(path)
    assert rows == [row for n, row in enumerate(ROWS) if n not in lost]
    assert (note.start, note.end, note.index) == (
        lost[0] * SAMPLE,
        (lost[-1] + 1) * SAMPLE,
        lost[0],
    )
    message = f"record {lost[0]} at byte {note.start} .* header at byte {start + at // 1024 * 1024}"
    with pytest.raises(rf.CorruptRecordError, match=message):
        list(rf.open(path))


@pytest.mark.parametrize("folder", ["k" * 120, "d.x" * 40])  # cut short, one has a dot
def test_a_lost_long_name_leaves_no_half_sample(tmp_path, folder):
    rows = [row | {"__key__": f"{folder}/{row['__key__']}"} for row in ROWS]
    found, _ = survivors(put(tmp_path / "a.tar", changed(shard(rows), 3 * SAMPLE + 5)))
    assert found == rows[:2] + rows[4:]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_cut_is_reported(tmp_path, pack):
    for end in range(256, 2 * SAMPLE, 256):
        rows, [note] = survivors(put(tmp_path / f"{end}.tar", pack(DATA[:end])))
        whole = max(end - 1536, 0) // SAMPLE  # the next sample's first header shows that
        assert (rows, note.start, note.end) == (ROWS[:whole], whole * SAMPLE, end)
        assert "cut short" in note.reason


def test_an_empty_file_among_shards_is_a_cut(tmp_path):
    put(tmp_path / "0.tar", b""), put(tmp_path / "1.tar", DATA)
    rows, [note] = survivors(tmp_path)
    assert (rows, note.path) == (ROWS, str(tmp_path / "0.tar"))


@pytest.mark.parametrize(("name", "pack"), [("a.tar", bytes), ("a.tar.gz", gzip.compress)])
def test_alone_an_empty_file_is_a_cut_and_an_empty_archive_is_sound(tmp_path, name, pack):
    with pytest.raises(rf.CorruptRecordError, match="ends before the archive does"):
        len(rf.open(put(tmp_path / name, b"")))
    assert survivors(put(tmp_path / name, pack(archive([])))) == ([], [])


def test_random_harm_to_the_structure_never_gives_a_wrong_sample(tmp_path):
    rng = random.Random(0)
    for turn in range(25):
        at, size = 512 * rng.randrange(52), rng.choice([1024, 1536, 4096])
        at += MEMBER - at % MEMBER if at % MEMBER > 1024 else 0  # begin in a header
        new = rng.choice([bytes(size), rng.randbytes(size), rng.randbytes(size + 77), b"?"])
        rows, notes = survivors(put(tmp_path / f"{turn}.tar", DATA[:at] + new + DATA[at + size :]))
        assert rows == [row for row in ROWS if row in rows]
        assert len(rows) >= (len(ROWS) - 4 if notes else len(ROWS))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("is_padded", [True, False])  # Go and Rust write the two blocks alone
def test_archives_joined_with_cat_are_read_whole(tmp_path, pack, is_padded):
    groups = [samples(count, 10 * count) for count in (5, 1, 2, 7)]
    shards = [shard(rows)[: None if is_padded else len(rows) * SAMPLE + 1024] for rows in groups]
    shards[3:3] = [archive([])] * is_padded
    path = put(tmp_path / "a.tar", b"".join(map(pack, shards)))
    with pytest.warns(rf.DataWarning, match="several tar archives, of which one ends") as told:
        assert survivors(path) == ([row for rows in groups for row in rows], [])
    assert f"at byte {5 * SAMPLE}." in str(told[0].message)


@pytest.mark.filterwarnings("ignore:.*several tar archives")
def test_a_flaw_before_a_joint_costs_only_its_sample(tmp_path):
    first = archive([*members_of(ROWS), member("00007.CLS")])
    rows, [_] = survivors(put(tmp_path / "a.tar", first + shard(samples(3, 8))))
    assert rows == ROWS[:-1] + samples(3, 8)


@pytest.mark.parametrize("size", [1024, 2048, 4096])
def test_zeros_in_place_of_members_are_never_passed_in_silence(tmp_path, size):
    for at in range(0, 6 * SAMPLE, MEMBER):
        with warnings.catch_warnings(record=True, action="always") as told:
            rows, notes = survivors(put(tmp_path / f"{at}.tar", changed(DATA, at, bytes(size))))
        assert notes or "several tar archives" in str(told[0].message)
        assert not notes or rows == [row for row in ROWS if row in rows]


@pytest.mark.parametrize("blocks", [1, 20, 126, 128, 2048])
def test_what_gnu_tar_pads_or_joins_is_sound(tmp_path, blocks):
    put(tmp_path / "a.txt", b"a")
    subprocess.run(["tar", f"-b{blocks}", "-cf", "a.tar", "a.txt"], cwd=tmp_path, check=True)
    assert survivors(tmp_path / "a.tar") == ([{"__key__": "a", "txt": b"a"}], [])
    later = samples(blocks % 7, 8)
    first, second = put(tmp_path / "b.tar", DATA), put(tmp_path / "c.tar", shard(later))
    subprocess.run(["tar", "--concatenate", "-f", first, second], check=True)
    assert survivors(first) == (ROWS + later, [])


@pytest.mark.parametrize("size", [len(DATA), 3 << 20])
def test_a_download_that_ends_in_zeros_is_reported(tmp_path, size):
    rows, [note] = survivors(put(tmp_path / "a.tar", DATA[: 3 * SAMPLE - 510].ljust(size, b"\0")))
    assert rows == ROWS[:2]
    assert "unfinished download" in note.reason


@pytest.mark.parametrize("at", [0, 3, 7])
@pytest.mark.parametrize("field", ["CLS", "__key__"])
def test_a_field_twice_costs_its_sample(tmp_path, at, field):
    members = members_of(ROWS)
    members.insert(2 * at + 1, member(f"0000{at}.{field}"))
    found, [note] = survivors(put(tmp_path / "a.tar", archive(members)))
    assert found == ROWS[:at] + ROWS[at + 1 :]
    assert f"'0000{at}.{field.lower()}' twice" in note.reason


@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_a_sparse_file_is_refused_and_not_misread(tmp_path, format):
    with open(tmp_path / "a.bin", "wb") as file:
        for hole in range(9):
            file.seek(hole << 16)
            file.write(b"data")
    put(tmp_path / "b.bin", b"b")
    command = ["tar", f"--format={format}", "--hole-detection=raw", "-Scf", "a.tar"]
    subprocess.run([*command, "a.bin", "b.bin"], cwd=tmp_path, check=True)
    rows, [note] = survivors(tmp_path / "a.tar")
    assert rows == [{"__key__": "b", "bin": b"b"}]
    assert "sparse file 'a.bin'" in note.reason


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("name", "size", "type", "reason"),
    [
        ("a.b", 2**31 - 4096, tarfile.REGTYPE, "cut short"),
        ("a.b", 2**50, tarfile.REGTYPE, "passes 2 GiB"),
        ("no-dot", 2**50, tarfile.REGTYPE, "cut short"),
        ("a.b", 2**70, tarfile.REGTYPE, "bad tar header"),
        ("a.b", -1, tarfile.REGTYPE, "bad tar header"),
        ("a.b", 2**30, tarfile.XHDTYPE, "bad PAX or GNU header"),
    ],
)
def test_a_claimed_size_takes_no_memory(tmp_path, monkeypatch, pack, name, size, type, reason):
    header = member(name, size=size, type=type)[0].tobuf(tarfile.GNU_FORMAT)
    sizes, allocate = [], rf._native.allocate
    monkeypatch.setattr(rf._native, "allocate", lambda n: sizes.append(n) or allocate(n))
    _, notes = survivors(put(tmp_path / "a.tar", pack(header + bytes(1 << 20))))
    assert reason in notes[0].reason
    assert max(sizes) < 8 << 20


def test_a_gzip_trailer_that_fails_casts_doubt_on_all(tmp_path):
    packed = gzip.compress(DATA)
    _, [note] = survivors(put(tmp_path / "a.tar.gz", changed(packed, len(packed) - 8, bytes(4))))
    assert "any sample before it may have been changed" in note.reason


def test_reading_goes_on_in_the_next_gzip_member(tmp_path):
    front, back = gzip.compress(DATA[:10_000]), gzip.compress(DATA[10_000:])
    rows, notes = survivors(put(tmp_path / "a.tar.gz", changed(front, 10, b"\xff") + back))
    assert (rows, len(notes)) == (ROWS[3:], 1)


def test_damage_since_indexing_is_told_with_its_place(tmp_path):
    path, index = put(tmp_path / "a.tar", DATA), tmp_path / "a.rfindex"
    ok("index", path, "--out", index)
    put(path, changed(DATA, 3 * SAMPLE + MEMBER))
    ds = rf.open(path, index=index, on_damage="skip")
    assert ds.take([1, 3, 4]).to_pylist() == [ROWS[1], ROWS[4]]
    assert [(note.start, note.index) for note in ds.damage] == [(3 * SAMPLE, 3)]


def test_a_header_that_the_network_changed_is_fetched_again(web):  # noqa: F811
    ds = rf.open(web.put("a.tar", DATA), schema=pa.schema({"cls": pa.binary()}))
    web.flips["a.tar"] = 3 * SAMPLE
    assert [row["cls"] for row in ds] == [row["cls"] for row in ROWS]
    assert not web.flips


@pytest.mark.parametrize(
    ("data", "what"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (pa.compress(DATA, "lz4", asbytes=True), "in the frame format of LZ4"),
    ],
    ids=["pointer", "lz4"],
)
def test_a_file_of_another_kind_is_named(tmp_path, data, what):
    put(tmp_path / "0.tar", data)
    with pytest.raises(rf.FormatError, match=f"seems to be {what}, not a tar archive"):
        next(iter(rf.open(tmp_path)))


def test_verify_finds_it_and_repair_saves_the_rest(tmp_path):
    path, out = put(tmp_path / "a.tar", changed(DATA, 3 * SAMPLE)), tmp_path / "a.tfrecord"
    report = run("verify", path, "--json").json
    assert (report["ok"], report["records"], report["damage"][0]["start"]) == (False, 6, 8192)
    run("repair", path, out)
    assert list(rf.open(out, strings=["__key__"])) == ROWS[:2] + ROWS[4:]


def test_gzip_whose_bytes_sum_to_a_blank_checksum_is_no_tar_header():
    header = member("a.b", size=2**70)[0].tobuf(tarfile.GNU_FORMAT)
    packed = gzip.compress(header + bytes(1 << 20))
    heads = (changed(packed, 4, (1798287000 + n).to_bytes(4, "little")) for n in range(512))
    assert set(map(_codec_of, heads)) == {"gzip"}
