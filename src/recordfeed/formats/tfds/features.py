"""`features.json`, current and legacy, as a flat list of features."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordfeed.decoders.base import Decoder, Shape
from recordfeed.decoders.image.decoder import Image
from recordfeed.decoders.raw import RawArray
from recordfeed.formats.tfds.codecs import EncodedTensor, FloatImage
from recordfeed.formats.tfds.folder import Folder

FEATURES = "features.json"

_PACKAGE = "tensorflow_datasets.core.features."
_NOT_CONTENT = ("pythonClassName", "description", "valueRange")
_BYTES = pa.large_binary()
_TEXT = pa.large_string()


@dataclass(frozen=True)
class Feature:
    """One column.

    Attributes:
        name: The names of the dicts above it and its own, joined with `/`.
        declared: Its class, dtype and shape in words.
        leaf: The type of one stored value; None if the class is unknown.
        shape: The axes of a tensor that is stored value by value.
        sequences: The length of each sequence that it lies in, outermost first.
        rank: For an encoded tensor whose shape is stored beside it, the number of axes.
    """

    name: str = ""
    declared: str = ""
    leaf: pa.DataType | None = None
    shape: Shape = ()
    sequences: Shape = ()
    rank: int = 0
    decoder: Decoder | None = None
    labels: tuple[str, ...] = ()


def read_features(folder: Folder) -> list[Feature]:
    """The features, sorted by name. With no `features.json`, one unknown feature holds all."""
    root = folder.json(FEATURES)
    if root is None:
        return [Feature(declared=f"no {FEATURES}")]
    try:
        return sorted(_walk(root, (), (), folder), key=lambda feature: feature.name)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise folder.malformed(FEATURES, error) from None


def _walk(node: Any, path: tuple[str, ...], sequences: Shape, folder: Folder) -> Iterator[Feature]:
    kind, content, is_proto = _open_node(node)
    children = _children(kind, content, is_proto)
    if kind in ("Sequence", "Dataset"):
        length = _axis(content.get("length", 0 if is_proto else None))
        yield from _walk(content["feature"], path, (*sequences, length), folder)
    elif children is not None:
        for name, child in children.items():
            yield from _walk(child, (*path, name), sequences, folder)
    else:
        feature = _leaf(kind, content, is_proto)
        if kind in ("ClassLabel", "LabeledImage"):
            feature = replace(feature, labels=_label_names(path, content, folder))
        yield replace(feature, name="/".join(path), sequences=sequences + feature.sequences)


def _open_node(node: dict[str, Any]) -> tuple[str, dict[str, Any], bool]:
    """A node's class and settings, and whether those are a protocol buffer's, in camel case."""
    if "type" in node:
        name, content, is_proto = node["type"], node["content"], bool(node.get("proto_cls"))
    else:
        name = node["pythonClassName"]
        key = next((key for key in node if key not in _NOT_CONTENT), None)
        is_proto = key != "jsonFeature"
        content = node.get(key or "", {}) if is_proto else node["jsonFeature"].get("json", "{}")
    if not name.startswith(_PACKAGE):
        return name, {}, is_proto
    return (
        name.rpartition(".")[2],
        json.loads(content) if isinstance(content, str) else content,
        is_proto,
    )


def _children(kind: str, content: dict[str, Any], is_proto: bool) -> dict[str, Any] | None:
    text = {"pythonClassName": f"{_PACKAGE}Text"}
    if kind == "FeaturesDict":
        return dict(content.get("features", {}) if is_proto else content)
    if kind == "Translation" and "languages" in content:
        return dict.fromkeys(content["languages"], text)
    if kind == "TranslationVariableLanguages":
        texts = {"type": f"{_PACKAGE}Sequence", "content": {"feature": text}}
        return {"language": texts, "translation": texts}
    return None


def _leaf(kind: str, content: dict[str, Any], is_proto: bool) -> Feature:
    if kind == "Text" and not content.get("use_encoder"):
        return Feature(declared=kind, leaf=_TEXT)
    if kind == "ClassLabel":
        count = content.get("numClasses") or content.get("num_classes")
        return Feature(declared=f"{kind} of {count}" if count else kind, leaf=pa.int64())
    if kind == "BBoxFeature":
        return _tensor(kind, "float32", (4,), "none")
    if kind == "Audio" and (content.get("lazyDecode") or content.get("lazy_decode")):
        return Feature(declared="Audio file", leaf=_BYTES)
    if kind not in ("Tensor", "Scalar", "Audio", "Image", "LabeledImage", "Video"):
        return Feature(declared=kind)
    axes = content.get("shape", {}).get("dimensions", ()) if is_proto else content.get("shape")
    shape = tuple(map(_axis, axes or ()))
    if kind in ("Tensor", "Scalar", "Audio"):
        return _tensor(kind, content["dtype"], shape, (content.get("encoding") or "none").lower())
    dtype = content.get("dtype") or "uint8"
    frame = (shape[1:] if kind == "Video" else shape) or (None, None, 3)
    decoder = FloatImage(frame) if dtype == "float32" else Image(shape=frame, dtype=dtype)
    frames = (shape[:1] or (None,)) if kind == "Video" else ()
    return Feature("", f"{kind} {dtype} {frames + frame}", _BYTES, (), frames, decoder=decoder)


def _tensor(kind: str, dtype: str, shape: Shape, encoding: str) -> Feature:
    declared = f"{kind} {dtype} {shape}"
    if encoding == "none":
        return Feature(declared=declared, leaf=_value_type(dtype), shape=shape)
    if encoding not in ("bytes", "zlib"):
        return Feature(declared=f"{kind} in the encoding {encoding!r}")
    rank = len(shape) if shape.count(None) > 1 else 0
    decoder: Decoder
    if encoding == "bytes" and not rank and dtype != "bfloat16":
        decoder = RawArray(dtype, shape, stack=None not in shape)
    else:
        decoder = EncodedTensor(dtype, shape, encoding == "zlib")
    return Feature(declared=f"{declared} as {encoding}", leaf=_BYTES, rank=rank, decoder=decoder)


def _value_type(dtype: str) -> pa.DataType:
    if dtype in ("string", "object", "str", "bytes"):
        return _BYTES
    if dtype == "bfloat16":
        return pa.float32()
    if np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"an Example cannot hold {dtype}")
    return pa.from_numpy_dtype(np.dtype(dtype))


def _axis(stored: Any) -> int | None:
    size = -1 if stored is None else int(stored)
    if not -1 <= size < 2**31:
        raise ValueError(f"an axis has the length {size}")
    return None if size == -1 else size


def _label_names(path: tuple[str, ...], content: dict[str, Any], folder: Folder) -> tuple[str, ...]:
    text = folder.text("-".join(name.replace("/", ".") for name in path) + ".labels.txt")
    names = content.get("names") or () if text is None else text.split("\n")
    return tuple(filter(None, map(str.strip, names)))
