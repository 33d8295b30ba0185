"""The parsers agree with TensorFlow's on the same records and features, refusals included."""

import numpy as np
import pytest
import tensorflow as tf
import wire
from hypothesis import given, settings
from hypothesis import strategies as st

import recordfeed.compat.tensorflow as ours

VALUES = {
    "int64": st.integers(-(2**63), 2**63 - 1),
    "float32": st.floats(width=32, allow_nan=False),
    "string": st.binary(max_size=3),
}
LISTS = {"int64": "int64_list", "float32": "float_list", "string": "bytes_list"}
SHAPES = st.sampled_from([[], [1], [2], [2, 1]])


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if hasattr(value, "dense_shape"):
        return plain((value.indices, value.values, value.dense_shape))
    if isinstance(value, tuple):
        return list(map(plain, value))
    value = value.numpy() if hasattr(value, "numpy") else value
    return value if type(value) is bytes else (value.dtype, value.shape, value.tolist())


def outcome(module, function, serialized, *specs):
    def build(kind, dtype, *args):
        dtype = getattr(module, dtype)
        return getattr(module.io, kind)(*args[:1], dtype, *args[1:])

    features = [{name: build(*spec) for name, spec in group.items()} for group in specs]
    try:
        return plain(getattr(module.io, function)(serialized, *features))
    except module.errors.InvalidArgumentError:
        return "invalid"


def agree(*args):
    result = outcome(ours, *args)
    assert result == outcome(tf, *args)
    return result


@st.composite
def features(draw, dtype, size):
    """Mostly what the spec wants, and now and then another count, another kind or none."""
    dtype = draw(st.sampled_from([dtype] * 20 + [*VALUES, None]))
    if dtype is None:
        return tf.train.Feature()
    count = draw(st.sampled_from([size] * 8 + [0, 1, 3, 4]))
    values = draw(st.lists(VALUES[dtype], min_size=count, max_size=count))
    return tf.train.Feature(**{LISTS[dtype]: {"value": values}})


@st.composite
def cases(draw):
    dtype, shape = draw(st.sampled_from(list(VALUES))), draw(SHAPES)
    size = int(np.prod(shape))
    default = st.lists(VALUES[dtype], min_size=size, max_size=size)
    spec = draw(
        st.just(("VarLenFeature", dtype))
        | st.builds(lambda d: ("FixedLenFeature", dtype, shape, d), st.none() | default)
        | st.builds(
            lambda d: ("FixedLenSequenceFeature", dtype, shape, True, d), st.none() | VALUES[dtype]
        )
    )
    rows = draw(st.lists(st.none() | features(dtype, size), min_size=1, max_size=4))
    maps = [{"feature": {} if row is None else {"x": row}} for row in rows]
    return spec, [tf.train.Example(features=each).SerializeToString() for each in maps]


@settings(max_examples=250)
@given(cases())
def test_examples_parse_as_in_tensorflow(case):
    spec, payloads = case
    agree("parse_example", payloads, {"x": spec})
    agree("parse_single_example", payloads[0], {"x": spec})


@st.composite
def sequence_cases(draw):
    dtype, shape = draw(st.sampled_from(list(VALUES))), draw(SHAPES)
    dense = [("FixedLenSequenceFeature", dtype, shape, missing) for missing in (False, True)]
    steps = st.lists(features(dtype, int(np.prod(shape))), max_size=3)
    records = [
        tf.train.SequenceExample(
            context={"feature": {"x": {"int64_list": {"value": [1]}}}},
            feature_lists={"feature_list": {} if row is None else {"x": {"feature": row}}},
        ).SerializeToString()
        for row in draw(st.lists(st.none() | steps, min_size=1, max_size=3))
    ]
    return draw(st.sampled_from([("VarLenFeature", dtype), *dense])), records


@settings(max_examples=150)
@given(sequence_cases())
def test_sequence_examples_parse_as_in_tensorflow(case):
    spec, payloads = case
    context = {"x": ("FixedLenFeature", "int64", [])}
    agree("parse_sequence_example", payloads, context, {"x": spec})
    agree("parse_single_sequence_example", payloads[0], context, {"x": spec})


def test_empty_batch_and_bad_payload():
    specs = {
        "a": ("FixedLenFeature", "string", [2]),
        "b": ("VarLenFeature", "float32"),
        "c": ("FixedLenSequenceFeature", "int64", [2], True),
    }
    assert agree("parse_example", np.array([], object), specs) != "invalid"
    assert agree("parse_example", [b"\x0a\x7f"], specs) == "invalid"


@pytest.mark.parametrize(
    "spec",
    [
        ("FixedLenFeature", "int64", [None]),
        ("FixedLenFeature", "int64", [2], 0),
        ("FixedLenSequenceFeature", "int64", [], False),
    ],
)
def test_bad_spec_is_refused_by_both(spec):
    for module in (tf, ours):
        try:
            assert outcome(module, "parse_example", [b""], {"x": spec}) == "invalid"
        except ValueError:
            continue
        assert module is tf


def test_tensorflows_own_specs_and_tensors_are_taken():
    payloads = tf.constant([wire.example({"a": b"x\0", "b": 1.5})])
    specs = {"a": tf.io.FixedLenFeature([], tf.string), "b": tf.io.VarLenFeature(tf.float32)}
    assert plain(ours.parse_example(payloads, specs)) == plain(tf.io.parse_example(payloads, specs))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({}, r"Feature: a \(data type: int64\) is required but could not be found"),
        ({"a": 0.5}, "Key: a, Index: 1. Data types don't match"),
        ({"a": [1, 2]}, "Key: a, Index: 1. .* it has 2 values"),
    ],
)
def test_error_names_the_feature_and_the_record(features, message):
    payloads = [wire.example({"a": 1}), wire.example(features)]
    with pytest.raises(ours.errors.InvalidArgumentError, match=message):
        ours.parse_example(payloads, {"a": ours.FixedLenFeature([], np.int64)})


def test_split_run_is_joined_where_tensorflow_drops_its_second_half():
    values = wire.field(3, wire.field(1, b"\1") + wire.field(1, b"\2"))
    payload = wire.field(1, wire.field(1, wire.field(1, b"a") + wire.field(2, values)))
    specs = {"a": tf.io.VarLenFeature(tf.int64)}
    assert tf.io.parse_single_example(payload, specs)["a"].values.numpy().tolist() == [1]
    assert ours.parse_single_example(payload, specs)["a"].values.tolist() == [1, 2]
