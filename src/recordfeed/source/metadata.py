"""What a format knows of its columns, carried in the Arrow schema so that views keep it."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

from recordfeed.core.structs import Path, path_of, walk

# What is declared for a column of a feature whose class is unknown.
AS_STORED = "as stored"

ABOUT_KEY = b"recordfeed.tfds"
DECLARED_KEY = b"recordfeed.declared"
LABELS_KEY = b"recordfeed.labels"
# A column's Hugging Face features that say more than its type, as [path in the column, feature].
HUGGING_FACE_KEY = b"recordfeed.huggingface"
# A field's metadata names its feature under this key where the column's name cannot.
FEATURE_KEY = b"recordfeed.feature"
# In a projection, a float column with this key also takes the integers that it holds exactly.
INTEGERS_KEY = b"recordfeed.integers"


def about(schema: pa.Schema) -> dict[str, Any] | None:
    """The data set's name, config, version and description, the split, and all splits' counts."""
    stored = (schema.metadata or {}).get(ABOUT_KEY)
    return None if stored is None else dict(json.loads(stored))


def declared(field: pa.Field) -> str | None:
    """The feature's class, dtype and shape, as in "Image uint8 (64, 64, 3)"."""
    stored = (field.metadata or {}).get(DECLARED_KEY)
    return None if stored is None else str(stored.decode())


def labels(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    """The class names of each column or field that has them, in the order of their numbers."""
    stored = ((field.name, (field.metadata or {}).get(LABELS_KEY)) for field in schema)
    found = {name: tuple(json.loads(names)) for name, names in stored if names}
    for name, feature in named_features(schema).items():
        if feature["_type"] == "ClassLabel":
            found[name] = tuple(feature["names"])
    return found


def hugging_face(field: pa.Field) -> dict[Path, dict[str, Any]]:
    """The features of a column, and of those of its fields that it still has."""
    if not (stored := (field.metadata or {}).get(HUGGING_FACE_KEY)):
        return {}
    present = dict(walk(field.type))
    return {tuple(path): each for path, each in json.loads(stored) if tuple(path) in present}


def named_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """The Hugging Face features of all columns, by the names that `select` takes."""
    found = {(f.name, *path): each for f in schema for path, each in hugging_face(f).items()}
    return {name: each for p, each in found.items() if path_of(name := "/".join(p), schema) == p}
