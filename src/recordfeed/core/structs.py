"""The fields of struct columns, which users name as "a/b". Lists on the way are passed through."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias

import pyarrow as pa

from recordfeed.core.arrow import is_binary, is_list, leaf_type
from recordfeed.core.types import dense_leaves

# A name for each struct on the way down.
Path: TypeAlias = tuple[str, ...]


def fields_of(kind: pa.DataType) -> list[pa.Field]:
    """The fields of a struct, or of the struct in lists; else none."""
    while is_list(kind):
        kind = kind.value_type
    return list(kind) if pa.types.is_struct(kind) else []


def walk(kind: pa.DataType, above: Path = ()) -> Iterator[tuple[Path, pa.DataType]]:
    """This type and that of each field at any depth, outer ones first."""
    yield above, kind
    for field in fields_of(kind):
        yield from walk(field.type, (*above, field.name))


def path_of(name: str, schema: pa.Schema) -> Path | None:
    """The column and then the fields that `name` stands for. A stored column of that name wins."""
    if name in schema.names:
        return (name,)
    columns = (field for field in schema if name.startswith(f"{field.name}/"))
    paths = (path for field in columns for path, _ in walk(field.type, (field.name,)))
    return min((path for path in paths if "/".join(path) == name), key=len, default=None)


def field_names(schema: pa.Schema) -> list[str]:
    """Every name that `path_of` knows."""
    return ["/".join(path) for field in schema for path, _ in walk(field.type, (field.name,))]


def narrowed(kind: pa.DataType, paths: Collection[Path]) -> pa.DataType:
    """`kind` with only the fields that lie on or under these paths."""
    if () in paths or not fields_of(kind):
        return kind
    if is_list(kind):
        return list_like(kind, narrowed(kind.value_type, paths))
    below = {field.name: [path[1:] for path in paths if path[0] == field.name] for field in kind}
    return pa.struct(f.with_type(narrowed(f.type, below[f.name])) for f in kind if below[f.name])


def shared_leaves(stored: pa.DataType, wanted: pa.DataType) -> list[bool]:
    """For each leaf of `stored`, whether a cast to `wanted` needs it."""
    fields, kept = fields_of(stored), {field.name: field.type for field in fields_of(wanted)}
    if not any(field.name in kept for field in fields):  # it is still needed for its nulls
        return [True] * len(dense_leaves(stored))
    leaves = ((f.name in kept, shared_leaves(f.type, kept.get(f.name, f.type))) for f in fields)
    return [is_kept and leaf for is_kept, own in leaves for leaf in own]


def list_like(kind: pa.DataType, values: pa.DataType) -> pa.DataType:
    field = kind.value_field.with_type(values)
    is_small = pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind)
    return pa.list_(field, getattr(kind, "list_size", -1)) if is_small else pa.large_list(field)


def in_lists(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The same lists, if any, around what `change` makes of the values at their bottom."""
    if not is_list(kind := array.type):
        return change(array)
    values = in_lists(array.values, change)
    buffers = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(
        list_like(kind, values.type), len(array), buffers, offset=array.offset, children=[values]
    )


def field_values(array: pa.Array, number: int) -> pa.Array:
    """One field of a struct array. From lists of structs, the same lists of that field."""
    return in_lists(array, lambda structs: structs.flatten()[number])


def is_file(kind: pa.DataType) -> bool:
    """Whether it is Hugging Face's `{bytes, path}`, of which `select` may have kept the first."""
    if not pa.types.is_struct(kind) or {*kind.names, "path"} != {"bytes", "path"}:
        return False
    content = leaf_type(kind.field("bytes").type)
    return not is_list(kind.field("bytes").type) and (is_binary(content) or content == pa.null())


def is_path_alone(kind: pa.DataType) -> bool:
    """Whether `select` has left nothing to decode of a `{bytes, path}`."""
    return [field.name for field in fields_of(kind)] == ["path"]
