import datetime
import json
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordfeed as rf
from recordfeed.formats.parquet import dictionaries, groups, reader, scan, schema, writer
from recordfeed.source.stream import projection_of

PYARROW = int(pa.__version__.partition(".")[0])
TYPED = {
    "null": (pa.null(), None),
    "bool": (pa.bool_(), True),
    "uint64": (pa.uint64(), 2**64 - 1),
    "int64": (pa.int64(), 2**53 + 1),
    "float16": (pa.float16(), np.float16(1.5)),
    "string": (pa.string(), "é"),
    "large_binary": (pa.large_binary(), b"\x00\xff"),
    "fixed_binary": (pa.binary(2), b"ab"),
    "decimal": (pa.decimal128(9, 2), Decimal("1.25")),
    "decimal256": (pa.decimal256(50, 2), Decimal("1.25")),
    "date": (pa.date32(), datetime.date(2020, 1, 2)),
    "time": (pa.time64("us"), 5),
    "timestamp": (pa.timestamp("ns", "Europe/Paris"), 10**18 + 1),
    "duration": (pa.duration("s"), 3),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), "a"),
    "list": (pa.list_(pa.list_(pa.int8())), [[1], [], None]),
    "large_list": (pa.large_list(pa.string()), ["a"]),
    "list_view": (pa.list_view(pa.int8()), [1]),
    "fixed_list": (pa.list_(pa.float32(), 2), [1, 2]),
    "struct": (pa.struct([("a", pa.int8()), ("b", pa.string())]), {"a": 1, "b": None}),
    "map": (pa.map_(pa.string(), pa.int8()), [("k", 1)]),
    "uuid": (pa.uuid(), b"0123456789abcdef"),
    "tensor": (pa.fixed_shape_tensor(pa.int8(), [1, 2]), [1, 2]),
    "dotted.name": (pa.int8(), 1),
}


def put(path, row_group_size=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


def ids(dataset):
    return dataset.to_arrow()["id"].to_pylist()


@pytest.fixture
def long_groups(monkeypatch):
    """Makes a few thousand rows count as a huge row group."""
    for module, name in [
        *((module, "PIECE_BYTES") for module in (groups, reader)),
        (scan, "_LONG_PIECE_BYTES"),
        *((groups, "BUFFER_BYTES"), (scan, "_WHOLE_BYTES"), (reader, "_SHORT_BYTES")),
        *((reader, "_CURSOR_PIECE_BYTES"), (reader, "_MEMORY_BYTES")),
        *((module, "BUFFER_BYTES") for module in (scan, reader)),
    ]:
        monkeypatch.setattr(module, name, 4000)


def test_every_parquet_file_of_the_corpus_reads_as_pyarrow_reads_it(corpus):
    entries = json.loads((corpus / "manifest.json").read_text())
    entries = [entry for entry in entries if entry["kind"] == "parquet"]
    assert len(entries) > 20
    for entry in entries:
        dataset = rf.open(corpus / entry["path"])
        unit = "us" if "int96_from_spark" in entry["path"] else None
        expected = pq.read_table(corpus / entry["path"], coerce_int96_timestamp_unit=unit)
        assert (len(dataset), dataset.schema.names) == (entry["rows"], entry["columns"])
        backwards = list(range(len(dataset)))[::-1]
        for got, wanted in (
            (dataset.to_arrow(), expected),
            (dataset.take(backwards), expected.take(backwards)),
        ):
            if "nans" in entry["path"]:
                assert str(got.to_pylist()) == str(wanted.to_pylist())
            else:
                assert got.equals(wanted), entry["path"]


def test_sparks_times_do_not_wrap_round(corpus):
    table = rf.open(corpus / "parquet-testing" / "int96_from_spark.parquet").to_arrow()
    assert table["a"][2].as_py().year == 9999


def test_every_type_survives_writing_reading_and_gathering(tmp_path):
    table = pa.table({name: pa.array([v, None, v], kind) for name, (kind, v) in TYPED.items()})
    if PYARROW < 26:  # which cannot write these, or their nulls
        table = table.drop_columns(["list_view", "fixed_list", "tensor"])
    rf.write(table, tmp_path / "a.parquet")
    dataset = rf.open(tmp_path / "a.parquet")
    assert dataset.to_arrow().equals(table)
    assert dataset.take([1, 2, 2]).equals(table.take([1, 2, 2]))


def test_views_come_as_large_strings(tmp_path):
    path = put(tmp_path / "a", s=pa.array([["a"], ["b"]], pa.list_(pa.string_view())))
    table = rf.open(path).take([1, 0])
    assert table.equals(pa.table({"s": pa.array([["b"], ["a"]], pa.list_(pa.large_string()))}))


def test_narrow_dictionaries_of_many_files_can_share_a_batch(tmp_path):
    for name in "ab":
        words = pa.array([f"{name}{i}" for i in range(100)], pa.dictionary(pa.int8(), pa.string()))
        put(tmp_path / name, word=words)
    (batch,) = rf.open(tmp_path).batches(200)
    assert len(set(batch["word"].to_pylist())) == 200


def test_a_large_integer_beside_a_null_stays_exact(tmp_path):
    dataset = rf.open(put(tmp_path / "a", x=[2**53 + 1, None]))
    assert [dataset[0], dataset[1]] == [{"x": 2**53 + 1}, {"x": None}]
    assert next(iter(dataset.feed(2, shuffle=False, fill={"x": -1})))["x"].tolist() == [
        2**53 + 1,
        -1,
    ]
    with pytest.raises(rf.SchemaError, match="fill"):
        next(iter(dataset.feed(1)))


def test_empty_files_and_row_groups_give_no_rows(tmp_path):
    put(tmp_path / "a", id=pa.array([], pa.int64()))
    with pq.ParquetWriter(tmp_path / "b", pa.schema([("id", pa.int64())])) as out:
        for rows in ([1], [], [2]):
            out.write_table(pa.table({"id": pa.array(rows, pa.int64())}))
    (tmp_path / "c").touch()
    with pytest.warns(rf.DataWarning, match="c is empty"):
        dataset = rf.open(tmp_path)
    assert ids(dataset) == [1, 2] == [row["id"] for row in (dataset[0], dataset[1])]
    assert ids(rf.open(tmp_path / "a")) == []


def test_files_whose_schemas_differ_lose_no_column(tmp_path):
    put(tmp_path / "a", id=pa.array([1], pa.int32()), x=["a"], s=[{"p": 1}])
    put(tmp_path / "b", y=[0.5], s=[{"q": 2}], id=[2**40])
    assert rf.open(tmp_path).to_arrow().to_pylist() == [
        {"id": 1, "x": "a", "s": {"p": 1, "q": None}, "y": None},
        {"id": 2**40, "x": None, "s": {"p": None, "q": 2}, "y": 0.5},
    ]
    source = rf.open(tmp_path)._source
    assert source.hints.nulls(source.schema()) == {"x": True, "y": True}


def test_types_in_conflict_name_both_files(tmp_path):
    put(tmp_path / "a", id=[1])
    put(tmp_path / "b", id=["2"])
    with pytest.raises(rf.SchemaError, match=r"'id' is int64 in .*/a but string in .*/b"):
        rf.open(tmp_path).to_arrow()
    assert ids(rf.open(tmp_path, schema=pa.schema([("id", pa.string())]))) == ["1", "2"]


def test_a_column_that_the_sample_missed_is_not_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "SAMPLE_FILES", 2)
    for name in "ac":
        put(tmp_path / name, id=[1])
    put(tmp_path / "b", id=[1], extra=[2])
    with pytest.raises(rf.SchemaError, match=r"/b has the column 'extra'.*exact"):
        list(rf.open(tmp_path).batches(1))
    assert rf.open(tmp_path).to_arrow()["extra"].to_pylist() == [None, 2, None]
    assert ids(rf.open(tmp_path).select(["id"])) == [1, 1, 1]


def test_a_given_schema_projects_and_casts(tmp_path):
    path = put(tmp_path / "a", id=[1, 2], x=[[1.0, 2.0]] * 2, other=["a", "b"])
    given = pa.schema([("x", pa.list_(pa.float32(), 2)), ("id", pa.int8())])
    table = rf.open(path, schema=given).to_arrow()
    assert table.equals(pa.table({"x": [[1, 2]] * 2, "id": [1, 2]}, given))


@pytest.mark.parametrize(
    ("value", "field"),
    [
        (300, pa.field("x", pa.int8())),
        (2**53 + 1, pa.field("x", pa.float64())),
        ([1e300], pa.field("x", pa.list_(pa.float32()))),
        (2, pa.field("x", pa.bool_())),
        (None, pa.field("x", pa.int8(), nullable=False)),
        (1, pa.field("misspelt", pa.int64())),
    ],
)
def test_a_given_schema_changes_no_value(tmp_path, value, field):
    with pytest.raises(rf.SchemaError, match=field.name):
        rf.open(put(tmp_path / "a", x=[value]), schema=pa.schema([field])).to_arrow()


def test_strings_turns_bytes_into_text(tmp_path):
    path = put(tmp_path / "a", text=[b"a"], texts=[[b"b"]], blob=[b"\xff"])
    assert rf.open(path, strings="auto")[0]["text"] == "a"
    assert rf.open(path, strings="auto").to_arrow().to_pylist() == [
        {"text": "a", "texts": ["b"], "blob": b"\xff"}
    ]
    with pytest.raises(rf.SchemaError, match="blob"):
        rf.open(path, strings=["blob"]).to_arrow()


@pytest.mark.parametrize("how", ["folder", "glob", "list"])
def test_hive_folders_are_columns(tmp_path, how):
    root = tmp_path / "lr=0.1" / "data"
    paths = [
        put(root / "year=2020" / "city=S%C3%A3o%2FPaulo" / "zip=007" / "a", id=[0]),
        put(root / "year=__HIVE_DEFAULT_PARTITION__" / "city=7" / "zip=1" / "a", id=[1]),
    ]
    dataset = rf.open({"folder": root, "glob": f"{root}/*/*/*/a", "list": paths}[how])
    assert dataset.to_arrow().to_pylist() == [
        {"id": 0, "year": 2020, "city": "São/Paulo", "zip": "007"},
        {"id": 1, "year": None, "city": "7", "zip": "1"},
    ]
    assert dataset.select(["year"]).take([1, 0]).to_pydict() == {"year": [None, 2020]}
    assert [part.schema for part in dataset.partitions(1)] == [dataset.schema] * 2


def test_uneven_row_groups_feed_four_ranks_equal_steps_and_each_row_once(tmp_path):
    with pq.ParquetWriter(tmp_path / "a", pa.schema([("id", pa.int64())])) as out:
        for rows in (range(100), range(100, 110), range(110, 111)):
            out.write_table(pa.table({"id": list(rows)}))
    ranks = [list(rf.open(tmp_path).feed(8, shuffle=True, rank=r, world_size=4)) for r in range(4)]
    assert list(map(len, ranks)) == [4] * 4
    fed = np.concatenate([batch["id"][batch["_valid"]] for rank in ranks for batch in rank])
    assert sorted(fed) == list(range(111))


def test_a_huge_row_group_is_streamed_in_pieces(tmp_path, long_groups):
    source = rf.open(put(tmp_path / "a", id=np.arange(20_000)))._source
    batches = [block.decode().batch for block in source.stream(projection_of(source, None, True))]
    assert max(batch.get_total_buffer_size() for batch in batches) < 8000
    assert pa.Table.from_batches(batches)["id"].to_pylist() == list(range(20_000))


def test_a_reader_keeps_its_place_and_can_go_back(tmp_path, long_groups, monkeypatch):
    source = rf.open(put(tmp_path / "a", 10_000, id=np.arange(20_000)))._source
    forward, started = groups.RowGroups.forward, []
    monkeypatch.setattr(groups.RowGroups, "forward", lambda *a: started.append(a[1]) or forward(*a))
    loader = source.reader(projection_of(source, None, True))
    for records in ([1, 2, 10_001], [3, 5000, 15_000], [9999, 15_001], [10_000]):
        block = loader.load(np.array(records))
        assert block.decode().batch["id"].to_pylist() == records
        assert block.locate(len(records) - 1).number == records[-1]
    assert started == [0, 1, 1]


def test_random_access_unpacks_a_long_row_group_once(tmp_path, long_groups, monkeypatch):
    path = put(tmp_path / "a", 10_000, id=np.arange(20_000))
    assert rf.open(path).take([19_999, 3, 3])["id"].to_pylist() == [19_999, 3, 3]
    monkeypatch.delattr(groups.RowGroups, "forward")
    assert rf.open(path)[10_001] == {"id": 10_001}


def test_a_row_group_too_long_for_the_cache_is_read_without_it(tmp_path, long_groups):
    dataset = rf.open(put(tmp_path / "a", id=np.arange(20_000)), cache_bytes=1000)
    with pytest.warns(rf.DataWarning, match="cache_bytes"):
        assert [dataset[n]["id"] for n in (19_999, 5)] == [19_999, 5]


@pytest.mark.parametrize("width", [10, 2000, 50_000])
def test_the_layout_counts_repeated_values_in_full(tmp_path, width):
    values = [b"", b"m" * width, b"n" * width, b"z"] if width > 10 else [b"m" * width] * 4
    column = pa.array(values * 100)
    layout = rf.open(put(tmp_path / "a", x=column))._source.layout()
    assert 0.5 < layout.nbytes.sum() / column.nbytes < 2


@pytest.mark.parametrize("size", [1, 3000, 20_000, 10**9])
def test_partitions_hold_each_record_once_and_pickle_small(tmp_path, size):
    put(tmp_path / "big", 100, id=np.arange(3000))
    for i in range(30):
        put(tmp_path / f"small-{i:02}", id=[3000 + i])
    partitions = [pickle.loads(pickle.dumps(p)) for p in rf.open(tmp_path).partitions(size)]
    assert [i for part in partitions for i in ids(part)] == list(range(3030))
    assert [part[0]["id"] for part in partitions] == [ids(part)[0] for part in partitions]
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert len(partitions) == 60 if size == 1 else len(partitions) <= 2 * stored // size + 1
    assert size > 1 or max(len(pickle.dumps(part)) for part in partitions) < 2500


def test_the_fingerprint_follows_the_data_and_not_its_place(tmp_path):
    paths = [put(tmp_path / name, id=[value]) for name, value in (("a", 1), ("b", 1), ("c", 2))]
    a, b, c = (rf.open(path)._source.fingerprint() for path in paths)
    assert a == b != c


def test_tfrecord_to_parquet_and_back(tmp_path):
    rf.write([{"id": i, "x": [0.5] * i, "s": b"a"} for i in range(5)], tmp_path / "a.tfrecord")
    original = rf.open(tmp_path / "a.tfrecord")
    rf.write(original, tmp_path / "b.parquet")
    rf.write(rf.open(tmp_path / "b.parquet"), tmp_path / "c.tfrecord")
    assert pq.read_table(tmp_path / "b.parquet").equals(original.to_arrow())
    assert rf.open(tmp_path / "c.tfrecord").to_arrow().equals(original.to_arrow())


@pytest.mark.parametrize("batch_rows", [7, 1000])
def test_row_groups_are_cut_by_size_whatever_the_batches(tmp_path, monkeypatch, batch_rows):
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", 1999)
    table = pa.Table.from_batches(pa.table({"id": np.arange(1000)}).to_batches(batch_rows))
    rf.write(table, tmp_path / "a.parquet")
    assert rf.open(tmp_path / "a.parquet")._source.layout().counts.tolist() == [250] * 4


def test_a_type_that_parquet_cannot_hold_leaves_no_file(tmp_path):
    with pytest.raises(rf.SchemaError, match="cannot hold"):
        rf.write(
            pa.table({"x": pa.array([None], pa.month_day_nano_interval())}), tmp_path / "a.parquet"
        )
    assert not list(tmp_path.iterdir())


def test_a_null_among_fixed_size_lists_is_not_taken_for_damage(tmp_path):
    path = put(tmp_path / "a", x=pa.array([[1, 2], None], pa.list_(pa.int64(), 2)))
    read = rf.open(path, on_damage="skip").to_arrow
    if PYARROW >= 26:
        assert read()["x"].to_pylist() == [[1, 2], None]
    else:
        with pytest.raises(rf.FormatError, match="Upgrade to pyarrow 26"):
            read()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        *([([[1, 2], None], pa.list_(pa.int64(), 2))] if PYARROW >= 26 else []),
        ([[1, 2], [3, None]], pa.list_(pa.int64(), 2)),
        ([{"a": 1}, None], None),
        ([{"s": "x", "b": {"a": 1}}, {"s": "y", "b": {"a": None}}], None),
    ],
)
def test_a_nested_null_raises_before_the_first_batch(tmp_path, values, kind):
    dataset = rf.open(put(tmp_path / "a", x=pa.array(values, kind)))
    with pytest.raises(rf.SchemaError, match="no value for 'x'"):
        dataset.feed(1)
    with pytest.raises(rf.SchemaError, match="no value for 'x'"):
        dataset[1:].feed(1)
    assert len(list(dataset[:1].feed(1))) == 1
    assert len(list(dataset.feed(1, fill={"x": 0}))) == 2


def test_an_empty_list_or_null_text_in_a_struct_is_no_null(tmp_path):
    rows = [{"a": 1, "s": None, "l": []}, {"a": 2, "s": "x", "l": [1]}]
    assert len(list(rf.open(put(tmp_path / "a", x=rows)).feed(1))) == 2


def test_a_null_field_is_named_before_the_first_batch_and_can_be_filled(tmp_path):
    kind = pa.struct({"size": pa.int32(), "values": pa.list_(pa.float64())})
    rf.write({"vector": pa.array([{"values": [1.0]}] * 2, kind)}, path := tmp_path / "a.parquet")
    with pytest.raises(rf.SchemaError, match="'vector', or for its field 'size', and"):
        rf.open(path).feed(2)
    [batch] = rf.open(path).feed(2, fill={"vector": -1})
    assert batch["vector"]["size"].tolist() == [-1, -1]


@pytest.mark.parametrize("width", [5, 500])
@pytest.mark.parametrize("nested", [False, True])
def test_only_a_dictionary_with_a_long_value_is_read_as_codes(tmp_path, monkeypatch, width, nested):
    monkeypatch.setattr(dictionaries, "_HARMLESS_BYTES", 1000)
    spelt = []
    monkeypatch.setattr(groups, "expanded", lambda *a: spelt.append(1) or dictionaries.expanded(*a))
    words = ["a", "m" * width, "z"] * 200
    values = [{"n": 1, "words": [word]} for word in words] if nested else words
    path = put(tmp_path / "a", short=["b", "c"] * 300, x=values)
    assert rf.open(path).to_arrow().to_pydict() == {"short": ["b", "c"] * 300, "x": values}
    assert bool(spelt) == (width == 500)


def test_lists_that_differ_only_in_name_are_not_taken_for_each_other(tmp_path):
    for name, columns in (("a", {"x": [[1]], "y": [[2]]}), ("b", {"y": [[3]], "x": [[4]]})):
        pq.write_table(pa.table(columns), tmp_path / name, store_schema=False)
    assert rf.open(tmp_path, threads=1).select(["x"]).to_arrow()["x"].to_pylist() == [[1], [4]]
