"""Random access and views, against the same operations on a list."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordfeed as rf
from recordfeed.formats.records import extents
from recordfeed.source.views.selection import Bits

COUNT = 3000
ALL = list(range(COUNT))


@pytest.fixture(scope="module", params=["plain", "members", "stream"])
def ds(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    table = pa.table({"id": ALL, "label": [i % 7 for i in ALL], "x": [b"x" * 400] * COUNT})
    suffix = {"plain": "tfrecord", "members": "gz", "stream": "zlib"}[request.param]
    for name, (start, stop) in enumerate([(0, 5), (5, 5), (5, 2000), (2000, COUNT)]):
        rf.write(table[start:stop], folder / f"{name}.{suffix}")
    return rf.open(folder)


def ids(ds):
    return pa.table(ds)["id"].to_pylist()


numbers = st.integers(-COUNT, COUNT - 1)


@settings(max_examples=30)
@given(st.lists(numbers, max_size=40))
def test_take_gives_the_order_asked(ds, chosen):
    assert ds.take(chosen)["id"].to_pylist() == [ALL[i] for i in chosen]
    assert [row["id"] for row in ds.__getitems__(chosen)] == [ALL[i] for i in chosen]


@settings(max_examples=30)
@given(st.slices(COUNT), st.slices(50))
def test_slices_of_slices_are_as_a_lists(ds, outer, inner):
    assert (len(ds[outer]), ids(ds[outer])) == (len(ALL[outer]), ALL[outer])
    assert ids(ds[outer][inner]) == ALL[outer][inner]


def test_bad_keys_are_explained(ds):
    with pytest.raises(IndexError, match="no record 3000: the data set has 3,000"):
        ds[COUNT]
    with pytest.raises(TypeError, match="select"):
        ds["id"]
    with pytest.raises(TypeError, match="whole numbers"):
        ds.take([True, False])


def test_filter_streams_counts_and_indexes_alike(ds):
    expected = [i for i in ALL if i % 7 == 3 and i > 100]

    def view():
        return ds.select(["id"]).filter(pc.field("label") == 3).filter(pc.field("id") > 100)

    assert [row["id"] for row in view()] == ids(view()) == ids(view()[:]) == expected
    assert [b.num_rows for b in view().batches(200)] == [200, 200, 15]
    assert (len(view()), view()[-1]) == (len(expected), {"id": expected[-1]})
    assert [rf.parse_example(p)["id"][0] for p in view().records()] == expected
    assert len(ds.filter(pc.field("id") < 0)) == 0


def test_filter_on_a_missing_column_is_explained(ds):
    with pytest.raises(rf.SchemaError, match="nope"):
        len(ds.filter(pc.field("nope") == 1))


def test_a_filter_by_column_number_is_refused(ds):
    with pytest.raises(rf.SchemaError, match="by number"):
        ds.filter(pc.field(0) == 1)


def test_a_filter_takes_a_field_of_a_struct_by_number(tmp_path):
    rf.write(pa.table({"s": [{"a": 1, "b": 2}, {"a": 2, "b": 1}]}), tmp_path / "a.parquet")
    view = rf.open(tmp_path).filter(pc.struct_field(pc.field("s"), [1]) == 1)
    assert view.to_arrow()["s"].to_pylist() == [{"a": 2, "b": 1}]


def test_a_filter_takes_values_that_arrow_cannot_print(tmp_path):
    text = "数据" * 20
    rf.write(pa.table({"text": [text, "b"], "image": [b"a", b"\x89PNG"]}), tmp_path / "a.parquet")
    first = rf.open(tmp_path).filter(pc.field("text").isin([text]))
    second = rf.open(tmp_path).filter(pc.starts_with(pc.field("image"), b"\x89PNG"))
    assert [row["text"] for row in (*first, *second)] == [text, "b"]
    assert r"\x89PNG" in repr(second)


def test_random_split_shares_out_each_record_once(ds):
    train, val, nothing = map(ids, ds.random_split([0.9, 0.1, 0], seed=0))
    assert (len(val), nothing, sorted(train + val)) == (300, [], ALL)
    assert val[:5] == [44, 49, 53, 54, 55]  # a split's members never change
    assert ids(ds.random_split([2700, 300], seed=0)[1]) == val
    assert ids(ds.random_split([0.9, 0.1], seed=1)[1]) != val
    with pytest.raises(ValueError, match="add up"):
        ds.random_split([0.5, 0.4])


@given(st.lists(st.booleans(), max_size=40), st.integers(1, 40), st.data())
def test_bits_agree_with_a_mask(pattern, stretch, data):
    mask = np.repeat(np.array(pattern, bool), stretch)
    bits, chosen = Bits(np.packbits(mask)), np.flatnonzero(mask)
    assert np.array_equal(bits.parents(np.arange(len(bits))), chosen)
    assert np.array_equal(bits.before(np.arange(len(mask) + 1)), np.append(0, np.cumsum(mask)))
    start = data.draw(st.integers(0, len(mask)))
    stop = data.draw(st.integers(start, len(mask)))
    part = bits.within(start, stop)
    assert np.array_equal(part.parents(np.arange(len(part))), np.flatnonzero(mask[start:stop]))


def test_long_gzip_is_unpacked_once_or_refused(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setattr(extents, "_NEAR", 1000)
    rf.write(pa.table({"id": ALL}), tmp_path / "plain")
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "plain").read_bytes()))
    with pytest.raises(rf.FormatError, match="recordfeed convert"):
        rf.open(tmp_path / "a.gz", cache_bytes=1000)[2000]
    assert [rf.open(tmp_path / "a.gz")[i]["id"] for i in (2999, 1500)] == [2999, 1500]
    (unpacked,) = (cache_folder / "unpacked").glob("[!.]*")
    assert unpacked.read_bytes()[:-4] == (tmp_path / "plain").read_bytes()


def test_the_length_is_not_worked_out_again_for_each_record(tmp_path, monkeypatch):
    rf.write({"id": range(10)}, tmp_path / "a")
    dataset = rf.open(tmp_path / "a")
    assert dataset[0] == {"id": 0}
    monkeypatch.setattr(type(dataset._source), "hints", None)
    assert (len(dataset), dataset[-1]) == (10, {"id": 9})
