"""Hugging Face's features, which a Parquet footer holds as JSON.

Most of that repeats the Arrow types, in spellings that differ between versions. So only the
features that add something, such as `ClassLabel` and `Image`, are kept: in their column's own
metadata, which follows it through views. The rest is spelt anew from the types that are written.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from recordfeed.core.arrow import is_list, leaf_type
from recordfeed.core.structs import Path, is_file, walk
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.decoders.image.decoder import Image
from recordfeed.source.metadata import HUGGING_FACE_KEY, hugging_face, named_features

_KEY = b"huggingface"
_LISTS = ("Sequence", "List", "LargeList")
_CHANNELS = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}
_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64"}
_DTYPES |= {"date32[day]": "date32", "date64[ms]": "date64"}


def with_features(schema: pa.Schema, keys: Mapping[bytes, bytes]) -> pa.Schema:
    """A file's schema, with the features that its footer's `keys` declare."""
    found = _parsed(keys[_KEY]) if _KEY in keys else {}
    return pa.schema(_marked(field, found.get(field.name)) for field in schema) if found else schema


def with_common_features(schema: pa.Schema, files: Sequence[tuple[str, pa.Schema]]) -> pa.Schema:
    """The schema of several files, with the features on which those that declare any agree."""
    variants: dict[str, dict[bytes, str]] = {}
    for path, own in {id(own): (path, own) for path, own in files}.values():
        for field in own:
            if stored := (field.metadata or {}).get(HUGGING_FACE_KEY):
                variants.setdefault(field.name, {}).setdefault(stored, path)
    for name, found in variants.items():
        if len(found) > 1 and name in schema.names:
            one, other, *_ = found.values()
            warn(
                f"Hugging Face's metadata describes {name!r} differently in {one} and {other}, so "
                "a number may not mean one class throughout. That metadata is left out. If these "
                "are different configs, open the folder of one."
            )
    agreed = {name: next(iter(found)) for name, found in variants.items() if len(found) == 1}
    fields = (_marked(field, agreed.get(field.name)) for field in schema)
    return pa.schema(fields, schema.metadata) if variants else schema


def implied_decoders(schema: pa.Schema) -> dict[str, Decoder]:
    """A decoder for each image that `datasets` would decode. It declares no shapes."""
    kinds = {"/".join(path): kind for f in schema for path, kind in walk(f.type, (f.name,))}
    return {
        name: Image(channels=_CHANNELS.get(str(feature.get("mode"))), stack=False)
        for name, feature in named_features(schema).items()
        if feature["_type"] == "Image" and feature.get("decode", True)
        if is_file(leaf_type(kinds[name]))
    }


def for_writing(schema: pa.Schema) -> pa.Schema:
    """The schema with its columns' features where `datasets` looks for them."""
    declared = {field.name: hugging_face(field) for field in schema}
    spelt = {field.name: _spelt(field, declared[field.name], ()) for field in schema}
    metadata = schema.metadata or {}
    if any(declared.values()):
        features = {name: feature for name, feature in spelt.items() if feature is not None}
        metadata[_KEY] = json.dumps({"info": {"features": features}})
    return pa.schema((_marked(field, None) for field in schema), metadata or None)


def _marked(field: pa.Field, stored: bytes | None) -> pa.Field:
    metadata = field.metadata or {}
    if metadata.pop(HUGGING_FACE_KEY, None) == stored:
        return field
    metadata |= {HUGGING_FACE_KEY: stored} if stored else {}
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


@lru_cache(maxsize=8)
def _parsed(text: bytes) -> dict[str, bytes]:
    """By column. Metadata that makes no sense is passed over, as the data does not depend on it."""
    try:
        columns = json.loads(text)["info"]["features"].items()
        found = {name: sorted(_special(feature, ())) for name, feature in columns}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
    return {name: json.dumps(own, sort_keys=True).encode() for name, own in found.items() if own}


def _special(feature: Any, path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """An old `Sequence` of a dict is a struct of lists, so paths that skip lists fit either."""
    if isinstance(feature, list):
        yield from _special(feature[0], path)
    elif not isinstance(kind := feature.get("_type"), str):
        for name, inner in feature.items():
            yield from _special(inner, (*path, name))
    elif kind in _LISTS:
        yield from _special(feature["feature"], path)
    elif kind == "ClassLabel":
        if names := feature.get("names"):
            yield path, {"_type": kind, "names": list(map(str, names))}
    elif kind != "Value":
        is_usual = {"id": None, "mode": None, "decode": True}.items().__contains__
        yield path, dict(item for item in feature.items() if not is_usual(item))


def _spelt(field: pa.Field, declared: Mapping[Path, Any], path: Path) -> Any:
    """The feature for this type, in words that old versions know too. None if there is none."""
    kind, own = field.type, declared.get(path)
    if isinstance(kind, pa.BaseExtensionType) or b"ARROW:extension:name" in (field.metadata or {}):
        return own
    if is_list(kind):
        inner, size = _spelt(kind.value_field, declared, path), getattr(kind, "list_size", -1)
        if inner is None:
            return None
        if pa.types.is_large_list(kind):
            return {"_type": "LargeList", "feature": inner}
        if isinstance(inner, list) or isinstance(inner.get("_type"), str):
            return {"_type": "Sequence", "feature": inner, "length": size}
        return [inner] if size < 0 else {"_type": "List", "feature": inner, "length": size}
    if own and _fits(own, kind):
        return own
    if pa.types.is_struct(kind):
        fields = {child.name: _spelt(child, declared, (*path, child.name)) for child in kind}
        return None if None in fields.values() else fields
    if kind != leaf_type(kind) or kind.num_fields or pa.types.is_fixed_size_binary(kind):
        return None
    return {"_type": "Value", "dtype": _DTYPES.get(str(kind), str(kind))}


def _fits(feature: Mapping[str, Any], kind: pa.DataType) -> bool:
    """Whether the feature still holds of a column that was cast, or that lost fields."""
    if feature["_type"] == "ClassLabel":
        return bool(kind == pa.int64())
    names = sorted(kind.names) if pa.types.is_struct(kind) else None
    if feature["_type"] == "Translation":
        languages = feature.get("languages")
        return isinstance(languages, list) and names == sorted(map(str, languages))
    if feature["_type"] == "TranslationVariableLanguages":
        return names == ["language", "translation"]
    return names == ["bytes", "path"] and is_file(kind)
