"""What is kept of each footer, and the stored form of that, which docs/index-format.md gives."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from isal.igzip_lib import IsalError

from recordfeed.core.arrays import Bools, Ints
from recordfeed.core.errors import CorruptRecordError
from recordfeed.core.keys import digest
from recordfeed.source.scans.errors import error_from_json, error_to_json
from recordfeed.storage.files import File

_NONE: Ints = np.zeros(0, np.int64)
_NONSENSE = TypeError, LookupError, OverflowError, RecursionError, OSError, pa.ArrowException


@dataclass(frozen=True, eq=False)
class PartSummary:
    """A part's row groups: their rows, decoded size and stored size. If `error`, there are none."""

    schema: pa.Schema | None = None
    counts: Ints = field(default_factory=_NONE.copy)
    nbytes: Ints = field(default_factory=_NONE.copy)
    stored: Ints = field(default_factory=_NONE.copy)
    nulls: dict[str, Bools] = field(default_factory=dict)
    digest: str = ""
    error: CorruptRecordError | None = None


class Stamp(NamedTuple):
    """What a file was when it was summarised. `version` is a digest of its times or etag."""

    name: str
    size: int
    version: str

    @classmethod
    def of(cls, file: File) -> Stamp:
        return cls(file.name, file.size, digest(file.version)[:16])


def encode(files: Iterable[File], summaries: Sequence[PartSummary]) -> bytes:
    schemas: dict[bytes, int] = {}

    def entry(file: File, summary: PartSummary) -> list[Any]:
        if summary.error:
            return [*Stamp.of(file), error_to_json(summary.error)]
        assert summary.schema is not None
        schema = schemas.setdefault(summary.schema.serialize().to_pybytes(), len(schemas))
        sizes = (each.tolist() for each in (summary.counts, summary.nbytes, summary.stored))
        nulls = {name: np.flatnonzero(groups).tolist() for name, groups in summary.nulls.items()}
        return [*Stamp.of(file), None, summary.digest, schema, nulls, *sizes]

    entries = list(map(entry, files, summaries))
    stored = {"files": entries, "schemas": [b64encode(schema).decode() for schema in schemas]}
    return isal_zlib.compress(json.dumps(stored, separators=(",", ":")).encode())


def decode(data: bytes, files: Iterable[File]) -> tuple[list[Stamp], list[PartSummary]]:
    """There may be more stamps than `files`, or fewer. Raises ValueError for nonsense."""

    def summary(file: File, entry: list[Any]) -> PartSummary:
        if error := entry[3]:
            return PartSummary(error=error_from_json(error, file.path))
        footer, schema, groups, *sizes = entry[4:]
        counts, nbytes, stored = numbers = np.array(sizes, np.int64)
        if (numbers < 0).any() or numbers.ndim != 2:
            raise ValueError("sizes are out of range")
        nulls = {name: np.isin(range(len(counts)), found) for name, found in dict(groups).items()}
        return PartSummary(schemas[schema], counts, nbytes, stored, nulls, str(footer))

    try:
        whole = json.loads(isal_zlib.decompress(data))
        schemas = [pa.ipc.read_schema(pa.py_buffer(b64decode(text))) for text in whole["schemas"]]
        stamps = [Stamp(*entry[:3]) for entry in whole["files"]]
        return stamps, list(map(summary, files, whole["files"]))
    except (*_NONSENSE, IsalError) as error:  # type: ignore[misc]
        raise ValueError(str(error)) from None
