"""Hadoop's configuration: its keys, and values that may be text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from recordfeed.core.options import ReadOptions
from recordfeed.storage.codecs import CODECS

Conf: TypeAlias = Mapping[str, Any]

INPUT = "mapreduce.input.fileinputformat."
OUTPUT = "mapreduce.output.fileoutputformat."

_SIZE = re.compile(r"(\d+)([kmgt]?)")
# Hadoop's and Spark's names, where they are not ours. Their Snappy is not TensorFlow's.
_CODECS = {"none": "none", "uncompressed": "none"} | {name: name for name in CODECS}
_CODECS |= {"default": "zlib", "deflate": "zlib", "zstandard": "zstd"}
_CODECS |= {"snappy": "hadoop-snappy", "lz4": "hadoop-lz4"}


def flag(conf: Conf, key: str, default: bool) -> bool:
    text = str(conf.get(key, default)).strip().lower()
    if text not in ("true", "false"):
        raise ValueError(f"{key} must be true or false, not {conf[key]!r}.")
    return text == "true"


def size(conf: Conf, key: str, default: int) -> int:
    if not (match := _SIZE.fullmatch(str(conf.get(key, default)).strip().lower())):
        raise ValueError(f"{key} must be a size such as 4096 or 128m, not {conf[key]!r}.")
    return int(match[1]) << 10 * " kmgt".index(match[2] or " ")


def mapping(conf: Conf, key: str) -> Mapping[str, Any] | None:
    value = conf.get(key)
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        value = False
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{key} must be a JSON object.")  # not quoted: it may hold secrets
    return value


def codec(name: str) -> str:
    """Our name for a codec class such as org.apache.hadoop.io.compress.GzipCodec."""
    if not (found := _CODECS.get(name.rpartition(".")[2].lower().removesuffix("codec"))):
        raise ValueError(f"The codec {name!r} is not supported. Use one of {', '.join(_CODECS)}.")
    return found


def read_options(conf: Conf) -> ReadOptions:
    size(conf, "io.file.buffer.size", 4096)  # checked, but reads are sized as they go
    index = conf.get("recordfeed.index")
    return ReadOptions(
        index=os.fspath(index) if index else None,
        on_damage=conf.get("recordfeed.on.damage", "raise"),
        check_crc=flag(conf, "tensorflow.read.crc32check", True),
        storage_options=mapping(conf, "recordfeed.storage.options"),
    )
