"""Reading a compressed file, as a sequence of members that can each be decompressed alone."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from operator import call
from typing import NamedTuple

from recordfeed.core.pool import checkpoint, map_all
from recordfeed.storage.codecs import CODECS, Decompressor
from recordfeed.storage.files import Buffer, File
from recordfeed.storage.packed import CHUNK, BadTrailer, BrokenStream, Packed

# A decompressor returns fresh bytes from each call. This much stays in the allocator's heap and
# in the core's cache, and still makes the turns at the GIL rare.
_STEP = 1 << 20
_CHUNKS_PER_READ = 16
# Whole members are unpacked side by side, up to so many at once, if they hold enough.
_BATCH = 64
_BYTES_PER_THREAD = 512 << 10
_ENGINE_BYTES = 96 << 10
_SAMPLE_BYTES = 64 << 10
# Most codecs give nothing before a whole block is in. These hold one of Zstandard, and of bzip2.
_LOOKS = (129 << 10, 1 << 20)
_NOT_ZERO = re.compile(rb"[^\0]")


class Member(NamedTuple):
    """Where a member starts, in the file and in the output."""

    packed: int
    unpacked: int


class Break(NamedTuple):
    """How a member fails. It `overran` if it took bytes of the next member for its own."""

    is_in_trailer: bool
    overran: bool


class Inflater:
    """The output of all members from `member` to the packed offset `stop`, as a ByteStream.

    At a cut, bad data, a bad trailer or trailing junk, `readinto` first gives every byte that
    could be inflated. From the next call on it raises `BrokenStream`, until `resume`. Zeros
    from a member's end to the file's are padding, as tapes and block devices leave it.

    Attributes:
        position: The offset in the output.
        members: Those met so far, empty ones too.
        sound: For each that has passed its trailer, the offset at which its output ends.
        entered: The packed offset of the last member that it tried to read.
        window: The largest `Decompressor.window` so far.
    """

    def __init__(
        self,
        file: File,
        codec: str,
        member: Member = Member(0, 0),  # noqa: B008
        stop: int | None = None,
        read_bytes: int = _CHUNKS_PER_READ * CHUNK,
        threads: int = 1,
    ) -> None:
        """`read_bytes` is about how much will be read at a time. With less, it holds less."""
        self.window = 0
        self._threads = threads
        self.position = member.unpacked
        self.members: list[Member] = []
        self.sound: dict[Member, int] = {}
        self._codec = CODECS[codec]
        self._input = Packed(file, member.packed, stop, read_bytes // _CHUNKS_PER_READ)
        self._member: Decompressor | None = None
        self.entered = member.packed
        self._broken: tuple[str, int, bool] | None = None
        self._is_between_members = False
        # What searches may go back over, in all. This keeps the time linear on any input.
        self._credit = 4 * (self._input.stop - member.packed) + CHUNK

    @property
    def packed_position(self) -> int:
        """How far the file has been consumed. Inside a member it runs a little ahead."""
        return self._input.position

    @property
    def nbytes(self) -> int:
        """About how much memory it holds. The decompressor has a copy of the input."""
        window = self._member.window if self._member else 0
        return _ENGINE_BYTES + 2 * self._input.chunk + window

    def rest(self) -> None:
        """Call before it is put aside, so that it holds no more than `nbytes`."""
        self._input.shrink()

    def readinto(self, view: Buffer) -> int:
        target = memoryview(view).cast("B")  # type: ignore[arg-type]
        return self._advance(len(target), target)

    def skip(self, count: int) -> int:
        """As `readinto`, but the bytes are dropped."""
        return self._advance(count, None)

    def resume(self) -> bool:
        """After `BrokenStream`, go on at the next member. False if there is none."""
        source = self._input
        self._broken = None
        if self._is_between_members and self._starts_here():
            return True
        back = source.position - self.entered
        if back <= self._credit:
            self._credit -= back
            source.seek(self.entered + 1)  # the broken member may have run on into the next
        while source.find(self._codec.magic):
            if self._starts_here():
                return True
            source.advance(1)
        return False

    def finish_member(self) -> Break | None:
        """Drop the rest of the member at hand, and say how it fails, if it does."""
        while (output := self._next_output(_STEP)) is not None:
            self.position += len(output)
            if self._member is None:
                break
        if not self._broken:
            return None
        is_in_trailer, reached = self._is_between_members, self._broken[1]
        return Break(is_in_trailer, self.resume() and self.packed_position < reached)

    def close(self) -> None:
        self._member = None
        self._input.close()

    def _advance(self, count: int, target: memoryview | None) -> int:
        done = 0
        while done < count:
            is_between = self._member is None and not self._broken
            if target and is_between and (unpacked := self._unpack_whole(target[done:])):
                done += unpacked
                continue
            output = self._next_output(min(count - done, _STEP))
            if output is None:
                break
            if target is not None:
                target[done : done + len(output)] = output
            done += len(output)
            self.position += len(output)
            del output  # so that the next one reuses its memory
        if count and not done and self._broken:
            raise BrokenStream(*self._broken)
        return done

    def _unpack_whole(self, target: memoryview) -> int:
        """The next members that state their sizes and fit, straight into their places.

        It stops before one that fails, and leaves it to the decompressor to say how.
        """
        checkpoint()
        source, first = self._input, self.position
        threads = min(self._threads, len(target) // _BYTES_PER_THREAD)
        jobs: list[Callable[[], bool]] = []
        ends, filled = {}, 0
        while len(jobs) < (_BATCH if threads > 1 else 1) and (whole := self._codec.whole(source)):
            place = target[filled : filled + whole.unpacked]
            if len(place) < whole.unpacked or whole.packed > source.stop - source.position:
                break
            data = source.peek(whole.packed)
            data = memoryview(bytes(data)) if threads > 1 else data  # the next peek overwrites it
            jobs.append(partial(whole.unpack, data, place))
            ends[Member(source.position, first + filled)] = first + filled + len(place)
            source.advance(whole.packed)
            filled += len(place)
        results = map_all(call, jobs, min(threads, filled // _BYTES_PER_THREAD))
        for (member, end), is_sound in zip(ends.items(), results, strict=True):
            if not is_sound:
                source.seek(member.packed)
                break
            self.members.append(member)
            self.window = max(self.window, end - member.unpacked)
            self.entered = member.packed
            self.position = self.sound[member] = end
        return self.position - first

    def _next_output(self, limit: int) -> bytes | memoryview | None:
        """Up to `limit` bytes, maybe none. None at the end and at a break."""
        checkpoint()
        source = self._input
        if self._broken or (self._member is None and not source.peek(1)):
            return None
        try:
            if self._member is None:
                if self.sound and self._pass_padding():
                    return None
                last_size, self.entered = source.position - self.entered, source.position
                self._member = self._codec.decompressor(self._codec.name, source, last_size)
                self.members.append(Member(self.entered, self.position))
            if (output := self._member.read(limit)) is not None:
                self.window = max(self.window, self._member.window)
                return output
            self.sound[self.members[-1]] = self.position
        except BrokenStream as broken:
            self._broken = broken.reason, broken.packed, broken.is_cut
            self._is_between_members = isinstance(broken, BadTrailer)
        self._member = None
        return b""

    def _pass_padding(self) -> bool:
        """Zeros with more data after them are damage, since they may stand where members did."""
        source, start = self._input, self._input.position
        if source.peek(1)[0]:
            return False
        if not source.find(_NOT_ZERO):
            return True
        source.seek(start)
        return False

    def _starts_here(self) -> bool:
        head = bytes(self._input.peek(self._codec.probe))
        return bool(self._codec.magic.match(head)) and self._codec.peek(head, 0) is not None


def first_break(file: File, codec: str, member: Member) -> tuple[int, Break | None]:
    """Where one member's output ends, and how it fails, if it does."""
    for _ in file.tries():
        with closing(Inflater(file, codec, member)) as stream:
            if not (failure := stream.finish_member()):
                break
    return stream.position, failure


def first_bytes(file: File, head: bytes, codec: str, count: int) -> bytes:
    """Up to `count` bytes of the content of a file that begins with `head`.

    Every rank asks this of the same files, so a store must not be read far ahead.
    """
    if first := CODECS[codec].peek(head, count):
        return first
    out = bytearray(count)
    for stop in (*(look for look in _LOOKS if look < file.size), file.size):
        with closing(Inflater(file, codec, stop=stop)) as stream, suppress(BrokenStream):
            stream.readinto(out)
        if stream.position == count:
            break
    return bytes(out[: stream.position])


def sampled_ratio(file: File, codec: str) -> float:
    """By how much the start of a file grows when it is inflated."""
    stop = min(file.size, _SAMPLE_BYTES)
    with closing(Inflater(file, codec, stop=stop)) as stream, suppress(BrokenStream):
        while stream.skip(_STEP):
            pass
    return max(stream.position / max(stop, 1), 1)
