"""Files and folders of the local file system."""

from __future__ import annotations

import errno
import os
import stat
import sys
import zlib
from collections.abc import Callable

from recordfeed import _native
from recordfeed.core import meter
from recordfeed.core.arrays import Ints
from recordfeed.storage.files import Buffer, ByteStream, File, Keep
from recordfeed.storage.urls import absolute, beside

# Streams keep their descriptor, which network mounts need in order to read ahead. A shuffle
# opens hundreds of streams, so those past this many reopen their file for each read.
_MAX_HELD = 64
_held: set[int] = set()
_HOST = os.uname().nodename
_SAMPLE_BYTES = 4096
_MAX_READ_BYTES = 1 << 30  # macOS refuses 2 GiB or more


class LocalFile(File):
    __slots__ = ("_ctime", "_host", "_inode", "_location", "_mtime", "_sample", "_touched")

    def __init__(self, path: str, location: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, "Expected a file but found a folder", path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(
                f"{path} is a pipe, socket or device, and recordfeed reads only regular files. "
                "Save the data to a file and open that."
            )
        super().__init__(path, status.st_size)
        self._location = location
        self._mtime = status.st_mtime_ns
        self._ctime = status.st_ctime_ns
        self._inode = status.st_ino
        self._host = _HOST
        self._touched = self._ctime  # the latest ctime that was found harmless
        self._sample: tuple[int, int, int] | None = None  # the start, size and CRC of a first read

    @property
    def version(self) -> str:
        return f"{self._mtime}-{self._ctime}-{self._inode}"

    @property
    def key(self) -> str:
        return f"{os.path.normpath(self._location)}|{self.size}|{self.version}"

    def read(self, start: int, stop: int) -> bytes:
        start, stop = self._clip(start, stop)
        # `open` would make twice the system calls, and after each a thread waits for the GIL.
        fd, parts, at = os.open(self._location, os.O_RDONLY), [], start
        try:
            while at < stop and (part := os.pread(fd, min(stop - at, _MAX_READ_BYTES), at)):
                parts.append(part)
                at += len(part)
        finally:
            os.close(fd)
        data = b"".join(parts)
        self._check(len(data), stop - start)
        self._note(start, memoryview(data))
        return data

    def read_into(self, starts: Ints, stops: Ints, out: Buffer) -> None:
        fd = os.open(self._location, os.O_RDONLY)
        try:
            count = _native.read_ranges(fd, starts, stops, out)
        finally:
            os.close(fd)
        self._check(count, int((stops - starts).sum()))
        if self._sample is None and count:
            self._note(int(starts[0]), memoryview(out).cast("B")[: stops[0] - starts[0]])  # type: ignore[arg-type]

    def stream(self, start: int = 0, stop: int | None = None) -> ByteStream:
        return _LocalStream(self, *self._clip(start, stop))

    def forget(self) -> None:
        """Nothing is cached."""

    def _stat(self, name: str) -> File:
        path, location = (beside(place, name) for place in (self.path, self._location))
        return LocalFile(path, location, os.stat(location))

    def _check(self, count: int, wanted: int) -> None:
        meter.count("bytes_read", count)
        now = os.stat(self._location)
        if (now.st_size, now.st_mtime_ns) != (self.size, self._mtime):
            raise self.changed()
        if now.st_ctime_ns != self._touched:
            if self._is_another(now):
                raise self.changed()
            self._touched = now.st_ctime_ns
        if count != wanted:
            raise OSError(f"{self.path} gave fewer bytes than its size of {self.size} promises.")

    def _note(self, start: int, data: memoryview) -> None:
        if self._sample is None and (data := data[:_SAMPLE_BYTES]):
            self._sample = start, len(data), zlib.crc32(data)

    def _is_another(self, now: os.stat_result) -> bool:
        """Whether a new ctime is from a copy that kept the size and mtime, as `rsync -t` does.

        It may as well be from a chmod or a new link, or this may be another machine's own copy.
        """
        if now.st_ino != self._inode and self._host == _HOST:
            return True
        if self._sample is None:
            return False
        start, size, crc = self._sample
        with open(self._location, "rb", buffering=0) as file:
            return zlib.crc32(os.pread(file.fileno(), size, start)) != crc


class _LocalStream:
    def __init__(self, file: LocalFile, start: int, stop: int) -> None:
        self.position = start
        self._file = file
        self._stop = stop
        self._fd: int | None = None

    def readinto(self, view: Buffer) -> int:
        target = memoryview(view).cast("B")[: self._stop - self.position]  # type: ignore[arg-type]
        if not target:
            return 0
        if self._fd is None:
            self._fd = os.open(self._file._location, os.O_RDONLY)
            _held.add(self._fd)
        done = 0
        try:
            while done < len(target):
                count = os.preadv(self._fd, [target[done:]], self.position + done)
                if not count:
                    break
                done += count
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._file.path) from None
        self._file._check(done, len(target))
        self._file._note(self.position, target)
        self.position += done
        if self.position == self._stop or len(_held) > _MAX_HELD:
            self.close()
        return done

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            _held.discard(fd)
            os.close(fd)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # by then this module's names may be gone
            self.close()


class LocalStore:
    def stat(self, location: str) -> File:
        return LocalFile(location, absolute(location), os.stat(location))

    def children(self, folder: str, keep: Keep) -> tuple[list[File], list[str]]:
        shown, real = os.path.join(folder, ""), os.path.join(absolute(folder), "")
        files: list[File] = []
        folders = []
        with os.scandir(real) as entries:
            for entry in entries:
                # is_dir() raises for a link that cannot be followed, which may not be wanted.
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                if not keep(shown, entry.name, is_folder):
                    continue
                if is_folder:
                    folders.append(entry.name)
                else:
                    path = entry.path if shown == real else shown + entry.name
                    files.append(LocalFile(path, entry.path, _status(entry, path)))
        return files, folders

    def walk(self, folder: str, keep: Keep, above: tuple[str, ...] = ()) -> list[File]:
        real = os.path.realpath(folder)
        if real in above:  # a symbolic link that leads back up
            return []
        files, folders = self.children(folder, keep)
        for name in folders:
            files += self.walk(os.path.join(folder, name), keep, (*above, real))
        return files


def _status(entry: os.DirEntry[str], path: str) -> os.stat_result:
    try:
        return entry.stat()
    except FileNotFoundError:
        # Not a FileNotFoundError, which would pass for a folder that does not exist.
        what = "a symbolic link to nothing" if entry.is_symlink() else "gone since it was listed"
        raise OSError(f"{path} is {what}. Restore it, or name the other files.") from None
