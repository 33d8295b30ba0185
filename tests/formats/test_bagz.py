"""Bagz, against the real package."""

import base64
import io
import random
import struct
from functools import partial

import bagz
import conformance
import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from bagz_fuzz import check_bag, mutated_bags
from commands import EVERY_COMMAND, ok, run
from hypothesis import given, settings
from stores import s3, web  # noqa: F401
from wire import example, frames

import recordfeed as rf
from recordfeed import _native

ROWS = [{"id": number, "text": b"word " * (number % 70)} for number in range(300)]
EXAMPLES = [example(row) for row in ROWS]
# Every width of a frame's size field, and empty records, which have no frame.
PAYLOADS = [random.Random(size).randbytes(size) for size in (0, 1, 255, 256, 0, 70_000, 5 << 20, 0)]
SUFFIXES = ["bag", "bagz"]


def put(path, payloads, **options):
    with bagz.Writer(str(path), bagz.Writer.Options(**options)) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def theirs(path):
    return list(bagz.Reader(str(path)))


@pytest.mark.parametrize("limits", [bagz.LimitsPlacement.TAIL, bagz.LimitsPlacement.SEPARATE])
@pytest.mark.parametrize("payloads", [PAYLOADS, [], [b""] * 3, [bytes(16)] * 3])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_payloads_are_read_as_written(tmp_path, suffix, payloads, limits):
    path = put(tmp_path / f"a.{suffix}", payloads, limits_placement=limits)
    for source in path, tmp_path:
        dataset = rf.open(source)
        assert list(dataset.records()) == payloads
        assert list(dataset[::-2].records()) == payloads[::-2]


@pytest.mark.parametrize("name, options", [("a.bagz", {}), ("a.bag", {"format": "bagz"})])
@pytest.mark.parametrize("payloads", [PAYLOADS, []])
def test_the_real_package_reads_what_is_written(tmp_path, name, options, payloads):
    rf.write(payloads, tmp_path / name, **options)
    assert theirs(tmp_path / name) == payloads


def test_rows_go_to_shards_and_through_a_writer(tmp_path):
    rf.write(ROWS, tmp_path / "a@3.bagz")
    assert [rf.parse_example(p)["id"][0] for p in theirs(tmp_path / "a@3.bagz")] == [*range(300)]
    with rf.Writer(tmp_path / "b.bagz") as writer:
        for row in ROWS:
            writer.write(row)
    assert rf.open(tmp_path / "b.bagz").to_arrow().to_pylist() == ROWS


def test_content_that_is_tfrecord_wins_over_the_name(tmp_path):
    (tmp_path / "old.bagz").write_bytes(frames(*EXAMPLES))
    rf.write(EXAMPLES, tmp_path / "new.bag")
    assert (tmp_path / "new.bag").read_bytes() == frames(*EXAMPLES)
    assert list(rf.open(tmp_path).records()) == EXAMPLES * 2


def test_options_stand_in_for_a_name(tmp_path):
    path = put(tmp_path / "a.bagz", EXAMPLES, compression=bagz.CompressionNone())
    assert list(rf.open(path, compression="none").records()) == EXAMPLES
    assert list(rf.open(path.rename(tmp_path / "a"), format="bagz").records()) == EXAMPLES


def test_a_name_that_promises_gzip_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"Take \.gz off the name"):
        rf.write(EXAMPLES, tmp_path / "a.bagz.gz")
    assert not list(tmp_path.iterdir())


def test_gzip_is_not_taken_to_mean_zstandard(tmp_path):
    path = put(tmp_path / "a.bag", EXAMPLES)
    assert list(rf.open(path, compression="gzip").records()) == EXAMPLES


def test_limits_left_by_an_older_file_are_named(tmp_path):
    path = put(tmp_path / "a.bagz", EXAMPLES, limits_placement=bagz.LimitsPlacement.SEPARATE)
    rf.write(EXAMPLES[:2], path)
    with pytest.raises(rf.CorruptRecordError, match=r"limits\.a\.bagz beside it belongs to"):
        len(rf.open(path))


def test_frames_that_state_no_size_are_read(tmp_path):
    def streamed(payload):
        with pa.output_stream(sink := pa.BufferOutputStream(), "zstd") as stream:
            stream.write(payload)
            stream.flush()
        return sink.getvalue().to_pybytes()

    path = put(tmp_path / "a.bagz", map(streamed, EXAMPLES), compression=bagz.CompressionNone())
    assert list(rf.open(path).records()) == theirs(path) == EXAMPLES


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_feed(check, tmp_path):
    for name, start, stop in ("a", 0, 7), ("b", 7, 7), ("c", 7, 300):
        put(tmp_path / f"{name}.bagz", EXAMPLES[start:stop])
    reopen = partial(rf.open, tmp_path)
    check(conformance.Subject(reopen(), range(300), reopen=reopen, quick=True))


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_every_command(tmp_path, command):
    out = tmp_path / "out.bagz"
    result = ok(command, *EVERY_COMMAND[command]([put(tmp_path / "a.bagz", EXAMPLES)], out))
    if command in ("convert", "repair"):
        assert theirs(out) == EXAMPLES
    if command == "index":
        assert rf.open(tmp_path / "a.bagz", index=out)[299]["id"] == 299
    if command == "verify":
        assert "Bagz has no checksums" in result.out


@pytest.mark.parametrize("store", ["s3", "web"])
def test_remote(tmp_path, store, request):
    store = request.getfixturevalue(store)
    url = store.put("a.bagz", put(tmp_path / "a.bagz", EXAMPLES).read_bytes())
    dataset = rf.open(url, storage_options=store.options)
    assert dataset[5::50].to_arrow().to_pylist() == ROWS[5::50]


def test_a_broken_frame_costs_its_record_alone(tmp_path):
    data = bytearray((path := put(tmp_path / "a.bagz", EXAMPLES)).read_bytes())
    start, stop = np.frombuffer(data[-8 * 300 :], "<i8")[[40, 41]].tolist()
    data[start + 7] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(rf.CorruptRecordError, match=f"record 41 at byte {start} cannot be unpack"):
        rf.open(path).to_arrow()
    dataset = rf.open(path, on_damage="skip")
    with pytest.warns(rf.DataWarning):
        assert dataset.to_arrow().to_pylist() == ROWS[:41] + ROWS[42:]
    assert [(note.start, note.end, note.index) for note in dataset.damage] == [(start, stop, 41)]
    assert dataset[42]["id"] == 42
    assert ok("size", path, "--on-damage", "skip", "--json").json["records"] == 299


@pytest.mark.parametrize(
    "harm",
    [
        lambda data: data[:-8],
        lambda data: data[: len(data) // 2],
        lambda data: data[:3],
        lambda data: data[:-800] + bytes(80) + data[-720:],
        lambda data: b"#ROSBAG V2.0\n" * 8,
    ],
)
def test_limits_that_cannot_be_trusted_lose_the_file_and_say_so(tmp_path, harm):
    put(tmp_path / "a.bag", EXAMPLES)
    (tmp_path / "b.bag").write_bytes(harm((tmp_path / "a.bag").read_bytes()))
    with pytest.raises(rf.CorruptRecordError, match=r"b\.bag.* is cut, damaged or not Bagz"):
        len(rf.open(tmp_path))
    with pytest.warns(rf.DataWarning):
        assert rf.open(tmp_path, on_damage="skip")[:].to_arrow().to_pylist() == ROWS
    assert run("verify", tmp_path).status == 1


@settings(max_examples=60)
@given(mutated_bags())
def test_any_file_gives_its_records_or_says_which_not(files):
    check_bag(files)


def test_a_record_over_the_limit_is_lost_without_being_read(tmp_path, monkeypatch):
    with (path := tmp_path / "a.bag").open("wb") as file:
        file.write(b"first")
        file.seek(end := 3 << 30)
        file.write(b"last" + struct.pack("<3Q", 5, end, end + 4))
    taken, allocate = [], _native.allocate
    monkeypatch.setattr(_native, "allocate", lambda size: taken.append(size) or allocate(size))
    dataset = rf.open(path, on_damage="skip")
    with pytest.warns(rf.DataWarning, match="record 1 at byte 5 claims 3,221,225,467 bytes"):
        assert list(dataset.records()) == [b"first", b"last"]
    assert 0 < sum(taken) < 100


@pytest.mark.parametrize("claim", [1 << 30, 1 << 40, 2**64 - 1])
def test_a_frame_that_claims_more_than_it_can_hold_takes_no_memory(tmp_path, claim, monkeypatch):
    frame = bytes.fromhex("28b52ffd e0") + struct.pack("<Q", claim) + bytes.fromhex("090000 61")
    path = put(tmp_path / "a.bagz", [frame], compression=bagz.CompressionNone())
    monkeypatch.delattr(pa, "decompress")  # which would take the memory that it is told to
    with pytest.raises(rf.CorruptRecordError, match="record 0 at byte 0 cannot be unpacked"):
        list(rf.open(path).records())


def test_shards_with_separate_limits_are_read_from_a_store(tmp_path, s3):  # noqa: F811
    separate = {"limits_placement": bagz.LimitsPlacement.SEPARATE}
    for n in range(2):
        put(tmp_path / f"x-0000{n}-of-00002.bagz", EXAMPLES[150 * n :][:150], **separate)
    urls = [s3.put(f"bags/{path.name}", path.read_bytes()) for path in tmp_path.iterdir()]
    folder = urls[0].rpartition("/")[0]
    for source in tmp_path / "x@2.bagz", f"{folder}/x@2.bagz", folder:
        dataset = rf.open(source, storage_options=s3.options)
        assert dataset[::7].to_arrow().to_pylist() == ROWS[::7]
    assert ok("verify", tmp_path, "--json").json["records"] == 300


@pytest.mark.parametrize("other", ["b.tfrecord.gz", "b.parquet"])
def test_convert_goes_both_ways(tmp_path, other):
    ok("convert", put(tmp_path / "a.bagz", EXAMPLES), tmp_path / other)
    ok("convert", tmp_path / other, tmp_path / "c@2.bagz")
    parsed = map(rf.parse_example, theirs(tmp_path / "c@2.bagz"))
    assert [{name: values[0] for name, values in each.items()} for each in parsed] == ROWS


@pytest.mark.parametrize("wrap", [bytes, lambda image: example({"image": image})])
def test_view_shows_pictures(tmp_path, wrap):
    PIL.Image.new("RGB", (9, 9), "red").save(image := io.BytesIO(), "PNG")
    ok("view", put(tmp_path / "a.bagz", [wrap(image.getvalue())]), "--out", tmp_path / "a.html")
    assert base64.b64encode(image.getvalue()) in (tmp_path / "a.html").read_bytes()


def test_a_star_stands_for_the_number_of_shards(tmp_path):
    rf.write(ROWS, tmp_path / "x@3.bagz")
    rf.write(ROWS[:1], tmp_path / "x-extra@1.bagz")
    assert list(rf.open(tmp_path / "x@*.bagz")) == ROWS
    assert len(bagz.Reader(str(tmp_path / "x@*.bagz"))) == len(ROWS)
    (tmp_path / "x-00001-of-00003.bagz").unlink()
    with pytest.warns(rf.DataWarning, match="x-00001-of-00003.bagz"):
        rf.open(tmp_path / "x@*.bagz")
