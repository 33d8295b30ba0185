"""Where and how to write: the options of `rf.write` and `rf.Writer`, checked once."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from recordfeed.core.options import check_choice, check_count, codec_named
from recordfeed.formats.format import WriteFormat, WriteOptions
from recordfeed.formats.registry import DEFAULT, WRITTEN, named_by
from recordfeed.storage.codecs import suffixes_of
from recordfeed.storage.shards import shard_names
from recordfeed.storage.urls import redact

_OTHER_FORMATS = re.compile(
    r"riegeli|tar|tgz|arrows?|feather|ipc|avro|orc|lance|mds|beton|lmdb|mcap|zarr"
    r"|[ct]sv|xlsx?|json|xml|msgpack|sqlite3?|duckdb|h5|hdf5?|np[yz]|pkl|pickle|pth?"
    r"|safetensors|7z|rar"
)


@dataclass(frozen=True)
class Target(WriteOptions):
    def __post_init__(self) -> None:
        object.__setattr__(self, "compression", codec_named(self.compression))
        check_choice("format", self.format, (None, *WRITTEN))
        check_choice("raw", self.raw, (None, True, False))
        check_choice("compression_level", self.compression_level, (None, *range(10)))
        if self.threads is not None:
            check_count("threads", self.threads)
        self.file_format.codec(self)

    @property
    def file_format(self) -> WriteFormat:
        if self.format:
            return WRITTEN[self.format]
        if _OTHER_FORMATS.fullmatch(suffix := suffixes_of(self.path)[0]):
            known = ", ".join(f".{format.suffixes[0]}" for format in WRITTEN.values())
            raise ValueError(
                f"{redact(self.path)}: .{suffix} is not a format that recordfeed writes. "
                f"End the name in one of {known}."
            )
        return named_by(self.path, WRITTEN) or DEFAULT

    @property
    def names(self) -> list[str]:
        return shard_names(self.path)

    def at(self, path: str) -> Target:
        """The same format and compression, under a name that says neither."""
        format = self.file_format
        return replace(self, path=path, format=format.name, compression=format.codec(self))
