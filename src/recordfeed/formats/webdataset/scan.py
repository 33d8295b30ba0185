"""Walking a tar archive's samples in order, with what is lost between them as pieces too.

A sample is known to be whole only once another begins or the archive ends. So damage to a header
also costs the samples on both sides of it, either of which may have had more fields.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from recordfeed import _native
from recordfeed.core.arrays import Bytes
from recordfeed.core.damage import Place, corrupt
from recordfeed.core.errors import FormatError
from recordfeed.core.warn import warn
from recordfeed.formats.frames import Piece
from recordfeed.formats.guess import guess
from recordfeed.formats.records.container import Part
from recordfeed.formats.records.content import Content
from recordfeed.storage.files import HEAD_BYTES

BLOCK = 512
# An archive ends with two blocks of zeros. Most writers add more, to fill a "record" of 10 KiB.
_END, _RECORD = 2 * BLOCK, 20 * BLOCK
# An empty archive may follow, and GNU tar pads again what it has joined.
_MOST_ZEROS = _END + 2 * _RECORD
_LONG_RECORDS = (126 * BLOCK, *(BLOCK << n for n in range(5, 12)))  # as "tar -b" is used
# Enough to see the next member's headers too, so that a large sample is moved only once.
_AHEAD = 8 * BLOCK

_FLAWS = {
    "twice": "has the file {!r} twice, letter case aside",
    "sparse": "has the sparse file {!r}: pack it again with tar's sparse option off",
    "large": "passes 2 GiB, the limit for a record, with the file {!r}",
}
_BREAKS = {
    "header": "is lost to a bad tar header at byte {}",
    "extension": "is lost to a bad PAX or GNU header at byte {}",
    "zeros": "is lost to zeros at byte {}, with data after them",
    "unfilled": "is lost to zeros from byte {} to the end, as an unfinished download leaves them",
}


class _Stop(NamedTuple):
    """See `_native.walk_samples`."""

    code: str
    rest: int
    header: int
    need: int
    path: str


class Scanner:
    """One pass over one part. Unless `persist`, it stops after the first lost piece."""

    def __init__(self, part: Part, codec: str, persist: bool) -> None:
        self.content = Content(part, codec)
        self._part = part
        self._persist = persist
        self._at = part.start
        self._number = part.first
        self._confirmed_until = 0
        self._is_joined = False

    def close(self) -> None:
        self.content.close()

    def pieces(self) -> Generator[Piece, None, None]:
        content, least = self.content, BLOCK
        while True:
            data = content.slide(self._at, least)
            stop, least = (yield from self._take(data, closes=False)), BLOCK
            if stop.rest > len(data):  # a member that is no field
                if self._passes(self._at + stop.rest):
                    self._at += stop.rest
                    continue
            elif stop.rest:
                self._at += stop.rest
                continue
            elif stop.code == "short" and self._may_hold(stop.need):
                least = max(stop.need + _AHEAD, len(data) * 3 // 2)
                continue
            elif (joint := self._joint(stop)) or (code := self._ending(stop)) is None:
                stop = yield from self._take(data[: stop.header], closes=True)
                if stop.code not in _FLAWS:
                    if not joint:
                        return
                    self._at = joint
                    continue
            else:
                stop = stop._replace(code=code)
            if not self._fetch_again():
                yield self._pass_damage(stop, data)
                if not self._persist or self._is_spent():
                    return

    def _take(self, data: Bytes, closes: bool) -> Generator[Piece, None, _Stop]:
        (frames, bounds, starts, stops), stop = _native.walk_samples(data, closes)
        if count := len(starts):
            numbers = None if self._number is None else np.arange(count) + self._number
            self._number = None if self._number is None else self._number + count
            path, at = self._part.file.path, self._at
            yield Piece(path, frames, bounds[:-1], starts + at, numbers, stops + at)
        return _Stop(*stop)

    def _may_hold(self, size: int) -> bool:
        return not self.content.ended and self.content.reaches(self._at + size)

    def _passes(self, offset: int) -> bool:
        """Go as far as `offset` without holding what lies before it. False if the data ends."""
        content = self.content
        while content.end < offset and not content.ended:
            content.slide(content.end, 1)
        return content.end >= offset

    def _is_spent(self) -> bool:
        content = self.content
        return not len(content.slide(self._at, 1)) and not content.broken

    def _joint(self, stop: _Stop) -> int | None:
        """Where the next archive begins, if the walk stopped at just the zeros that end one."""
        at = self._at + stop.header
        if stop.code != "zeros" or not at:
            return None
        data = self.content.slide(self._at, stop.header + _MOST_ZEROS + _AHEAD)
        rest = data[stop.header :][:_MOST_ZEROS].tobytes()
        count = len(rest) - len(rest.lstrip(b"\0"))
        if count != _END and not (_END < count < _MOST_ZEROS and (at + count) % _RECORD == 0):
            return None
        if at + count != self._part.stop:
            after = data[stop.header + count :][:_AHEAD]
            code, _, key, _ = _native.tar_member(after)
            is_one_sample = key and key == _native.tar_member(data)[2]
            if not len(after) or code not in ("", "short") or is_one_sample:
                return None
        if not self._is_joined:
            self._is_joined = True
            warn(
                f"{self._part.file.path} is read as several tar archives, of which one ends at "
                f'byte {at}. If it was not joined with "cat", zeros have replaced samples there.'
            )
        return at + count

    def _ending(self, stop: _Stop) -> str | None:
        """None if the part ends as it should where a walk has stopped. Otherwise, why not."""
        content, at = self.content, self._at + stop.header
        if stop.code != "zeros":
            return None if stop.code == "short" and at == self._part.stop else stop.code
        data = content.slide(at, BLOCK)
        while not data.any() and not content.ended:
            data = content.slide(content.end, 1)
        if data.any():
            return "zeros"
        if content.broken:
            return "short"
        if self._part.stop is not None:  # the next part begins with a header
            return "zeros"
        allowed = [_MOST_ZEROS, *(_END + size for size in _LONG_RECORDS if content.end % size == 0)]
        return "unfilled" if content.end - at > max(allowed) else None

    def _fetch_again(self) -> bool:
        """Give remote bytes a second chance before they count as damage."""
        if not self._part.file.costs.refetch or self._at < self._confirmed_until:
            return False
        # A compressed stream is fetched from its start, so the next chance waits as long.
        self._confirmed_until = self.content.end * (1 if self.content.codec == "none" else 2) + 1
        self.content.reopen(self._at)
        return True

    def _pass_damage(self, stop: _Stop, data: Bytes) -> Piece:
        content, start, header = self.content, self._at, self._at + stop.header
        reason = self._describe(stop, data)
        place, before = Place(self._part.file.path, start, self._number), content.abandoned
        if self._persist:
            is_flaw = stop.code in _FLAWS
            self._at = self._past_run(start if is_flaw else self._search(header + 1), not is_flaw)
        error = corrupt(place, self._at if self._persist else None, reason)
        error._understates = content.abandoned > before
        return Piece.lost(error)

    def _describe(self, stop: _Stop, data: Bytes) -> str:
        """Why no sample begins here. It raises if the cause is no damage."""
        content, header = self.content, self._at + stop.header
        if stop.code in _FLAWS:
            return _FLAWS[stop.code].format(stop.path)
        head = bytes(data[:HEAD_BYTES])
        if not header and head[257:262] != b"ustar" and _native.tar_member(head)[0] != "":
            if (other := guess(head, self._part.file.path)) and not self._persist:
                raise FormatError(
                    f"{self._part.file.path} seems to be {other.what}, not a tar archive. Check "
                    "how it was downloaded, or name only the shards, with a pattern or a list."
                )
            if other:
                return f"is no record: the file seems to be {other.what}"
        if stop.code in _BREAKS:
            return _BREAKS[stop.code].format(header)
        if broken := content.broken:
            doubt = "" if broken.is_cut else ", and any sample before it may have been changed"
            return f"is where the {content.codec} stream breaks: {broken.reason}{doubt}"
        return "is cut short: the data ends before the archive does"

    def _search(self, offset: int) -> int:
        """The next offset with a good header; or else the data's end."""
        content = self.content
        offset = min(max(offset, content.start), content.end)
        found = content.search(offset, BLOCK, _native.find_tar_header)
        return content.end if found is None else found

    def _past_run(self, at: int, was_found: bool) -> int:
        """Where the first run of members with one key ends, or more damage begins."""
        content, run, least = self.content, b"", BLOCK
        if at < content.start:  # the run was the last, and the zeros after it have been read
            return content.end
        is_doubtful = False
        while True:
            code, end, key, has_long_name = _native.tar_member(content.slide(at, least))
            if code == "short" and not content.ended:
                least = end
                continue
            if code or (run and key and key != run and not (is_doubtful and has_long_name)):
                return at
            if key:
                # A search may land just past the header that had this member's full name.
                is_doubtful, run = was_found and not (run or has_long_name), key
            if not self._passes(at + end):
                return content.end
            at, least = at + end, BLOCK
