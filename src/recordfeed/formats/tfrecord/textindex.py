"""The text indexes of DALI and the `tfrecord` package: a line of `offset size` for each record.

The size includes the framing. There is one index for each file, which must not be compressed.
It says where the records are but not what they hold, so it gives an `Index` with no survey.
"""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.errors import CorruptRecordError, FormatError, StateError
from recordfeed.core.keys import derive_key
from recordfeed.core.options import ReadOptions
from recordfeed.formats.frames import FRAMING, Piece
from recordfeed.formats.records.container import Part
from recordfeed.formats.records.index import FileIndex
from recordfeed.formats.records.indexing import Findings
from recordfeed.formats.records.marks import Marker
from recordfeed.formats.tfrecord.scan import scan
from recordfeed.formats.tfrecord.sniff import codec_of_file
from recordfeed.storage.files import File
from recordfeed.storage.output import Output
from recordfeed.storage.patterns import list_files, list_folder
from recordfeed.storage.urls import redact

SUFFIXES = (".idx", ".tfindex", ".index")
# Each header of a remote file costs a request, so only this many are compared with the index.
_REMOTE_CHECKS = 8


def find(path: str, files: Sequence[File], options: ReadOptions) -> list[File] | None:
    """Each file's text index, from a file, folder or glob; None if `path` is some other file."""
    try:
        texts = list_files(path, options)
    except FileNotFoundError:  # a folder of nothing but indexes lists as empty
        if list_folder(path, options) is None:
            raise
        texts = []
    if len(texts) == 1 and not texts[0].root and not _is_text(texts[0]):
        return None
    if not texts or texts[0].root:
        beside = (list_folder(path, options) or ([], []))[0]
        texts = [text for text in beside if text.path.endswith(SUFFIXES)]
    return _paired(redact(path), files, texts)


def _is_text(file: File) -> bool:
    return not file.size or file.read(0, 1).isdigit()


def _paired(path: str, files: Sequence[File], texts: list[File]) -> list[File]:
    """By name (`a.tfrecord.idx` or `a.idx`) where that settles it, and otherwise in order."""
    stems = [os.path.splitext(text.name)[0] for text in texts]
    counts = Counter(stems)
    by_stem = {stem: text for stem, text in zip(stems, texts, strict=True) if counts[stem] == 1}
    names = [file.name for file in files]
    found = [by_stem.get(name) or by_stem.get(os.path.splitext(name)[0]) for name in names]
    if all(found) and len(set(found)) == len(set(files)):
        return [text for text in found if text]
    if len(texts) == len(files):
        return texts
    lacking = next((name for name, text in zip(names, found, strict=True) if not text), names[0])
    raise StateError(
        f"{path} has no text index of its own for {lacking}. Name a folder or a pattern with one "
        f"for each file, such as {lacking}.idx."
    )


def _offsets(text: File, file: File) -> Ints:
    """Where each record starts. Raises StateError unless the file bears the index out."""
    starts, sizes = _parse(text)
    stops = starts + sizes
    if (sizes < FRAMING).any() or not np.array_equal(starts, np.append(0, stops)[:-1]):
        raise _mismatch(text, file, "its records do not follow each other from byte 0")
    if (end := int(stops[-1]) if len(stops) else 0) != file.size:
        raise _mismatch(text, file, f"it ends at byte {end}, and the file at {file.size}")
    rows = np.arange(len(starts))
    if file.remote and len(rows):
        rows = np.unique(np.linspace(0, rows[-1], _REMOTE_CHECKS).astype(np.int64))
    lengths = np.empty(len(rows), "<i8")
    file.read_into(starts[rows], starts[rows] + 8, lengths.view(np.uint8))
    if len(wrong := rows[lengths != sizes[rows] - FRAMING]):
        why = f"no record of {sizes[wrong[0]]} bytes starts at byte {starts[wrong[0]]}"
        raise _mismatch(text, file, why)
    return starts


def _parse(text: File) -> tuple[Ints, Ints]:
    data = text.read(0, text.size)
    try:
        lines = np.loadtxt(io.BytesIO(data if data.strip() else b"0 0"), np.int64, None, ndmin=2)
        starts, sizes = lines[: len(lines) if data.strip() else 0].T.copy()
        if (lines < 0).any() or (lines > 1 << 60).any():
            raise ValueError("out of range")
    except ValueError:
        raise StateError(
            f'{text.path} is neither a recordfeed index nor lines of "offset size". '
            '"recordfeed index --out" writes one.'
        ) from None
    return starts, sizes


def _mismatch(text: File, file: File, why: str) -> StateError:
    if (codec := codec_of_file(file)) != "none":
        why = f"a text index is for plain files, and this one is {codec}"
    return StateError(
        f"The index {text.path} does not match {file.path}: {why}. "
        'Write a new one with "recordfeed index --out", or leave index= out.'
    )


def read(text: File, file: File) -> FileIndex:
    """The index of `file`, from its text index and its headers."""
    starts, marker = _offsets(text, file), Marker(file.size)
    if len(starts):
        marker.add(starts, file.size)
    found = Findings(content=derive_key(starts), records=len(starts), nbytes=file.size)
    return found.index(file, "none", marker.finish())


def write(file: File, path: str, options: ReadOptions) -> int:
    """Write the text index of one whole, plain file. Returns the number of records."""
    if (codec := codec_of_file(file, options)) != "none":
        raise FormatError(
            f"{file.path} is {codec}, and a text index is for plain files. "
            'Unpack it with "recordfeed convert IN OUT.tfrecord" first.'
        )
    count = 0
    with Output(path, options.storage_options) as out, closing(scan(Part(file), options)) as pieces:
        for piece in pieces:
            _refuse_damage(piece, options.check_crc)
            sizes = np.diff(piece.starts, append=len(piece.data)).tolist()
            out.write("".join(map("{} {}\n".format, piece.offsets.tolist(), sizes)).encode())
            count += len(sizes)
    return count


def _refuse_damage(piece: Piece, check_crc: bool) -> None:
    for row in piece.bad_rows(check_crc):
        error = piece.damage(row)
        message = (
            f"{piece.place(row)} {error.reason}, and a text index cannot leave it out. "
            'Run "recordfeed repair IN OUT" first.'
        )
        raise CorruptRecordError(
            message, error.path, error.offset, error.index, error.end, error.reason
        )
