"""`rf.open`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from recordfeed.core.options import ReadOptions, with_retry_seconds
from recordfeed.core.structs import Path
from recordfeed.dataset.dataset import Dataset
from recordfeed.decoders.base import Decoder, as_decoder
from recordfeed.decoders.fields import by_column
from recordfeed.formats.detect import open_source
from recordfeed.source.protocol import Source
from recordfeed.source.stream import field_path, projection_of

PathLike: TypeAlias = str | os.PathLike[str]


def open(
    source: PathLike | Iterable[PathLike],
    *,
    schema: pa.Schema | Literal["exact"] | None = None,
    strings: Iterable[str] | Literal["auto"] | None = None,
    decode: Mapping[str, Decoder | Callable[[bytes], Any] | Literal["auto"] | None]
    | Literal["auto"]
    | None = None,
    split: str | None = None,
    format: str | None = None,
    compression: str | None = None,
    index: PathLike | None = None,
    on_damage: Literal["raise", "skip"] = "raise",
    on_decode_error: Literal["raise", "skip"] = "raise",
    max_damage: int | None = None,
    check_crc: bool = True,
    threads: int | None = None,
    cache_bytes: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    retry_seconds: float | None = None,
) -> Dataset:
    """Open TFRecord, ArrayRecord, Parquet or data in another format. This reads next to nothing.

        ds = rf.open("data/train-*", strings=["text"], decode={"image": rf.Image()})

    Args:
        source: A path, glob, folder, "name@8.ext" or URL, or a list of those. Matches are sorted
            by name; a list keeps its order.
        schema: The columns to read and their types; or "exact", to infer them from every record
            where a large data set would be sampled. By default they are inferred.
        strings: The bytes features to read as text; or "auto", for all that hold text.
        decode: For each column, what turns its bytes into arrays in rows and feeds. None keeps
            the bytes where the data's own metadata would have them decoded. "auto" adds the
            decoders that Hugging Face's metadata or WebDataset's suffixes imply, and
            `{"*": "auto", "jpg": mine}` combines those with your own. Images in plain
            TFRecord or Parquet files must be named.
        split: A split of a TFDS folder, such as "train[:90%]"; or of other data, the files that
            are named after it, such as "train" or "train+test". The default is all files, or a
            TFDS folder's only split.
        format: "tfrecord", "array_record", "riegeli", "bagz", "webdataset", "parquet", "tfds" or
            "lerobot". By default the files show it. In a folder with several, it chooses one.
        compression: "none", or a codec that `rf.write` takes; TensorFlow's spellings, such as
            "GZIP", work too. By default the content tells.
        index: An index written by `recordfeed index --out` or `Dataset.prepare`, or DALI's text
            indexes, to use in place of the local cache.
        on_damage: "raise", or "skip" to go on at the next whole record and list the damaged place
            in `Dataset.damage`.
        on_decode_error: "raise", or "skip" to treat a record in which a decoder fails as damaged.
        max_damage: With either "skip", how many damaged places are allowed before reading raises.
            By default there is no limit.
        check_crc: Whether to verify checksums.
        threads: How many threads to use. The default is this process's part of the cores.
        cache_bytes: The size of the whole local cache, by default 32 GiB. If it is given, remote
            files are kept there too, besides indexes and data unpacked for random access.
        storage_options: For fsspec: credentials, an endpoint and the like.
        retry_seconds: How long to keep trying while a store is down. The default is 120.
    """
    if isinstance(strings, str) and strings != "auto":
        strings = [strings]
    if not isinstance(strings, Iterable | None):
        raise TypeError(f'strings must be a list of names or "auto", not {strings!r}.')
    if isinstance(decode, str) and decode == "auto":
        decode = {"*": "auto"}
    if not isinstance(decode, Mapping | None):
        raise TypeError(f'decode must be like {{"image": rf.Image()}}, or "auto", not {decode!r}.')
    options = ReadOptions(
        schema=schema,
        strings="auto" if strings == "auto" else tuple(strings or ()),
        split=split,
        format=format,
        compression=compression,
        index=None if index is None else os.fspath(index),
        on_damage=on_damage,
        on_decode_error=on_decode_error,
        max_damage=max_damage,
        check_crc=check_crc,
        threads=threads,
        cache_bytes=cache_bytes,
        storage_options=with_retry_seconds(storage_options, retry_seconds),
    )
    opened = open_source(source, options)
    return Dataset(opened, None, _decoders(opened, decode or {}))


def _decoders(source: Source, decode: Mapping[str, Any]) -> dict[str, Decoder]:
    """The data's own decoders, changed as asked. In TFDS data, None for "a" stands for "a/*"."""

    def path(name: str) -> Path:
        is_field = "/" in str(name) and source.columnar and not source.nested
        return field_path(name, source.schema()) if is_field else (name,)

    own = source.hints.decoders()
    if decode.get("*") == "auto":
        own = {**source.implied_decoders(), **own}
        decode = {name: decoder for name, decoder in decode.items() if name != "*"}
    decoders = {path(name): decoder for name, decoder in own.items()}
    for name in [name for name, decoder in decode.items() if decoder is None]:
        is_group = source.nested and any(n.startswith(f"{name}/") for n in source.schema().names)
        if own and not is_group:
            projection_of(source, path(name)[:1], exact=False)  # to report a wrong name
        for key in own if is_group else ():
            if key.startswith(f"{name}/"):
                decoders.pop((key,), None)
    for asked in map(path, decode):  # it replaces those of its fields, and that of its struct
        decoders = {p: d for p, d in decoders.items() if p[: len(asked)] != asked[: len(p)]}
    return by_column(
        decoders | {path(n): as_decoder(d) for n, d in decode.items() if d is not None}
    )
