"""Telling that an output would replace one of the files being read."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable

from recordfeed.storage.files import File
from recordfeed.storage.local import LocalFile
from recordfeed.storage.urls import PathLike, is_url, locate, redact


def refuse_to_replace(inputs: Iterable[PathLike | File], outputs: Iterable[str]) -> None:
    """Raise ValueError if an output is one of `inputs`, through links too."""
    by_name = defaultdict(list)
    for file in map(_location, inputs):
        by_name[_final_name(file)].append(file)
    for output in map(locate, outputs):
        if any(is_same(output, file) for file in by_name[_final_name(output)]):
            raise ValueError(
                f"{redact(output)} is one of the files being read. Write to another name."
            )


def _final_name(location: str) -> str:
    return os.path.basename(redact(location) if is_url(location) else os.path.realpath(location))


def is_same(first: str, second: str) -> bool:
    """Whether two names lead to one file, through links too. Neither has to exist."""
    if is_url(first) or is_url(second):
        return _canonical(first) == _canonical(second)
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _location(file: PathLike | File) -> str:
    if isinstance(file, LocalFile):
        return file._location
    return file.path if isinstance(file, File) else locate(file)


def _canonical(url: str) -> str:
    scheme, _, rest = redact(url).partition("://")
    return {"gcs": "gs", "s3a": "s3"}.get(scheme, scheme) + "://" + rest.strip("/")
