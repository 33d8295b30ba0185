"""TensorFlow's error classes, by name. Each is also an `rf.Error`."""

from __future__ import annotations

from recordfeed.core.errors import CorruptRecordError, Error

__all__ = [
    "CancelledError",
    "DataLossError",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
]


class OpError(Error):
    """The base of these errors. `error_code` is TensorFlow's status code."""

    error_code = 2

    @property
    def message(self) -> str:
        return str(self.args[-1]) if self.args else ""


class CancelledError(OpError):
    """A name was given to a closed queue."""

    error_code = 1


class InvalidArgumentError(OpError):
    """A record does not match the features asked for, or a state cannot be restored."""

    error_code = 3


class NotFoundError(OpError, FileNotFoundError):
    """A file or folder does not exist."""

    error_code = 5


class PermissionDeniedError(OpError, PermissionError):
    """A file may not be read or written."""

    error_code = 7


class FailedPreconditionError(OpError):
    """A reader or writer is closed, or a path is a folder."""

    error_code = 9


class OutOfRangeError(OpError):
    """The queue is closed and all its files have been read."""

    error_code = 11


class DataLossError(OpError, CorruptRecordError):
    """A file is damaged. It has the `path` and `offset` of an `rf.CorruptRecordError`."""

    error_code = 15


def translated(error: Exception, path: str) -> Exception:
    """The error that TensorFlow raises in place of `error`. Other I/O errors stay as they are."""
    if isinstance(error, CorruptRecordError):
        state = "truncated" if error._is_cut else "corrupted"
        message = (
            f"{state} record at {error.offset} of {error.path}: it {error.reason}. "
            'Run "recordfeed verify" to see all damage.'
        )
        return DataLossError(
            message, error.path, error.offset, error.index, error.end, error.reason
        )
    if isinstance(error, Error):
        return DataLossError(f"corrupted record at 0: {error}", path)
    if isinstance(error, FileNotFoundError):
        return NotFoundError(f"{path}; No such file or directory")
    if isinstance(error, PermissionError):
        return PermissionDeniedError(f"{path}; Permission denied")
    if isinstance(error, IsADirectoryError):
        return FailedPreconditionError(f"{path}; Is a directory")
    return error
