"""What a LeRobot folder's metadata says, and which of its files hold the frames."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any, TypeAlias

import pyarrow as pa

from recordfeed.core.damage import DamageLog
from recordfeed.core.errors import Error, FormatError
from recordfeed.core.lazy import lazy
from recordfeed.core.options import ReadOptions
from recordfeed.core.pool import map_all
from recordfeed.core.warn import warn
from recordfeed.decoders import implied
from recordfeed.decoders.base import Decoder
from recordfeed.formats.parquet.source import open_parquet
from recordfeed.source.stream import batches, projection_of
from recordfeed.storage.files import File, costs_at
from recordfeed.storage.leftovers import LeftOut
from recordfeed.storage.patterns import find_file, list_files
from recordfeed.storage.urls import join, redact

# A file of frames: its episode in version 2, and its chunk and its number there in version 3.
Key: TypeAlias = tuple[int, ...]

_FRAMES = re.compile(r"(?:/episode_(\d+)|/chunk-(\d+)/file-(\d+))\.parquet$")
_EPISODE_COLUMNS = ["data/chunk_index", "data/file_index", "length"]


class Folder:
    """`info` is the content of `meta/info.json`."""

    def __init__(self, location: str, info: dict[str, Any], options: ReadOptions) -> None:
        self.path = redact(location)
        self._location, self._info, self._options = location, info, options
        self._is_v2 = info["codebase_version"].startswith("v2")

    @lazy
    def _listed(self) -> list[File]:
        try:
            return list_files(join(self._location, "data"), self._options)
        except FileNotFoundError:
            raise FormatError(
                f"{self.path} is a LeRobot folder, but no file of frames can be listed in its "
                "data/. Fetch that too. Over HTTP, give a list of the files' URLs."
            ) from None

    @lazy
    def frames(self) -> list[File]:
        """By their numbers, which outgrow their zeros. If all are named otherwise, by name."""
        named = [file for file in self._listed if _key(file)]
        files = named or [file for file in self._listed if file.path.endswith(".parquet")]
        return sorted(files, key=_key) or self._listed

    def left_out(self) -> list[LeftOut]:
        kept = {file.path for file in self.frames}
        others = (file.path for file in self._listed if file.path not in kept)
        reason = "not named as LeRobot names its frames"
        return [LeftOut(path, reason, loud=path.endswith(".parquet")) for path in others]

    def expected(self) -> dict[str, int]:
        """By path, how many frames the metadata gives each file."""
        counts = self._counts
        return {file.path: counts[key] for file in self.frames if (key := _key(file)) in counts}

    def missing(self) -> list[str]:
        present = set(map(_key, self.frames))
        keys = sorted(self._counts.keys() - present) if () not in present else []
        return [join(self.path, "data", *self._name(key)) for key in keys]

    def videos(self) -> list[str]:
        return list(self._features("video"))

    def decoders(self) -> dict[str, Decoder]:
        """For the images that are stored in the frames."""
        return {name: implied.image(_shape(each)) for name, each in self._features("image").items()}

    def splits(self) -> dict[str, range]:
        """The episodes of each."""
        given = self._info.get("splits")
        items = given.items() if isinstance(given, dict) else ()
        found = ((name, re.fullmatch(r"(\d{1,15}):(\d{1,15})", str(text))) for name, text in items)
        return {name: range(int(ends[1]), int(ends[2])) for name, ends in found if ends}

    def _features(self, dtype: str) -> dict[str, dict[str, Any]]:
        features = self._info["features"].items()
        return {n: f for n, f in features if isinstance(f, dict) and f.get("dtype") == dtype}

    def _name(self, key: Key) -> tuple[str, str]:
        if not self._is_v2:
            return f"chunk-{key[0]:03}", f"file-{key[1]:03}.parquet"
        size = self._info.get("chunks_size")
        chunk = key[0] // (size if isinstance(size, int) and size > 0 else 1000)
        return f"chunk-{chunk:03}", f"episode_{key[0]:06}.parquet"

    @lazy
    def _counts(self) -> Counter[Key]:
        counts = Counter[Key]()
        try:
            for *key, length in self._episodes_v2() if self._is_v2 else self._episodes_v3():
                counts[tuple(map(int, key))] += int(length)
        except FileNotFoundError:
            pass
        except (Error, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            message = f"The list of episodes in {join(self.path, 'meta')} cannot be read ({error})"
            warn(f"{message}, so a missing one goes unnoticed.")
            counts.clear()
        return counts

    def _episodes_v2(self) -> list[tuple[Any, ...]]:
        file = find_file(join(self._location, "meta", "episodes.jsonl"), self._options)
        lines = bytes(file.read(0, file.size)).splitlines() if file else []
        episodes = map(json.loads, filter(bytes.strip, lines))
        return [(episode["episode_index"], episode["length"]) for episode in episodes]

    def _episodes_v3(self) -> list[tuple[Any, ...]]:
        options = ReadOptions(storage_options=self._options.storage_options)

        def read(file: File) -> list[pa.RecordBatch]:
            source = open_parquet([file], options, DamageLog())
            return list(batches(source, projection_of(source, _EPISODE_COLUMNS, True), None))

        files = list(filter(_key, list_files(join(self._location, "meta", "episodes"), options)))
        tables = map_all(read, files, costs_at(self._location).requests)
        return [tuple(row.values()) for own in tables for each in own for row in each.to_pylist()]


def _key(file: File) -> Key:
    match = _FRAMES.search(file.path)
    return tuple(int(number) for number in match.groups() if number) if match else ()


def _shape(feature: dict[str, Any]) -> list[int] | None:
    """As (height, width, channels). Some data sets declare the channels first."""
    shape = feature.get("shape")
    if not (isinstance(shape, list) and len(shape) == 3):
        return None
    if not all(isinstance(axis, int) and axis > 0 for axis in shape):
        return None
    shape = [*shape[1:], shape[0]] if shape[0] <= 4 < shape[2] else shape
    return shape if shape[2] <= 4 else None
