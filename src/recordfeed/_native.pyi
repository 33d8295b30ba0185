"""The C++ core. Every call that loops over bytes or records releases the GIL.

A *frame* is a record with its 12-byte header and 4-byte footer. Calls that work on many frames
take `buffers` and `refs`: each ref is `buffer number << 40 | offset of the frame in it`, and the
length comes from the header there. A frame that does not fit its buffer is a "bounds" fault.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

_Bytes: TypeAlias = bytes | bytearray | memoryview | npt.NDArray[np.uint8]
_Ints: TypeAlias = npt.NDArray[np.int64]
_Kind: TypeAlias = Literal["none", "bytes", "float", "int64"]
_Shape: TypeAlias = Literal["scalar", "fixed", "list", "steps", "payload"]
_Code: TypeAlias = Literal["bounds", "checksum", "malformed", "kind", "length", "unseen", "shape"]
# Row, code, feature name, and what was found, as text: the kind, the count or the shape.
_Fault: TypeAlias = tuple[int, _Code, str, str]
_Values: TypeAlias = _Ints | npt.NDArray[np.float32] | list[bytes] | None

MAX_RECORD_BYTES: int
MAX_FEATURES: int
MAX_JPEG_SCANS: int

def cpu_path() -> str:
    """The instructions in use. RECORDFEED_PORTABLE=1, read at import, forces "portable"."""

def crc32c(data: _Bytes) -> int: ...
def is_text(data: _Bytes) -> bool:
    """Whether it is valid UTF-8 with no ASCII control character but white space."""

def allocate(size: int) -> npt.NDArray[np.uint8]:
    """Uninitialised memory that is recycled when the array dies, to spare page faults."""

def read_ranges(fd: int, starts: _Ints, stops: _Ints, out: _Bytes) -> int:
    """Read byte ranges into `out`, back to back. Returns the bytes read: fewer at end of file."""

def walk(data: _Bytes, start: int, check: bool) -> tuple[_Ints, int]:
    """The offsets of the whole frames from `start` on, and the offset at which they stop.

    It stops at a header that is cut, fails its checksum (if `check`), or claims more than
    `data` holds or MAX_RECORD_BYTES allows. Payloads are not looked at.
    """

def nth_frame(data: _Bytes, number: int, count: int, check: bool) -> tuple[int, int] | None:
    """Where that frame starts and ends, if `data` is exactly `count` frames, as `walk` sees it."""

def header_length(data: _Bytes, start: int) -> int | None:
    """The length in the header at `start`, or None if the header fails its checksum."""

def implied_length(data: _Bytes, start: int) -> int:
    """The one length under 2**32 whose checksum is the one in the header at `start`."""

def payload_holds(data: _Bytes, start: int, length: int) -> bool:
    """Whether the frame at `start`, taken to have this length, fits and has a good payload."""

def find_header(data: _Bytes, start: int) -> int | None:
    """The first offset from `start` with a good header of a length within MAX_RECORD_BYTES."""

def bad_payloads(buffers: Sequence[_Bytes], refs: _Ints) -> _Ints:
    """The rows whose frame is out of bounds or whose payload fails its checksum."""

def gather_frames(data: _Bytes, starts: _Ints) -> tuple[npt.NDArray[np.uint8], _Ints]:
    """The frames at `starts`, copied back to back, and their new offsets."""

def payloads(data: _Bytes, starts: _Ints) -> list[bytes]: ...
def iter_payloads(buffers: Sequence[_Bytes], refs: _Ints) -> Iterator[bytes]:
    """The payloads, unchecked, copied one at a time. A frame out of bounds is a ValueError."""

def bytes_objects(data: _Bytes, offsets: _Ints) -> npt.NDArray[np.object_]:
    """An object array in which the i-th is `bytes(data[offsets[i]:offsets[i + 1]])`."""

# Frames; their offsets and then the end; and where each sample starts and stops in the archive.
_Samples: TypeAlias = tuple[npt.NDArray[np.uint8], _Ints, _Ints, _Ints]

def walk_samples(data: _Bytes, closes: bool) -> tuple[_Samples, tuple[str, int, int, int, str]]:
    """The whole WebDataset samples in some of a tar archive, as Examples, and how the walk ended.

    With `closes`, the end of `data` also ends a sample. The second result is:

    - Why: "short" of data, a block of "zeros", a bad "header" or "extension" header; or the next
      sample has a field "twice", has a "sparse" one, or is too "large".
    - Where to go on. That is past `data` if its first member is no field, and runs past it.
    - The offset of the last header that was looked at.
    - For "short", how many bytes `data` must have to get further.
    - The path of the member for which a sample is refused.
    """

def pick_samples(data: _Bytes, ends: _Ints, counts: _Ints, rows: _Ints) -> _Samples:
    """Some ascending `rows` of the samples in intervals that lie end to end.

    Those of an interval that is not exactly `counts` whole samples are empty, from 0 to 0.
    """

def tar_member(data: _Bytes) -> tuple[str, int, bytes, bool]:
    """Of the first member: "" or why its headers cannot be read, as above; its end, or how many
    bytes are needed; its sample's key, if it has one; and whether an extension gave its name."""

def find_tar_header(data: _Bytes) -> int | None:
    """The first offset of a whole header with ustar's magic and a good checksum."""

class Decoder:
    """Decodes Examples and SequenceExamples into columns. Immutable, so threads may share it.

    A column is (feature name, kind, shape, width). With T the kind's type (null, large_binary,
    float32, int64), the shapes give T, fixed_size_list<T, width>, list<T>, list<list<T>> from a
    feature list, and large_binary holding the whole unparsed payload. Absent or kindless is
    null, in a step too. With `whole`, a feature that has a kind and no column is "unseen",
    as is a feature list with no column. Features not asked for must still be well formed, unless
    none is asked for. Asking for one twice is a ValueError. With `strict`, a feature list in place
    of a feature, or the reverse, is a "shape" fault and not a null.

    `narrow` has (column number, 1, 2 or 4 bytes, whether signed) for lists of int64 that are wanted
    as narrower integers. `decode` then raises ValueError if it meets a value that does not fit.
    """

    def __init__(
        self,
        columns: Sequence[tuple[str, _Kind, _Shape, int]],
        whole: bool,
        check: bool,
        strict: bool = False,
        narrow: Sequence[tuple[int, int, bool]] = (),
    ) -> None: ...
    def decode(self, buffers: Sequence[_Bytes], refs: _Ints) -> tuple[Any, list[_Fault]]:
        """An "arrow_array" capsule of a struct array of the good rows, and the rows left out.

        Raises OverflowError if a list column passes 2**31 - 1 values, or if the cells, at 8 bytes
        a value, pass 1 GiB plus 16 times the input: only a great many nulls do that.
        """

    def row(self, data: _Bytes, start: int, forms: str) -> list[Any] | None:
        """One frame's values; None if it has a fault, or text that is not UTF-8.

        `forms` has a letter for each column: the first of its kind, or "t" for bytes as text. A
        capital stands for a list, which for numbers comes as a bytearray.
        """

# Name, whether it is a feature list, the first row with each of bytes, float and int64 (or -1),
# records in which it has a kind (a feature list: in which it occurs), least and most values in
# those (a feature list: steps), and whether all its bytes values are text.
_Feature: TypeAlias = tuple[str, bool, tuple[int, int, int], int, int, int, bool]

def survey(
    buffers: Sequence[_Bytes], refs: _Ints, check: bool
) -> tuple[list[_Feature], int, int, _Ints]:
    """What the frames hold: (features, examples, foreign, bad rows as in `bad_payloads`).

    A record counts among `examples` if it parses and some feature or step has a kind. It is
    `foreign`, and adds no features, if it does not parse, or has nothing with a kind but has
    unknown fields or a key with a control character. The list stops at MAX_FEATURES + 1.
    """

def parse_example(
    payload: _Bytes, strict: bool = False
) -> tuple[dict[str, _Values], dict[str, list[_Values]]]:
    """One payload's features and feature lists; None where kindless.

    Raises ValueError if it is malformed or, with `strict`, foreign as in `survey`.
    """

def parse_tensor(payload: _Bytes) -> tuple[int, list[int], bytes | None, int, Any]:
    """A TensorProto: (dtype, shape, raw content, typed field number or 0, its values).

    The field is the one that belongs to the dtype. The values are a list of bytes for strings,
    float32 or float64 for the float and complex fields, and int64 otherwise. Raises ValueError,
    also for an unknown rank or dimension.
    """

# Name, kind, then for each level of lists, outermost first, (validity or None, offsets): one
# level for a feature, two for a feature list. Then the values: int64 or float32, or the data
# and offsets of bytes. Validity is a byte a row. A null row has no key; a null step is kindless.
_Level: TypeAlias = tuple[npt.NDArray[np.bool_] | None, _Ints]
_Column: TypeAlias = tuple[str, _Kind, Sequence[_Level], _Bytes, _Ints | None]

def encode(columns: Sequence[_Column], rows: int) -> tuple[npt.NDArray[np.uint8], _Ints]:
    """Framed Examples, and each frame's offset followed by the end. Raises ValueError."""

def frame(data: _Bytes, offsets: _Ints) -> tuple[npt.NDArray[np.uint8], _Ints]:
    """As `encode`, for ready payloads: the i-th is `data[offsets[i]:offsets[i + 1]]`."""

def permute(positions: _Ints, size: int, key: int) -> _Ints:
    """Where a keyed bijection of range(size) sends `positions`: Feistel with cycle walking.

    A size up to 1,024, which Feistel would mix poorly, gets the order of `shuffled`.
    """

def shuffled(size: int, key: int) -> _Ints:
    """A uniform permutation of range(size) from a 64-bit key, the same on every platform."""

# A row's length, the tokens added to each document, whether to split, whether to truncate, and the
# most segments in a row. `packing.h` defines the terms. Arguments that disagree raise ValueError.
_PackRules: TypeAlias = tuple[int, int, bool, bool, int]
# A column's tokens, each document's first among them, and the bytes of bos, eos and pad.
_Tokens: TypeAlias = tuple[_Bytes, _Ints, bytes, bytes, bytes]

def pack_rooms(lengths: _Ints, bounds: _Ints, rules: _PackRules) -> _Ints:
    """The slots that each stretch takes, the i-th being `lengths[bounds[i]:bounds[i + 1]]`."""

def pack_rows(
    lengths: _Ints,
    bounds: _Ints,
    firsts: _Ints,
    rows: _Ints,
    rules: _PackRules,
    columns: Sequence[_Tokens],
) -> npt.NDArray[np.uint8]:
    """These ascending `rows` as stored rows, from stretches that start at the slots `firsts`."""

def unpack_rows(
    buffers: Sequence[_Bytes], owners: _Ints, rows: _Ints, widths: Sequence[int], length: int
) -> list[npt.NDArray[np.uint8]]:
    """Stored row `rows[i]` of `buffers[owners[i]]` for each i, as the bytes of each column.

    `widths` are the bytes of a token. Two more columns follow: int32 segment ids and positions.
    """

def jpeg_library() -> str | None:
    """The library that decodes part of a JPEG. A build without one declines every file."""

def jpeg_sizes(data: _Bytes, offsets: _Ints) -> list[tuple[int, int] | None]:
    """Each value's height and width, or None if it is declined."""

def nearest_inputs(inputs: int, outputs: int) -> list[int]:
    """The pixel that each output takes along an axis, when resizing to the nearest."""

class ImagePlan:
    """What is done to each image of 1 or 3 channels of 8 bits. A size is (height, width).

    `crop` is a centred crop's fraction, or a random one's scales and ratios. With a `scale` and a
    `bias` for each channel the output is float32, and with none uint8. A *cut* is a box's x, y,
    width and height, whether it is flipped, and by how much a JPEG is shrunk as it is decoded.
    """

    def __init__(
        self,
        size: tuple[int, int],
        channels: int,
        crop: float | Sequence[float] | None,
        flip: float,
        is_nearest: bool,
        is_planar: bool,
        scale: Sequence[float],
        bias: Sequence[float],
        max_bytes: int,
    ) -> None: ...
    def draw(self, size: tuple[int, int], key: int) -> tuple[int, int, int, int, bool, int]: ...
    def decode(
        self,
        data: _Bytes,
        offsets: _Ints,
        keys: npt.NDArray[np.uint64],
        out: npt.NDArray[Any],
        checkpoint: Callable[[], None],
    ) -> list[list[int]]:
        """Fill `out` from plain JPEGs. Returns the other values' numbers, equal ones together.

        `checkpoint` is called ten times a second, and may raise.
        """
    def resize(
        self,
        pixels: npt.NDArray[np.uint8],
        cut: tuple[int, int, int, int, bool, int],
        out: npt.NDArray[Any],
    ) -> None: ...

def walk_chunks(data: _Bytes, start: int) -> tuple[_Ints, _Ints]:
    """The bounds and record counts of the Riegeli chunks in a file's bytes from `start` on.

    The last may end beyond `data`. It stops at a header that is cut or has over one bit wrong.
    """

def find_chunk(data: _Bytes, start: int, damaged: int) -> int | None:
    """Where the block headers in a file's bytes from `start` on put a chunk after `damaged`."""

def claimed_sizes(data: _Bytes, starts: _Ints, stops: _Ints) -> _Ints:
    """What each chunk says that its records take, unchecked. The arguments are `Unpacker`'s."""

class Unpacker:
    """Reads Riegeli chunks. `data` is these ranges of a file, each of which starts with one.

    Answer each `request` with `supply` until there is none. Without `check`, only the chunks'
    headers are held to their hashes.
    """

    def __init__(
        self, data: _Bytes, starts: _Ints, stops: _Ints, counts: _Ints, check: bool
    ) -> None: ...
    def request(self) -> tuple[str, npt.NDArray[np.uint8], int] | None:
        """A codec, what to decompress with it, and the size that this should have."""

    def supply(self, inflated: _Bytes) -> None:
        """Raises ValueError if the size is wrong."""

    def frames(self, seal: bool) -> tuple[npt.NDArray[np.uint8], _Ints, dict[int, str]]:
        """As `frame` gives them, of the good chunks; and what is wrong with each other one.

        Without `seal` their checksums are zero, and large records are not left in the cache.
        """

    def footer(self) -> tuple[_Ints, _Ints, int] | None:
        """If the one chunk is an ArrayRecord's footer: its starts, counts and decoded bytes."""

def encode_chunk(start: int, type: str, count: int, decoded_size: int, data: _Bytes) -> bytes:
    """A Riegeli chunk that is to lie at `start` in a file, with the block headers in it."""

def encode_records(
    start: int, stored: _Bytes, bounds: _Ints, sizes: _Ints, is_zstd: bool
) -> tuple[npt.NDArray[np.uint8], bytes, bytes]:
    """A chunk for each record, from its `stored` form and its size once decompressed.

    With them come their entries for an ArrayRecord's footer, joined, and the size of each entry.
    """
