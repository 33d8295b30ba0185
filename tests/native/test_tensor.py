"""TensorProtos, by their raw content and by their typed fields."""

import struct

import numpy as np
import pytest
from wire import field, varint

from recordfeed._native import parse_tensor


def test_raw_content_comes_with_its_dtype_and_shape():
    payload = bytes.fromhex("080312041202080222080100000002000000")
    assert parse_tensor(payload)[:4] == (3, [2], struct.pack("<2i", 1, 2), 0)


@pytest.mark.parametrize(
    ("dtype", "number", "fields", "expected"),
    [
        (1, 5, field(5, struct.pack("<f", 1.5)) + b"\x2d" + bytes(4), np.float32([1.5, 0])),
        (18, 12, field(12, struct.pack("<2d", 1, 2)), np.float64([1, 2])),
        (6, 7, b"\x38" + varint(2**32 - 1) + field(7, varint(-2)), np.int64([-1, -2])),
        (10, 11, field(11, b"\x00\x05"), np.int64([0, 1])),
        (23, 17, field(17, varint(2**64 - 1)), np.int64([-1])),
        (9, 0, field(7, b"\x01"), np.int64([])),
    ],
)
def test_values_come_from_the_field_of_the_dtype(dtype, number, fields, expected):
    *head, values = parse_tensor(fields + bytes([8, dtype]))
    assert head == [dtype, [], None, number]
    np.testing.assert_array_equal(values, expected, strict=True)


def test_strings_come_as_a_list():
    assert parse_tensor(b"\x08\x07" + field(8, b"a") + field(8, b""))[3:] == (8, [b"a", b""])


@pytest.mark.parametrize(
    "payload",
    [b"\x08", field(5, bytes(3)), field(2, b"\x18\x01"), field(2, field(2, b"\x08" + varint(-1)))],
)
def test_a_malformed_tensor_or_an_unknown_shape_is_refused(payload):
    with pytest.raises(ValueError, match="serialized tensor"):
        parse_tensor(payload)
