"""`convert --image-side`: the data's batches, with smaller images in them."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import pyarrow as pa

from recordfeed.core.arrow import leaf_type
from recordfeed.core.structs import Path, walk
from recordfeed.core.warn import warn
from recordfeed.dataset.dataset import Dataset
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.run import Failure, cause_of
from recordfeed.source.block import Block, Decoded
from recordfeed.source.metadata import DECLARED_KEY, FEATURE_KEY, declared
from recordfeed.source.protocol import PAYLOAD_SCHEMA
from recordfeed.source.stream import good_rows, map_blocks, settle
from recordfeed.tools.images.features import decoders_of, pixel_features
from recordfeed.tools.images.recode import shrunk
from recordfeed.tools.images.splice import spliced

_TASK_ROWS = 16
_LABELS = re.compile(r"mask|label|annot|panoptic|semantic|instance|depth|(?<![a-z])seg", re.I)
_SIDES = re.compile(r"(?<=\()(?!None, None)\w+, \w+(?=, \w+\)$)")  # in "Image uint8 (64, 64, 3)"
_RAGGED = "/ragged_flat_values"  # where TFDS stores a feature that lies in several sequences


@dataclass(frozen=True)
class Shrink:
    """`images` has each column or field of images, with its feature in an Example. It pickles."""

    side: int
    quality: int
    images: Mapping[Path, str]

    @classmethod
    def of(cls, dataset: Dataset, side: int, quality: int) -> Shrink:
        """Find the images, and warn of what will no longer agree with them."""
        source, schema = dataset._source, dataset._projection(exact=True).schema
        images = {}
        for path, decoder in decoders_of(source, schema).items():
            field = schema.field(path[0])
            kind = leaf_type(dict(walk(field.type))[path[1:]])
            if isinstance(decoder, Image) and not pa.types.is_fixed_size_binary(kind):
                images[path] = (field.metadata or {}).get(FEATURE_KEY, b"").decode() or field.name
        if not images:
            raise ValueError("No feature holds encoded images. Leave --image-side out.")
        stated = {f.name: words for f in schema if (words := declared(f)) and "Image " in words}
        _warn(
            "These seem to be measured in pixels, and keep the values that they had before the "
            "images were shrunk",
            pixel_features(source, schema),
        )
        _warn(
            "These are images of floats, and keep their size",
            [name for name in stated if (name,) not in images],
        )
        _warn(
            "The TFDS metadata, which is not copied, will no longer give the right shape for these",
            [name for name, words in stated.items() if (name,) in images and _SIDES.search(words)],
        )
        return cls(side, quality, images)

    def schema(self, stored: pa.Schema) -> pa.Schema:
        """The same columns, of which none declares an image's sides."""

        def loosened(field: pa.Field) -> pa.Field:
            if (field.name,) not in self.images or not (words := declared(field)):
                return field
            words = _SIDES.sub("None, None", words)
            return field.with_metadata(field.metadata | {DECLARED_KEY: words.encode()})

        return pa.schema(map(loosened, stored), stored.metadata)

    def batches(
        self, dataset: Dataset, report: Callable[[str], None]
    ) -> Generator[pa.RecordBatch, None, None]:
        """Every good record. A value that does not decode stays, and `report` is told of it."""
        source, projection = dataset._source, dataset._projection(exact=True)
        shrink = partial(self._block, self.schema(projection.schema))
        with closing(map_blocks(source, projection, shrink, most=_TASK_ROWS)) as results:
            for decoded, kept in results:
                yield from settle(decoded, source.damage)
                for line in kept:
                    report(line)

    def _block(self, schema: pa.Schema, block: Block) -> tuple[Decoded, list[str]]:
        decoded = block.decode()
        arrays = dict(zip(schema.names, decoded.batch.columns, strict=True))
        failures: list[Failure] = []
        changes: list[tuple[str, Callable[[int, Any], Any]]] = [
            (path[0], partial(self._value, failures, "/".join(path), path[1:]))
            for path in self.images
        ]
        if schema == PAYLOAD_SCHEMA and ("record",) not in self.images:
            changes = [("record", partial(self._payload, failures))]
        for name, change in changes:
            values = starmap(change, enumerate(arrays[name].to_pylist()))
            arrays[name] = pa.array(list(values), arrays[name].type)
        rows = good_rows(decoded)
        kept = [f"{block.locate(int(rows[each.row]))} {each.reason}" for each in sorted(failures)]
        return decoded._replace(batch=pa.record_batch(list(arrays.values()), schema=schema)), kept

    def _payload(self, failures: list[Failure], row: int, payload: bytes) -> bytes:
        changes = {
            feature + ending: partial(self._value, failures, path[0], (), row)
            for path, feature in self.images.items()
            for ending in ("", _RAGGED)
        }
        try:
            return spliced(payload, changes)
        except ValueError:
            failures.append(Failure(row, "record", "it is not an Example"))
            return payload

    def _value(self, failures: list[Failure], name: str, below: Path, row: int, value: Any) -> Any:
        if isinstance(value, list):
            return [self._value(failures, name, below, row, each) for each in value]
        if isinstance(value, dict):
            key = below[0] if below else "bytes"
            return value | {key: self._value(failures, name, below[1:], row, value[key])}
        if value is None:
            return None
        try:
            return shrunk(value, self.side, self.quality, bool(_LABELS.search(name)))
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # the image libraries' errors share no base
            failures.append(Failure(row, name, cause_of(error)))
            return value


def _warn(effect: str, names: list[str]) -> None:
    if names:
        warn(f"{effect}: {', '.join(map(repr, names))}.")
