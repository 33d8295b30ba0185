"""Any Dataset as a Ray Datasource."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata

from recordfeed.core.errors import SchemaError
from recordfeed.core.options import check_count
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.open import open as open_dataset
from recordfeed.integrations import planning
from recordfeed.source.partitions import is_cheap
from recordfeed.source.protocol import SAMPLED, Projection, Source


class Datasource(ray.data.Datasource):  # type: ignore[misc]
    """For `ray.data.read_datasource`. `select_columns` on the result decodes no other columns.

    Blocks hold the stored values, as `Dataset.batches` does: decoders are not run. An inferred
    TFRecord feature with a fixed count of numbers is a tensor column.

    Args:
        source: A Dataset or a view of one, or anything that `rf.open` takes.
        columns: The columns to read. The default is all.
        partition_bytes: The stored size of a task. The default follows Ray's parallelism.
        exact: False cuts files that have no index by search, as `Dataset.partitions` does.
        options: For `rf.open`.
    """

    def __init__(
        self,
        source: Any,
        *,
        columns: Iterable[str] | None = None,
        partition_bytes: int | None = None,
        exact: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        if isinstance(source, Dataset) and options:
            raise TypeError(f"This Dataset is already open. Pass {min(options)}= to rf.open.")
        if partition_bytes is not None:
            check_count("partition_bytes", partition_bytes)
        dataset = source if isinstance(source, Dataset) else open_dataset(source, **options)
        self._dataset = dataset if columns is None else dataset.select(columns)
        self._partition_bytes = partition_bytes
        self._exact = exact
        self._projection_map: dict[str, str] | None = None
        # Ray asks for the tasks several times in each query.
        self._partitions: dict[int, list[Source]] = {}

    def get_name(self) -> str:
        """The name that Ray shows for this step."""
        return "Recordfeed"

    def supports_projection_pushdown(self) -> bool:
        """True, so that Ray says which columns a query needs."""
        return True

    def estimate_inmemory_data_size(self) -> int:
        """The size of the files as they are stored."""
        return sum(file.size for file in self._dataset._source.files)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[Any]:
        """Ray calls this to cut the data into tasks."""
        parts = self._cut(parallelism)  # first, since it may learn the exact schema
        sharers = Counter(file.path for part in parts for file in part.files)
        projection = self._projection()
        schema = _with_tensors(projection.schema, self._dataset._source)
        return [
            ray.data.ReadTask(
                partial(_tables, part, projection, schema),
                _metadata(part, sharers),
                schema=schema,
                per_task_row_limit=per_task_row_limit,
            )
            for part in parts
        ]

    def _projection(self) -> Projection:
        dataset = self._dataset
        if (pushed := self.get_projection_map()) is not None:
            # A block with no columns would lose its number of rows.
            dataset = dataset.select(list(pushed) or dataset.schema.names[:1])
        return dataset._projection(is_cheap(dataset._source))

    def _cut(self, cores: int) -> list[Source]:
        source = self._dataset._source
        limit = self._partition_bytes or planning.task_bytes(source, max(cores, 1))
        if limit not in self._partitions:
            self._partitions[limit] = source.tasks(limit, self._exact)
        return self._partitions[limit]


def read(source: Any, **options: Any) -> Any:
    """A `ray.data.Dataset`, with tasks sized for the cluster.

        read("data/train-*", strings="auto").select_columns(["label"]).mean("label")

    The options are those of `Datasource`.
    """
    datasource = Datasource(source, **options)
    if not ray.is_initialized():
        return ray.data.read_datasource(datasource)
    # Left to itself, Ray splits what the tasks give into 200 blocks, however little it is.
    tasks = datasource.get_read_tasks(int(ray.cluster_resources().get("CPU", 1)))
    return ray.data.read_datasource(datasource, override_num_blocks=max(len(tasks), 1))


def _metadata(part: Source, sharers: Counter[str]) -> Any:
    """Ray's `count` trusts these rows and reads nothing, so what may be skipped has none."""
    rows = None if part.options.skip else part.hints.length()
    paths = list(dict.fromkeys(file.path for file in part.files))
    nbytes = sum(file.size // sharers[file.path] for file in part.files)
    return BlockMetadata(num_rows=rows, size_bytes=nbytes, input_files=paths, exec_stats=None)


def _with_tensors(schema: pa.Schema, source: Source) -> pa.Schema:
    """Ray's NumPy batches keep the shape of a tensor, where a list becomes an array of arrays."""
    if source.typed or isinstance(source.options.schema, pa.Schema):
        return schema

    def shaped(type_: pa.DataType) -> pa.DataType:
        if isinstance(type_, pa.FixedSizeListType) and pa.types.is_primitive(type_.value_type):
            return pa.fixed_shape_tensor(type_.value_type, [type_.list_size])
        return type_

    return pa.schema((field.name, shaped(field.type)) for field in schema)


def _tables(part: Source, projection: Projection, schema: pa.Schema) -> Iterator[pa.Table]:
    for batch in planning.read_task(part, projection):
        arrays = [_as(field, array) for field, array in zip(schema, batch.columns, strict=True)]
        yield pa.Table.from_arrays(arrays, schema=schema)


def _as(field: pa.Field, array: pa.Array) -> pa.Array:
    if array.type == field.type:
        return array
    if array.null_count:  # NumPy would show it as numbers
        raise SchemaError(f"A record lacks {field.name!r}, which was taken for a tensor. {SAMPLED}")
    return pa.ExtensionArray.from_storage(field.type, array)
