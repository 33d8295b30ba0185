"""The rules that writing holds every feature to, whether its values come from Arrow or Python."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from recordfeed.core.errors import DataWarning, SchemaError
from recordfeed.core.warn import warn
from recordfeed.formats.example.schema import Kind

INT64_MAX = 2**63 - 1


class Form(NamedTuple):
    """A feature's kind, and its levels of lists: one, or two for a feature list."""

    kind: Kind
    levels: int

    def __str__(self) -> str:
        values = {"none": "empty lists", "float": "floats", "int64": "integers"}
        return f"{values.get(self.kind, 'bytes')}{' in a feature list' if self.levels > 1 else ''}"


EMPTY = Form("none", 1)  # all that `[]` tells, so it goes with any other form


class FeatureLog:
    """What each feature of one output has been so far, and the warnings already given."""

    def __init__(self) -> None:
        self.forms: dict[str, Form] = {}
        self._warned: dict[tuple[str, str], object] = {}

    def merged(self, name: str, form: Form) -> Form:
        """The form that covers both `form` and the earlier records. It is not noted yet."""
        known = self.forms.get(name, EMPTY)
        if form in (known, EMPTY):
            return known
        if known == EMPTY:
            return form
        if form.levels == known.levels and "none" in (form.kind, known.kind):
            return known if form.kind == "none" else form
        raise SchemaError(
            f"Feature {name!r} holds {form} here but {known} in earlier records, and no reader "
            "could parse both. Give it one type throughout, such as 1.0 for 1 among floats."
        )

    def numbers(self, name: str, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """Booleans and integers as int64, and floats as float32. It may return `values` itself."""
        if values.dtype.kind == "f":
            return self._floats(name, values)
        if values.dtype.kind == "u" and values.itemsize == 8 and values.max(initial=0) > INT64_MAX:
            raise too_wide(name, int(values.max()))
        return values.astype(np.int64, copy=False)

    def _floats(self, name: str, values: npt.NDArray[Any]) -> npt.NDArray[np.float32]:
        if values.itemsize <= 4:
            return values.astype(np.float32, copy=False)
        with np.errstate(all="ignore"):
            narrow = values.astype(np.float32)
        changed = narrow != values
        if changed.any():
            if (overflow := changed & np.isinf(narrow)).any():
                raise SchemaError(
                    f"Feature {name!r} holds {values[overflow][0]}, which is beyond the range of "
                    f"float32, the only float that TFRecord has. {_KEEP_FLOAT64}"
                )
            if not self.has_warned("narrow", name) and not np.isnan(values[changed]).all():
                message = (
                    f"Feature {name!r} loses precision: TFRecord stores float64 as float32. "
                    f"{_KEEP_FLOAT64} To accept the loss, cast to float32 first."
                )
                self._warn("narrow", name, message)
        return narrow

    def warn_kindless(self, name: str) -> None:
        message = (
            f"Feature {name!r} has held only empty lists, so its type is unknown. It is written "
            "with no kind, which reads back as null. To keep it empty, give it a type, as in "
            'np.array([], "float32") or an Arrow list<float32> column.'
        )
        self._warn("kindless", name, message)

    def has_warned(self, topic: Literal["narrow", "kindless"], name: str) -> bool:
        return (topic, name) in self._warned

    def _warn(self, topic: str, name: str, message: str) -> None:
        claim = object()
        if self._warned.setdefault((topic, name), claim) is not claim:  # atomic among threads
            return
        try:
            warn(message)
        except DataWarning:  # the user made it an error, which must hold for later records too
            del self._warned[topic, name]
            raise


_KEEP_FLOAT64 = (
    "To keep every bit, write Parquet, or store array.tobytes() and read it with "
    'rf.RawArray("float64").'
)


def too_wide(name: str, value: int) -> SchemaError:
    return SchemaError(
        f"Feature {name!r} holds {value}, which does not fit int64, the only integer that "
        'TFRecord has. Store it as a string or bytes, or a uint64 array as array.view("int64").'
    )


def null_in_list(name: str) -> SchemaError:
    return SchemaError(
        f"Feature {name!r} has a null inside a list, which TFRecord cannot hold. "
        "Fill or drop such values first, or write Parquet."
    )


def too_deep(name: str) -> SchemaError:
    return SchemaError(
        f"Feature {name!r} has lists three deep, and TFRecord holds two (a feature list). "
        "Pass the inner values as an array, which is stored flat, or write Parquet."
    )


def too_large(what: str) -> SchemaError:
    return SchemaError(
        f"{what} would pass 2 GiB, the most that a record may hold. Split it over several "
        "records, or store large integer arrays as array.tobytes()."
    )
