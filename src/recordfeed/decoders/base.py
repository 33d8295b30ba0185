"""Decoders: they turn a stored bytes value into an array, wherever rows or tensors come out."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from recordfeed.core.arrays import MAX_DECODED_BYTES, Array
from recordfeed.core.arrow import is_binary
from recordfeed.core.options import check_count
from recordfeed.decoders.keys import Keys

Shape: TypeAlias = tuple[int | None, ...]


class Decoder(ABC):
    """The base of all decoders. A subclass defines `__call__`, and should pickle.

    It is called on the worker threads, once for each value that is not null; in a list column,
    that is each element. Whatever it raises is reported as a `DecodeError` that names the file,
    the record and the feature.

    Attributes:
        needs: Other columns to read. Their values in the same record follow `data` in the call.
        stack: Whether a batch's results are stacked into one array, which takes one shape and
            dtype. If false, or if the results are not arrays or numbers, it is an object array.
        dtype: The results' dtype, if it is known before decoding.
        shape: Their shape, if the rank is known before decoding; None for an axis that varies.
        deterministic: Whether equal bytes always give equal results, so that a batch's repeats
            are decoded once. A subclass that has its own `__call__` inherits neither this nor
            `view` nor `decode_into`, since they would go round that call.
        random_key: A name that is mixed into the keys of `decode_into`. Decoders with the same
            name get the same key in each row.
    """

    needs: tuple[str, ...] = ()
    stack: bool = True
    dtype: np.dtype[Any] | None = None
    shape: Shape | None = None
    deterministic: bool = False
    random_key: str = ""
    _usual_dtype: type = object  # of a batch with no value, where `dtype` is not known

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("deterministic", "view", "decode_into"):
            nearest = next(vars(c) for c in cls.__mro__ if {name, "__call__"} & vars(c).keys())
            if name not in nearest:
                setattr(cls, name, vars(Decoder)[name])

    @abstractmethod
    def __call__(self, data: bytes, /) -> Any:
        """Decode one value. An array should be writable and share its memory with no other."""

    def accepts(self, stored: pa.DataType) -> bool:
        """Whether values of this type can be decoded. Text arrives as its UTF-8 bytes."""
        return is_binary(stored)

    def view(self, values: pa.Array) -> Array | None:
        """Optional fast path: all of `values` stacked at once, or None to go one by one."""
        return None

    def decode_into(
        self, values: pa.Array, out: Array, keys: Keys
    ) -> Mapping[int, Exception] | None:
        """Optional: decode many values in one call, each from its bytes and its key alone.

        It takes the place of `__call__` if `dtype` and every axis of `shape` are known, and the
        decoder `needs` nothing.

        Args:
            values: The stored values, with bytes and text as `large_binary`. It may be a slice,
                and may have nulls, whose rows of `out` are ignored.
            out: Where they go: C-contiguous, of `dtype`, with the shape `(len(values), *shape)`.
            keys: A uint64 for each value, from which to draw any random numbers. The values of
                one row have the same key. In a feed it is the same after a resume, and elsewhere
                it is fresh. A `deterministic` decoder gets zeros.

        Returns:
            Nothing or, having decoded all the others, the error of each bad value by its number.
            If it raises instead, it is called again for each value alone.
        """
        raise NotImplementedError

    @property
    def _is_batched(self) -> bool:
        """Whether `decode_into` takes the place of `__call__`."""
        is_known = self.dtype is not None and self.shape is not None and None not in self.shape
        return type(self).decode_into is not Decoder.decode_into and is_known and not self.needs

    @property
    def _is_random(self) -> bool:
        """Whether it needs keys. One whose `__call__` uses `keys.current_key` overrides this."""
        return self._is_batched and not self.deterministic

    def _added(self) -> Mapping[str, Decoder]:
        """Further columns to hand out, each made by its own decoder from the same stored values.

        A random one with this `random_key` gets the same keys. Lists, nulls and padding are as
        in the column itself, so it should stack and declare its `dtype` and `shape`.
        """
        return {}

    def _with_needs(self, names: Mapping[str, str]) -> Decoder:
        """The same decoder, for a view in which the columns that it needs have these names."""
        if all(names[need] == need for need in self.needs):
            return self
        decoder = copy.copy(self)
        decoder.needs = tuple(names[need] for need in self.needs)
        return decoder

    def __repr__(self) -> str:
        settings = (
            f"{name}={value.name if isinstance(value, np.dtype) else value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and value is not None
        )
        return f"{type(self).__name__}({', '.join(settings)})"

    def _declare(
        self, dtype: npt.DTypeLike | None, shape: Sequence[int | None] | None, stack: bool | None
    ) -> None:
        self.dtype = None if dtype is None else checked_dtype(dtype)
        self.shape = None if shape is None else tuple(map(checked_axis, shape))
        self.stack = None not in (self.shape or ()) if stack is None else stack

    def _checked(self, value: Array) -> Array:
        if self.dtype is not None and value.dtype != self.dtype:
            raise ValueError(f"it holds {value.dtype}, not the declared {self.dtype}")
        if self.shape is not None and value.shape != self.shape:
            axes = zip(self.shape, value.shape, strict=False)
            if value.ndim != len(self.shape) or any(a not in (None, b) for a, b in axes):
                raise ValueError(f"its shape is {value.shape}, not the declared {self.shape}")
        return value


class Apply(Decoder):
    """A function of bytes, with options. A bare callable in `decode=` means `Apply(callable)`.

        rf.open(path, decode={"wave": rf.Apply(read_wave, stack=False)})

    `needs`, `stack`, `dtype` and `shape` are as in `Decoder`. Declared ones are checked.

    Attributes:
        function: It is given a value's bytes, and then the values that it `needs`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        needs: Sequence[str] = (),
        stack: bool | None = None,
        dtype: npt.DTypeLike | None = None,
        shape: Sequence[int | None] | None = None,
    ) -> None:
        self.function = function
        self.needs = (needs,) if isinstance(needs, str) else tuple(needs)
        self._declare(dtype, shape, stack)

    def __call__(self, data: bytes, /, *needed: Any) -> Any:
        value = self.function(data, *needed)
        if value is not None and (self.dtype is not None or self.shape is not None):
            value = self._checked(np.asarray(value))
        # np.frombuffer, the commonest decoder of all, gives a read-only array.
        return (
            value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value
        )


class SelfDescribed(Decoder):
    """A decoder of values that state their own dtype and shape, which may be huge."""

    def __init__(
        self,
        *,
        dtype: npt.DTypeLike | None = None,
        shape: Sequence[int | None] | None = None,
        stack: bool | None = None,
        max_bytes: int = MAX_DECODED_BYTES,
    ) -> None:
        self._declare(dtype, shape, stack)
        self._max_bytes = max_bytes


def as_decoder(decoder: Decoder | Callable[[bytes], Any]) -> Decoder:
    """What a value of `decode=` stands for."""
    if isinstance(decoder, Decoder):
        return decoder
    if isinstance(decoder, type) and issubclass(decoder, Decoder):
        raise TypeError(f"Pass an instance in decode=, as in {decoder.__name__}(), not the class.")
    if not callable(decoder):
        raise TypeError(f"A decoder is a callable of bytes, such as rf.Image(), not {decoder!r}.")
    return Apply(decoder)


def checked_dtype(dtype: npt.DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)
    except TypeError:
        raise TypeError(
            f'dtype must be a NumPy type or its name, such as "float32", not {dtype!r}. '
            'For tensors, give the feed output="torch".'
        ) from None


def checked_axis(size: Any) -> int | None:
    if size is None or size == -1:
        return None
    check_count("An axis of shape", size, 0)
    return int(size)
