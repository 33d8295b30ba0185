"""`rename`, `cast`, `map` and `filter` with a function. The contract test reads them every way."""

import copy
import pickle
import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tfds_data
import wire

import recordfeed as rf
from recordfeed.formats.records import known

ROWS = [{"id": n, "text": "ab" * (n % 4), "x": n / 2} for n in range(600)]


@pytest.fixture
def ds(tmp_path):
    rf.write(ROWS, tmp_path / "data@2.tfrecord")
    return rf.open(tmp_path / "data-*", strings=["text"])


@pytest.fixture
def images(tmp_path):
    rows = [{"pixels": bytes([n] * 2 * n), "n": n, "id": n} for n in range(1, 5)]
    rf.write(rows, path := tmp_path / "images")
    return rf.open(path, decode={"pixels": rf.RawArray("uint8", ("n", 2), stack=False)})


def rows(ds):
    return ds.to_arrow().to_pylist()


def tokenize(batch):
    return {"ids": [list(text.encode()) for text in batch["text"]]}


class Counted:
    """Calls `function`, and counts the records that it has had."""

    def __init__(self, function):
        self.function, self.sizes = function, []

    def __call__(self, batch):
        self.sizes.append(len(next(iter(batch.values()))))
        return self.function(batch)


def test_names_can_be_swapped_and_reuse_one_that_was_left_out(ds):
    assert ds.rename({"id": "x", "x": "id"})[3] == {"x": 3, "text": "ababab", "id": 1.5}
    assert ds.select(["x"]).rename({"x": "id"})[3] == {"id": 1.5}


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda ds: ds.rename({"pixels": "p", "n": "height"}), ["id", "height", "p"]),
        (lambda ds: ds.select(["id", "pixels"]).rename({"id": "n", "pixels": "p"}), ["n", "p"]),
        (
            lambda ds: ds.rename({"pixels": "p"}).map(lambda b: {"n": -b["n"]}, columns="n"),
            ["id", "n", "p"],
        ),
    ],
)
def test_a_decoder_follows_its_column_and_keeps_what_it_needs(images, change, names):
    row = change(images)[2]
    assert (list(row), row["p"].tolist()) == (names, [[3, 3]] * 3)


def test_a_function_gets_decoded_values(images):
    sums = images.map(lambda b: {"sum": [p.sum() for p in b["pixels"]]}, columns="pixels")
    assert sums[2] == {"id": 3, "n": 3, "sum": 18}
    assert len(images.filter(lambda b: [len(p) > 1 for p in b["pixels"]], columns="pixels")) == 3


def test_a_renamed_column_still_prunes(tmp_path):
    (tmp_path / "year=1").mkdir()
    options = {"row_group_size": 2, "write_page_checksum": True, "compression": "none"}
    pq.write_table(
        pa.table({"a": [1, 2, 3, 4], "b": [4, 3, 2, 1]}), tmp_path / "year=1/0", **options
    )
    view = rf.open(tmp_path).rename({"a": "b", "b": "a", "year": "y"})
    test = (pc.field("b") > 2) & (pc.field("y") == 1)
    assert view._source.hints.candidates(test, {"b": "b", "y": "y"}).tolist() == [False, True]
    assert [row["a"] for row in view.filter(test)] == [2, 1]
    negated = view.map(lambda batch: {"b": -batch["b"]}, columns="b")
    assert [row["a"] for row in negated.filter(pc.field("b") < -2)] == [2, 1]


def test_nested_names_stand_for_all_below_them(tmp_path):
    number = tfds_data.tensor("int64")
    tree = tfds_data.features(id=number, obs=tfds_data.features(a=number, b=number))
    tfds_data.write(tmp_path, tree, [[{"id": 1, "obs/a": 2, "obs/b": 3}]])
    ds = rf.open(tmp_path).rename({"obs": "seen"}).cast({"seen": pa.float32()})
    assert ds.schema.field("seen/b").type == pa.float32()
    summed = ds.map(lambda b: {"seen": {"sum": b["seen"]["a"] + b["seen"]["b"]}}, columns="seen")
    assert (summed.schema.names, summed[0]) == (["id", "seen/sum"], {"id": 1, "seen": {"sum": 5}})
    apart = rf.open(tmp_path).rename({"obs/a": "a", "obs": "seen"})
    apart = apart.cast({"seen/b": pa.uint8(), "seen": pa.float32()})
    assert apart.select(["a", "seen"]).schema.types == [pa.int64(), pa.uint8()]


def test_a_feature_written_as_integers_and_floats_is_cast(tmp_path):
    values = [(1, [0.5]), (2.5, [1, 2]), (2**40 + 1, [3]), (0.5, [1.5])]
    (tmp_path / "a").write_bytes(wire.frames(*(wire.example({"x": x, "l": v}) for x, v in values)))
    ds = rf.open(tmp_path / "a").rename({"x": "y"})
    both = ds.cast({"y": pa.float64(), "l": pa.list_(pa.float32())})
    assert [(row["y"], row["l"]) for row in rows(both)] == values
    with pytest.raises(rf.SchemaError, match=r"record 2 .*float cannot hold"):
        rows(ds.cast({"y": pa.float32()}).select("y"))


RAGGED = rf.Ragged(np.arange(3, dtype=np.int16), np.array([0, 1, 3]))


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([[0], [1, 2]], pa.list_(pa.int64()), None),
        ([[], [1, 2.5]], pa.list_(pa.float64()), None),
        ([[True], [False]], pa.list_(pa.bool_()), None),
        ([[1], None], pa.list_(pa.int64()), None),
        ([[(0, 1)], []], pa.list_(pa.list_(pa.int64())), [[[0, 1]], []]),
        (RAGGED, pa.list_(pa.int16()), [[0], [1, 2]]),
        ([np.array([]), np.ones(1, np.int32)], pa.list_(pa.int32()), [[], [1]]),
        ([np.ones((1, 2), "f4")] * 2, pa.list_(pa.list_(pa.float32(), 2)), [[[1, 1]]] * 2),
        (np.ones((2, 1, 2), "u1"), pa.list_(pa.list_(pa.uint8(), 2), 1), [[[1, 1]]] * 2),
        (np.array([b"a\0b", b"c"]), pa.binary(), [b"a\0b", b"c"]),
        ({"a": ["x", None]}, pa.struct({"a": pa.string()}), [{"a": "x"}, {"a": None}]),
        (pa.chunked_array([[1], [2]]), pa.int64(), [1, 2]),
    ],
)
def test_what_a_function_returns_keeps_its_values(ds, values, kind, expected):
    column = ds[:2].map(lambda _: {"v": values}).to_arrow()["v"]
    assert (column.type, column.to_pylist()) == (kind, expected or values)


def test_arrow_goes_in_and_out_under_a_given_schema(ds):
    def lengths(batch):
        return pa.record_batch({"n": pc.utf8_length(batch["text"])})

    view = ds.map(lengths, columns=["text"], input="arrow", schema={"n": pa.uint8()})
    assert (view.schema.types[-1], view[3]) == (pa.uint8(), {"id": 3, "x": 1.5, "n": 6})
    assert rows(view[:0].map(lengths, schema={"n": pa.uint8()})) == []


def test_a_function_is_not_called_for_columns_that_are_not_read(ds):
    view = ds.map(counted := Counted(tokenize), columns=["text"])
    assert counted.sizes == [256]
    assert len(rows(view.select(["id"]))) == 600
    assert counted.sizes == [256]


def test_writing_to_arrays_changes_no_other_reading(tmp_path):
    def shift(batch):
        batch["id"] += 1
        return {"a": batch["id"], "b": batch["id"]}

    rf.write(ROWS, tmp_path / "a.parquet")
    view = rf.open(tmp_path / "a.parquet").map(shift, columns=["id"])
    assert [view[5]["a"] for _ in range(3)] == [6, 6, 6]
    batch = next(iter(view.feed(4)))
    batch["a"][:] = 0
    assert batch["b"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("suffix", ["tfrecord", "parquet"])
def test_a_prepared_view_is_written_as_it_reads(ds, tmp_path, suffix):
    view = ds.rename({"x": "y"}).cast({"id": pa.int16()}).map(tokenize, columns=["text"])
    view = view.filter(lambda batch: batch["ids"].lengths > 2, columns=["ids"])
    rf.write(view, path := tmp_path / f"out.{suffix}")
    expected = [{"id": n, "y": n / 2, "ids": [97, 98] * (n % 4)} for n in range(600) if n % 4 > 1]
    assert rows(rf.open(path)) == expected


def test_large_data_is_cut_into_tasks_with_no_index_and_one_schema(ds, monkeypatch):
    def halves(batch):
        return {"half": [n / 2 if n < 300 else n // 2 for n in batch["id"].tolist()]}

    monkeypatch.setattr(known, "EXACT_BYTES", 0)
    monkeypatch.setattr("recordfeed.formats.records.source.is_cheap", lambda _: False)
    tasks = ds.map(halves)._source.tasks(sum(f.size for f in ds._source.files) - 1, exact=True)
    assert [task.schema() for task in tasks] == [pa.schema({"half": pa.float64()})] * 2
    assert ds._source.known.ready_index() is None


def test_a_feature_that_the_sample_missed_is_not_dropped(tmp_path, monkeypatch):
    rf.write([{"id": 1}], tmp_path / "a")
    rf.write([{"id": 2, "rare": 1}], tmp_path / "b")
    sample = known.sample
    monkeypatch.setattr(known, "EXACT_BYTES", 0)
    monkeypatch.setattr(known, "sample", lambda c, parts, o: sample(c, parts[:1], o))
    view = rf.open(tmp_path / "[ab]").rename({"id": "n"}).map(dict, columns="n")
    with pytest.raises(rf.SchemaError, match="'rare', which the schema lacks"):
        list(view.batches())
    assert rows(view) == [{"n": 1, "rare": None}, {"n": 2, "rare": 1}]


def spoiled(result):
    """A function that is right until the record with id 310, the 11th of the second file."""

    def prepare(batch):
        return result(batch["id"]) if 310 in batch["id"] else {"n": batch["id"]}

    return prepare


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda ids: {"n": ids[ids != 310]}, r"gives \d+ rows of 'n' for \d+"),
        (lambda ids: {"n": ids + (ids == 310) / 2}, "'n' as double, which its type int64 cannot"),
        (lambda ids: {"n": ids.astype(str)}, "text and numbers are not converted"),
        (lambda ids: {"n": ids, "more": ids}, r"the columns \['n', 'more'\], and not \['n'\]"),
        (lambda ids: {"n": 1}, "'n' is a single int"),
        (lambda ids: {"n": rf.Ragged(ids, np.arange(len(ids) + 1) * 2)}, "offsets of 'n'"),
        (lambda ids: pa.table([ids, ids], ["n", "n"]), "Give each a name of its own"),
        (lambda ids: None, "returns a NoneType"),
        (lambda ids: {}["k"], "raise KeyError: 'k'"),
    ],
)
def test_a_bad_result_names_the_function_and_the_record(ds, result, message):
    view = rf.open(ds.files, on_damage="skip").map(spoiled(result), columns=["id"])
    good, pattern = [], rf"00001-of-00002.*: record 10 .*map\(prepare\) .*{message}"
    with pytest.raises(rf.Error, match=pattern) as raised:
        good.extend(row["n"] for row in view)
    assert good == list(range(310))
    assert isinstance(raised.value.__cause__, KeyError) == ("KeyError" in message)
    with pytest.raises(rf.Error, match=pattern):
        list(view.feed(16, shuffle=True))


def decoding(ds, decoder):
    return rf.open(ds.files, decode={"text": decoder})


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda ds: ds.rename({"txt": "t"}), rf.SchemaError, "Did you mean 'text'"),
        (lambda ds: ds.rename({"id": "x"}), rf.SchemaError, "Two columns would be called 'x'"),
        (lambda ds: ds.rename(["id"]), TypeError, "takes a dict"),
        (lambda ds: ds.rename({"id": "n"}).records(), rf.FormatError, "no raw records"),
        (lambda ds: rows(ds.cast({"id": pa.uint8()})), rf.SchemaError, "record 256 .*'id' that u"),
        (lambda ds: ds.cast({"id": pa.list_(pa.int8())}), rf.SchemaError, "cannot be cast"),
        (lambda ds: decoding(ds, len).cast({"text": pa.int8()}), rf.SchemaError, "its? decodes"),
        (lambda ds: ds.map(lambda b: {"x": b["id"]}, columns="id"), rf.SchemaError, "already a"),
        (lambda ds: ds[:1].map(tokenize), rf.SchemaError, "no value in 'ids'.*schema="),
        (lambda ds: ds[:0].map(tokenize), rf.SchemaError, "no record to try"),
        (lambda ds: ds.map(tokenize, key=1), TypeError, "key must be a string"),
        (lambda ds: ds.map(tokenize, columns="x"), rf.Error, "record 0 .*KeyError: 'text'"),
        (lambda ds: decoding(ds, lambda _: np.random.rand()).map(dict), ValueError, "is random"),
        (lambda ds: decoding(ds, int).map(dict), rf.DecodeError, r"record 0 .*map\(dict\): feat"),
        (lambda ds: len(ds.filter(lambda b: b["id"])), rf.SchemaError, "1 of int64.*True or F"),
        (lambda ds: list(ds.filter(lambda b: True)), rf.SchemaError, r"filter\(<lambda>\) gives"),
        (lambda ds: ds.filter(pc.field("id") > 1, key="a"), TypeError, "are for a function"),
    ],
)
def test_misuse_is_explained(ds, use, error, message):
    with pytest.raises(error, match=message):
        use(ds)


def test_a_null_that_an_array_cannot_hold_has_a_remedy_that_works(tmp_path):
    rf.write([{"n": 1}, {"n": None}, {"n": 3}], tmp_path / "a.parquet")
    ds = rf.open(tmp_path / "a.parquet")
    with pytest.raises(rf.SchemaError, match=r"record 1 has a null in 'n'.*is_valid"):
        rows(ds.map(dict))
    assert rows(ds.filter(pc.field("n").is_valid()).map(dict)) == [{"n": 1}, {"n": 3}]


def test_a_function_that_does_not_pickle_is_named(ds):
    counted = Counted(tokenize)
    counted.lock = threading.Lock()
    view = ds.map(counted, columns=["text"])
    assert copy.deepcopy(view)[1]["ids"].tolist() == [97, 98]
    with pytest.raises(pickle.PicklingError, match=r"map\(Counted\) must go to another process"):
        pickle.dumps(view)


def is_even(batch):
    return batch["id"] % 2 == 0


@pytest.mark.parametrize(
    ("inner", "outer", "again"), [("a", "b", 256), (None, "b", 600), ("a", None, 600)]
)
def test_bits_are_cached_only_if_every_function_has_a_key(ds, inner, outer, again):
    for expected in (600, again):
        counted = Counted(is_even)
        view = ds.map(dict, columns="id", key=inner).filter(counted, columns="id", key=outer)
        assert (len(view), sum(counted.sizes), view[299]["id"]) == (300, expected, 598)


def test_an_expression_over_a_keyed_map_is_cached_too(ds):
    for least, expected in [(100, 600), (100, 256), (101, 600)]:
        counted = Counted(dict)
        view = ds.map(counted, columns="id", schema={"id": pa.int64()}, key="a")
        assert (len(view.filter(pc.field("id") >= least)), sum(counted.sizes)) == (
            600 - least,
            expected,
        )


def test_a_stale_key_is_noticed_and_a_new_one_scans_again(ds):
    def over(least, key):
        return ds.filter(lambda batch: batch["id"] > least, key=key)

    assert len(over(9, "a")) == 590
    with pytest.raises(rf.SchemaError, match=r"record 10 .*key='a'.*change its key"):
        len(over(19, "a"))
    assert len(over(19, "b")) == 580


@pytest.mark.parametrize("kind", ["map", "filter"])
def test_a_state_belongs_to_its_key(ds, kind):
    def feed(key):
        return getattr(ds, kind)(dict if kind == "map" else is_even, key=key).feed(8)

    feed("a").load_state_dict(state := feed("a").state_dict())
    with pytest.raises(rf.StateError):
        feed("b").load_state_dict(state)


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("regroup", [lambda ds: ds.pack("x", 4), lambda ds: ds.steps()])
def test_lengths_cached_under_a_stale_key_are_refused_even_if_all_were_zero(ds, regroup, before):
    def read(length):
        def fill(batch):
            return {"x": [[1] * length for _ in batch["id"]]}

        lists = ds[:8].select("id").map(fill, schema={"x": pa.list_(pa.int8())}, key="v1")
        return regroup(lists).to_arrow()

    assert bool(read(before)) == bool(read(before)) == bool(before)
    with pytest.raises(rf.SchemaError, match=r"record 0 .*needs a new key="):
        read(2)
