"""Cells that hold a whole `.npy` file, or a `.npz` archive of one. Pickle is never allowed."""

from __future__ import annotations

import io
import math
import struct
import zipfile
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordfeed.core.arrays import MAX_DECODED_BYTES, Array, as_bytes
from recordfeed.core.arrow import packed_values
from recordfeed.decoders.base import SelfDescribed

_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit


class NpyArray(SelfDescribed):
    """An array as `numpy.save` writes it, or `numpy.savez` with one array, compressed or not.

        rf.open(path, decode={"embedding": rf.NpyArray()})

    Object arrays are refused, since they are pickles. `stack`, `dtype` and `shape` are as in
    `Decoder`; declared ones are checked. An array of more than `max_bytes` is refused before
    memory is taken.
    """

    __module__ = "recordfeed"

    def __call__(self, data: bytes, /) -> Array:
        return self._checked(load_array(as_bytes(data), self._max_bytes))

    def view(self, values: pa.Array) -> Array | None:
        """Cells that all have one header are the rows of one matrix."""
        first = values[0].as_py() if len(values) else None
        if not (isinstance(first, bytes) and first.startswith(_MAGIC)):
            return None
        try:
            self(first)
        except ValueError:
            return None  # going one by one names the record
        header, packed = read_header(first), packed_values(values, len(first))
        if packed is None or header.order == "F" or not (header.nbytes and header.dtype.isnative):
            return None
        cells = packed.reshape(len(values), len(first))
        if not (cells[:, : header.start] == cells[0, : header.start]).all():
            return None
        data = cells[:, header.start :].copy()
        return data.view(header.dtype).reshape(len(values), *header.shape)


class _Header(NamedTuple):
    start: int
    nbytes: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: Any


def load_array(data: bytes, max_bytes: int = MAX_DECODED_BYTES) -> Array:
    """The array in a cell, writable and in the machine's byte order. Raises ValueError."""
    if data.startswith(b"PK"):
        data = _unzipped(data, max_bytes + _MAX_HEADER_BYTES)
    start, nbytes, dtype, shape, order = read_header(data)
    if nbytes > max_bytes:
        raise ValueError(f"the array has {nbytes} bytes, and max_bytes is {max_bytes}")
    if len(data) - start != nbytes:
        raise ValueError(f"its header promises {nbytes} bytes, but {len(data) - start} follow")
    stored = np.ndarray(shape, dtype, data, start, None, order)
    return stored.copy() if dtype.isnative else stored.astype(dtype.newbyteorder("="))


def read_header(data: bytes) -> _Header:
    if not data.startswith(_MAGIC) or len(data) < 12:
        raise ValueError("it is not an array in .npy or .npz form")
    if data[6] == 1:
        end = 10 + data[8] + (data[9] << 8)
    else:
        end = 12 + struct.unpack_from("<I", data, 8)[0]
    if end > _MAX_HEADER_BYTES:
        raise ValueError(f"its .npy header claims {end} bytes")
    return _parsed(data[:end])


@lru_cache(maxsize=4096)  # parsing takes 30 times as long as copying a small array
def _parsed(header: bytes) -> _Header:
    stream, npy = io.BytesIO(header[8:]), np.lib.format
    try:
        # NumPy reads the text as a literal, which runs nothing.
        read = npy.read_array_header_1_0 if header[6] == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    except Exception as error:  # Python's parser has many ways to fail
        raise ValueError("its .npy header is damaged") from error
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which only pickle could read")
    if any(isinstance(size, bool) or not 0 <= size < 2**40 for size in shape) or not dtype.itemsize:
        raise ValueError(f"its .npy header gives the shape {shape} of {dtype}")
    nbytes = math.prod(shape) * dtype.itemsize
    return _Header(len(header), nbytes, dtype, shape, "F" if fortran else "C")


def _unzipped(data: bytes, limit: int) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if len(members) != 1:
                raise ValueError(f"it has {len(members)} members, not one")
            member = members[0]
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression is not deflate")
            if member.file_size > limit:
                raise ValueError(f"it unpacks to {member.file_size} bytes, more than max_bytes")
            with archive.open(member) as stream:
                return stream.read(member.file_size + 1)  # inflates no more than is asked
    except Exception as error:  # zipfile's errors share no base
        raise ValueError(f"the .npz archive cannot be read: {error}") from error
