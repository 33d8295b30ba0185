"""Where a frame fails: what is wrong with it, and where the next whole one begins."""

from __future__ import annotations

from recordfeed import _native
from recordfeed.core.arrays import Bytes
from recordfeed.core.damage import Place
from recordfeed.core.errors import FormatError
from recordfeed.core.options import ReadOptions
from recordfeed.formats.frames import FRAMING
from recordfeed.formats.records.container import Part
from recordfeed.formats.records.content import Content
from recordfeed.formats.tfrecord import sniff
from recordfeed.formats.tfrecord.header import HEADER, stated_length

# Checking a guess at where a damaged record ends costs that record's length. Wrong guesses may
# cost this much, plus a multiple of the bytes passed, which keeps recovery linear in time.
_GUESS_BYTES = 64 << 20
_GUESS_RATIO = 4


class Recovery:
    """Serves one scan, and may move its `content` on. `at` is the offset of `data` there."""

    def __init__(self, content: Content, part: Part, options: ReadOptions) -> None:
        self._content = content
        self._part = part
        self._options = options
        self._wasted = 0

    def length(self, data: Bytes) -> int | None:
        if len(data) < HEADER:
            return None
        return _native.header_length(data, 0) if self._options.check_crc else stated_length(data)

    def fits(self, offset: int, length: int) -> bool:
        return length <= _native.MAX_RECORD_BYTES and self._content.reaches(
            offset + length + FRAMING
        )

    def is_suspect(self, data: Bytes, start: int, end: int) -> bool:
        """Whether a frame may have been cut short, with later records inside its claimed length."""
        if not self._options.check_crc or self.length(data[end:]) is not None:
            return False
        return not _native.payload_holds(data, start, end - start - FRAMING)

    def header_inside(self, at: int, data: Bytes, start: int, end: int) -> int | None:
        if end == len(data) or not self._can_afford(at, end - start):
            return None
        return _native.find_header(data[: end + HEADER - 1], start + 1)

    def describe(self, at: int, data: Bytes, length: int | None) -> str:
        """Why no frame begins here. It raises if the cause is no damage."""
        broken = self._content.broken
        if at == 0 and len(data):
            guess = sniff.instead(self._part.file.path, data, is_broken=bool(broken))
            if guess and not self._options.skip:
                raise guess.error(self._part.file.path)
            if guess:
                return f"is no record: the file seems to be {guess.what}"
        if length is None and len(data) >= HEADER:
            return "has a length that fails its checksum"
        if length is not None and length > _native.MAX_RECORD_BYTES:
            return f"claims {length:,} bytes, and the limit for a record is 2 GiB"
        if self._part.searches and self._part.stop not in (None, self._part.file.size):
            raise FormatError(
                f"{Place(self._part.file.path, at)} runs past byte {self._part.stop}, where "
                "the next partition took a record to begin. Partition with exact=True."
            )
        if broken:
            return f"is where the {self._content.codec} stream breaks: {broken.reason}"
        if length is None:
            return f"is cut short: the data ends {len(data)} bytes into its header"
        return f"is cut short: it claims {length:,} bytes, and the data ends first"

    def mend_header(self, at: int, data: Bytes) -> int | None:
        """Where a frame ends if only its length, or only that length's checksum, was hit.

        This is exact, where a search could be fooled by a payload that itself holds frames.
        """
        if len(data) < HEADER:
            return None
        for length in sorted({stated_length(data), _native.implied_length(data, 0)}):
            if length <= _GUESS_BYTES and self.fits(at, length) and self._can_afford(at, length):
                frame = self._content.slide(at, length + FRAMING)
                if _native.payload_holds(frame, 0, length):
                    return at + length + FRAMING
        return None

    def search(self, offset: int) -> int:
        """The next offset with a good header of a frame that fits; or else the data's end."""
        content, find = self._content, lambda data: _native.find_header(data, 0)
        while (found := content.search(offset, HEADER, find)) is not None:
            if self.fits(found, stated_length(content.slide(found, HEADER))):
                return found
            offset = found + 1
        return content.end

    def _can_afford(self, at: int, nbytes: int) -> bool:
        if self._wasted > _GUESS_BYTES + _GUESS_RATIO * (at - self._part.start):
            return False
        self._wasted += nbytes
        return True
