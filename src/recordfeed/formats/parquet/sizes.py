"""Estimates how much memory a column takes, decoded or half read, which a footer does not say.

The guesses are frozen. They size a shuffle's windows, so changing any constant or rule here changes
the order of a feed, and stops saved states from loading.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from recordfeed.core.arrays import Bools, Ints
from recordfeed.storage.files import File

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_OFFSET_BYTES = 4
_UNPACKED = attrgetter("total_uncompressed_size")
_MOST = 1 << 44  # keeps the sums of a damaged footer's sizes inside int64
_SHORT_ENTRY = 64  # not worth a read to learn more exactly
HEADER_BYTES = 64
_PAGE_BYTES = 1 << 20
CURSOR_BYTES = 1 << 20  # a cursor's buffers and its rows in hand, beside the pages


def width_of(column: Any) -> int:
    """The bytes that each value of a leaf column takes, if they all take the same."""
    return max(_WIDTHS.get(column.physical_type) or int(column.length), 1)


def fixed_sizes(widths: Ints, values: Ints) -> Ints:
    """The sizes of chunks that have so many values, by row group and leaf."""
    return np.minimum(np.minimum(np.maximum(values, 0), _MOST // widths + 1) * widths, _MOST)


def byte_sizes(file: File, chunks: Sequence[Any]) -> list[int]:
    """The size of each chunk of one leaf of bytes or text. It depends on the file's bytes alone."""
    # A dictionary or prefix encoding stores a repeated value once; decoding repeats it.
    largest = max(chunks, key=_UNPACKED, default=None)
    width = _OFFSET_BYTES + (_typical_length(file, largest) if largest else 0)
    return [min(max(_UNPACKED(chunk), _present(chunk) * width, 0), _MOST) for chunk in chunks]


def page_sizes(decoded: Ints, counts: Ints, is_bytes: Bools, created_by: str) -> Ints:
    """What each row group holds while it is half read, given the sizes of its chunks.

    pyarrow holds three pages of a column: the dictionary, and one both packed and unpacked. Writers
    look at a page's size only every so many rows, so long values make long pages.
    """
    rows = 100 if created_by.startswith("parquet-mr") else 1024
    pages = np.maximum(decoded // np.maximum(counts, 1)[:, None] * rows * is_bytes, _PAGE_BYTES)
    return np.asarray(np.minimum(3 * pages, 2 * decoded).sum(axis=1) + CURSOR_BYTES)


def statistics_of(chunk: Any, physical_type: str) -> Any:
    """None if a damaged footer gave the chunk another type, where pyarrow would abort."""
    return chunk.statistics if chunk.physical_type == physical_type else None


def _present(chunk: Any) -> int:
    statistics = statistics_of(chunk, "BYTE_ARRAY")
    return int(chunk.num_values - ((statistics and statistics.null_count) or 0))


def _typical_length(file: File, chunk: Any) -> int:
    statistics = statistics_of(chunk, "BYTE_ARRAY")
    known = statistics is not None and statistics.has_min_max
    guess = (len(statistics.min_raw) + len(statistics.max_raw)) // 2 if known else 0
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    if (
        not 0 < start < file.size
        or _entries_are_short(chunk, chunk.data_page_offset - start, guess)
        or not any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings)
    ):
        return guess
    nbytes, entries = dictionary_size(file.read(start, min(start + HEADER_BYTES, file.size)))
    return (entries and nbytes // entries - 4) or guess


def _entries_are_short(chunk: Any, dictionary_bytes: int, bound_length: int) -> bool:
    """Judged by the bits that a value takes, which hint at how many entries there are."""
    data_bytes = chunk.total_compressed_size - dictionary_bytes
    bits = 8 * (data_bytes - 64 - 4 * bound_length) // max(chunk.num_values, 1)
    entries = 1 << min(max(bits - 1, 0), 20)
    unpacked = chunk.total_uncompressed_size - data_bytes
    return bool(dictionary_bytes > 0 and unpacked <= _SHORT_ENTRY * entries)


def dictionary_size(header: bytes) -> tuple[int, int]:
    """A dictionary page's unpacked bytes and entries, from its Thrift header; or else zeros.

    That is a few integer fields (type, size, compressed size, maybe a checksum) and then a
    struct whose first field counts the entries.
    """
    stream, numbers = iter(header), []
    for tag in stream:
        if tag & 0xF == 5:
            numbers.append(_zigzag(stream))
        elif tag & 0xF == 12 and next(stream, None) == 0x15 and numbers[:1] == [2]:
            entries = _zigzag(stream)
            return (numbers[1], entries) if entries > 0 and len(numbers) > 1 else (0, 0)
        else:
            break
    return 0, 0


def _zigzag(stream: Iterator[int]) -> int:
    value = 0
    for position, byte in enumerate(stream):
        value |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    return (value >> 1) ^ -(value & 1)
