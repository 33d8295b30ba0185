"""A reader as a `tf.data.Dataset`, or as tensors in a TensorFlow 1 graph."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from recordfeed.compat.petastorm._batching import take
from recordfeed.compat.petastorm._field import ExtraField, UnischemaField, warn_unused
from recordfeed.compat.petastorm._tensors import Crossing
from recordfeed.compat.petastorm.unischema import Unischema, check_names
from recordfeed.core.arrays import Array

__all__ = ["RANDOM_SHUFFLING_QUEUE_SIZE", "make_petastorm_dataset", "tf_tensors"]

RANDOM_SHUFFLING_QUEUE_SIZE = "random_shuffling_queue_size"

# A call from TensorFlow into Python costs as much as decoding some tens of small rows.
_CROSSING_ROWS, _CROSSING_BYTES = 512, 8 << 20


def make_petastorm_dataset(reader: Any, *, ragged: Collection[str] = ()) -> Any:
    """A `tf.data.Dataset` of what the reader gives: namedtuples, or `{offset: namedtuple}`.

        with make_reader(url, num_epochs=10) as reader:
            model.fit(make_petastorm_dataset(reader).map(to_pair).batch(64))

    Shapes come from the schema, after a leading None for a batch reader. uint16 becomes int32,
    uint32 int64, a Decimal its text, and an array of times int64 nanoseconds. A null is an error.
    So is a second pass, as with `repeat`, unless the reader was reset: use `num_epochs`.
    The dataset is a `tf.compat.v1.data.Dataset`, so it works both eagerly and in a session.

    Args:
        ragged: List columns of a batch reader to give as `tf.RaggedTensor`.
    """
    layout = _Layout(reader, ragged)
    signature = [part for crossing in layout.crossings for part in crossing.signature]
    dtypes, shapes = zip(*signature, strict=True)
    crossed = tf.compat.v1.data.Dataset.from_generator(
        lambda: _crossings(reader, layout),
        output_signature=tuple(map(tf.TensorSpec, shapes, dtypes)),
    )
    if reader.batched_output:
        return crossed.map(lambda *parts: layout.item(layout.batch(parts)))
    if not any(crossing.varies for crossing in layout.crossings):
        return crossed.map(lambda *parts: layout.item(parts)).unbatch()  # no function for each row
    return crossed.map(layout.split).unbatch().map(lambda *parts: layout.item(layout.row(parts)))


def _crossings(reader: Any, layout: _Layout) -> Iterator[tuple[Array, ...]]:
    if getattr(reader, "last_row_consumed", False):
        raise RuntimeError(
            "Multiple iterations over make_petastorm_dataset() are not supported. Pass num_epochs "
            "to the reader, use Dataset.cache() before repeat(), or call reader.reset() first."
        )
    if reader.batched_output:
        yield from (layout.pack(layout.kept(batch)) for batch in reader)
        return
    # Starting from one row and doubling, a peek at the dataset takes little from the reader.
    size = [1]
    for rows in take(reader, (size[0] for _ in itertools.count())):
        arrays = layout.pack(layout.columns(rows))
        room = len(rows) * _CROSSING_BYTES // (1 + sum(array.nbytes for array in arrays))
        size[0] = max(1, min(2 * len(rows), _CROSSING_ROWS, room))
        yield arrays


def tf_tensors(reader: Any, shuffling_queue_capacity: int = 0, min_after_dequeue: int = 0) -> Any:
    """The reader's next item as tensors, for a `tf.compat.v1.Session`. Each run takes one item.

    With a `shuffling_queue_capacity`, items pass through a `RandomShuffleQueue` that the graph's
    queue runners fill.
    """
    if reader.batched_output and shuffling_queue_capacity:
        raise ValueError("A shuffling queue would shuffle whole batches. Use make_reader with it.")
    layout, v1 = _Layout(reader), tf.compat.v1
    dtypes = [crossing.tf_dtype for crossing in layout.crossings]

    def read() -> Sequence[Array]:
        if reader.batched_output:
            return layout.pack(layout.kept(next(reader)))
        pairs = zip(layout.crossings, layout.columns([next(reader)]), strict=True)
        packed = [(crossing.varies, crossing.pack(cells)) for crossing, cells in pairs]
        return [p[0].reshape(p[1][0]) if varies else p[0][0, ...] for varies, p in packed]

    tensors = v1.py_func(read, [], dtypes)
    if shuffling_queue_capacity:
        queue = v1.RandomShuffleQueue(shuffling_queue_capacity, min_after_dequeue, dtypes)
        queue.size(name=RANDOM_SHUFFLING_QUEUE_SIZE)
        v1.train.add_queue_runner(v1.train.QueueRunner(queue, [queue.enqueue(tensors)]))
        tensors = queue.dequeue()
    tensors, leading = tf.nest.flatten(tensors), [None] * reader.batched_output
    for tensor, crossing in zip(tensors, layout.crossings, strict=True):
        tensor.set_shape([*leading, *crossing.shape])
    return layout.item(tensors)


class _Layout:
    """A reader's item as a flat list of fields: for an NGram, those of each offset in turn."""

    def __init__(self, reader: Any, ragged: Collection[str] = ()) -> None:
        schema, self._ngram, batched = reader.schema, reader.ngram, reader.batched_output
        check_names(schema, ragged, "ragged")
        if ragged and not (batched and all(len(schema.fields[n].shape) == 1 for n in ragged)):
            raise ValueError("ragged is for columns of flat lists, read by make_batch_reader.")
        steps = {0: schema}
        if ngram := self._ngram:
            steps = {k: ngram.get_schema_at_timestep(schema, k) for k in ngram._offsets}
        self._is_kept = [_crosses(field) for s in steps.values() for field in s.fields.values()]
        self._steps = {
            offset: Unischema(step._name, filter(_crosses, step.fields.values()))
            for offset, step in steps.items()
        }
        unused = [name for name, field in schema.fields.items() if not _crosses(field)]
        if not any(self._is_kept):
            raise ValueError(
                f"TensorFlow has no type for {unused}. Change them in a TransformSpec."
            )
        warn_unused(unused, "are not in the tensors, since TensorFlow has no type for them")
        self.crossings = [
            Crossing.of(field, batched, name in ragged)
            for step in self._steps.values()
            for name, field in step.fields.items()
        ]

    def columns(self, items: list[Any]) -> list[tuple[Any, ...]]:
        steps = [[item[k] for item in items] for k in self._steps] if self._ngram else [items]
        return self.kept(column for rows in steps for column in zip(*rows, strict=True))

    def kept(self, columns: Iterable[Any]) -> list[Any]:
        return list(itertools.compress(columns, self._is_kept))

    def pack(self, columns: Sequence[Any]) -> tuple[Array, ...]:
        pairs = zip(self.crossings, columns, strict=True)
        return tuple(array for crossing, cells in pairs for array in crossing.pack(cells))

    def _grouped(self, parts: Sequence[Any]) -> Iterator[tuple[Crossing, Any, Any]]:
        """Each field's values, and their shapes if those vary."""
        rest = iter(parts)
        return ((c, next(rest), next(rest) if c.varies else None) for c in self.crossings)

    def split(self, *parts: Any) -> tuple[Any, ...]:
        """The crossed arrays, with flattened values cut into rows so that they unbatch."""
        return tuple(
            part
            for crossing, values, shapes in self._grouped(parts)
            for part in ((_rows(values, shapes), shapes) if crossing.varies else (values,))
        )

    def row(self, parts: Sequence[Any]) -> list[Any]:
        return [
            tf.ensure_shape(tf.reshape(values, shape), c.shape) if c.varies else values
            for c, values, shape in self._grouped(parts)
        ]

    def batch(self, parts: Sequence[Any]) -> list[Any]:
        return [_rows(v, shapes) if c.varies else v for c, v, shapes in self._grouped(parts)]

    def item(self, tensors: Sequence[Any]) -> Any:
        rest = iter(tensors)
        steps = {
            offset: schema.make_namedtuple_tf(*itertools.islice(rest, len(schema.fields)))
            for offset, schema in self._steps.items()
        }
        return steps if self._ngram else steps[0]


def _crosses(field: UnischemaField) -> bool:
    return not (isinstance(field, ExtraField) and field.numpy_dtype is np.object_)


def _rows(values: Any, shapes: Any) -> Any:
    return tf.RaggedTensor.from_row_lengths(values, tf.reduce_prod(shapes, 1), validate=False)
