import pickle

import pytest
from hypothesis import given, settings
from pickle_cases import (
    INDEXED,
    check_read_or_refused,
    index_pickle,
    mutated_pickles,
    schema_pickle,
)

from recordfeed.formats.petastorm import pickles
from recordfeed.formats.petastorm.pickles import Refused, read_pickle
from recordfeed.formats.petastorm.unischema import Codec, Field, read_indexes, read_schema

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_schema_reads_in_every_protocol(protocol):
    assert read_schema(schema_pickle(protocol)).fields == (
        Field("id", "int64", (), Codec("scalar", "LongType"), False),
        Field("prix_é", "decimal", (), Codec("scalar", "DecimalType", 9, 2), True),
        Field("x", "float32", (None, 300), Codec("ndarray"), False),
        Field("image", "uint8", (4, 4, 3), Codec("image", image_format="jpeg", quality=90), False),
        Field("flag", "bool", (), None, False),
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_indexes_read_in_every_protocol(protocol):
    indexes = read_indexes(index_pickle(protocol))
    assert indexes["by"].groups == {key: {i, 300} for i, key in enumerate(INDEXED)}
    assert list(map(type, indexes["by"].groups)) == list(map(type, INDEXED))
    assert (indexes["has"].kind, indexes["has"].groups) == ("not_null", {None: {1, 2}})


def test_the_first_package_names_mean_petastorm():
    old = schema_pickle(0).replace(b"cpetastorm.", b"cav.ml.dataset_toolkit.")
    assert read_schema(old) == read_schema(schema_pickle(0))


def test_python_2_strings_keep_their_bytes():
    assert read_pickle(b"S'\\xc3\\xa9\\'\\n'\n.", (), 100) == "é'\n".encode()


def test_every_cut_is_refused():
    data = schema_pickle(2)
    for size in range(len(data)):
        with pytest.raises(Refused):
            read_schema(data[:size])


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02N" + b"\x85" * 200_000 + b".",  # nested too deep to hash or print
        b"\x80\x02}Nq\x00" + b"h\x00\x86q\x00" * 200 + b"Ns.",  # a key with 2**200 leaves
        b"\x80\x02]q\x00h\x00a.",  # a list that holds itself
        b"\x80\x02Nr\xff\xff\xff\xff.",  # a memo entry that would size an array
        b"\x80\x04\x8e" + (2**62).to_bytes(8, "little") + b".",
        b"\x80\x02\x82\x01.",  # a class by its registered number
    ],
    ids=range(6),
)
@pytest.mark.parametrize("read", [read_schema, read_indexes])
def test_bombs_are_refused(read, data):
    with pytest.raises(Refused):
        read(data)


def test_one_set_referred_to_many_times_is_refused():
    numbers = b"\x8fq\x00(" + b"K\x01" * 50_000 + b"\x90"
    data = b"}(K\x00" + numbers + b"K\x01h\x00" * 50_000 + b"u"
    state = b"}(V_column_name\nVa\nV_index_data\n" + data + b"ub"
    with pytest.raises(Refused, match="unfolds"):
        read_indexes(
            b"}Vi\ncpetastorm.etl.rowgroup_indexers\nSingleFieldIndexer\n)\x81" + state + b"s."
        )


def test_limits_on_size_and_objects(monkeypatch):
    with pytest.raises(Refused, match="limit is 3"):
        read_pickle(b"NNN.", (), 3)
    monkeypatch.setattr(pickles, "MAX_CONTAINERS", 2)
    with pytest.raises(Refused, match="more than 2 objects"):
        read_pickle(b"]]].", (), 100)


@settings(max_examples=400)
@given(mutated_pickles())
def test_any_pickle_is_read_or_refused(data):
    check_read_or_refused(data)
