"""Inferred and given schemas, and what happens when a record contradicts one."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from wire import example, frames

import recordfeed as rf
from recordfeed.formats.records import indexing, source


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
    monkeypatch.setattr(source, "EXACT_BYTES", 0)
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
