"""TFRecord under Snappy, LZ4, Zstandard, bzip2 and xz: told, read, written and damaged."""

import lzma
import random
import zlib

import codec_fuzz
import packers
import pytest
import zstandard
from commands import ok, run
from hypothesis import given
from stores import web  # noqa: F401
from wire import example, frames

import recordfeed as rf
from recordfeed import _native
from recordfeed.compat.hadoop import TFRecordFileInputFormat
from recordfeed.storage import compression
from recordfeed.storage.codecs import CODECS

pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
each_codec = pytest.mark.parametrize("codec", packers.MEMBERS)
BLOCKS = ["snappy", "hadoop-snappy", "hadoop-lz4"]

PAYLOADS = [example({"id": n}) for n in range(200, 600)]
PLAIN = frames(*PAYLOADS)
RECORD = len(frames(PAYLOADS[0]))
STRADDLING, ALIGNED = 1500, 50 * RECORD


def skipping(path):
    ds = rf.open(path, on_damage="skip")
    return list(ds.records()), ds.damage


def outside(start, stop):
    """The records that have no byte in this range."""
    return PAYLOADS[: start // RECORD] + PAYLOADS[-(-stop // RECORD) :]


def blanked(member):
    return b"\xee" * len(member)


@each_codec
def test_it_is_told_from_content_and_records_may_straddle_members(put, codec):
    path = put(b"".join(packers.members(codec, PLAIN, STRADDLING)))
    ds = rf.open(path)
    assert list(ds.records()) == list(rf.RecordReader(path)) == PAYLOADS
    assert [ds[n]["id"] for n in (399, 46, 47, 0)] == [599, 246, 247, 200]
    parts = ds.partitions(partition_bytes=1000)
    assert len(parts) > 1 and [each for part in parts for each in part.records()] == PAYLOADS
    assert list(rf.open(path, compression=codec.upper()).records()) == PAYLOADS
    with pytest.raises(rf.FormatError, match=f"make it '{codec}'"):
        len(rf.open(path, compression="gzip", on_damage="skip"))


@each_codec
def test_empty_files_are_empty_and_may_be_joined_with_others(tmp_path, put, codec):
    rf.write([], tmp_path / "empty", compression=codec)
    rf.write(PAYLOADS, tmp_path / "full", compression=codec)
    empty, full = (tmp_path / "empty").read_bytes(), (tmp_path / "full").read_bytes()
    assert len(rf.open(tmp_path / "empty")) == 0
    assert list(rf.open(put(2 * (2 * empty + full) + empty + bytes(999))).records()) == 2 * PAYLOADS


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("zst", "zstd"),
        ("snappy", "hadoop-snappy"),
        ("lz4", "hadoop-lz4"),
        ("bz2", "bzip2"),
        ("xz", "xz"),
    ],
)
def test_a_name_chooses_the_codec(tmp_path, suffix, codec):
    rf.write(PAYLOADS, path := tmp_path / f"a.tfrecord.{suffix}")
    assert path.read_bytes() == CODECS[codec].compress(PLAIN)


@each_codec
def test_compressed_text_is_named_as_text(put, codec):
    with pytest.raises(rf.FormatError, match="seems to be JSON"):
        len(rf.open(put(packers.MEMBERS[codec](b'{"id": 1}\n' * 50))))


@each_codec
def test_it_is_read_from_a_store(web, codec):  # noqa: F811
    ds = rf.open(web.put("a", b"".join(packers.members(codec, PLAIN, STRADDLING))))
    assert list(ds.records()) == PAYLOADS
    feed = ds.feed(100, shuffle=True, window_bytes=4000)
    assert sorted(n for batch in feed for n in batch["id"]) == list(range(200, 600))


@each_codec
def test_opening_fetches_little_more_than_the_first_block(web, codec):  # noqa: F811
    data = frames(*(random.Random(n).randbytes(1000) for n in range(1000)))
    rf.open(web.put("a", b"".join(packers.members(codec, data, 110_000))))
    assert web.sent < 140_000


def test_old_lzma_is_named_and_not_taken_for_lz4(put):
    with pytest.raises(rf.FormatError, match="seems to be in the old format of LZMA"):
        len(rf.open(put(lzma.compress(frames(b"record"), lzma.FORMAT_ALONE))))


def test_zstd_is_written_in_frames_that_end_on_records(tmp_path):
    rf.write(PAYLOADS * 50, path := tmp_path / "a.zst")
    rest, contents = path.read_bytes(), []
    while rest:
        engine = zstandard.ZstdDecompressor().decompressobj()
        contents.append(engine.decompress(rest))
        rest = engine.unused_data
    assert b"".join(contents) == PLAIN * 50
    assert [len(content) % RECORD for content in contents] == [0, 0, 0]


@each_codec
@pytest.mark.parametrize("size", [STRADDLING, ALIGNED])
@pytest.mark.parametrize("hit", [0, 3])
def test_a_lost_member_costs_the_records_that_it_touches(put, codec, size, hit):
    members = packers.members(codec, PLAIN, size)
    members[hit] = blanked(members[hit])
    path, kept = put(b"".join(members)), outside(hit * size, (hit + 1) * size)
    records, (note,) = skipping(path)
    assert records == kept
    assert (note.start, note.index) == (hit * size // RECORD * RECORD, hit * size // RECORD)
    feed = rf.open(path, on_damage="skip").feed(50, shuffle=True, window_bytes=4000)
    fed = [n for batch in feed for n in batch["id"].tolist()]
    assert [PAYLOADS[n - 200] for n in sorted(fed)] == kept
    with pytest.raises(rf.CorruptRecordError, match=f"the {codec} stream breaks"):
        list(rf.open(path).records())


@each_codec
def test_no_flip_repeats_a_record_or_loses_one_in_silence(put, codec):
    first, second, *rest = packers.members(codec, PLAIN, ALIGNED)
    draw = random.Random(0)
    for at in [*range(12), *draw.sample(range(len(second)), 20), len(second) - 1]:
        hit = bytearray(second)
        hit[at] ^= 1 << draw.randrange(8)
        records, damage = skipping(put(first + hit + b"".join(rest)))
        assert len(set(records)) == len(records)
        assert set(outside(ALIGNED, 2 * ALIGNED)) <= set(records) <= set(PAYLOADS)
        assert damage or records == PAYLOADS


@pytest.mark.parametrize("pack", [packers.streamed_zstd, packers.tensorflow_block])
def test_with_no_checksum_a_repeat_is_dropped_only_near_a_record_that_fails(put, pack):
    repeated = frames(*PAYLOADS[:9], PAYLOADS[2])
    assert skipping(put(pack(repeated + PLAIN[9 * RECORD :]))) == (
        [*PAYLOADS[:9], PAYLOADS[2], *PAYLOADS[9:]],
        [],
    )
    records, damage = skipping(put(pack(repeated + PLAIN[9 * RECORD + 5 :])))
    assert records == PAYLOADS[:9] + PAYLOADS[10:]
    assert "repeats an earlier record" in damage[0].reason


def test_a_copy_is_known_as_far_back_as_the_window_reaches(put):
    filler = example({"x": random.Random(0).randbytes(600_000)})
    data = frames(PAYLOADS[0], filler, PAYLOADS[0]) + PLAIN[RECORD + 5 :]
    assert skipping(put(packers.streamed_zstd(data)))[0] == [PAYLOADS[0], filler, *PAYLOADS[2:]]


@each_codec
def test_a_cut_is_reported_and_repair_saves_what_came_before(tmp_path, put, codec):
    *members, last = packers.members(codec, PLAIN[: 4 * STRADDLING], STRADDLING)
    kept = PAYLOADS[: 3 * STRADDLING // RECORD]
    for cut in (3, 5, 9, 20):
        path = put(b"".join(members) + last[:cut])
        records, (note,) = skipping(path)
        assert records == kept and note.index == len(kept)
    assert f"the {codec} data is cut short" in run("verify", path).out
    ok("repair", path, tmp_path / "fixed", "--compression", codec)
    assert list(rf.open(tmp_path / "fixed").records()) == kept


def test_a_long_frame_gives_every_block_before_the_bad_one(put):
    engine = zstandard.ZstdCompressor().compressobj()
    good = engine.compress(PLAIN) + engine.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    assert skipping(put(good + b"\xee" * 99))[0] == PAYLOADS


@each_codec
def test_damage_after_indexing_shifts_no_later_record(tmp_path, put, codec):
    members = packers.members(codec, PLAIN, ALIGNED)
    members[0] = packers.MEMBERS[codec](
        frames(example({"id": 0, "x": random.Random(0).randbytes(1100)}))
    )
    members.append(members[0])  # the index knows a file by its first and last kilobyte
    ok("index", put(b"".join(members)), "--out", tmp_path / "index")
    members[3] = blanked(members[3])
    ds = rf.open(put(b"".join(members)), index=tmp_path / "index", on_damage="skip")
    (batch,) = ds.select(["id"]).feed(352)
    assert batch["id"][batch["_valid"]].tolist() == [0, *range(250, 350), *range(400, 600), 0]


def test_a_block_that_gives_nothing_falls_inside_a_split(put):
    members = packers.members("snappy", PLAIN, ALIGNED)
    members[3] = blanked(members[3])
    conf = {
        "mapreduce.input.fileinputformat.inputdir": str(put(b"".join(members))),
        "mapreduce.input.fileinputformat.split.maxsize": 100,
    }
    hadoop = TFRecordFileInputFormat()
    with pytest.raises(rf.CorruptRecordError, match="record 150"):
        for split in hadoop.get_splits(conf):
            list(hadoop.create_record_reader(split, conf))


def test_a_plain_file_with_a_bad_start_is_not_taken_for_its_payloads(put):
    payloads = [packers.MEMBERS["bzip2"](frames(each)) for each in PAYLOADS[:20]]
    assert skipping(put(b"\xee" * 12 + frames(*payloads)[12:]))[0] == payloads[1:]


@pytest.mark.parametrize("codec", ["hadoop-snappy", "hadoop-lz4", "xz"])
def test_a_member_that_went_blank_is_not_taken_for_empty_ones(put, codec):
    first, second = packers.members(codec, PLAIN, 4 * ALIGNED)
    assert skipping(put(first + bytes(8) + second)) == (PAYLOADS, [])
    assert len(skipping(put(first + bytes(512) + second))[1]) == 1


def wide_xz():
    data = bytearray(lzma.compress(PLAIN, preset=0))
    data[16] = 38  # a dictionary of 2 GiB
    data[20:24] = zlib.crc32(data[12:20]).to_bytes(4, "little")
    return data


@pytest.mark.parametrize(
    ("codec", "claim", "reason"),
    [
        ("zstd", packers.streamed_zstd(PLAIN, window_log=30), "over the limit of 128 MiB"),
        ("xz", bytes(wide_xz()), "over the limit of 128 MiB"),
        ("snappy", b"\0\0\0\x20\xff\xff\xff\xff\x03" + PLAIN[:27], "not snappy data"),
        ("hadoop-lz4", b"\x7f\0\0\0\0\0\0\x20" + PLAIN[:32], "LZ4 is corrupt"),
        ("hadoop-snappy", b"\x7f\0\0\0\x70\0\0\0\xff\xff\xff\xff\x06" + PLAIN[:27], "cut short"),
    ],
)
def test_a_claimed_size_takes_no_memory(put, monkeypatch, codec, claim, reason):
    path, allocate, sizes = put(packers.MEMBERS[codec](PLAIN) + claim), _native.allocate, []
    monkeypatch.setattr(_native, "allocate", lambda size: sizes.append(size) or allocate(size))
    records, (note,) = skipping(path)
    assert records == PAYLOADS and reason in note.reason
    assert max(sizes) <= 4 << 20


@pytest.mark.parametrize("codec", [*BLOCKS, "zstd"])
def test_blocks_that_are_unpacked_side_by_side_give_the_same(put, monkeypatch, codec):
    monkeypatch.setattr(compression, "_BYTES_PER_THREAD", 1000)
    members = packers.members(codec, PLAIN, STRADDLING)
    members[4] = members[4][:12] + blanked(members[4][12:])
    ds = rf.open(put(b"".join(members)), on_damage="skip", threads=3)
    assert list(ds.records()) == outside(4 * STRADDLING, 5 * STRADDLING)
    assert len(ds.damage) == 1


@given(codec_fuzz.mutated_files())
def test_any_damage_reads_the_same_by_every_path(case):
    codec_fuzz.check_file(case)
