"""ArrayRecord and Riegeli, against the real package and real files."""

import hashlib
import json
import random
import struct
from functools import partial
from pathlib import Path

import conformance
import pyarrow as pa
import pytest
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from commands import EVERY_COMMAND, ok, run
from stores import s3, web  # noqa: F401
from wire import example, field, varint

import recordfeed as rf
from recordfeed import _native

pytestmark = pytest.mark.filterwarnings("ignore:.*(mix poorly|Skipped)")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "riegeli-v1"
BLOCK = 1 << 16
ROWS = [{"id": number, "text": b"word " * (number % 70)} for number in range(300)]
EXAMPLES = [example(row) for row in ROWS]
SCHEMA = pa.schema([("id", pa.int64()), ("text", pa.large_binary())])
# Messages with every wire type, among records that are none and that span several blocks.
PAYLOADS = [
    *(random.Random(size).randbytes(size) for size in (0, 1, 255, 0, 65_400, 200_000, 1 << 20)),
    *(b"\x08" + varint(1 << bits) + b"\x11" + bytes(8) + b"\x1d1234" for bits in range(0, 64, 5)),
    b"\x23\x08\x01\x24" + field(900, field(2, field(3, b"deep") + b"\x08\x00")),
    *EXAMPLES[:40],
]
CODECS = ["uncompressed", "zstd:3", "brotli:2", "snappy"]


def put(path, payloads, options="group_size:1"):
    writer = ArrayRecordWriter(str(path), options)
    for payload in payloads:
        writer.write(payload)
    writer.close()
    return path


def theirs(path):
    reader = ArrayRecordReader(str(path))
    assert reader.ok()
    return reader.read_all()


def chunk_starts(path):
    return _native.walk_chunks(path.read_bytes(), 0)[0].tolist()[1:]


def flip(path, at, bit=1):
    data = bytearray(path.read_bytes())
    data[at] ^= bit
    path.write_bytes(data)


def plain_riegeli(path, payloads, options):
    """An ArrayRecord up to its footer."""
    put(path, payloads, options)
    path.write_bytes(path.read_bytes()[: chunk_starts(path)[-5]])
    return path


def ids(dataset):
    return dataset.to_arrow()["id"].to_pylist()


def fed(dataset, **options):
    batches = list(dataset.feed(32, shuffle=True, **options))
    return sorted(n for b in batches for n in b["id"][b.get("_valid", slice(None))].tolist())


@pytest.mark.parametrize("layout", ["", ",transpose", ",pad_to_block_boundary"])
@pytest.mark.parametrize("group", [1, 7, 1000])
@pytest.mark.parametrize("codec", CODECS)
def test_payloads_are_read_as_written(tmp_path, codec, group, layout):
    path = put(tmp_path / "a", PAYLOADS, f"group_size:{group},{codec}{layout}")
    dataset = rf.open(path)
    assert len(dataset) == len(PAYLOADS)
    assert list(dataset.records()) == PAYLOADS
    assert list(dataset[::-3].records()) == PAYLOADS[::-3]


@pytest.mark.parametrize("payloads", [[], [b""] * 70_000])
def test_no_records_and_more_records_than_bytes(tmp_path, payloads):
    path = put(tmp_path / "a.array_record", payloads, "group_size:100000")
    assert list(rf.open(path).records()) == payloads
    assert len(rf.open(path)) == len(payloads)


def test_the_corpus(corpus):
    listed = json.loads((corpus / "manifest.json").read_text())
    entries = [entry for entry in listed if entry["kind"] in ("array_record", "riegeli")]
    assert len(entries) == 9
    for entry in entries:
        dataset = rf.open(corpus / entry["path"])
        assert f"{entry['kind']} " in repr(dataset)
        assert len(dataset) == entry["records"]
        for records in dataset.records(), reversed([*dataset[::-1].records()]):
            joined = b"".join(struct.pack("<Q", len(record)) + record for record in records)
            assert hashlib.sha256(joined).hexdigest() == entry["digest"]


@pytest.mark.parametrize("payloads", [PAYLOADS, [], EXAMPLES * 30])
def test_what_is_written_is_what_the_real_package_writes(tmp_path, payloads):
    rf.write(payloads, tmp_path / "a.array_record")
    assert theirs(tmp_path / "a.array_record") == payloads
    rf.write(payloads, tmp_path / "b.array_record", compression="none")
    real = put(tmp_path / "real", payloads, "group_size:1,uncompressed")
    assert (tmp_path / "b.array_record").read_bytes() == real.read_bytes()


def test_a_footer_may_end_anywhere_near_the_end_of_a_block(tmp_path):
    for size in range(BLOCK - 330, BLOCK - 80, 7):
        rf.write([bytes(size)], path := tmp_path / f"{size}.array_record", compression="none")
        real = put(tmp_path / "real", [bytes(size)], "group_size:1,uncompressed")
        assert path.read_bytes() == real.read_bytes()
        assert list(rf.open(path).records()) == [bytes(size)]


def test_grain_reads_shards(tmp_path):
    import grain

    rf.write(ROWS, tmp_path / "a@3.array_record")
    source = grain.sources.ArrayRecordDataSource(sorted(map(str, tmp_path.iterdir())))
    assert [rf.parse_example(source[n])["id"][0] for n in range(len(source))] == [*range(300)]


def test_a_name_that_promises_gzip_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"Take \.gz off the name"):
        rf.write(EXAMPLES, tmp_path / "a.array_record.gz")


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_feed(check, tmp_path):
    put(tmp_path / "a", EXAMPLES[:7])
    put(tmp_path / "b", [])
    put(tmp_path / "c", EXAMPLES[7:], "group_size:40")
    reopen = partial(rf.open, tmp_path)
    check(conformance.Subject(reopen(), range(300), reopen=reopen, quick=True))


def test_a_footer_spares_the_pass_and_gives_the_order_that_an_index_does(tmp_path, monkeypatch):
    path = put(tmp_path / "a.array_record", EXAMPLES, "group_size:9")
    with monkeypatch.context() as patch:
        patch.setattr("recordfeed.formats.riegeli.format.Riegeli._found", None)
        assert len(rf.open(path)) == 300
        batches = iter(feed := rf.open(path, schema=SCHEMA).feed(100, shuffle=True))
        next(batches)
        state, rest = feed.state_dict(), [batch["id"].tolist() for batch in batches]
    ok("index", path, "--out", tmp_path / "index")
    resumed = rf.open(path, index=tmp_path / "index").feed(100, shuffle=True)
    resumed.load_state_dict(state)
    assert [batch["id"].tolist() for batch in resumed] == rest


@pytest.mark.parametrize("write", [put, plain_riegeli])
def test_partitions_hold_each_record_once(tmp_path, write):
    parts = rf.open(write(tmp_path / "a", EXAMPLES, "group_size:9")).partitions(1000)
    assert len(parts) > 3
    assert [n for part in parts for n in ids(part)] == [*range(300)]
    assert [n for part in parts for n in fed(part)] == [*range(300)]


@pytest.mark.parametrize("name, write", [("a.array_record", put), ("a.riegeli", plain_riegeli)])
@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_every_command(tmp_path, command, name, write):
    path, out = write(tmp_path / name, EXAMPLES, "group_size:2"), tmp_path / "out.array_record"
    ok(command, *EVERY_COMMAND[command]([path], out))
    if command in ("convert", "repair"):
        assert theirs(out) == EXAMPLES
    if command == "index":
        assert rf.open(path, index=out)[299]["id"] == 299


@pytest.mark.parametrize("other", ["tfrecord", "bagz", "parquet"])
def test_convert_there_and_back(tmp_path, other):
    ok("convert", put(tmp_path / "a", EXAMPLES), tmp_path / f"b.{other}")
    ok("convert", tmp_path / f"b.{other}", tmp_path / "c.array_record")
    assert rf.open(tmp_path / "c.array_record").to_arrow().to_pylist() == ROWS


@pytest.mark.parametrize("store", ["s3", "web"])
def test_remote(tmp_path, store, request):
    store = request.getfixturevalue(store)
    url = store.put("a.array_record", put(tmp_path / "a", EXAMPLES).read_bytes())
    dataset = rf.open(url, storage_options=store.options, schema=SCHEMA)
    assert dataset[5::50].to_arrow().to_pylist() == ROWS[5::50]
    assert fed(dataset) == ids(dataset) == [*range(300)]


@pytest.mark.parametrize("write", [put, plain_riegeli])
@pytest.mark.parametrize("group", [1, 20])
@pytest.mark.parametrize("within", [0, 9, 17, 24, 26, 33, 40, 41, 60])
def test_a_flipped_bit_costs_its_chunk(tmp_path, write, group, within):
    path = write(tmp_path / "a", EXAMPLES, f"group_size:{group}")
    start, stop = chunk_starts(path)[5:7]
    flip(path, start + within)
    first, kept = 5 * group, [n for n in range(300) if n // group != 5]
    with pytest.raises(rf.CorruptRecordError, match=f"record {first} at byte {start} fails its"):
        rf.open(path, schema=SCHEMA).to_arrow()
    for read in ids, fed:
        dataset = rf.open(path, schema=SCHEMA, on_damage="skip")
        assert read(dataset) == kept
        assert [(n.start, n.end, n.index) for n in dataset.damage] == [(start, stop, first)]
    assert (len(dataset), dataset[299]["id"]) == (300, 299)
    assert ok("size", path, "--on-damage", "skip", "--json").json["records"] == len(kept)
    assert run("verify", path, "--json").json["records"] == len(kept)


def test_a_flipped_bit_in_a_block_header_costs_the_chunk_round_it(tmp_path):
    payloads = [b"a", bytes(BLOCK), b"c"]
    flip(path := put(tmp_path / "a", payloads, "group_size:1,uncompressed"), BLOCK + 9)
    assert list(rf.open(path, on_damage="skip").records()) == [b"a", b"c"]
    assert list(rf.open(path, check_crc=False).records()) == payloads


@pytest.mark.parametrize("codec", CODECS[:2])
def test_large_records_that_need_no_codec_among_those_that_do(tmp_path, codec):
    noise = random.Random(0).randbytes
    payloads = [noise(300_000), bytes(9000), noise(8192), noise(1 << 17) + bytes(9000), b"e"]
    path = put(tmp_path / "a", payloads, f"group_size:1,{codec}")
    assert list(rf.open(path)[::-1].records()) == payloads[::-1]
    ok("convert", path, tmp_path / "b.tfrecord")
    assert list(rf.open(tmp_path / "b.tfrecord").records()) == payloads
    data, stop = path.read_bytes(), chunk_starts(path)[1]
    for at in *range(104, 136, 3), BLOCK + 9, 200_000, stop - 1:
        (spoiled := tmp_path / f"{at}").write_bytes(data)
        flip(spoiled, at)
        for step in 1, -1:
            dataset = rf.open(spoiled, on_damage="skip")
            assert list(dataset[::step].records()) == payloads[1:][::step]
            assert [(n.start, n.end, n.index) for n in dataset.damage] == [(64, stop, 0)]


def test_a_large_record_may_begin_anywhere_near_the_end_of_a_block(tmp_path):
    noise = random.Random(0).randbytes
    payloads = [noise(BLOCK - 102), *(noise(BLOCK - 92) for _ in range(150))]
    for codec in CODECS[:2]:
        path = put(tmp_path / codec, payloads, f"group_size:1,{codec}")
        assert list(rf.open(path)[::-1].records()) == payloads[::-1]


def test_a_feed_resumes_across_a_lost_chunk():
    def feed():
        return rf.open(FIXTURE / "lost", schema=SCHEMA, on_damage="skip").feed(32, shuffle=True)

    first, second = feed(), feed()
    seen = [next(iter(first))]
    second.load_state_dict(first.state_dict())
    found = [n for b in [*seen, *second] for n in b["id"][b.get("_valid", slice(None))].tolist()]
    assert sorted(found) == [*range(20), *range(40, 300)]


def test_a_loss_at_the_edge_of_an_episode_takes_the_steps_that_reach_it(tmp_path):
    """Nothing that is left shows that 7 ended its episode, so its `next` would be a guess."""
    rows = [example({"id": n, "next": n, "episode": n // 8}) for n in range(24)]
    flip(path := put(tmp_path / "a", rows, "group_size:4"), chunk_starts(path)[2] + 50)
    dataset = rf.open(path, on_damage="skip")
    steps = dataset.steps(episode="episode", offsets={"next": [1]}).to_arrow().to_pylist()
    assert [(row["id"], *row["next"]) for row in steps] == [
        (n, n + (n % 8 < 7)) for n in range(24) if not 7 <= n < 12
    ]
    assert [note.index for note in dataset.damage] == [8]


def test_objects_that_differ_only_in_their_query_keep_their_own_chunks(tmp_path, web):  # noqa: F811
    halves = EXAMPLES[:150], EXAMPLES[150:]
    stored = [put(tmp_path / "a", half, "group_size:50").read_bytes() for half in halves]
    web.hook = lambda request: request.serve(stored[int(request.path[-1])], {"ETag": '"1"'})
    dataset = rf.open([f"{web.url}/get?id={n}" for n in range(2)], schema=SCHEMA)
    assert [dataset[n]["id"] for n in (3, 153)] == [3, 153]


def test_a_store_gets_few_requests(tmp_path, web):  # noqa: F811
    rows = [{"id": n, "text": bytes(500)} for n in range(5000)]
    rf.write(rows, path := tmp_path / "a.array_record", compression="none")
    dataset = rf.open(web.put(path.name, path.read_bytes()), schema=SCHEMA)
    assert len(dataset) == 5000
    assert len(web.requests) < 10 and web.sent < path.stat().st_size / 20
    for read in fed, ids:
        web.reset_counts()
        assert read(dataset) == [*range(5000)]
        assert len(web.requests) < 10 and web.sent < 1.1 * path.stat().st_size


@pytest.mark.parametrize("at", [3, 30, -BLOCK - 1, -BLOCK + 30, -BLOCK + 72, -1])
def test_damage_before_or_after_all_the_records_is_reported_and_costs_none(tmp_path, at):
    flip(path := put(tmp_path / "a", EXAMPLES), at)
    dataset = rf.open(path, on_damage="skip")
    assert ids(dataset) == [*range(300)]
    [note] = dataset.damage
    assert note.start <= at % path.stat().st_size < note.end


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_index_keeps_the_numbers_of_a_lost_chunk(tmp_path, is_stored):
    index = FIXTURE / "lost.rfindex"
    if not is_stored:
        ok("index", FIXTURE / "lost", "--out", index := tmp_path / "index", "--on-damage", "skip")
    dataset = rf.open(FIXTURE / "lost", index=index, on_damage="skip")
    assert len(dataset) == 300
    assert dataset._source.hints.damaged().tolist() == [*range(20, 40)]
    assert "all 20 records of its chunk are lost" in dataset.damage[0].reason


@pytest.mark.parametrize("codec", CODECS[1:])
def test_unchecked_data_that_does_not_decompress_costs_its_chunk(tmp_path, codec):
    path = put(tmp_path / "a", EXAMPLES, f"group_size:1,{codec}")
    data, stop = bytearray(path.read_bytes()), chunk_starts(path)[61]
    size = data[chunk_starts(path)[60] + 41]
    start = chunk_starts(path)[60] + 46 + size
    data[start:stop] = b"\xff" * (stop - start)
    path.write_bytes(data)
    dataset = rf.open(path, schema=SCHEMA, check_crc=False, on_damage="skip")
    assert ids(dataset) == [n for n in range(300) if n != 60]
    assert "cannot be unpacked" in dataset.damage[0].reason


@pytest.mark.parametrize(
    "name, harm, saved",
    [
        ("a.bin", lambda data, starts: data[:-BLOCK], 300),
        ("a.bin", lambda data, starts: data[:-1], 300),
        (
            "a.bin",
            lambda data, starts: data[: starts[300] + 50] + b"?" + data[starts[300] + 51 :],
            300,
        ),
        ("a.bin", lambda data, starts: data + data, 300),
        ("a.bin", lambda data, starts: data[: starts[200] + 45], 200),
        ("a.array_record", lambda data, starts: data[: starts[300] + 45], 300),
        ("a.array_record", lambda data, starts: data[: starts[200]], 200),
    ],
)
def test_a_lost_footer_is_reported_and_repair_saves_the_records(tmp_path, name, harm, saved):
    path, out = put(tmp_path / name, EXAMPLES), tmp_path / "out.array_record"
    path.write_bytes(harm(path.read_bytes(), starts := chunk_starts(path)))
    for read in len, ids:
        with pytest.raises(rf.CorruptRecordError, match=f"record {saved} at byte {starts[saved]}"):
            read(rf.open(path, schema=SCHEMA))
    assert fed(rf.open(path, schema=SCHEMA, on_damage="skip")) == [*range(saved)]
    assert run("verify", path).status == 1
    ok("repair", path, out)
    assert theirs(out) == EXAMPLES[:saved]


def test_plain_riegeli_goes_on_from_a_block_header(tmp_path):
    payloads = [bytes([n]) * 10_000 for n in range(20)]
    path = plain_riegeli(tmp_path / "a", payloads, "group_size:1,uncompressed")
    data, starts = bytearray(path.read_bytes()), chunk_starts(path)
    data[starts[2] : starts[2] + 40] = bytes(40)
    path.write_bytes(data)
    dataset = rf.open(path, on_damage="skip")
    assert (
        list(dataset.records())
        == list(dataset[::-1].records())[::-1]
        == payloads[:2] + payloads[6:]
    )
    assert [(note.start, note.end) for note in dataset.damage] == [(starts[2], starts[6])]


@pytest.mark.parametrize("size", [1 << 31, 1 << 40])
@pytest.mark.parametrize("codec", [b"z", b"s"])
def test_a_claimed_size_is_checked_first(tmp_path, codec, size):
    values = varint(size) * 2 + b"short"
    data = _native.encode_chunk(0, "s", 0, 0, b"")
    (tmp_path / "a").write_bytes(
        data + _native.encode_chunk(64, "r", 1, size, codec + b"\0" + values)
    )
    with pytest.raises(rf.CorruptRecordError, match="claims more bytes than it can hold"):
        list(rf.open(tmp_path / "a").records())


def test_a_shard_that_is_something_else_is_named(tmp_path):
    put(tmp_path / "a.array_record", EXAMPLES)
    (tmp_path / "b.array_record").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(rf.FormatError, match=r"b\.array_record.* Git LFS pointer, not ArrayRecord"):
        len(rf.open(tmp_path))
