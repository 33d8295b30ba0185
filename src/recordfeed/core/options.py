"""The options of `rf.open`, checked once and carried as one value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

import pyarrow as pa

from recordfeed.core.cores import usable_cores

RETRY_SECONDS = 120


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")


def codec_named(compression: Any) -> Any:
    """TensorFlow spells the codecs "GZIP", "SNAPPY" and "", and Spark and pyarrow take any case."""
    return (compression.lower() or "none") if isinstance(compression, str) else compression


def with_retry_seconds(
    storage_options: Mapping[str, Any] | None, retry_seconds: Any
) -> Mapping[str, Any] | None:
    """It travels among the store's other settings, so that it reaches whatever they reach."""
    if retry_seconds is None:
        return storage_options
    check_seconds(retry_seconds)
    return {**(storage_options or {}), "retry_seconds": retry_seconds}


def check_seconds(value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"retry_seconds must be a number, not {value!r}.")
    if not float(value) >= 0:
        raise ValueError(f"retry_seconds must be at least 0, not {value}.")


@dataclass(frozen=True)
class ReadOptions:
    """See `rf.open` for the meaning of each field."""

    schema: pa.Schema | Literal["exact"] | None = None
    strings: tuple[str, ...] | Literal["auto"] = ()
    split: str | None = None
    format: str | None = None
    compression: str | None = None
    index: str | None = None
    on_damage: str = "raise"
    on_decode_error: str = "raise"
    max_damage: int | None = None
    check_crc: bool = True
    threads: int | None = None
    cache_bytes: int | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.schema, pa.Schema) and self.schema not in (None, "exact"):
            raise TypeError(f'schema must be a pyarrow.Schema or "exact", not {self.schema!r}.')
        object.__setattr__(self, "compression", codec_named(self.compression))
        check_choice("on_damage", self.on_damage, ("raise", "skip"))
        check_choice("on_decode_error", self.on_decode_error, ("raise", "skip"))
        for name, least in (("max_damage", 0), ("threads", 1), ("cache_bytes", 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if self.max_damage is not None and not (self.skip or self.skips_undecodable):
            raise ValueError('max_damage limits what is skipped: pass on_damage="skip" with it.')

    @property
    def skip(self) -> bool:
        return self.on_damage == "skip"

    @property
    def skips_undecodable(self) -> bool:
        return self.on_decode_error == "skip"

    @property
    def workers(self) -> int:
        """How many threads to use in this process."""
        return self.threads or usable_cores()
