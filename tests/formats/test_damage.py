"""Each test breaks one thing, then asserts which records survive and what is reported."""

import gzip
import pickle
import random
import zlib
from itertools import accumulate

import pytest
from wire import example, frames, header

import recordfeed as rf
from recordfeed.formats.records import content

pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")

PAYLOADS = [example({"id": i, "text": b"x" * (i * 7 % 11)}) for i in range(6)]
PLAIN = frames(*PAYLOADS)
BOUNDS = [0, *accumulate(len(payload) + 16 for payload in PAYLOADS)]
MEMBERS = [gzip.compress(frames(*PAYLOADS[i : i + 2]), mtime=0) for i in (0, 2, 4)]
MEMBER_BOUNDS = [0, *accumulate(map(len, MEMBERS))]


def flipped(data, at, bits=0x10):
    return data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :]


def until_error(records):
    good = []
    with pytest.raises(rf.CorruptRecordError) as caught:
        for record in records:
            good.append(record)
    return good, caught.value


def skipping(path, **options):
    ds = rf.open(path, on_damage="skip", **options)
    return list(ds.records()), [(note.start, note.end) for note in ds.damage]


def record_at(offset):
    return sum(bound <= offset for bound in BOUNDS) - 1


@pytest.mark.parametrize("bits", [0x01, 0x80, 0xFF])
def test_any_flipped_byte_of_a_plain_file_costs_that_record_alone(put, bits):
    for at in range(len(PLAIN)):
        path, hit = put(flipped(PLAIN, at, bits)), record_at(at)
        good, error = until_error(rf.open(path).records())
        assert good == PAYLOADS[:hit]
        assert (error.path, error.offset, error.index) == (str(path), BOUNDS[hit], hit)
        assert f"{path}: record {hit} at byte {BOUNDS[hit]} " in str(error)
        others = PAYLOADS[:hit] + PAYLOADS[hit + 1 :]
        assert skipping(path) == (others, [(BOUNDS[hit], BOUNDS[hit + 1])])


def test_any_cut_inside_a_plain_record_is_reported(put):
    for at in range(len(PLAIN)):
        path, hit = put(PLAIN[:at]), record_at(at)
        if at in BOUNDS:
            assert list(rf.open(path).records()) == PAYLOADS[:hit]
            continue
        good, error = until_error(rf.open(path).records())
        assert (good, error.offset, "cut short" in error.reason) == (
            PAYLOADS[:hit],
            BOUNDS[hit],
            True,
        )
        assert skipping(path) == (PAYLOADS[:hit], [(BOUNDS[hit], at)])


def inflatable(data):
    """What the reference zlib gets out of one member before it ends or fails."""
    inflater, out = zlib.decompressobj(47), b""
    try:
        for byte in data:
            out += inflater.decompress(bytes([byte]))
    except zlib.error:
        pass
    return out


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_any_cut_in_a_compressed_stream_is_reported_after_every_whole_record(put, compress):
    packed = compress(PLAIN)
    for at in range(1, len(packed)):
        path, held = put(packed[:at]), len(inflatable(packed[:at]))
        good, error = until_error(rf.open(path).records())
        assert (good, error.offset) == (PAYLOADS[: record_at(held)], BOUNDS[record_at(held)])
        if at > 1:  # one byte does not show that it is compressed
            assert skipping(path) == (good, [(error.offset, held)])


def test_any_flipped_byte_of_a_gzip_file_costs_at_most_its_member(put):
    packed = b"".join(MEMBERS)
    for at in range(len(packed)):
        member = sum(bound <= at for bound in MEMBER_BOUNDS) - 1
        data = flipped(packed, at)
        broken = data[MEMBER_BOUNDS[member] : MEMBER_BOUNDS[member + 1]]
        own = [p for p in PAYLOADS[2 * member : 2 * member + 2] if frames(p) in inflatable(broken)]
        path = put(data)
        records, notes = skipping(path)
        assert records == PAYLOADS[: 2 * member] + own + PAYLOADS[2 * member + 2 :], at
        try:
            gzip.decompress(data)
        except (OSError, EOFError, zlib.error):
            _, error = until_error(rf.open(path).records())
            assert BOUNDS[2 * member] <= error.offset == notes[0][0] <= BOUNDS[2 * member + 2]
        else:  # a time stamp, or another byte that nothing depends on
            assert notes == []
        ds = rf.open(path, on_damage="skip")
        assert list(ds[:].records()) == records, at


@pytest.mark.parametrize("junk", [b"\0", bytes(64), b"junk after the end", bytes(64) + b"x"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_bytes_after_the_last_record_are_reported_unless_they_pad_a_stream(put, compress, junk):
    ds = rf.open(put(compress(PLAIN) + junk))
    if compress is not bytes and not any(junk):
        assert (list(ds.records()), len(ds)) == (PAYLOADS, 6)
        return
    good, error = until_error(ds.records())
    assert (good, error.offset) == (PAYLOADS, len(PLAIN))


def test_header_hit_in_a_record_that_holds_frames_gives_none_of_them(put):
    payloads = [b"first", PLAIN, b"last"]
    for at in range(21, 21 + 12):
        assert skipping(put(flipped(frames(*payloads), at))) == (
            [b"first", b"last"],
            [(21, 21 + 16 + len(PLAIN))],
        )


@pytest.mark.parametrize("first_read", [16, 50, 1 << 17])
def test_records_appended_after_a_cut_one_survive(put, monkeypatch, first_read):
    monkeypatch.setattr(content, "_FIRST_READ", first_read)
    monkeypatch.setattr(content, "_LARGEST_READ", first_read)
    for at in range(1, 116):
        ds = rf.open(put(PLAIN + frames(b"y" * 100)[:at] + PLAIN), on_damage="skip")
        if 116 - at in BOUNDS:  # its claim ends on a header by chance, so it seems one bad payload
            assert list(ds.records()) == PAYLOADS + PAYLOADS[BOUNDS.index(116 - at) :]
            assert [(n.start, n.end) for n in ds.damage] == [(len(PLAIN), len(PLAIN) + 116)]
            continue
        assert list(ds.records()) == PAYLOADS * 2
        assert [(n.start, n.end) for n in ds.damage] == [(len(PLAIN), len(PLAIN) + at)]
        assert "found by search" in ds.damage[0].reason


def test_random_file_among_good_ones_is_one_note(put):
    paths = [put(PLAIN), put(random.Random(0).randbytes(3_000_000)), put(PLAIN)]
    ds = rf.open(paths, on_damage="skip")
    assert ds.to_arrow()["id"].to_pylist() == [*range(6)] * 2
    assert [(n.path, n.start, n.end) for n in ds.damage] == [(str(paths[1]), 0, 3_000_000)]
    with pytest.raises(rf.FormatError, match=paths[1].name):
        list(rf.open(paths).records())


def test_file_of_good_headers_with_long_claims_is_not_read_once_for_each(put, monkeypatch):
    checked, holds = [], rf._native.payload_holds
    monkeypatch.setattr(
        rf._native, "payload_holds", lambda *args: checked.append(args[2]) or holds(*args)
    )
    data = header(600_000) * 100_000
    assert skipping(put(data + PLAIN))[0] == PAYLOADS
    assert sum(checked) < 100 * len(data)


@pytest.mark.parametrize("length", [2**31, 2**40, 2**62, 2**64 - 1])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_absurd_length_is_refused_before_memory_is_taken(put, monkeypatch, length, compress):
    sizes, allocate = [], rf._native.allocate
    monkeypatch.setattr(rf._native, "allocate", lambda n: sizes.append(n) or allocate(n))
    path = put(compress(PLAIN + header(length) + bytes(5_000_000)))
    good, error = until_error(row["id"] for row in rf.open(path))
    assert (good, error.offset) == ([*range(6)], len(PLAIN))
    assert f"{length:,}" in str(error)
    assert max(sizes) < 9 << 20  # one read


def test_good_records_come_first_in_a_short_batch(put):
    batches, error = until_error(rf.open(put(flipped(PLAIN, BOUNDS[5] + 14))).batches(3))
    assert [batch["id"].to_pylist() for batch in batches] == [[0, 1, 2], [3, 4]]
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.path, copy.offset, copy.index) == (str(error), error.path, BOUNDS[5], 5)


@pytest.mark.parametrize("at", [BOUNDS[1] + 2, BOUNDS[1] + 14])
def test_every_way_of_reading_skips_or_raises(put, at):
    path, kept = put(flipped(PLAIN, at)), [0, 2, 3, 4, 5]
    ways = [
        lambda ds: [i for batch in ds.batches(2) for i in batch["id"].to_pylist()],
        lambda ds: ds.to_arrow()["id"].to_pylist(),
        lambda ds: [row["id"] for row in ds],
        lambda ds: ds.take(range(len(ds)))["id"].to_pylist(),
        lambda ds: [row["id"] for row in ds.__getitems__(range(len(ds)))],
        lambda ds: [i for batch in ds.feed(2) for i in batch["id"][batch["_valid"]]],
    ]
    for way in ways:
        ds = rf.open(path, on_damage="skip")
        with pytest.warns(rf.DataWarning, match=f"record 1 at byte {BOUNDS[1]}"):
            assert way(ds) == way(ds) == kept
        assert [(note.start, note.end) for note in ds.damage] == [(BOUNDS[1], BOUNDS[2])]
        for options in ({}, {"on_damage": "skip", "max_damage": 0}):
            with pytest.raises(rf.CorruptRecordError):
                way(rf.open(path, **options))
    assert [b.num_rows for b in rf.open(path, on_damage="skip").batches(2)] == [2, 2, 1]


def test_max_damage_allows_that_many_notes(put):
    path = put(flipped(flipped(PLAIN, BOUNDS[1] + 14), BOUNDS[4] + 14))
    assert len(skipping(path, max_damage=2)[0]) == 4
    good, error = until_error(rf.open(path, on_damage="skip", max_damage=1).records())
    assert (good, error.index) == ([PAYLOADS[i] for i in (0, 2, 3)], 4)


def test_payload_that_is_no_example_among_examples_is_damage(put):
    path = put(frames(*PAYLOADS[:3], b"\xff\xff", *PAYLOADS[3:]))
    good, error = until_error(row["id"] for row in rf.open(path))
    assert (good, error.index) == ([0, 1, 2], 3)
    assert rf.open(path, on_damage="skip").to_arrow()["id"].to_pylist() == [*range(6)]


def test_header_hit_after_indexing_costs_that_record_alone(put, tmp_path):
    from recordfeed.tools.index import index as write_index

    payloads = [example({"id": i}) for i in range(100, 120)] * 10
    size = len(payloads[0]) + 16
    write_index(rf.open(put(frames(*payloads))), tmp_path / "index")
    path = put(flipped(frames(*payloads), 100 * size + 1))
    ds = rf.open(path, index=tmp_path / "index", on_damage="skip")
    assert list(ds[:].records()) == payloads[:100] + payloads[101:]
    assert [(note.start, note.index) for note in ds.damage] == [(100 * size, 100)]


def test_checksums_can_be_ignored(put):
    data = b"".join(len(p).to_bytes(8, "little") + bytes(4) + p + bytes(4) for p in PAYLOADS)
    ds = rf.open(put(data), check_crc=False)
    assert (list(ds.records()), len(ds), ds[3]["id"]) == (PAYLOADS, 6, 3)
    good, error = until_error(rf.open(put(data[:-1]), check_crc=False).records())
    assert (good, error.index) == (PAYLOADS[:5], 5)


def test_record_reader_repeats_an_error_or_skips(put):
    path = put(flipped(PLAIN, BOUNDS[2] + 14))
    reader = rf.RecordReader(path)
    assert until_error(reader)[0] == PAYLOADS[:2]
    assert (until_error(reader)[0], reader.offset) == ([], BOUNDS[2])
    reader.seek(BOUNDS[3])
    assert list(reader) == PAYLOADS[3:]
    reader = rf.RecordReader(path, on_damage="skip")
    assert list(reader) == PAYLOADS[:2] + PAYLOADS[3:]
    assert (reader.offset, len(reader.damage)) == (len(PLAIN), 1)
