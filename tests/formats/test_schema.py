"""Inferred and given schemas, and what happens when a record contradicts one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from wire import example, frames

import recordfeed as rf
from recordfeed.formats.records import indexing, known


@pytest.fixture
def opened(tmp_path):
    def opened(*rows, **options):
        payloads = [row if isinstance(row, bytes) else example(row) for row in rows]
        (tmp_path / "data").write_bytes(frames(*payloads))
        return rf.open(tmp_path / "data", **options)

    return opened


@pytest.fixture
def sampled(opened, monkeypatch):
    """Data whose last record lies beyond the sample."""
    monkeypatch.setattr(known, "EXACT_BYTES", 0)
    monkeypatch.setattr(indexing, "_SAMPLE_BYTES", 1)
    return lambda last, **options: opened(*[{"x": 1, "pad": b"p" * 999}] * 200, last, **options)


@pytest.mark.parametrize(
    ("values", "type_", "expected"),
    [
        ([1, "absent", None], pa.int64(), [1, None, None]),
        ([[1.0, 2.0], [3.0, 4.0]], pa.list_(pa.float32(), 2), [[1, 2], [3, 4]]),
        ([[1, 2], "absent"], pa.list_(pa.int64()), [[1, 2], None]),
        ([1, []], pa.list_(pa.int64()), [[1], []]),
        ([b"a", [b"b", b""]], pa.list_(pa.large_binary()), [[b"a"], [b"b", b""]]),
        ([None, None], pa.null(), [None, None]),
    ],
)
def test_type_follows_from_the_values(opened, values, type_, expected):
    table = opened(*({"z": 0} | ({} if v == "absent" else {"x": v}) for v in values)).to_arrow()
    assert (table.schema.names, table["x"].type) == (["x", "z"], type_)
    assert table["x"].to_pylist() == expected


def test_feature_lists_are_columns_even_under_a_features_name(opened):
    ds = opened(example({"a": 1}), example({"a": 2}, {"a": [[3, 4], None], "b": []}))
    assert ds.to_arrow().to_pydict() == {
        "a": [1, 2],
        "a[]": [None, [[3, 4], None]],
        "b": [None, []],
    }


def test_strings_by_name_or_by_look(opened):
    row = {"text": "é\n".encode(), "blob": b"\x00\x01", "n": 1}
    assert opened(row, strings="auto")[0] == {"text": "é\n", "blob": b"\x00\x01", "n": 1}
    assert opened(row, strings=["blob"])[0]["blob"] == "\x00\x01"
    with pytest.raises(rf.SchemaError, match="'n', which is not a bytes feature"):
        opened(row, strings=["n"]).to_arrow()


@pytest.mark.parametrize(
    ("type_", "good", "bad"),
    [
        (pa.int8(), 127, 128),
        (pa.uint64(), 5, -1),
        (pa.bool_(), 1, 2),
        (pa.list_(pa.bool_()), [0, 1], [1, -1]),
        (pa.float16(), 0.5, 1e9),
        (pa.string(), b"a", b"\xff"),
        (pa.list_(pa.string()), [b"a"], [b"a", b"\xff"]),
        (pa.binary(2), b"ab", b"abc"),
        (pa.fixed_shape_tensor(pa.uint8(), [2, 2]), [1, 2, 3, 4], [1, 2, 3, 256]),
        (pa.list_(pa.int64(), 2), [1, 2], [1]),
        (pa.int64(), 1, []),
        (pa.int64(), 1, 1.0),
    ],
)
def test_given_type_takes_what_fits_and_names_what_does_not(opened, type_, good, bad):
    rows = [{"x": good, "other": 1}] * 3
    batches = opened(*rows, {"x": bad}, *rows, schema=pa.schema({"x": type_})).batches()
    first = next(batches)
    assert (first.schema, first.num_rows) == (pa.schema({"x": type_}), 3)
    with pytest.raises(rf.SchemaError, match=r"data: record 3 at byte \d+ has .*'x'"):
        next(batches)


def test_type_that_no_example_holds_is_refused_at_open(opened):
    with pytest.raises(rf.SchemaError, match="'x' asks for timestamp"):
        opened({"x": 1}, schema=pa.schema({"x": pa.timestamp("s")}))


def test_two_kinds_are_named_before_the_first_batch(opened):
    with pytest.raises(rf.SchemaError, match=r"'x' has two kinds: .*record 1 at byte 30"):
        opened({"x": 1}, {"x": 1.0}).feed(1)


@pytest.mark.parametrize("last", [{"x": 1, "new": 2}, {"x": [1, 2]}, example({}, {"new": [1]})])
def test_stream_under_a_sampled_schema_raises_where_the_exact_one_reads(sampled, last):
    rows = []
    with pytest.raises(rf.SchemaError, match=r'record 200 at byte .*schema="exact"'):
        for batch in sampled(last).batches(64):
            rows.append(batch.num_rows)
    assert sum(rows) == 200
    assert sampled(last).to_arrow().num_rows == 201
    assert sum(b.num_rows for b in sampled(last, schema="exact").batches()) == 201


def test_feature_that_the_sample_missed_can_be_named(sampled):
    last = {"new": b"text"}
    assert pa.table(sampled(last).select(["new"]))["new"][200].as_py() == b"text"
    assert pa.table(sampled(last, strings=["new"]))["new"][200].as_py() == "text"
    assert pa.table(sampled(last).filter(pc.field("new").is_valid())).num_rows == 1


def test_other_payloads_are_one_binary_column(opened):
    assert opened(b"\x00", b"text").to_arrow().to_pydict() == {"record": [b"\x00", b"text"]}
    assert opened({"record": b"a feature"})[0] == {"record": b"a feature"}
    assert opened(b"text", decode={"record": len})[0] == {"record": 4}


def test_file_of_other_records_among_examples_is_named(tmp_path):
    (tmp_path / "a").write_bytes(frames(example({"x": 1})))
    (tmp_path / "events").write_bytes(frames(b"\x10\x01"))
    with pytest.raises(rf.SchemaError, match="a holds Examples, but events holds other"):
        rf.open(tmp_path).to_arrow()


def test_wrong_column_name_gets_a_suggestion(opened):
    with pytest.raises(rf.SchemaError, match=r"no column 'lable'\. Did you mean 'label'"):
        opened({"label": 1}).select(["lable"])
    with pytest.raises(rf.SchemaError, match="no column 'lable'"):
        opened({"label": b""}, decode={"lable": len})[0]


def test_wide_and_sparse_data_streams(opened):
    ds = opened(*({f"f{i % 5000}": i} for i in range(30_000)))
    assert sum(batch.num_rows for batch in ds.batches()) == 30_000


@pytest.mark.parametrize("other", [b"", 1])
def test_a_feature_with_two_kinds_stops_only_those_who_ask_for_it(opened, other):
    ds = opened({"id": 0, "x": 0.25}, {"id": 1, "x": other})
    assert next(iter(ds.select(["id"]).feed(2)))["id"].tolist() == [0, 1]
    assert ds.filter(pc.field("id") > 0).select(["id"])[0] == {"id": 1}
    for ask in (lambda: ds.schema, lambda: ds[0], lambda: len(ds.filter(pc.field("x") > 0))):
        with pytest.raises(rf.SchemaError, match=r"'x' has two kinds.*select\(\)") as raised:
            ask()
        assert ("a float type" in str(raised.value)) == (other == 1)


def test_steps_does_not_pass_over_a_feature_list_with_two_kinds(opened):
    ds = opened(example({}, {"a": [[1]], "x": [[1]]}), example({}, {"a": [[2]], "x": [[b""]]}))
    with pytest.raises(rf.SchemaError, match="'x' has two kinds"):
        len(ds.steps(1))
    assert len(ds.select(["a"]).steps(1)) == 2


def test_a_parquet_column_with_two_types_stops_only_those_who_ask_for_it(tmp_path):
    rf.write({"id": [0], "x": [1]}, tmp_path / "a.parquet")
    rf.write({"id": [1], "x": ["one"]}, tmp_path / "b.parquet")
    ds = rf.open(tmp_path)
    assert next(iter(ds.select(["id"]).feed(2)))["id"].tolist() == [0, 1]
    with pytest.raises(rf.SchemaError, match=r"'x' is int64 in .*a.parquet but string"):
        ds.to_arrow()


def test_a_float_type_reads_the_integers_that_it_holds_exactly(opened):
    lists = pa.list_(pa.float32())
    schema = pa.schema({"x": pa.float64(), "y": lists, "z": pa.list_(lists)})
    rows = [
        {"x": 2**24 + 1, "y": [0.5], "z": None},
        {"x": 0.5, "y": [1, 2], "z": [[3], [4]]},
        {"x": 0.25, "y": None, "z": [[0.5]]},
        {"x": 2**60, "y": [0.5], "z": None},
    ]
    payloads = [example({"x": r["x"], "y": r["y"]}, r["z"] and {"z": r["z"]}) for r in rows]
    assert opened(*payloads, schema=schema).to_arrow().to_pylist() == rows
    assert opened(*payloads, schema=schema)[0]["x"] == 2**24 + 1
    batches = opened(*payloads, {"x": 2**53 + 1}, *payloads, schema=schema).batches()
    assert next(batches).to_pylist() == rows
    with pytest.raises(rf.SchemaError, match=r"record 4 .*9007199254740993 would become"):
        next(batches)


@pytest.mark.parametrize(
    ("payload", "type_", "found"),
    [
        (example({}, {"x": [[1.0], [2.0]]}), pa.list_(pa.float32()), "a feature list"),
        (example({}, {"x": [[1.0]]}), pa.float32(), "a feature list"),
        (example({"x": [1.0, 2.0]}), pa.list_(pa.list_(pa.float32())), "a feature"),
    ],
)
def test_a_feature_and_a_feature_list_are_not_taken_for_each_other(opened, payload, type_, found):
    with pytest.warns(rf.DataWarning, match=f"record 0 .* has 'x' as {found}, but"):
        table = opened(payload, schema=pa.schema({"x": type_})).to_arrow()
    assert table["x"].to_pylist() == [None]


def test_a_schema_may_have_a_feature_and_a_feature_list_of_one_name(opened):
    rows = example({"a": 1}), example({}, {"a": [[2]]})
    ds = opened(*rows, schema=opened(*rows).schema)
    assert ds.select(["a"]).to_arrow()["a"].to_pylist() == [1, None]
    with pytest.warns(rf.DataWarning, match="record 1 .* reads as null"):
        table = opened(*rows, schema=pa.schema({"a": pa.int64()})).to_arrow()
    assert table["a"].to_pylist() == [1, None]


def test_a_nul_in_a_name_is_kept(opened):
    ds = opened({"a\0b": 7, "a\0c": [1, 2], "ab": 0})
    assert ds.to_arrow().to_pylist() == [{"a\0b": 7, "a\0c": [1, 2], "ab": 0}]
    assert next(iter(ds.feed(1)))["a\0b"].tolist() == [7]
    with pytest.raises(rf.SchemaError, match="NUL"):
        pa.table(ds)


def test_another_protobuf_is_not_an_empty_example():
    assert rf.parse_example(b"") == rf.parse_example(example({})) == {}
    with pytest.raises(rf.FormatError, match="not a valid Example"):
        rf.parse_example(b"\x18\x05\x2a\x03abc")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_lists_of_narrow_integers_hold_their_whole_range_and_no_more(tmp_path, dtype):
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    schema = pa.schema({"n": pa.list_(pa.from_numpy_dtype(np.dtype(dtype)))})
    rows = [[least, most] * 99, None, [], [most], [1, 2, 3], [most + 1], [0, least - 1]]
    rf.write(pa.table({"n": rows}), tmp_path / "a.tfrecord")
    ds = rf.open(tmp_path / "a.tfrecord", schema=schema)
    assert ds[:5].to_arrow() == pa.table({"n": rows[:5]}, schema)
    for record in (5, 6):
        with pytest.raises(rf.SchemaError, match=f"record {record} .* cannot hold"):
            ds.take([0, record])
