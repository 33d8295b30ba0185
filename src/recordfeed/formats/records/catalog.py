"""Where an index comes from: a shared file, the user's cache, or a build that fills the cache."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import call

from recordfeed.core.errors import StateError
from recordfeed.core.keys import digest
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map, map_all, ordered_map
from recordfeed.core.progress import size_text
from recordfeed.formats.format import Advance
from recordfeed.formats.records.container import Container, Part
from recordfeed.formats.records.index import VERSION, FileIndex, Index, write_index
from recordfeed.formats.records.indexing import is_described
from recordfeed.source.scans.saved import INDEX, Saved
from recordfeed.source.scans.scan import Team, unshared
from recordfeed.storage.ahead import fetched_once
from recordfeed.storage.cache import Cache
from recordfeed.storage.cache_entry import Cached
from recordfeed.storage.files import File
from recordfeed.storage.stores import stat

# A file this large is also cached by itself, so that another list with it does not read it again.
_OWN_ENTRY_BYTES = 16 << 20
# An index this small is read and checked whole.
_SMALL_INDEX = 16 << 20
# With more copied files than this, the others are probed only when they are first read.
MOST_PROBES = 1024


class OtherFilesError(StateError):
    """The index lists more files than there are, or fewer."""


def read_index(path: str, options: ReadOptions) -> Index:
    """A stored index, as yet not compared with any files."""
    file = stat(path, options)
    first, last, _ = saved.place(INDEX) if (saved := Saved.of(file)) else (0, file.size, 0)
    if last - first > _SMALL_INDEX:
        return Index(file.path, last - first, lambda a, b: file.read(first + a, first + b))
    return _in_memory(file.path, file.read(first, last))


def shared_index(
    container: Container, path: str, files: Sequence[File], options: ReadOptions
) -> Index:
    if texts := container.text_indexes(path, files, options):
        # Text has a line for each record, so it is read and checked once, and then cached.
        keyed = [Part(file, first=None) for file in (*(text for text, _ in texts), *files)]
        threads = files[0].costs.threads(options)
        read = partial(ordered_map, call, [read for _, read in texts], threads)
        return _through_cache(_key(container, keyed, options), options, read)
    return _compared(read_index(path, options), files, options)


def _compared(index: Index, files: Sequence[File], options: ReadOptions) -> Index:
    if len(index.entries) != len(files):
        why = f"it is for {len(index.entries)} files, and there are {len(files)}"
        raise _stale(index, why, OtherFilesError)
    for file, entry in zip(files, index.entries, strict=True):
        if file.size != entry.size:
            raise _stale(index, f"{file.path} has {file.size} bytes, {entry.name} had {entry.size}")
    confirm(index, files, range(0, len(files), -(-len(files) // MOST_PROBES)), options)
    return index


def confirm(
    index: Index, files: Sequence[File], numbers: Iterable[int], options: ReadOptions
) -> None:
    """Raise unless the files of these numbers are the ones that were indexed."""

    def one(number: int) -> None:
        if not is_described(files[number], index.entries[number]):
            raise _stale(index, f"{files[number].path} has changed")
        index.confirmed.add(number)

    map_all(one, [n for n in numbers if n not in index.confirmed], files[0].costs.threads(options))


def _stale(index: Index, why: str, kind: type[StateError] = StateError) -> StateError:
    return kind(
        f"The index {index.name} does not match the data: {why}. "
        'Write a new one with "recordfeed index --out" or prepare(save=...), or leave index= out.'
    )


def cached_index(container: Container, parts: Sequence[Part], options: ReadOptions) -> Index | None:
    entry = Cache("index", options.cache_bytes).get(_key(container, parts, options))
    return _of_entry(entry) if entry else None


def build_index(
    container: Container, parts: Sequence[Part], options: ReadOptions, run: Map | None = None
) -> Index:
    """`run` maps the indexing over the parts; by default that is done on threads."""
    one = partial(_index, container, options=options, threads=options.threads or 0)
    files = partial(run, one, parts) if run else partial(_alone, container, parts, options)
    return _through_cache(_key(container, parts, options), options, files)


def index_together(
    container: Container, parts: Sequence[Part], options: ReadOptions, team: Team
) -> Index:
    """Each rank indexes some of the parts. None holds the cache's lock while it waits."""
    mine, total = parts[team.files(part.size for part in parts)], sum(part.size for part in parts)
    shares = team.run(lambda tell: list(_each(container, mine, options, tell)), "Indexing", total)
    key = _key(container, parts, options)
    return _through_cache(key, options, lambda: chain.from_iterable(shares))


def adopted(
    container: Container, parts: Sequence[Part], options: ReadOptions, data: bytes
) -> Index:
    """The index that another rank had, of its own copy of the files."""
    index = _in_memory("of another rank", data)
    _compared(index, [part.file for part in parts], options)
    cache, key = Cache("index", options.cache_bytes), _key(container, parts, options)
    return _of_entry(entry) if (entry := cache.fetch(key, lambda file: file.write(data))) else index


def outline_index(container: Container, parts: Sequence[Part], options: ReadOptions) -> Index:
    one, threads = partial(container.outline, options=options), parts[0].file.costs.threads(options)
    key = digest("outline", _key(container, parts, options))
    return _through_cache(key, options, partial(ordered_map, one, parts, threads))


def _index(
    container: Container,
    part: Part,
    options: ReadOptions,
    threads: int,
    advance: Advance = lambda nbytes: None,
) -> FileIndex:
    with fetched_once(part.file):
        return container.index(part, options, threads, advance)


def _alone(
    container: Container, parts: Sequence[Part], options: ReadOptions
) -> Iterator[FileIndex]:
    total = sum(part.size for part in parts)
    if any(part.file.remote for part in parts):
        logging.getLogger("recordfeed").warning(
            "recordfeed: reading up to %s in %d remote file(s) to index them. To do this once "
            'for all machines, run "recordfeed index --out URL" and open with index=URL.',
            size_text(total),
            len(parts),
        )
    with unshared("Indexing", total) as advance:
        yield from _each(container, parts, options, advance)


def _each(
    container: Container, parts: Sequence[Part], options: ReadOptions, advance: Advance
) -> Iterator[FileIndex]:
    if not parts:
        return
    threads = parts[0].file.costs.threads(options)
    outer = min(threads, len(parts))
    inner = options.workers // outer

    def one(part: Part) -> FileIndex:
        def scan() -> list[FileIndex]:
            return [_index(container, part, options, inner if inner > 1 else 0, advance)]

        if len(parts) == 1 or part.size < _OWN_ENTRY_BYTES:
            return scan()[0]
        if index := cached_index(container, [part], options):
            advance(part.size)
        else:
            index = _through_cache(_key(container, [part], options), options, scan)
        return FileIndex(index.entries[0], index.stored_marks(0), index.survey)

    yield from ordered_map(one, parts, threads if outer > 1 else 0, 8 * outer)


def _through_cache(
    key: str, options: ReadOptions, files: Callable[[], Iterable[FileIndex]]
) -> Index:
    cache = Cache("index", options.cache_bytes)
    if entry := cache.fetch(key, lambda file: write_index(file.write, files())):
        return _of_entry(entry)
    memory = io.BytesIO()
    write_index(memory.write, files())
    return _in_memory("in memory", memory.getvalue())


def _key(container: Container, parts: Sequence[Part], options: ReadOptions) -> str:
    places = "\0".join(f"{p.file.key}\0{p.start}\0{p.stop}\0{p.first}\0{p.searches}" for p in parts)
    return digest(VERSION, container.name, options.check_crc, options.compression, places)


def _of_entry(entry: Cached) -> Index:
    """A large one stays mapped, which the ranks of a machine share."""
    data = entry.data if entry.data.size > _SMALL_INDEX else entry.data.to_pybytes()
    return Index(str(entry.path), len(data), lambda start, stop: bytes(data[start:stop]))


def _in_memory(name: str, data: bytes) -> Index:
    index = Index(name, len(data), lambda start, stop: data[start:stop])
    for file in range(len(index.entries)):
        index.stored_marks(file)
    return index
