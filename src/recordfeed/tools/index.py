"""Building the index ahead of need, and the text indexes of DALI and the `tfrecord` package."""

from __future__ import annotations

import os
from collections import Counter
from functools import partial

from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import Map, map_all
from recordfeed.dataset.dataset import Dataset
from recordfeed.formats.format import ReadFormat
from recordfeed.formats.registry import READ
from recordfeed.storage.files import File
from recordfeed.storage.urls import anchored, join, locate
from recordfeed.tools.overwrite import refuse_to_overwrite
from recordfeed.tools.size import Size, size


def index(dataset: Dataset, out: str | None = None, run: Map | None = None) -> Size:
    """Put the index in the cache, and at `out` if given. Damage raises first, unless skipped."""
    if out is not None:
        refuse_to_overwrite(dataset._source, [out])
    source, format = dataset._source, READ[dataset._source.stored_as]
    if format.has_index:  # of the files themselves: declared counts do not allow random access
        source = format.open(source.files, source.options, source.damage)
    format.build_index(source, run)
    found = size(Dataset(source))
    if out is not None:
        format.save_index(source, out)
    return found


def write_text_indexes(dataset: Dataset, out: str, run: Map | None = None) -> Size:
    """One file's index at `out`; or, in the folder `out`, `<name>.idx` for each file."""
    source = dataset._source
    files = list(dict.fromkeys(source.files))
    paths = _paths(files, out)
    refuse_to_overwrite(source, paths)
    write = partial(_write, READ[source.stored_as], source.options)
    pairs = list(zip(files, map(anchored, paths) if run else paths, strict=True))
    threads = files[0].costs.threads(source.options) if files else 0
    counts = run(write, pairs) if run else map_all(write, pairs, threads)
    return Size(sum(counts), len(files), sum(file.size for file in files))


def _paths(files: list[File], out: str) -> list[str]:
    if len(files) == 1 and not (out.endswith("/") or os.path.isdir(locate(out))):
        return [out]
    names = [file.name for file in files]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{count} files are named {name}. Index each folder by itself.")
    return [join(out, f"{name}.idx") for name in names]


def _write(format: ReadFormat, options: ReadOptions, pair: tuple[File, str]) -> int:
    return format.write_text_index(*pair, options)
