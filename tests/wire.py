"""TFRecord bytes built by hand, sharing no code with the product."""

import struct

_TABLE = []
for _byte in range(256):
    for _ in range(8):
        _byte = _byte >> 1 ^ (0x82F63B78 if _byte & 1 else 0)
    _TABLE.append(_byte)


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def frames(*payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def feature(values):
    """None is kindless; the first value gives the kind, and an empty list is int64."""
    if values is None:
        return b""
    values = values if isinstance(values, list) else [values]
    if values and isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    if values and isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(3, field(1, b"".join(map(varint, values))))


def _entries(bodies):
    return b"".join(field(1, field(1, key.encode()) + field(2, body)) for key, body in bodies)


def example(features, lists=None):
    payload = field(1, _entries((key, feature(values)) for key, values in features.items()))
    if lists is None:
        return payload
    steps = ((k, b"".join(field(1, feature(step)) for step in v)) for k, v in lists.items())
    return payload + field(2, _entries(steps))
