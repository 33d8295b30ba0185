"""The errors and the warning that recordfeed raises. Each says what, where and what to do."""

from __future__ import annotations


class Error(Exception):
    """The base of recordfeed's own errors, all of which pickle.

    A failure of I/O is an `OSError` instead, and a wrong argument a `ValueError` or `TypeError`.
    """

    __module__ = "recordfeed"


class CorruptRecordError(Error):
    """Bytes that should hold a record do not.

    Attributes:
        path: The file.
        offset: Where the record starts, in uncompressed bytes.
        index: The record's number in its file, where known.
        end: Where the damage ends, where known.
        reason: What is wrong, without the place or the remedy.
    """

    __module__ = "recordfeed"

    _understates = False  # compressed bytes were lost too, and have no uncompressed size
    _is_cut = False  # the data ends inside the record, and nothing else is wrong

    def __init__(
        self,
        message: str,
        path: str = "",
        offset: int = 0,
        index: int | None = None,
        end: int | None = None,
        reason: str = "",
    ) -> None:
        super().__init__(message)
        self.path = path
        self.offset = offset
        self.index = index
        self.end = end
        self.reason = reason


class FormatError(Error):
    """A file is not in a format that recordfeed reads, or cannot be read in the way asked."""

    __module__ = "recordfeed"


class SchemaError(Error):
    """A value contradicts the schema, cannot take the type asked for, or cannot be stored."""

    __module__ = "recordfeed"


class DecodeError(Error):
    """A decoder failed on one value. The message names the file, the record and the feature.

    With `rf.open(..., on_decode_error="skip")` the record is skipped instead.
    """

    __module__ = "recordfeed"


class StateError(Error):
    """A saved feed state or a shared index does not belong to this data or these settings."""

    __module__ = "recordfeed"


class DataWarning(UserWarning):
    """Reading or writing went on, but something about the data deserves a look."""

    __module__ = "recordfeed"
