"""`size`, `head`, `pp`, `schema` and `stats`."""

import base64
import datetime
import io
import struct
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ok, run
from PIL import Image
from wire import example, field, frames

import recordfeed as rf


def written(*payloads):
    Path("in").write_bytes(frames(*payloads))
    return "in"


def test_size_adds_up_several_sources(shards):
    assert ok("size", "data/*0-of-00003", "data/*[12]-of-00003").out == "30\n"
    assert ok("size", "data", "--json").json == {"records": 30, "files": 3, "bytes": 1470}


def test_head_gives_a_line_to_each_feature():
    features = {"ids": [1, 2], "none": None, "p": 0.1, "raw": b"\0\xff", "text": "é\n".encode()}
    assert ok("head", written(example(features, {"steps": [[1, 2], [3, 4]]}))).out == (
        "record 0\n"
        "  ids    [1, 2]\n"
        "  none   null\n"
        "  p      0.1\n"
        "  raw    <2 B: 00 ff>\n"
        "  steps  [[1, 2], [3, 4]]\n"
        '  text   "é\\n"\n'
    )


def test_head_cuts_huge_values_and_says_how_large_they_are():
    rf.write([{"ids": np.arange(10**6), "raw": bytes(10**7), "text": "word " * 10**6}], "in")
    lines = ok("head", "in").out.splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[1].endswith("… 1,000,000 in all]")
    assert "<10.0 MB: 00 00" in lines[2]
    assert lines[3].endswith("(5,000,000 characters)")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ("JPEG", "PNG", "GIF", "BMP", "WebP")),
        ("JPEG", {"progressive": True}),
        ("WebP", {"lossless": True}),
    ],
)
def test_head_names_images_and_their_sizes(kind, settings):
    Image.new("RGB", (31, 17)).save(image := io.BytesIO(), kind, **settings)
    assert f"<{kind} 31x17, " in ok("head", written(example({"i": image.getvalue()}))).out


def test_head_outlines_payloads_that_are_not_examples():
    event = b"\x09" + struct.pack("<d", 1.5) + b"\x10\x07" + field(5, field(1, b"loss"))
    assert ok("head", written(event, b"plain words", b"\xff\0")).out == (
        "record 0\n"
        "  <protobuf, 19 B>\n"
        "  1: 1.5\n"
        "  2: 7\n"
        '  5 { 1: "loss" }\n'
        'record 1\n  "plain words"\n'
        "record 2\n  <2 B: ff 00>\n"
    )


def test_head_stays_short_on_deep_and_long_messages():
    deep = b"\x08\x01"
    for _ in range(900):
        deep = field(3, deep)
    rf.write([deep, b"\x18\x01" * 10**6, b"\x18\x01\x20\x01" * 10**6], "in")
    assert len(ok("head", "in").out.splitlines()) < 75


@pytest.mark.parametrize("flags", [[], ["--json"], ["--columns", "id"]])
def test_head_shows_the_records_before_damage(shards, flags):
    Path("in").write_bytes(frames(*shards[:4])[:-1])
    result = run("head", "in", *flags)
    assert (result.status, result.out.count("id")) == (1, 3)
    assert "in: record 3 at byte 147" in result.err
    assert "--on-damage skip" in result.err
    assert ok("head", "in", "-n", 3, *flags) == (0, result.out, "")


def test_head_works_where_no_schema_fits():
    path = written(example({"a": 1}), example({"a": b"x"}))
    assert ok("head", path).out == 'record 0\n  a  1\nrecord 1\n  a  "x"\n'
    assert "two kinds" in run("schema", path).err


def test_head_as_json_is_whole_and_binary_safe():
    data = bytes(range(256)) * 10
    path = written(example({"big": 2**63 - 1, "nan": float("nan"), "raw": data, "text": b"hi"}))
    raw = {"base64": base64.b64encode(data).decode()}
    assert ok("head", path, "--json").rows == [
        {"big": 2**63 - 1, "nan": "NaN", "raw": raw, "text": "hi"}
    ]


@pytest.mark.parametrize("count", [0, 1, 30, 31])
def test_head_stops_after_n(shards, count):
    assert len(ok("head", "data", "-n", count, "--json").rows) == min(count, 30)
    assert ok("head", "data", "-n", count).out.count("record") == min(count, 30)


def test_pp_prints_any_example_and_with_full_every_value():
    path = written(example({"ids": list(range(500)), "t": b"a\nb"}, {"s": [[1, 2], [b"x"]]}))
    assert ok("pp", path).out.endswith(
        "… 500 in all]\n[s]:\n\t[1, 2]\n\tx\n[t]:\n\ta\\n b\n--------\n\n\n"
    )
    assert str(list(range(500))) in ok("pp", path, "--full").out


def test_schema_shows_types_and_absence():
    path = written(
        example({"a": 1, "fixed": [1.0, 2.0], "list": [b"x", b"y"]}, {"steps": [[1]]}),
        example({"fixed": [1.0, 2.0], "list": [b"x"]}, {"steps": []}),
    )
    assert ok("schema", path, "--strings", "auto").out == (
        "a      int64              sometimes absent\n"
        "fixed  float32[2]\n"
        "list   list<string>\n"
        "steps  list<list<int64>>\n"
    )
    columns = ok("schema", path, "--json").json["columns"]
    assert [c["type"] for c in columns] == list(map(str, rf.open(path).schema.types))


def test_stats_equal_numpys_over_many_blocks():
    rng = np.random.default_rng(0)
    x, lengths = rng.normal(size=200_000).astype(np.float32), rng.integers(0, 5, 200_000)
    x[:3] = np.nan, np.inf, -np.inf
    labels = rng.integers(0, 3, 200_000)
    lists = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), np.arange(lengths.sum()))
    rf.write({"ids": lists, "label": pa.array(labels, mask=labels == 0), "x": x}, "in")
    ids, label, real = ok("stats", "in", "--json").json["features"]
    assert ids["lengths"]["mean"] == pytest.approx(lengths.mean())
    assert (ids["present"], ids["max"], ids["distinct"]) == (200_000, lengths.sum() - 1, None)
    assert label["present"] == np.count_nonzero(labels)
    assert {c["value"]: c["count"] for c in label["commonest"]} == {
        n: (labels == n).sum() for n in (1, 2)
    }
    assert (real["nans"], real["infinities"], real["min"]) == (1, 2, x[3:].min())
    assert real["std"] == pytest.approx(x[3:].std())


def test_stats_give_each_place_of_a_vector_whatever_its_order_and_outliers():
    action = np.random.default_rng(0).normal(1000, [1, 0.01, 5], (300_000, 3)).astype(np.float32)
    action[:, 0].sort()
    action[:, 2] = action[:, 2] > 1000  # a gripper
    action[7, 1], action[8, 1] = 1e9, np.nan
    steps = pa.FixedSizeListArray.from_arrays(action.ravel(), 3)
    episodes = pa.ListArray.from_arrays(np.arange(0, 300_001, 100), steps)
    pq.write_table(pa.table({"action": episodes}), "in", row_group_size=100)
    places = ok("stats", "in", "--json").json["features"][0]["places"]
    assert places["mean"] == pytest.approx(np.nanmean(action, 0, np.float64))
    assert places["std"] == pytest.approx(np.nanstd(action, 0, np.float64))
    for name, share in (("q01", 0.01), ("q99", 0.99)):
        low, high = np.nanquantile(action, [share - 0.0003, share + 0.0003], axis=0)
        assert ((low <= places[name]) & (places[name] <= high)).all()


def test_stats_give_places_only_for_short_vectors_of_one_length():
    square = pa.array([[[0, 1], [2, 3]]] * 2, pa.list_(pa.list_(pa.float32(), 2), 2))
    table = {"even": [[0.0, None], [100, None]], "long": [[0.5] * 65] * 2, "square": square}
    pq.write_table(pa.table(table | {"uneven": [[0.5], [0.5, 1]]}), "in")
    found = [f.get("places", {}).get("q99") for f in ok("stats", "in", "--json").json["features"]]
    assert found == [[99, None], None, [0, 1, 2, 3], None]
    assert "q01 [1, none]" in ok("stats", "in").out


def test_stats_in_words(shards):
    assert ok("stats", "data").out == (
        "30 records, 2 features\n\n"
        "feature  type    present  summary\n"
        "id       int64   100%     range 0 to 29; mean 14.5; std 8.655; distinct 30\n"
        "word     binary  100%     size 4 B; distinct 2\n"
        '                          "even" (50.0%), "odd!" (50.0%)\n'
    )


def test_stats_descend_into_parquets_nested_types():
    table = {
        "day": [datetime.date(2020, 1, 2), datetime.date(1999, 1, 1)],
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        "point": [{"x": 2**53 + 1}, None],
    }
    pq.write_table(pa.table(table), "in")
    found = {feature["name"]: feature for feature in ok("stats", "in", "--json").json["features"]}
    assert list(found) == ["day", "map.key", "map.value", "point.x"]
    assert (found["day"]["min"], found["day"]["max"]) == ("1999-01-01", "2020-01-02")
    assert (found["point.x"]["present"], found["point.x"]["max"]) == (1, 2**53 + 1)


ODD_COLUMNS = {
    "bool8": pa.array([1, 0, None], pa.int8()).cast(pa.bool8()),
    "decimal": pa.array([Decimal("1.5"), Decimal(10**60), None], pa.decimal256(70, 2)),
    "dictionary": pa.array(["a", "a", None]).dictionary_encode(),
    "duration": pa.array([1, -(10**18), None], pa.duration("ns")),
    "extreme": pa.array([[1.7e308, -1.7e308] * 4, [5e-324] * 8, [float("nan")] * 8]),
    "far": pa.array([2**60, -(2**60), None], pa.timestamp("us")),
    "half": pa.array(np.array([0.1, 65504, np.inf], np.float16)),
    "holes": pa.array([[1.5, None] * 5, [], None]),
    "map": pa.array([[(1, [b"\0"])], [], None], pa.map_(pa.int8(), pa.list_(pa.binary()))),
    "nothing": pa.nulls(3),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 9, 9, 3), np.uint8)),
    "time": pa.array([1, 2, None], pa.time64("ns")),
    "uint64": pa.array([0, 2**64 - 1, None], pa.uint64()),
    "uuid": pa.array([bytes(16), b"\xff" * 16, None], pa.binary(16)).cast(pa.uuid()),
    "view": pa.array(["a", "long enough to be out of line", None], pa.string_view()),
    "zoned": pa.array([0, 1, None], pa.timestamp("ns", "Europe/Paris")),
}


@pytest.mark.parametrize("name", ODD_COLUMNS)
def test_every_arrow_type_can_be_shown_summarised_and_sampled(name):
    pq.write_table(pa.table({name: ODD_COLUMNS[name]}), "in")
    for command in (["head"], ["pp", "--json"], ["schema"], ["stats"], ["stats", "--json"]):
        result = ok(*command, "in")
        assert (name in result.out, result.err) == (True, "")
    assert ok("view", "in", "--out", "page.html").err == ""
    assert ok("sample", 2, "in", "out.parquet", "--json").json["records"] == 2


@pytest.mark.parametrize("command", [["stats"], ["schema"], ["head", "--json"]])
def test_columns_gets_round_a_feature_with_two_kinds(command):
    source = written(example({"id": 1, "x": 1}), example({"id": 2, "x": 0.5}))
    assert "name the other features with --columns" in run(*command, source).err
    assert "two kinds" in run(*command, source, "--columns", "x").err
    assert "id" in ok(*command, source, "--columns", "id").out
