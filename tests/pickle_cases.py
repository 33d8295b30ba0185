"""Pickles for the store reader's property test and its fuzzer: sound ones, and mutations."""

import collections
import contextlib
import decimal
import pickle
import pickletools
import sys
import types
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from recordfeed.formats.petastorm import unischema
from recordfeed.formats.petastorm.pickles import Refused

_CLASSES = {
    "petastorm.unischema": ["Unischema"],
    "petastorm.codecs": ["ScalarCodec", "NdarrayCodec", "CompressedImageCodec"],
    "petastorm.etl.rowgroup_indexers": ["SingleFieldIndexer", "FieldNotNullIndexer"],
    "pyspark.sql.types": ["LongType", "DecimalType"],
}
INDEXED = [
    *(np.int64(7), np.str_("é"), np.bytes_(b"\xff"), np.float32(0.5), np.datetime64("2020-01-02")),
    *(decimal.Decimal("1.50"), "text", -3, b"\xfe"),
]


@contextlib.contextmanager
def _stand_ins():
    """Classes with Petastorm's names, so that Python's own pickler writes what it would."""
    modules, classes = {}, types.SimpleNamespace()
    for module, names in _CLASSES.items():
        parts = module.split(".")
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            modules.setdefault(name, types.ModuleType(name))
        for name in names:
            made = type(name, (), {"__module__": module})
            setattr(modules[module], name, made)
            setattr(classes, name, made)
    classes.Field = modules["petastorm.unischema"].UnischemaField = collections.namedtuple(
        "UnischemaField", "name numpy_dtype shape codec nullable", module="petastorm.unischema"
    )
    with mock.patch.dict(sys.modules, modules):
        yield classes


def _made(cls, **state):
    instance = cls()
    vars(instance).update(state)
    return instance


def schema_pickle(protocol):
    with _stand_ins() as c:
        money = _made(c.ScalarCodec, _spark_type=_made(c.DecimalType, precision=9, scale=2))
        jpeg = _made(c.CompressedImageCodec, _image_codec=".jpeg", _quality=90)
        fields = [
            c.Field("id", np.int64, (), _made(c.ScalarCodec, _spark_type=c.LongType()), False),
            c.Field("prix_é", decimal.Decimal, (), money, True),
            c.Field("x", np.dtype("float32"), (None, 300), c.NdarrayCodec(), False),
            c.Field("image", np.uint8, (4, 4, 3), jpeg, False),
            c.Field("flag", np.bool_, (), None, False),
        ]
        by_name = collections.OrderedDict((field.name, field) for field in fields)
        return pickle.dumps(_made(c.Unischema, _name="S", _fields=by_name, **by_name), protocol)


def index_pickle(protocol):
    with _stand_ins() as c:
        data = collections.defaultdict(set, {key: {i, 300} for i, key in enumerate(INDEXED)})
        indexes = {
            "by": _made(c.SingleFieldIndexer, _column_name="a", _index_data=data),
            "has": _made(c.FieldNotNullIndexer, _column_name="b", _index_data={1, 2}),
        }
        return pickle.dumps(indexes, protocol)


def _instructions(data):
    starts = [start for _, _, start in pickletools.genops(data)]
    return [data[a:b] for a, b in zip(starts, [*starts[1:], len(data)], strict=True)]


_SEEDS = [_instructions(make(p)) for make in (schema_pickle, index_pickle) for p in (0, 2, 4)]
_PARTS = sorted({part for seed in _SEEDS for part in seed})
_EDITS = st.tuples(
    st.integers(0, 999), st.integers(0, 2), st.sampled_from(_PARTS) | st.binary(max_size=4)
)


@st.composite
def mutated_pickles(draw):
    """A sound pickle with a few instructions replaced, so that most of it still parses."""
    parts = list(_SEEDS[draw(st.integers(0, len(_SEEDS) - 1))])
    for place, removed, added in draw(st.lists(_EDITS, min_size=1, max_size=4)):
        place %= len(parts)
        parts[place : place + removed] = [added]
    return b"".join(parts)


def check_read_or_refused(data):
    """Raises unless both readers give a usable description or `Refused`, importing nothing."""
    before = set(sys.modules)
    with contextlib.suppress(Refused):
        for field in unischema.read_schema(data).fields:
            assert isinstance(field.numpy_type, type)
            field.decoder()
    with contextlib.suppress(Refused):
        pickle.dumps(unischema.read_indexes(data))
    assert not {name for name in set(sys.modules) - before if not name.startswith("encodings.")}
