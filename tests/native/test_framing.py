"""Checksums, frames, ranges and recycled memory."""

import os
import resource
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import frames, header

from recordfeed import _native

DATA = frames(b"foo", b"", b"x" * 300)
STARTS = [0, 19, 35]


@pytest.mark.parametrize(
    ("data", "crc"), [(b"", 0), (b"123456789", 0xE3069283), (bytes(32), 0x8A9136AA)]
)
def test_crc_matches_the_published_vectors_for_any_buffer(data, crc):
    for view in (data, bytearray(data), memoryview(data), np.frombuffer(data, np.uint8)):
        assert _native.crc32c(view) == crc


def test_a_strided_buffer_is_refused():
    with pytest.raises(BufferError):
        _native.crc32c(memoryview(DATA)[::2])


@given(st.lists(st.binary(max_size=20) | st.binary(min_size=200, max_size=900)))
def test_framed_payloads_are_those_built_by_hand_and_read_back(payloads):
    data, offsets = _native.frame(b"".join(payloads), np.cumsum([0, *map(len, payloads)]))
    assert data.tobytes() == frames(*payloads)
    starts, stop = _native.walk(data, 0, True)
    assert [*starts, stop] == offsets.tolist()
    assert _native.payloads(data, starts) == payloads
    gathered, moved = _native.gather_frames(data, starts[::-1])
    assert gathered.tobytes() == frames(*payloads[::-1])
    assert _native.payloads(gathered, moved) == payloads[::-1]


def test_a_walk_stops_before_a_cut_frame():
    for size in range(len(DATA)):
        starts, stop = _native.walk(DATA[:size], 0, True)
        assert [*starts, stop] == [start for start in STARTS if start <= size]


def test_a_walk_stops_at_a_bad_header_only_if_it_checks():
    data = bytearray(DATA)
    data[19 + 8] ^= 1
    assert _native.walk(data, 0, True)[1] == 19
    assert _native.walk(data, 0, False)[1] == len(data)
    assert _native.header_length(data, 19) is None
    assert _native.find_header(data, 1) == 35


@given(st.integers(0, 2**32 - 1))
def test_a_length_is_implied_by_its_checksum(length):
    assert _native.implied_length(b"junk" + bytes(8) + header(length)[8:], 4) == length


def test_an_absurd_length_is_told_but_neither_walked_nor_found():
    data = header(2**64 - 1) + header(_native.MAX_RECORD_BYTES + 1) + bytes(99)
    assert _native.header_length(data, 0) == 2**64 - 1
    assert _native.walk(data, 0, True)[1] == 0
    assert _native.find_header(data, 0) is None


def test_a_payload_holds_only_at_its_own_length():
    assert [n for n in [*range(400), 2**64 - 1] if _native.payload_holds(DATA, 35, n)] == [300]


@pytest.mark.parametrize("start", [-1, 1, len(DATA), 2**62])
@pytest.mark.parametrize("call", [_native.payloads, _native.gather_frames])
def test_a_start_with_no_frame_is_refused(call, start):
    with pytest.raises(ValueError, match="no whole frame"):
        call(DATA, np.array([start]))


@pytest.mark.parametrize("offsets", [[], [-1, 1], [2, 1], [0, 4]])
def test_wild_payload_offsets_are_refused(offsets):
    with pytest.raises(ValueError, match="Offsets"):
        _native.frame(b"foo", np.array(offsets, np.int64))


def test_ranges_are_read_back_to_back_until_the_file_ends(tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    out = bytearray(9)
    with open(tmp_path / "file", "rb") as file:
        count = _native.read_ranges(file.fileno(), np.array([1, 3, 8]), np.array([3, 4, 14]), out)
        assert out[:count] == b"12389"
        with pytest.raises(ValueError, match="fit the output"):
            _native.read_ranges(file.fileno(), np.array([0]), np.array([10]), out)


def test_a_failed_read_is_an_os_error(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    with pytest.raises(IsADirectoryError):
        _native.read_ranges(folder, np.array([0]), np.array([1]), bytearray(1))
    os.close(folder)


@pytest.mark.parametrize("size", [0, 100, 100_000, 5_000_000])
def test_allocations_are_aligned_and_apart(size):
    first, second = _native.allocate(size), _native.allocate(size)
    first[:], second[:] = 1, 2
    assert (first.ctypes.data % 64, first.sum(), second.sum()) == (0, size, 2 * size)


def test_freed_memory_comes_back_without_page_faults():
    _native.allocate(40 << 20)[::4096] = 1
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        _native.allocate(40 << 20)[::4096] = 1
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 200


def test_an_impossible_allocation_is_a_memory_error():
    with pytest.raises(MemoryError):
        _native.allocate(2**63)


def test_a_daemon_thread_inside_the_core_does_not_spoil_the_exit():
    script = (
        "import threading, time\n"
        "from recordfeed import _native\n"
        "def spin():\n"
        "    while True: _native.crc32c(bytes(1 << 20))\n"
        "for _ in range(2): threading.Thread(target=spin, daemon=True).start()\n"
        "time.sleep(0.05)\n"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_payloads_come_lazily_from_buffers_that_stay_pinned():
    refs = np.array([1 << 40, *STARTS * 5, 1])
    found = _native.iter_payloads([bytearray(DATA), frames(b"other")], refs)
    refs[:] = -1
    assert [next(found) for _ in range(16)] == [b"other", *[b"foo", b"", b"x" * 300] * 5]
    with pytest.raises(ValueError, match="Row 16 has no whole frame"):
        next(found)
    assert list(found) == []


@pytest.mark.parametrize("values", [[], [b"", b"a", b"b\0"], [b"", b"a", b"xy" * 50_000]])
def test_bytes_objects_are_the_slices(values):
    offsets = np.cumsum([2, *map(len, values)])
    assert _native.bytes_objects(b".." + b"".join(values), offsets).tolist() == values
    with pytest.raises(ValueError, match="do not fit"):
        _native.bytes_objects(b"." + b"".join(values), offsets)
