"""Telling the records of a damaged compressed member from copies that the damage made.

A codec writes most bytes as references to earlier ones. A wrong reference can copy whole records,
checksums and all, and that may begin before any record fails. It cannot invent one. So a record is
sound if it passes its checksum and repeats no earlier one.

Real data has repeats too. The first one therefore starts an *audit*, which inflates the member to
its trailer, and only in a member that fails is anything dropped. A member that may have no
checksum also fails if one of the records after the repeat does.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeAlias

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bools, Bytes, Ints
from recordfeed.formats.frames import Piece
from recordfeed.formats.records.content import Content
from recordfeed.storage.codecs import CODECS
from recordfeed.storage.compression import Break, Member, first_break
from recordfeed.storage.files import File

REASON = "repeats an earlier record in a damaged {} stream, and may be a copy that the damage made"

# How far back a copy's original can lie, at least: a stored block, and twice deflate's window.
_REACH = 64 << 10
# Past the damage, parts of a record are copied on and on, and may meet again much later.
_REMEMBERED = 1 << 16
# A stream whose end mark is hit seems cut, and its trailer then inflates to at most about this.
_OVERRUN = 1 << 10
_TRAILER = 8

# From an offset in a member, its frames up to the first damage between them.
Rescan: TypeAlias = Callable[[Member, int], Generator[Piece, None, None]]


class _Recent:
    """The last frames of a scan, each as its end and a key: its length, checksum and last bytes."""

    def __init__(self) -> None:
        self.ends = self.keys = np.empty(0, np.int64)

    def add(self, data: Bytes, starts: Ints, offset: int, reach: int) -> Bools:
        """Frames that fill `data`, which lies at `offset`. Says which repeat one within reach."""
        stops = np.append(starts[1:], len(data))
        words = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))
        kept = self.ends.searchsorted(offset - reach)
        self.ends = ends = np.append(self.ends[kept:], stops + offset)
        self.keys = keys = np.append(self.keys[kept:], words[stops - 8] + (stops - starts))
        repeats, ascending = np.zeros(len(keys), bool), np.sort(keys)
        if (ascending[1:] == ascending[:-1]).any():
            rows = np.argsort(keys, kind="stable")
            repeats[rows[1:]] = (np.diff(keys[rows]) == 0) & (np.diff(ends[rows]) <= reach)
        return repeats[-len(starts) :]


class Repeats:
    """Follows one scan. What it drops does not depend on how the frames come in chunks."""

    def __init__(self, file: File, content: Content, rescan: Rescan) -> None:
        self._file = file
        self._content = content
        self._rescan = rescan
        self._recent = _Recent()
        self._audited = 0  # the offset up to which no further audit is needed
        self._doubts: list[range] = []
        self._seen: OrderedDict[int, None] = OrderedDict()

    @property
    def _reach(self) -> int:
        return max(_REACH, self._content.window)

    def note_gap(self, offset: int) -> None:
        """No frame begins at this offset, where one should."""
        self._audit(offset)
        self._recall(offset)

    def _audit(self, offset: int) -> None:
        if offset < self._audited or not (found := self._content.member_at(offset)):
            return
        member, self._audited = found
        failure, codec = None, CODECS[self._content.codec]
        if not self._audited:
            self._audited, failure = first_break(self._file, codec.name, member)
        if failure:
            start = max(offset, self._doubt_from(member, failure))
            # If it ran on into the next member, the records that it took from there come again.
            self._doubts.append(range(start, self._audited + _REACH * failure.overran))
        elif not codec.is_checked and (failed := self._first_failure(member, offset)) is not None:
            self._doubts.append(range(max(offset, failed - self._reach), self._audited))

    def _first_failure(self, member: Member, offset: int) -> int | None:
        """Where a record fails, between this offset and the end of the member under audit."""
        with closing(self._rescan(member, offset)) as pieces:
            for piece in pieces:
                failed = piece.offsets[piece.bad_rows()]
                if len(failed) or piece.end(len(piece.starts) - 1) >= self._audited:
                    return next((at for at in failed.tolist() if at < self._audited), None)
        return None

    def find(self, data: Bytes, starts: Ints, offset: int) -> Bools | None:
        """Which of the frames that fill `data`, which lies at `offset`, must be dropped."""
        near = starts[self._recent.add(data, starts, offset, self._reach)] + offset
        while len(near := near[near.searchsorted(self._audited) :]):
            self._audit(int(near[0]))
            near = near[1:]
        self._doubts = [doubt for doubt in self._doubts if doubt.stop > offset]
        if not self._doubts:
            self._seen.clear()
            return None
        keys, offsets = self._recent.keys[-len(starts) :], starts + offset
        is_good, dropped = np.ones(len(starts), bool), np.zeros(len(starts), bool)
        is_good[_native.bad_payloads([data], starts)] = False
        for doubt in self._doubts:
            if offset <= doubt.start < offset + len(data):
                self._recall(doubt.start)
            rows = np.flatnonzero(is_good & (doubt.start <= offsets) & (offsets < doubt.stop))
            dropped[rows] |= np.fromiter(map(self._was_seen, keys[rows].tolist()), bool)
        return dropped

    def _recall(self, offset: int) -> None:
        """Count the frames just before this offset as seen."""
        before = self._recent.ends.searchsorted([offset - self._reach, offset], "right")
        self._seen.update(dict.fromkeys(self._recent.keys[slice(*before)].tolist()))

    def _was_seen(self, key: int) -> bool:
        was_seen = key in self._seen
        self._seen[key] = None
        self._seen.move_to_end(key)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return was_seen

    def _doubt_from(self, member: Member, failure: Break) -> int:
        """Where the copies may begin, in the member under audit, which breaks.

        Damage that makes a record fail does so within reach, unless only copies lie between. So
        the repeats well before the last new record are the data's own.
        """
        end = self._audited
        recent, newest, is_cut, failed = _Recent(), member.unpacked, False, end
        with closing(self._rescan(member, member.unpacked)) as pieces:
            for piece in pieces:
                good = min(piece.bad_rows(), default=len(piece.starts))
                if good:
                    repeats = recent.add(
                        piece.data, piece.starts, int(piece.offsets[0]), self._reach
                    )
                    new = np.flatnonzero(~repeats[:good])
                    newest = piece.end(new[-1]) if len(new) else newest
                if good < len(piece.starts):
                    failed = int(piece.offsets[good])
                    is_cut = bool(piece.error and piece.error._is_cut)
                    break
        size = self._file.size
        # A blank end, as an unfinished download has, also inflates to copies until the file ends.
        if is_cut and self._file.read(max(size - _TRAILER, 0), size).strip(b"\0\xff"):
            return newest if failed - newest <= _OVERRUN else end
        if failed >= end and failure.is_in_trailer:
            return member.unpacked  # no record fails, so the damage may be anywhere
        return newest - self._reach
