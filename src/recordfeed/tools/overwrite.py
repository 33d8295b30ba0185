"""No tool writes over what it reads, or over what it was evidently meant to read."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from recordfeed.formats.registry import FOLDERS
from recordfeed.source.protocol import Source
from recordfeed.storage.overwrite import refuse_to_replace
from recordfeed.storage.urls import locate, redact

_METADATA = ["_common_metadata", "_metadata", *(n for f in FOLDERS.values() for n in f.metadata)]


def refuse_to_overwrite(source: Source, outputs: Sequence[str]) -> None:
    """Raise ValueError if writing `outputs` would replace a file of `source`, links included."""
    paths = [file.path for file in source.files]
    folders = {os.path.dirname(path) for path in paths} | {f.root for f in source.files if f.root}
    read = [*paths, *(os.path.join(folder, name) for folder in folders for name in _METADATA)]
    refuse_to_replace([*read, *filter(None, [source.options.index])], outputs)
    if len(outputs) == 1 and os.path.isfile(locate(outputs[0])) and _is_shard(outputs[0], paths):
        raise ValueError(
            f"{redact(outputs[0])} exists and is named like the files being read, so it may be "
            "one of them. Give OUT last; to replace that file, delete it first."
        )


def _is_shard(output: str, paths: Sequence[str]) -> bool:
    """Whether "convert train-*", with OUT forgotten, may have named the last shard as OUT."""
    if _family(output) not in set(map(_family, paths)):
        return False
    if len(paths) > 1:
        return True
    # The names of a pair of shards are as long as each other, and the shell sorts them.
    first, last = (os.path.basename(locate(path)) for path in (paths[0], output))
    return len(first) == len(last) and first < last


def _family(path: str) -> tuple[str, str]:
    """What the shards of one set share: a folder, and a name but for its numbers."""
    folder, name = os.path.split(os.path.abspath(locate(path)))
    return folder, re.sub(r"\d+", "0", name)
