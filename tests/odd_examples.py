"""Examples in every encoding that protobuf accepts, and protobuf's own reading of them.

The descriptors live in a private pool, so nothing here needs TensorFlow or clashes with it.
"""

import struct

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from hypothesis import strategies as st
from wire import varint

_REPEATED = "label: LABEL_REPEATED"


def _message(name, *fields, extra=""):
    lines = (
        f'field {{ name: "{n}" number: {i + 1} {rest} }}' for i, (n, rest) in enumerate(fields)
    )
    return f'{{ name: "{name}" {" ".join(lines)} {extra} }}'


def _map(name, value, as_map):
    entry = _message(
        "ItemsEntry",
        ("key", "type: TYPE_STRING"),
        ("value", f'type_name: ".{value}"'),
        extra=f"options {{ map_entry: {as_map} }}",
    )
    items = ("items", f'type_name: ".{name}.ItemsEntry" {_REPEATED}')
    return _message(name, items, extra=f"nested_type {entry}")


def _sequence_example(as_map):
    kinds = ("bytes", "float", "int64")
    messages = [
        *(_message(f"{k}s", ("value", f"type: TYPE_{k.upper()} {_REPEATED}")) for k in kinds),
        _message(
            "Feature",
            *((k, f'type_name: ".{k}s" oneof_index: 0') for k in kinds),
            extra='oneof_decl { name: "kind" }',
        ),
        _message("Steps", ("steps", f'type_name: ".Feature" {_REPEATED}')),
        _map("Features", "Feature", as_map),
        _map("Lists", "Steps", as_map),
        _message(
            "Record", ("features", 'type_name: ".Features"'), ("lists", 'type_name: ".Lists"')
        ),
    ]
    text = 'name: "record" syntax: "proto3"' + "".join(f" message_type {m}" for m in messages)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


_WITH_MAPS, _WITH_ENTRIES = _sequence_example(True), _sequence_example(False)


def _feature(message):
    kind = message.WhichOneof("kind")
    return kind and (kind, list(getattr(message, kind).value))


def protobuf_parse(payload):
    """(features, feature lists), with each feature or step None or (kind, values).

    Python's protobuf drops a map entry that has an unknown field, while C++ keeps it, and so do we.
    So the entries are read as the repeated messages that they are, and the maps only confirm them.
    """
    record, mapped = _WITH_ENTRIES.FromString(payload), _WITH_MAPS.FromString(payload)
    size = record.ByteSize()
    record.DiscardUnknownFields()
    features = {entry.key: entry.value for entry in record.features.items}
    lists = {entry.key: entry.value for entry in record.lists.items}
    if record.ByteSize() == size:
        assert {k: v.SerializeToString() for k, v in features.items()} == {
            k: v.SerializeToString() for k, v in mapped.features.items.items()
        }
        assert lists.keys() == set(mapped.lists.items)
    return (
        {key: _feature(value) for key, value in features.items()},
        {key: [_feature(step) for step in value.steps] for key, value in lists.items()},
    )


# Each name has a usual kind and, unless it is None, a usual count.
FEATURES = {
    "i": ("int64", 1),
    "f": ("float", 1),
    "b": ("bytes", 1),
    "": ("int64", None),
    "floats/é": ("float", None),
    "sixteen/bytes/xx": ("bytes", None),
    "sixteen/bytes/xx/and/more": ("int64", 40),
    "sixteen/bytes/xx/and/less": ("float", 2),
    "k" * 130: ("bytes", 2),
}
LISTS = {"i": "int64", "words": "bytes", "points": "float"}
_NUMBERS = {"bytes": 1, "float": 2, "int64": 3}
_UNKNOWN = [
    b"\x20\x81\x00",
    b"\x29" + bytes(8),
    b"\x32\x01x",
    b"\x3b\x0a\x00\x43\x44\x3c",
    b"\x09" + bytes(8),
]


class _Writer:
    """Writes one record, leaving the usual form with probability `oddness` at each choice."""

    def __init__(self, random, oddness):
        self.random = random
        self.odd = lambda: random.random() < oddness

    def varint(self, value, most):
        data = varint(value)
        if len(data) == most or not self.odd():
            return data
        size = self.random.randint(len(data) + 1, most)
        last = b"\x7e" if size == 10 else b"\x00"  # A tenth byte's upper bits are dropped.
        return bytes(byte | 128 for byte in data).ljust(size - 1, b"\x80") + last

    def field(self, number, body):
        return self.varint(number << 3 | 2, 5) + self.varint(len(body), 5) + body

    def join(self, fields):
        fields = list(fields)
        if self.odd():
            fields.insert(self.random.randint(0, len(fields)), self.random.choice(_UNKNOWN))
        return b"".join(fields)

    def parts(self, items):
        if not self.odd():
            return [items]
        cut = self.random.randint(0, len(items))
        return [items[:cut], items[cut:]]

    def messages(self, number, fields):
        """A message field, perhaps in two parts for the reader to merge."""
        return [self.field(number, self.join(part)) for part in self.parts(fields)]

    def values(self, kind, count):
        random = self.random
        if kind == "bytes":
            sizes = (random.choice([0, 1, 5, 110, 121, 128, 129, 300]) for _ in range(count))
            return [self.field(1, random.choice([random.randbytes(n), b"a" * n])) for n in sizes]
        if kind == "float":
            tag, values = b"\x0d", [struct.pack("<f", random.gauss(0, 9)) for _ in range(count)]
        else:
            bits = random.choice([7, 14, 28, 56, 64])
            numbers = (random.getrandbits(random.randint(bits // 2, bits)) for _ in range(count))
            tag, values = b"\x08", [self.varint(number, 10) for number in numbers]
        fields = []
        for run in self.parts(values):
            fields += [tag + v for v in run] if self.odd() else [self.field(1, b"".join(run))]
        return fields

    def feature(self, kind, count):
        if self.odd():
            return []
        if count is None:
            count = self.random.choice([0, 1, 2, 3, 70])
        fields = self.messages(_NUMBERS[kind], self.values(kind, count))
        if self.odd():
            other = self.random.choice(list(_NUMBERS))
            fields.insert(0, self.field(_NUMBERS[other], b"".join(self.values(other, 1))))
        return fields

    def entry(self, key, value):
        fields = [] if not value and self.odd() else self.messages(2, value)
        if key or not self.odd():
            fields.insert(len(fields) if self.odd() else 0, self.field(1, key.encode()))
        return self.field(1, self.join(fields))

    def keys(self, names):
        return self.random.sample(list(names), self.random.randint(0, len(names)))

    def record(self):
        entries = [self.entry(key, self.feature(*FEATURES[key])) for key in self.keys(FEATURES)]
        while self.odd():  # Anywhere, a key again or a new one, with any kind and count.
            value = self.feature(self.random.choice(list(_NUMBERS)), None)
            extra = self.entry(self.random.choice([*FEATURES, "other"]), value)
            entries.insert(self.random.randint(0, len(entries)), extra)
        fields = self.messages(1, entries)
        if self.random.random() < 0.25:
            keys = self.keys(LISTS) + (self.keys(LISTS) if self.odd() else [])
            fields += self.messages(2, [self.entry(key, self.steps(LISTS[key])) for key in keys])
        return self.join(reversed(fields) if self.odd() else fields)

    def steps(self, kind):
        count = self.random.randint(0, 3)
        return [self.field(1, self.join(self.feature(kind, None))) for _ in range(count)]


@st.composite
def odd_payloads(draw):
    """A batch of payloads, from wholly usual to very odd."""
    random = draw(st.randoms(use_true_random=True))
    oddness = draw(st.lists(st.sampled_from([0, 0.01, 0.05, 0.3]), min_size=1, max_size=12))
    return [_Writer(random, each).record() for each in oddness]
