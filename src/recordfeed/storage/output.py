"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Protocol, Self

from recordfeed.storage import upload
from recordfeed.storage.urls import PathLike, absolute, hidden_name, is_url, locate, redact

_BUFFER = 256 << 10
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr)|/(?:dev|proc/self)/fd/(\d+)")


class Sink(Protocol):
    """Where an Output's bytes go. The calls come in this order, or end early with `discard`."""

    def write(self, data: memoryview) -> None: ...
    def finish(self) -> None: ...
    def publish(self) -> None: ...
    def discard(self) -> None: ...


class Output:
    """A binary file that gets its name, and replaces an older one, only on `commit`.

    As a context manager it commits, or aborts on an exception. One that is dropped, or whose
    write fails, is aborted. Pipes and devices such as /dev/stdout are written to directly.
    """

    mode = "wb"

    def __init__(self, path: PathLike, storage_options: Mapping[str, Any] | None = None) -> None:
        location = locate(path)
        self.path = redact(location)
        self._sink = _open_sink(location, storage_options)
        self._state = "open"
        self._size = 0
        # Not a BufferedWriter, which a forked child would flush a second time.
        self._buffer = bytearray()
        self._discard = weakref.finalize(self, _discard, self._sink, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is not None:
            self.abort()
        elif self._state != "aborted":
            self.commit()

    @property
    def closed(self) -> bool:
        return self._state != "open"

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        self._expect("open")
        if len(self._buffer) + view.nbytes > _BUFFER:
            self.flush()
        if view.nbytes > _BUFFER:
            with self._or_fail():
                self._sink.write(view.cast("B"))
        else:
            self._buffer += view
        self._size += view.nbytes
        return view.nbytes

    def flush(self) -> None:
        if self._buffer:
            data, self._buffer = self._buffer, bytearray()
            with self._or_fail():
                self._sink.write(memoryview(data))

    def finish(self) -> None:
        """Store all the bytes, still hidden, so that little is left to fail in `commit`."""
        if self._state not in ("finished", "committed"):
            self._expect("open")
            self.flush()
            with self._or_fail():
                self._sink.finish()
            self._state = "finished"

    def commit(self) -> None:
        if self._state != "committed":
            self.finish()
            with self._or_fail():
                self._sink.publish()
            self._discard.detach()
            self._state = "committed"

    def abort(self) -> None:
        """Drop what was written. After `commit` it does nothing."""
        if self._state in ("open", "finished"):
            self._state = "aborted"
            self._buffer = bytearray()
            self._discard()

    def _expect(self, state: str) -> None:
        if self._state == "failed":
            raise OSError(f"{self.path} was not written, because an earlier write to it failed.")
        if self._state != state:
            raise ValueError(f"The output to {self.path} is already {self._state}.")

    @contextmanager
    def _or_fail(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.abort()
            self._state = "failed"
            if isinstance(error, OSError) and error.errno:
                raise OSError(error.errno, error.strerror, self.path) from None
            raise


def _discard(sink: Sink, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):  # it must not hide the failure that led here
            sink.discard()


def _open_sink(location: str, storage_options: Mapping[str, Any] | None) -> Sink:
    if is_url(location):
        return upload.Upload(location, storage_options)
    if not os.path.basename(location) or os.path.isdir(location):
        raise IsADirectoryError(errno.EISDIR, "Expected a file's name but got a folder's", location)
    if named := _DESCRIPTOR.fullmatch(location):
        # The shell may have pointed it at a regular file, which is not ours to replace.
        return _Direct(os.dup(int(named[2] or (1 if named[1] == "stdout" else 2))))
    if os.path.exists(location) and not os.path.isfile(location):
        return _Direct(os.open(location, os.O_WRONLY))
    try:
        return _Renamed(os.path.realpath(location))
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), location) from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, location) from None


class _Direct:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def write(self, data: memoryview) -> None:
        while data:
            data = data[os.write(self._fd, data) :]

    def finish(self) -> None:
        self._close()

    def publish(self) -> None:
        """The bytes have already arrived."""

    def discard(self) -> None:
        self._close()

    def _close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


class _Renamed(_Direct):
    def __init__(self, target: str) -> None:
        self._target = target
        self._folder, name = os.path.split(target)
        self._temporary = os.path.join(self._folder, hidden_name(name))
        os.makedirs(self._folder, exist_ok=True)
        super().__init__(os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        with suppress(OSError):  # there is no older file, or this mount has no permissions
            os.fchmod(self._fd, stat.S_IMODE(os.stat(target).st_mode))

    def finish(self) -> None:
        os.fsync(self._fd)
        self._close()

    def publish(self) -> None:
        os.replace(self._temporary, self._target)
        with suppress(OSError):  # not every file system can sync a folder
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def discard(self) -> None:
        try:
            self._close()
        finally:
            os.unlink(self._temporary)


def remove(
    path: PathLike, storage_options: Mapping[str, Any] | None = None, recursive: bool = False
) -> None:
    """Delete a file or, if `recursive`, a folder. What is already gone is no error."""
    location = locate(path)
    with suppress(FileNotFoundError):
        if is_url(location):
            upload.remove(location, storage_options, recursive)
        elif recursive and os.path.isdir(location) and not os.path.islink(location):
            shutil.rmtree(location)
        else:
            os.unlink(location)


def move(src: PathLike, dst: PathLike, storage_options: Mapping[str, Any] | None = None) -> None:
    """Rename a file within one store, replacing `dst` and making its folder."""
    source, target = locate(src), locate(dst)
    if is_url(source) != is_url(target):
        raise ValueError(f"{redact(source)} and {redact(target)} are not in the same store.")
    if is_url(source):
        upload.move(source, target, storage_options)
    else:
        os.makedirs(os.path.dirname(absolute(target)), exist_ok=True)
        os.replace(source, target)
