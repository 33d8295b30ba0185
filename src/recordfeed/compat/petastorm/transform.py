"""A function that changes rows or batches as they are read, and what it does to the schema."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from recordfeed.compat.petastorm.unischema import Unischema, UnischemaField
from recordfeed.core.warn import warn

__all__ = ["TransformSpec", "edit_field", "transform_schema"]

_Edit = tuple[str, Any, tuple[int | None, ...], bool]


def edit_field(
    name: str, numpy_dtype: Any, shape: tuple[int | None, ...], nullable: bool = False
) -> _Edit:
    """An entry for `TransformSpec`'s `edit_fields`."""
    return name, numpy_dtype, shape, nullable


class TransformSpec:
    """A transform that runs on the reader's threads, after decoding and predicates.

    Args:
        func: From a row's dict to a dict (`make_reader`), or from a pandas DataFrame to a
            DataFrame (`make_batch_reader`).
        edit_fields: `(name, numpy_dtype, shape, nullable)` for each field that `func` adds or
            changes. They move to the end of the schema.
        removed_fields: Fields to leave out.
        selected_fields: The only fields to keep, in order. Not with `removed_fields`.
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        edit_fields: Iterable[_Edit] | None = None,
        removed_fields: Iterable[str] | None = None,
        selected_fields: Iterable[str] | None = None,
    ) -> None:
        if removed_fields is not None and selected_fields is not None:
            raise ValueError("Pass removed_fields or selected_fields, not both.")
        self.func = func
        self.edit_fields = list(edit_fields or ())
        self.removed_fields = list(removed_fields or ())
        self.selected_fields = None if selected_fields is None else list(selected_fields)


def transform_schema(schema: Unischema, transform_spec: TransformSpec) -> Unischema:
    """The schema of what comes out of the transform."""
    fields, selected = dict(schema.fields), transform_spec.selected_fields
    edited = [edit[0] for edit in transform_spec.edit_fields]
    known = {*fields, *edited}
    if unknown := [n for n in selected or transform_spec.removed_fields if n not in known]:
        warn(f"The TransformSpec names {unknown}, which the schema lacks.", UserWarning)
    for name in (*transform_spec.removed_fields, *edited):
        fields.pop(name, None)
    for edit in transform_spec.edit_fields:  # a UnischemaField will do: both end in `nullable`
        fields[edit[0]] = UnischemaField(edit[0], edit[1], edit[2], None, bool(edit[-1]))
    names = fields if selected is None else [name for name in selected if name in fields]
    return Unischema(f"{schema._name}_transformed", [fields[name] for name in names])
