"""Walking a file's frames in order, with what is lost between them as pieces too.

Only headers are checked here, since this half of reading cannot be shared between threads.
Payloads are checked where they are decoded.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes, Ints, runs_of
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.options import ReadOptions
from recordfeed.formats.frames import FRAMING, Piece
from recordfeed.formats.records.container import Part
from recordfeed.formats.records.content import Content
from recordfeed.formats.tfrecord import repeats
from recordfeed.formats.tfrecord.header import HEADER
from recordfeed.formats.tfrecord.recovery import Recovery
from recordfeed.formats.tfrecord.sniff import check_codec, codec_of_file
from recordfeed.storage.compression import Member
from recordfeed.storage.files import File

_TRAILER = 8  # of a gzip member, which holds no records


def scan(part: Part, options: ReadOptions) -> Generator[Piece, None, None]:
    """A part's frames, a chunk at a time. Damage between frames comes as a lost piece."""
    with closing(Scanner(part, options, options.skip, options.skip, options.workers)) as scanner:
        yield from scanner.pieces()


class Scanner:
    """One pass over one part. Unless `persist`, it stops after the first lost piece.

    If it `is_wary`, it drops the copies that damage makes in a compressed file.
    """

    def __init__(
        self,
        part: Part,
        options: ReadOptions,
        persist: bool,
        is_wary: bool = False,
        threads: int = 1,
    ) -> None:
        if part.searches:
            start = part.start and _first_frame(part.file, part.start, options)
            stop = part.stop and _first_frame(part.file, part.stop, options)
            part = replace(part, start=start, stop=stop)
        codec = codec_of_file(part.file, options)
        is_wary = is_wary and options.check_crc and codec != "none"
        self._wanted_from = part.start
        if is_wary and part.start and not part.member:
            # The way there is inflated anyhow, and a copy is known by the records before it.
            part = replace(part, start=0, first=0)
        self.content = Content(part, codec, threads)
        self._repeats = None
        if is_wary:
            rescan = partial(
                _rescan, part.file, replace(options, on_damage="skip", compression=codec)
            )
            self._repeats = repeats.Repeats(part.file, self.content, rescan)
        self._recovery = Recovery(self.content, part, options)
        self._may_repeat = codec != "none" and not is_wary
        self._part = part
        self._options = options
        self._persist = persist
        self._at = part.start
        self._number = part.first
        self._refetched = -1
        self._confirmed_until = 0

    def close(self) -> None:
        self.content.close()

    def pieces(self) -> Generator[Piece, None, None]:
        start = self._wanted_from
        for piece in self._pieces():
            if piece.offsets[0] >= start:
                yield piece
            elif piece.error:
                yield from [piece] if (piece.error.end or 0) > start else []
            elif piece.offsets[-1] >= start:
                yield piece.take(slice(piece.offsets.searchsorted(start), None))

    def _pieces(self) -> Generator[Piece, None, None]:
        content, least, member = self.content, HEADER, self._part.member
        if self._repeats and member and member.unpacked < self._at:
            content.slide(self._at, least)
            self._repeats.note_gap(self._at)  # damage may be why the part begins only here
        while True:
            data = content.slide(self._at, least)
            starts, end = _native.walk(data, 0, self._options.check_crc)
            least = HEADER
            if len(starts):
                least = yield from self._take_frames(data, starts, end)
                continue
            if not len(data) and not content.broken:
                return
            length = self._recovery.length(data)
            if length is not None and self._recovery.fits(self._at, length) and not content.ended:
                least = length + FRAMING
            elif not self._fetch_again():
                if self._repeats:
                    self._repeats.note_gap(min(self._at, content.end - 1))
                yield self._pass_damage(data, length)
                if not self._persist:
                    return

    def _take_frames(self, data: Bytes, starts: Ints, end: int) -> Generator[Piece, None, int]:
        """Yield the frames found, and return how many bytes the next look needs."""
        if self._part.file.costs.refetch and self._options.check_crc:
            bad = starts[_native.bad_payloads([data], starts)]
            if len(bad := bad[bad + self._at >= self._confirmed_until]):
                if bad[0] > 0:
                    starts, end = starts[starts < bad[0]], int(bad[0])
                elif self._fetch_again():
                    return HEADER
        last, least, inner = int(starts[-1]), HEADER, None
        if self._persist and self._recovery.is_suspect(data, last, end):
            if len(data) < end + HEADER and not self.content.ended:
                starts, end, least = starts[:-1], last, end - last + HEADER
            elif (inner := self._recovery.header_inside(self._at, data, last, end)) is not None:
                starts, end = starts[:-1], last
        if len(starts):
            yield from self._without_copies(data[:end], starts)
        if inner is not None:
            yield self._lose(self._at + inner - last, "is cut short", searched=True)
        return least

    def _without_copies(self, data: Bytes, starts: Ints) -> Generator[Piece, None, None]:
        dropped = self._repeats.find(data, starts, self._at) if self._repeats else None
        if dropped is None:
            yield self._take(data, starts)
            return
        bounds = [*starts.tolist(), len(data)]
        for first, stop in runs_of(dropped):
            run = data[bounds[first] : bounds[stop]]
            if dropped[first]:
                yield self._lose(self._at + len(run), repeats.REASON.format(self.content.codec))
            else:
                yield self._take(run, starts[first:stop] - bounds[first])

    def _take(self, data: Bytes, starts: Ints) -> Piece:
        numbers = None if self._number is None else np.arange(len(starts)) + self._number
        path, offsets = self._part.file.path, starts + self._at
        piece = Piece(path, data, starts, offsets, numbers, may_repeat=self._may_repeat)
        self._number = None if self._number is None else self._number + len(starts)
        self._at += len(data)
        return piece

    def _fetch_again(self) -> bool:
        """Give remote bytes a second chance before they count as damage."""
        if not self._part.file.costs.refetch or self._at < self._confirmed_until:
            return False
        if self._at == self._refetched:
            # Reaching this place again costs as much as the member so far, so wait as long.
            members = self.content.members()
            again = self._at - members[-1].unpacked if members else 0
            self._confirmed_until = max(self.content.end, self._at + again) + 1
            return False
        self._refetched = self._at
        self.content.reopen(self._at)
        return True

    def _pass_damage(self, data: Bytes, length: int | None) -> Piece:
        if self._at == 0 and self._options.compression:
            check_codec(self._part.file, self._options.compression)
        reason = self._recovery.describe(self._at, data, length)
        if not self._persist:
            broken = self.content.broken
            is_sound = len(data) < HEADER if length is None else length <= _native.MAX_RECORD_BYTES
            return self._lose(None, reason, is_cut=is_sound and (not broken or broken.is_cut))
        if length is None and (end := self._recovery.mend_header(self._at, data)) is not None:
            return self._lose(end, reason)
        before = self.content.abandoned
        end = self._recovery.search(min(self._at + 1, self.content.end))
        if self._repeats and end < self.content.end:
            self._repeats.note_gap(end)  # the search may have ended in another member
        if is_unsized := (abandoned := self.content.abandoned - before) > _TRAILER:
            reason += f"; about {abandoned:,} compressed bytes after it are unreadable"
        return self._lose(end, reason, end < self.content.end, is_unsized)

    def _lose(
        self,
        end: int | None,
        reason: str,
        searched: bool = False,
        unsized: bool = False,
        is_cut: bool = False,
    ) -> Piece:
        if searched:
            reason += "; the next record was found by search"
        place = Place(self._part.file.path, self._at, self._number)
        error = corrupt(place, end, reason, self._may_repeat)
        error._understates, error._is_cut = unsized, is_cut
        self._at = self._at if end is None else end
        return Piece.lost(error)


def _rescan(
    file: File, options: ReadOptions, member: Member, start: int
) -> Generator[Piece, None, None]:
    part = Part(file, start, member=member, first=None)
    with closing(Scanner(part, options, persist=False)) as scanner:
        yield from scanner.pieces()


def _first_frame(file: File, offset: int, options: ReadOptions) -> int:
    part = Part(file, offset)
    with closing(Content(part, codec_of_file(file, options))) as content:
        return Recovery(content, part, options).search(offset)
