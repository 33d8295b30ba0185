"""`TFRecordOptions`, and the three ways in which TensorFlow names a compression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

Options: TypeAlias = "TFRecordOptions | str | int | None"


class TFRecordCompressionType:
    """The numbers that stand for `""`, `"ZLIB"` and `"GZIP"`."""

    NONE = 0
    ZLIB = 1
    GZIP = 2


_NAMES: dict[object, str] = {None: "", "": "", "ZLIB": "ZLIB", "GZIP": "GZIP"}
_NAMES |= {0: "", 1: "ZLIB", 2: "GZIP"}


@dataclass
class TFRecordOptions:
    """How a file is compressed. Fields besides the type and the level are taken and ignored."""

    compression_type: Options = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self.compression_type)

    @classmethod
    def get_compression_type_string(cls, options: Options) -> str:
        """`""`, `"ZLIB"` or `"GZIP"`, from options, a number or such a string."""
        value: Any = options
        while hasattr(value, "compression_type"):  # TensorFlow's own class has it too
            value = value.compression_type
        if not isinstance(value, str | int | None) or value not in _NAMES:
            raise ValueError(f'Not a valid compression_type: "{value}". Use "", "ZLIB" or "GZIP".')
        return _NAMES[value]


def codec(options: Options) -> str | None:
    """The name that recordfeed has for the compression; None if `options` ask for none."""
    return TFRecordOptions.get_compression_type_string(options).lower() or None


def level(options: Options) -> int:
    """The default is zlib's, as in TensorFlow. That of `rf.write` gives up size for speed."""
    given = getattr(options, "compression_level", None)
    return 6 if given is None or given == -1 else int(given)
