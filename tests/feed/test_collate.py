import datetime as dt
import gc
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordfeed.collate.batches import Collator
from recordfeed.collate.options import CollateOptions
from recordfeed.collate.ragged import Pad, Ragged
from recordfeed.collate.rows import to_rows
from recordfeed.collate.specs import Spec
from recordfeed.core.damage import Place
from recordfeed.core.errors import DataWarning, DecodeError, SchemaError
from recordfeed.decoders.base import Apply
from recordfeed.decoders.raw import RawArray


def locate(row):
    return Place("data", row * 10, row)


def collate(columns, bounds=None, decode=None, nested=False, **options):
    """One batch, or with `bounds` a list of them."""
    batch = pa.record_batch(columns)
    collator = Collator(
        batch.schema, list(columns), decode or {}, CollateOptions(**options), nested
    )
    batches = pickle.loads(pickle.dumps(collator)).split(batch, bounds or [0, len(batch)], locate)
    return batches if bounds else batches[0]


def rows(columns, decode=None, nested=False):
    return to_rows(pa.record_batch(columns), list(columns), decode or {}, nested, locate)


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


@pytest.mark.parametrize(
    ("kind", "values", "dtype"),
    [
        (pa.bool_(), [True, False, True], "bool"),
        (pa.int64(), [2**63 - 1, -(2**63), 0], "int64"),
        (pa.uint64(), [2**64 - 1, 1, 0], "uint64"),
        (pa.int8(), [-1, 1, 0], "int8"),
        (pa.float16(), [0.5, 1.0, 2.0], "float16"),
        (pa.float64(), [0.1, 1.0, 2.0], "float64"),
        (pa.large_binary(), [b"a\0", b"", None], "object"),
        (pa.binary(2), [b"a\0", b"bc", None], "object"),
        (pa.string(), ["é", "", None], "object"),
        (pa.dictionary(pa.int8(), pa.string()), ["a", "b", "a"], "object"),
        (pa.decimal128(30, 2), [Decimal("1.10")] * 3, "object"),
        (pa.timestamp("us"), [dt.datetime(2020, 1, day) for day in (1, 2, 3)], "M8[us]"),
        (pa.date32(), [dt.date(2020, 1, day) for day in (1, 2, 3)], "M8[D]"),
        (pa.duration("s"), [dt.timedelta(days=day) for day in (1, 2, 3)], "m8[s]"),
        (pa.null(), [None] * 3, "object"),
    ],
    ids=str,
)
def test_scalars_keep_their_values_and_type(kind, values, dtype):
    column = pa.array(values * 4, kind).slice(9)
    array = collate({"x": column})["x"]
    assert (array.dtype, array.tolist(), array.flags.writeable) == (np.dtype(dtype), values, True)
    assert [row["x"] for row in rows({"x": column})] == values


def test_batches_are_views_that_outlive_arrow_and_do_not_overlap():
    column = pa.array(range(6))
    address = column.buffers()[1].address
    first, empty, second = collate({"x": column}, [0, 3, 3, 6])
    del column
    gc.collect()
    first["x"] += 100
    assert first["x"].ctypes.data == address
    assert (first["x"].tolist(), second["x"].tolist()) == ([100, 101, 102], [3, 4, 5])
    assert (empty["x"].shape, empty["x"].dtype) == ((0,), np.int64)


def test_many_equal_steps_are_cut_as_unequal_ones_are():
    pairs = pa.array([[n, -n] for n in range(14)], pa.list_(pa.int64(), 2))
    batches = collate({"x": pairs}, list(range(1, 14, 2)))
    assert [batch["x"].tolist() for batch in batches] == [
        pairs[start : start + 2].to_pylist() for start in range(1, 13, 2)
    ]


def test_fixed_lists_and_tensors_become_axes():
    data = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    turned = data.reshape(2, 2, 2, 3).transpose(0, 3, 1, 2)
    lists = pa.array(data.tolist(), pa.list_(pa.list_(pa.float32(), 3), 2))
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 2, 3], permutation=[2, 0, 1])
    permuted = pa.ExtensionArray.from_storage(kind, tensor(data.reshape(2, 12)).storage)
    for column, expected in [(lists, data), (tensor(data), data), (permuted, turned)]:
        np.testing.assert_array_equal(collate({"x": column[1:]})["x"], expected[1:], strict=True)
        np.testing.assert_array_equal(rows({"x": column})[1]["x"], expected[1], strict=True)


@given(
    st.lists(
        st.none() | st.lists(st.none() | st.lists(st.integers(-9, 9), max_size=3), max_size=3)
    ),
    st.data(),
)
def test_nested_lists_survive_any_cut(lists, data):
    bounds = sorted(data.draw(st.lists(st.integers(0, len(lists)), min_size=2)))
    column = pa.array([[[7]], *lists], pa.large_list(pa.list_(pa.int64())))[1:]
    whole = [[inner or [] for inner in outer or []] for outer in lists]
    for batch, start, stop in zip(collate({"x": column}, bounds), bounds, bounds[1:], strict=False):
        assert batch["x"].tolist() == whole[start:stop]
        assert batch["x"].offsets[0] == batch["x"].values.offsets[0] == 0


def test_a_null_list_is_empty_whatever_its_slots_hold():
    column = pa.ListArray.from_arrays(
        [0, 1, 3, 4], [1, 2, 3, 4], mask=pa.array([False, True, False])
    )
    assert collate({"x": column})["x"].tolist() == [[1], [], [4]]


def test_ragged_acts_as_a_sequence_of_rows():
    ragged = collate({"x": [[1, 2], [], [3]]})["x"]
    assert (len(ragged), ragged.lengths.tolist(), ragged[-1].tolist()) == (3, [2, 0, 1], [3])
    assert ragged[1:].tolist() == [[], [3]]
    with pytest.raises(IndexError):
        ragged[3]


def test_structs_are_dicts_and_maps_are_lists_of_entries():
    columns = {
        "s": pa.array([{"a": 1, "b": [1.0]}, {"a": 2, "b": []}]),
        "m": pa.array([[("k", 1), ("l", 2)], None], pa.map_(pa.string(), pa.int32())),
    }
    first, second = collate(columns, [0, 1, 2])
    assert (second["s"]["a"].tolist(), first["s"]["b"].tolist()) == ([2], [[1.0]])
    assert first["m"].tolist() == [[{"key": "k", "value": 1}, {"key": "l", "value": 2}]]
    assert [row["m"] for row in rows(columns)] == [{"k": 1, "l": 2}, None]
    assert rows(columns)[0]["s"]["b"].dtype == np.float64


@pytest.mark.parametrize(
    "column",
    [[1, None], [[1], [2, None]], [{"a": 1}, None], pa.array([[1], None], pa.list_(pa.int8(), 1))],
    ids=["scalar", "element", "struct", "fixed"],
)
def test_a_null_number_names_its_record_and_the_remedy(column):
    with pytest.raises(SchemaError, match=r"record 1 at byte 10: feature 'x'.*fill=\{'x': value\}"):
        collate({"x": column})


def test_known_nulls_are_refused_before_any_batch():
    schema = pa.schema({"n": pa.int64(), "b": pa.binary(), "l": pa.list_(pa.int64())})
    Collator(schema, ["b", "l"], {}, CollateOptions()).refuse_nulls(lambda n: min(n, default=None))
    with pytest.raises(SchemaError, match=r"fill=\{'n'"):
        Collator(schema, ["n"], {}, CollateOptions()).refuse_nulls(min)


def test_fill_and_mask_replace_nulls_without_changing_the_type():
    pair = pa.array([[1, 2], None], pa.list_(pa.int64(), 2))
    columns = {"n": [2**62 + 1, None], "p": pair, "q": pa.array(pair.to_pylist(), pair.type)}
    columns |= {"l": [[1], None], "t": ["a", None], "s": [{"a": 1, "b": 1.5}, None]}
    fill = {"n": -1, "p": [8, 9], "l": [5, 6], "t": "?", "s": {"a": 3, "b": 0.5}}
    batch = collate(columns, fill=fill, mask=["n", "q"])
    assert batch["n"].tolist() == [2**62 + 1, -1]
    assert [batch[name].tolist()[1] for name in "pqlt"] == [[8, 9], [0, 0], [5, 6], "?"]
    assert (batch["s"]["a"][1], batch["s"]["b"][1]) == (3, 0.5)
    assert batch["n_mask"].tolist() == batch["q_mask"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fill": {"n": 0.5}}, "uint8 cannot hold 0.5"),
        ({"fill": {"n": -1}}, "uint8 cannot hold -1"),
        ({"fill": {"n": float("nan")}}, "uint8 cannot hold nan"),
        ({"fill": {"n": [1]}}, r"uint8 cannot hold \[1\]"),
        ({"fill": {"typo": 0}}, "fill names 'typo'"),
        ({"pad": {"n": Pad(-1)}}, "uint8 cannot hold -1"),
        ({"pad": {"l": Pad(0.5)}}, "int64 cannot hold 0.5"),
        ({"pad": {"l": Pad()}}, "'l_length', which is already a column"),
        ({"mask": ["n"], "output": "arrow"}, "takes no fill"),
    ],
)
def test_a_wrong_option_is_refused_before_any_batch(options, message):
    schema = pa.schema({"n": pa.uint8(), "l": pa.list_(pa.int64()), "l_length": pa.int64()})
    with pytest.raises(ValueError, match=message):
        Collator(schema, schema.names, {}, CollateOptions(**options))


def test_padding_goes_to_the_longest_row_of_each_batch():
    first, second = collate({"x": [[1], [2, 3], None, [4]]}, [0, 2, 4], pad={"x": Pad(-1)})
    assert (first["x"].tolist(), first["x_length"].tolist()) == ([[1, -1], [2, 3]], [1, 2])
    assert (second["x"].tolist(), second["x_length"].tolist()) == ([[-1], [4]], [0, 1])


def test_padding_cuts_only_when_asked():
    columns = {"x": [[1], [5], [2, 3, 4]]}
    with pytest.raises(SchemaError, match=r"record 2 .*has 3 values.*truncate=True"):
        collate(columns, [0, 1, 3], pad={"x": Pad(0, 2)})
    batch = collate(columns, pad={"x": Pad(0, 2, truncate=True)})
    assert (batch["x"].tolist(), batch["x_length"].tolist()) == (
        [[1, 0], [5, 0], [2, 3]],
        [1, 1, 2],
    )


def test_padding_covers_every_level_and_text():
    batch = collate({"x": [[[1, 2], [3]], []], "t": [["a"], []]}, pad={"x": Pad(9), "t": Pad()})
    assert batch["x"].tolist() == [[[1, 2], [3, 9]], [[9, 9], [9, 9]]]
    assert (batch["x_length"].tolist(), batch["x_length_1"].tolist()) == ([2, 0], [[2, 1], [0, 0]])
    assert batch["t"].tolist() == [["a"], [""]]


@pytest.mark.parametrize(
    ("pad", "expected", "lengths"),
    [
        (Pad(multiple_of=2), [[1, 0, 0, 0], [2, 3, 4, 0]], [1, 3]),
        (Pad(multiple_of=3, side="left"), [[0, 0, 1], [2, 3, 4]], [1, 3]),
        (Pad(0, 2, truncate=True, side="left"), [[0, 1], [2, 3]], [1, 2]),
        (Pad(0, 2, truncate=True, keep="last"), [[1, 0], [3, 4]], [1, 2]),
        (Pad(0, 2, truncate=True, side="left", keep="last"), [[0, 1], [3, 4]], [1, 2]),
    ],
)
def test_lists_and_decoded_arrays_are_padded_alike(pad, expected, lengths):
    columns = {"x": [[1], [2, 3, 4]], "y": [b"\1", b"\2\3\4"]}
    batch = collate(columns, decode={"y": RawArray("uint8")}, pad={"x": pad, "y": pad})
    assert [array.tolist() for array in batch.values()] == [expected, lengths] * 2


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[7], None]),
        pa.array([7, None]),
        pa.array([[7], None], pa.list_(pa.int64(), 1)),
        pa.array([7, None]).dictionary_encode(),
    ],
)
def test_one_padding_serves_a_column_whatever_its_shard_makes_of_it(column):
    batch = collate({"x": column}, pad={"x": Pad(-1, 2)}, mask=["x"])
    assert [array.tolist() for array in batch.values()] == [[[7, -1], [-1, -1]], [1, 0], [1, 0]]


def test_decoded_arrays_are_padded_along_their_first_axis_only():
    decode, pad = {"x": RawArray("uint8", (-1, 2), stack=False)}, {"x": Pad(9, 1)}
    first, second = collate({"x": [b"\1\2", None]}, [0, 1, 2], decode, pad=pad)
    assert (first["x"].tolist(), second["x"].tolist()) == ([[[1, 2]]], [[[9, 9]]])
    collator = Collator(pa.schema({"x": pa.binary()}), ["x"], decode, CollateOptions(pad=pad))
    assert collator.specs()["x"] == Spec(np.dtype("uint8"), (None, 1, 2))
    with pytest.raises(DecodeError, match=r"record 1 .*Only the first axis"):
        collate({"x": [b"a", b"bc"]}, None, {"x": Apply(as_one_row)}, pad=pad)


def as_one_row(data):
    return as_bytes(data)[None]


@pytest.mark.parametrize(
    "options",
    [{"keep": "last"}, {"side": "top"}, {"multiple_of": 0}, {"length": 3, "multiple_of": 2}],
)
def test_padding_that_makes_no_sense_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Pad(**options)


def test_decoders_apply_at_the_leaves_of_lists():
    columns, decode = {"x": [[b"ab", b"cd"], [], [b"ef"]]}, {"x": Apply(as_bytes)}
    assert collate(columns, decode=decode)["x"].tolist() == [
        [[97, 98], [99, 100]],
        [],
        [[101, 102]],
    ]
    assert collate(columns, decode=decode, pad={"x": Pad()})["x"].shape == (3, 2, 2)
    assert rows(columns, decode)[0]["x"].shape == (2, 2)


def test_shapes_must_agree_within_a_batch_only():
    columns, decode = {"x": [b"a", b"b", b"cd", b"ef"]}, {"x": Apply(as_bytes)}
    assert [batch["x"].shape for batch in collate(columns, [0, 2, 4], decode)] == [(2, 1), (2, 2)]
    with pytest.raises(DecodeError, match=r"record 2 .*shape \(2,\).*shape \(1,\).*stack=False"):
        collate(columns, [0, 1, 4], decode)


def test_unstacked_values_are_objects_even_when_their_shapes_agree():
    array = collate({"x": [b"a", None, b"b"]}, decode={"x": Apply(as_bytes, stack=False)})["x"]
    assert (array.shape, array.dtype, array[1], array[2].tolist()) == ((3,), object, None, [98])
    assert array[0].flags.writeable


def test_a_callable_may_give_numbers_or_objects_but_an_int_never_becomes_a_float():
    columns = {"x": [b"1", b"2"]}
    assert collate(columns, decode={"x": Apply(int)})["x"].dtype == np.int64
    assert collate(columns, decode={"x": Apply(list)})["x"].tolist() == [[49], [50]]
    with pytest.raises(DecodeError, match="float64"):
        collate(columns, decode={"x": Apply(_int_then_float)})


def _int_then_float(data):
    return 1 if data == b"1" else 2.5


def test_a_failing_decoder_names_file_record_and_feature():
    columns, decode = {"x": [[b"1"], [], [b"2", b"z"]]}, {"x": Apply(int)}
    for read in (lambda: collate(columns, [0, 1, 3], decode), lambda: rows(columns, decode)):
        with pytest.raises(DecodeError, match="data: record 2 at byte 20: feature 'x' cannot be"):
            read()


def test_a_null_under_a_decoder_is_filled_like_any_other():
    columns, decode = {"x": [b"ab", None, None]}, {"x": RawArray("uint8", (2,))}
    with pytest.raises(SchemaError, match="fill="):
        collate(columns, decode=decode)
    first, second = collate(columns, [0, 2, 3], decode, fill={"x": 7})
    assert (first["x"].tolist(), second["x"].tolist()) == ([[97, 98], [7, 7]], [[7, 7]])
    assert rows(columns, decode)[1] == {"x": None}


def test_a_decoder_on_numbers_is_refused():
    with pytest.raises(SchemaError, match="takes bytes, but 'x' is int64"):
        collate({"x": [1]}, decode={"x": Apply(int)})


def test_needed_columns_are_read_but_not_handed_out():
    batch = pa.record_batch({"x": [b"ab", b"cd"], "h": [1, 2], "_valid": [True, False]})
    decode = {"x": RawArray("uint8", ("h", -1), stack=False)}
    outputs = Collator(batch.schema, ["x"], decode, CollateOptions()).split(
        batch, [0, 1, 2], locate
    )
    assert [output["x"][0].shape for output in outputs] == [(1, 2), (2, 1)]
    assert list(outputs[1]) == ["x", "_valid"]
    assert outputs[1]["_valid"].tolist() == [False]


def test_arrow_output_keeps_the_stored_bytes():
    batch = collate({"x": [b"1", None]}, decode={"x": Apply(int)}, output="arrow")
    assert batch.to_pydict() == {"x": [b"1", None]}


def test_torch_output_converts_numbers_and_leaves_objects():
    import torch

    batch = collate({"n": [1, 2], "l": [[1.5], []], "t": ["a", "b"]}, output="torch")
    assert torch.equal(batch["n"], torch.tensor([1, 2]))
    moved = batch["l"].to(torch.float16)
    assert (moved.values.dtype, moved.offsets.dtype) == (torch.float16, torch.int64)
    assert batch["t"].dtype == object


def test_slashes_nest_only_in_nested_data():
    columns = {"a/b": [1], "a/c/d": [["x"]]}
    assert list(collate(columns)) == ["a/b", "a/c/d"]
    assert collate(columns, nested=True)["a"]["c"]["d"].tolist() == [["x"]]
    assert rows(columns, nested=True)[0]["a"]["c"]["d"].dtype == object


def test_specs_describe_each_output():
    numbers = pa.list_(pa.int32())
    schema = pa.schema({"p": numbers, "r": numbers, "a": pa.binary(), "f": pa.binary()})
    decode = {"a": RawArray("float32", (2, 3)), "f": Apply(as_bytes)}
    options = CollateOptions(pad={"p": Pad(0, 5)})
    specs = Collator(schema, schema.names, decode, options).specs()
    assert isinstance(specs["r"], Ragged)
    assert specs.pop("r").values == Spec(np.int32, (None,))
    assert specs == {
        "p": Spec(np.int32, (None, 5)),
        "p_length": Spec(np.int64, (None,)),
        "a": Spec(np.float32, (None, 2, 3)),
        "f": Spec(None, None),
    }


def test_rows_have_python_scalars_writable_arrays_and_none():
    first, second = rows(
        {"n": [1, None], "l": [[1, 2], None], "b": [[b"a"], []], "h": [[1, None], [2]]}
    )
    assert (type(first["n"]), second["n"], second["l"]) == (int, None, None)
    assert (first["l"].dtype, first["l"].flags.writeable) == (np.int64, True)
    assert (first["b"], first["h"].tolist(), second["h"].dtype) == ([b"a"], [1, None], np.int64)


@pytest.mark.filterwarnings("ignore:.*the mask shows only null rows")
def test_every_column_of_the_parquet_corpus_converts(corpus):
    paths = sorted((corpus / "parquet-testing").glob("*.parquet"))
    assert paths
    for path in paths:
        table = pq.read_table(path).combine_chunks()
        columns = {name: table[name].chunk(0) for name in table.column_names}
        assert len(rows(columns)) == len(table)
        batch = collate(columns, mask=table.column_names)
        for name in columns:
            assert batch[f"{name}_mask"].tolist() == table[name].is_valid().to_pylist()


@pytest.mark.parametrize(
    ("values", "what", "advice", "filled"),
    [
        ([{"n": 0.0}, {"n": None}], "in its field 'n'", "{'x': {'n': value}}", {"n": -1}),
        ([[{"n": 0}], [{"n": None}]], "in its field 'n'", "{'x': {'n': value}}", {"n": -1}),
        ([[0], [1, None]], "among its values", "{'x': value}", -1),
    ],
)
def test_a_null_inside_a_row_is_never_a_silent_zero(values, what, advice, filled):
    def last(**options):
        column = collate({"x": pa.array(values)}, **options)["x"]
        column = column.values if isinstance(column, Ragged) else column
        return (column["n"] if isinstance(column, dict) else column)[-1]

    with pytest.raises(SchemaError, match=f"record 1 .* has a null {what}.*fill={advice}"):
        last()
    with pytest.warns(DataWarning, match=f"has a null {what}.*fill={advice}"):
        assert last(mask=["x"]) == 0
    assert last(fill={"x": filled}) == last(fill={"x": filled}, mask=["x"]) == -1


def test_a_mask_zeroes_the_fields_of_a_null_struct_and_warns_only_of_other_nulls():
    with pytest.warns(DataWarning, match="in its field 's'") as warned:
        batch = collate(
            {"x": pa.array([{"n": 1, "s": None}, None, {"n": 2, "s": "a"}])}, mask=["x"]
        )
    assert (batch["x_mask"].tolist(), len(warned)) == ([True, False, True], 1)
    assert (batch["x"]["n"].tolist(), batch["x"]["s"].tolist()) == ([1, 0, 2], ["", "", "a"])
