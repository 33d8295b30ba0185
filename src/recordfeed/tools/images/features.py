"""Which features hold images, and which hold their sizes, as the first records show."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa

from recordfeed.core.arrow import dtype_of, is_binary, leaf_type
from recordfeed.core.structs import Path, is_file, path_of, walk
from recordfeed.core.types import conflict_of
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.image.header import image_format
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.stream import map_blocks

_SAMPLE_VALUES = 256  # of each feature
_SAMPLE_BYTES = 256 << 20  # of records, in search of a rare feature's values
_OTHER_FORMATS = re.compile(rb"II\*\0|MM\0\*|....ftypavif|....jP  |P[4-6]\s+[#\d]", re.DOTALL)
_IN_PIXELS = re.compile(
    r"height|width|box|keypoint|landmark|polygon|segmentation|resolution|intrinsic|focal"
    r"|(?<![a-z])(size|shape|area|points?|[hw]|[xy]s?|[xy]_?(min|max)s?)(?![a-z])"
)
_JSON_SIZE = re.compile(rb'"(height|width)"\s*:')


def decoders_of(source: Source, schema: pa.Schema) -> dict[Path, Decoder]:
    """The data's own decoders, and `Image` for other bytes that mostly start like images."""
    own = {**source.implied_decoders(), **source.hints.decoders()}
    found = {path: each for name, each in own.items() if (path := path_of(name, schema))}
    kinds = {path: kind for field in schema for path, kind in walk(field.type, (field.name,))}
    unknown = [
        path
        for path, kind in kinds.items()
        if _is_bytes(kind) and not any(path[: len(known)] == known for known in found)
    ]
    for path, values in _sample(source, schema, unknown).items():
        if 2 * sum(map(_is_image, values)) > len(values):
            is_content = path[1:] and is_file(leaf_type(kinds[path[:-1]]))
            found[path[:-1] if is_content else path] = Image()
    return {path: found[path] for path in kinds if path in found}


def pixel_features(source: Source, schema: pa.Schema) -> list[str]:
    """Those that seem to be measured in pixels. Fractions of the image are not."""
    named = [
        path
        for field in schema
        for path, kind in walk(field.type, (field.name,))
        if path[-1].endswith("json")
        or (_IN_PIXELS.search("/".join(path).lower()) and dtype_of(leaf_type(kind)).kind in "iuf")
    ]
    found = _sample(source, schema, named)
    return ["/".join(path) for path, values in found.items() if any(map(_is_pixels, values))]


def _is_bytes(kind: pa.DataType) -> bool:
    return is_binary(leaf := leaf_type(kind)) and "string" not in str(leaf)


def _is_image(data: bytes) -> bool:
    return bool(image_format(data) or _OTHER_FORMATS.match(data))


def _is_pixels(value: Any) -> bool:
    if isinstance(value, bytes | str):
        return bool(_JSON_SIZE.search(value.encode() if isinstance(value, str) else value))
    # A box in fractions may reach a little past the image's edge.
    return isinstance(value, int | float) and value > 2


def _sample(source: Source, schema: pa.Schema, paths: list[Path]) -> dict[Path, list[Any]]:
    """The first values that are not empty, of each of these columns or fields."""
    found: dict[Path, list[Any]] = {p: [] for p in paths if not conflict_of(schema.field(p[0]))}
    if not found:
        return found
    projection = Projection(pa.schema(map(schema.field, dict.fromkeys(p[0] for p in found))))
    blocks = map_blocks(source, projection, lambda b: (b.decode().batch, b.nbytes), most=256)
    short, nbytes = list(found), 0
    with closing(blocks):
        for batch, size in blocks:
            for path in short:
                found[path] += _values(batch[path[0]].to_pylist(), path[1:])
            short = [path for path in short if len(found[path]) < _SAMPLE_VALUES]
            if not short or (nbytes := nbytes + size) > _SAMPLE_BYTES:
                break
    return found


def _values(value: Any, path: Path) -> Iterator[Any]:
    if isinstance(value, list):
        for each in value:
            yield from _values(each, path)
    elif path and value is not None:
        yield from _values(value[path[0]], path[1:])
    elif value:
        yield value
