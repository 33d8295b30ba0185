"""`Dataset`: the one facade over every source."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

import numpy as np
import pyarrow as pa

from recordfeed.collate.ragged import Pad
from recordfeed.core.damage import Damage
from recordfeed.core.options import check_count
from recordfeed.dataset import arguments, views
from recordfeed.dataset.access import Access, Row
from recordfeed.dataset.deferring import Staged
from recordfeed.dataset.display import as_html
from recordfeed.dataset.prepare import feed_of, prepare
from recordfeed.decoders.base import Decoder
from recordfeed.feed.feed import Feed
from recordfeed.feed.feedable import SingleSource
from recordfeed.feed.options import FeedOptions
from recordfeed.source import metadata, stream
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.views import subset

if TYPE_CHECKING:
    import pyarrow.compute as pc


class Dataset(Staged):
    """Records with a schema, from `rf.open`.

    Methods such as `select` and `filter` give a view: another Dataset over the same files.

    It is safe to share between threads, pickles small, and works after fork and spawn. It is a
    Grain source and a map-style PyTorch dataset.
    """

    __module__ = "recordfeed"

    def __init__(
        self,
        source: Source,
        columns: tuple[str, ...] | None = None,
        decoders: Mapping[str, Decoder] | None = None,
    ) -> None:
        self._source = source
        self._columns = columns
        self._decoders = {
            name: decoder
            for name, decoder in (decoders or {}).items()
            if columns is None or name in columns
        }
        self._access = Access(source, columns, self._decoders)

    @property
    def schema(self) -> pa.Schema:
        """The columns, as a `pyarrow.Schema`.

        For large TFRecord data with no index, it comes from a sample.
        """
        return self._projection(exact=False).schema

    @property
    def files(self) -> list[str]:
        """The files behind this data set, in order."""
        return list(dict.fromkeys(file.path for file in self._source.files))

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The names of the classes in each label column of TFDS or Hugging Face data."""
        return metadata.labels(self.schema)

    @property
    def damage(self) -> list[Damage]:
        """The `rf.Damage` that this process has skipped, if it was opened with "skip"."""
        return self._source.damage.notes

    def __len__(self) -> int:
        """The exact number of records. With "skip", one with a bad payload still counts."""
        return self._access.length

    def records(self) -> Iterator[bytes]:
        """Every TFRecord payload in order, whatever it holds."""
        return stream.payloads(self._source)

    def batches(self, batch_size: int = 1024) -> Iterator[pa.RecordBatch]:
        """Every record in order, in Arrow batches that are all full but the last."""
        check_count("batch_size", batch_size)
        return stream.batches(self._source, self._projection(exact=False), int(batch_size))

    def to_arrow(self) -> pa.Table:
        """Every record, in one Arrow table in memory, under the exact schema."""
        return self._access.whole_table()

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self._access.arrow_reader().__arrow_c_stream__(requested_schema)

    def __iter__(self) -> Iterator[Row]:
        """Every record in order, as a dict with its values decoded."""
        return self._access.stream()

    @overload
    def __getitem__(self, key: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, key: slice) -> Dataset: ...
    def __getitem__(self, key: SupportsIndex | slice) -> Row | Dataset:
        """One record as a dict, or a slice as a view. A damaged record raises, even with "skip"."""
        if isinstance(key, slice):
            return self._with(subset.sliced(self._source, range(len(self))[key]))
        if not hasattr(key, "__index__") or getattr(key, "ndim", None):
            raise TypeError(
                f"A Dataset takes a number or a slice, not {type(key).__name__}. "
                "Use select() for columns, and take() for several records."
            )
        return self._access.row(operator.index(key))

    def __getitems__(self, indices: Iterable[int]) -> list[Row]:
        """Several records as dicts, read together. With "skip", damaged ones are left out."""
        return self._access.rows(indices)

    _getitems = __getitems__  # Grain's name for it

    def take(self, indices: Iterable[int]) -> pa.Table:
        """A table of these records, in this order. With "skip", damaged ones are left out."""
        return self._access.table(indices)

    def select(self, columns: Iterable[str]) -> Dataset:
        """A view of these columns; no others are decoded. In TFDS data, "a" stands for "a/*".

        "a/b" keeps the struct column `a` with its field `b` alone, unless a column has that name.
        """
        return self._view(views.selected, arguments.column_names(columns), needs_records=False)

    def rename(self, names: Mapping[str, str]) -> Dataset:
        """A view with new names for some columns, as in `{"old": "new"}`. Decoders follow them."""
        return self._view(views.renamed, arguments.new_names(names), needs_records=False)

    def cast(self, types: Mapping[str, pa.DataType]) -> Dataset:
        """A view with other types for some columns. A value that does not fit is an error."""
        return self._view(views.cast, arguments.new_types(types), needs_records=False)

    def map(
        self,
        function: Callable[[Any], Any],
        *,
        columns: Iterable[str] | None = None,
        schema: pa.Schema | Mapping[str, pa.DataType] | None = None,
        input: Literal["numpy", "arrow"] = "numpy",
        key: str | None = None,
    ) -> Dataset:
        """A view in which what `function` returns for a batch replaces `columns`, by default all.

            ds.map(lambda batch: {"ids": encode(list(batch["text"]))}, columns=["text"])

        Args:
            function: It returns as many rows as it gets, each the same whatever the batch: a dict
                of arrays, lists or `Ragged`, or a RecordBatch. It runs on the reading threads.
            columns: The columns that it gets. The others are kept as they are.
            schema: The types of what it returns. By default the first 256 records decide.
            input: Whether it gets a dict as a feed gives it, or a RecordBatch of stored values.
            key: A name for this version of the function. With one, what a filter or a pack learns
                through it is cached on disk, so change it whenever the function changes.
        """
        outputs = None if schema is None else pa.schema(schema)
        made = arguments.user_function("map", function, columns, input, key)
        return self._view(views.mapped, made, outputs)

    def filter(
        self,
        predicate: pc.Expression | Callable[[Any], Any],
        *,
        columns: Iterable[str] | None = None,
        input: Literal["numpy", "arrow"] = "numpy",
        key: str | None = None,
    ) -> Dataset:
        """A view of the records that match, such as `ds.filter(pc.field("label") == 1)`.

        A function gets batches as in `map`, with its options, and gives a boolean for each record.
        """
        test = arguments.predicate(predicate, columns, input, key)
        return self._view(views.filtered, test, adds_scan=True, needs_records=callable(predicate))

    def random_split(self, fractions: Sequence[float], seed: int = 0) -> list[Dataset]:
        """Views that share out the records at random, by fractions of one or by counts."""
        check_count("seed", seed, least=0)
        sizes = arguments.split_sizes(fractions, len(self))
        return [self._with(s) for s in subset.split_at_random(self._source, sizes, int(seed))]

    def partitions(self, partition_bytes: int = 128 << 20, *, exact: bool = True) -> list[Dataset]:
        """Picklable Datasets of about this many stored bytes, with each record once, in order.

        `exact=False` needs no index: each partition searches for its first record.
        A payload that holds framed records can fool that search; reading them all then raises.
        """
        check_count("partition_bytes", partition_bytes)
        return [self._with(part) for part in self._source.partitions(int(partition_bytes), exact)]

    def pack(
        self,
        columns: str | Iterable[str],
        length: int,
        *,
        bos: float | Mapping[str, float] | None = None,
        eos: float | Mapping[str, float] | None = None,
        pad: float | Mapping[str, float] = 0,
        split: bool = True,
        overlong: Literal["raise", "truncate", "split"] = "raise",
        max_segments: int | None = None,
    ) -> Dataset:
        """Documents of tokens as rows of `length`, with their `segment_ids` and `positions`.

            for batch in ds.pack("tokens", 4096, eos=2).feed(32, shuffle=True): ...

        Args:
            columns: Lists of numbers, equally long in each record. Other columns are left out.
            length: The tokens in a row.
            bos: A token to put before each document; for several columns, a dict by column.
            eos: The same, after each document.
            pad: What fills the rest of a row, for all columns or by column.
            split: True joins the documents and cuts them at the end of each row. False keeps
                them whole, each in the row that it fits best.
            overlong: With `split=False`, what to do with a document that is longer than a row.
            max_segments: With `split=False`, the most documents in a row.
        """
        from recordfeed.source.views.pack.options import PackOptions

        names = arguments.column_names(columns)
        bos, eos, pad = copy.copy(bos), copy.copy(eos), copy.copy(pad)
        options = PackOptions(names, length, bos, eos, pad, split, overlong, max_segments)
        return self._view(views.packed, options, adds_scan=True)

    def steps(
        self,
        length: int = 1,
        *,
        stride: int = 1,
        pad: bool | Literal["start", "end"] = False,
        offsets: Mapping[str, Iterable[int]] | None = None,
        episode: str | None = None,
    ) -> Dataset:
        """A view whose rows are some steps of one episode: by default, `length` consecutive ones.

            ds.steps(offsets={"observation": range(-1, 1), "action": range(8)})

        A record is an RLDS episode, or has its steps in feature lists. A per-episode column that
        is selected comes with each row.

        Args:
            length: The steps in a row.
            stride: How many steps apart the rows are.
            pad: Lets a row's steps reach past an episode's edges. `_mask` marks the real steps.
            offsets: A row for each step, with the steps at these distances from it, by column or
                prefix. `<key>_mask` marks the real ones. Other columns give the step itself.
            episode: For data with one record a step. An episode is then consecutive records with
                one value in this column.
        """
        from recordfeed.source.views.steps.options import StepOptions

        options = StepOptions(length, stride, pad, offsets, episode)
        return self._view(views.steps, options, adds_scan=True)

    def feed(
        self,
        batch_size: int,
        *,
        shuffle: bool | Literal["global"] = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        tail: Literal["keep", "pad", "drop"] | None = None,
        output: Literal["numpy", "torch", "arrow"] = "numpy",
        fill: Mapping[str, Any] | None = None,
        mask: Sequence[str] | None = None,
        pad: Mapping[str, Pad] | None = None,
        transform: Callable[[Any], Any] | None = None,
        random_transform: Callable[[Any, np.random.Generator], Any] | None = None,
        lanes: int | None = None,
        window_bytes: int = 256 << 20,
        prefetch_bytes: int = 512 << 20,
        order: Literal[1, 2] = 1,
        bytes_as: Literal["objects", "ragged"] = "objects",
    ) -> Feed:
        """Batches for training: each record once an epoch across all ranks, and resumable.

            for batch in ds.feed(256, shuffle=True): ...

        Args:
            batch_size: Records in a batch, on each rank.
            shuffle: True mixes within windows drawn from all over the data, in large reads.
                "global" is one permutation of all records, read by random access.
            seed: With the epoch, decides the order. It must be the same on every rank.
            rank: This process's number among those that share the data, from 0.
            world_size: How many those are. By default both are looked up whenever a loop starts:
                in `torch.distributed`, JAX, or the RANK and WORLD_SIZE variables.
            group: The data-parallel PyTorch process group, to take both from.
            tail: The last step is short ("keep", the default for one rank), filled with repeats
                that `_valid` marks false ("pad", the default for several), or left out ("drop").
            output: A dict of NumPy arrays or of tensors, or an Arrow batch.
            fill: The value that stands for a null, by column.
            mask: Columns that get a `<name>_mask`, true where present; nulls become zero.
            pad: Variable lists to make dense, each with a `<name>_length`.
            transform: A function of each batch, run on the threads.
            random_transform: The same, also given a generator seeded by the batch's position.
            lanes: Into how many parts the data is cut. The default is the world size, or
                the lanes of a loaded state.
            window_bytes: How much is shuffled at once. A lane holds about two windows.
            prefetch_bytes: The threads start no batch while this much waits for the loop.
            order: The version of the shuffle. 2 draws each window from no more Parquet row groups
                than can stay open, so that none is read twice.
            bytes_as: "ragged" gives bytes and text that have no decoder as an `rf.Ragged` of
                uint8, which is faster than a Python object for each value. A null is then empty.
        """
        given = locals()
        options = FeedOptions(**{name: given[name] for name in FeedOptions.__dataclass_fields__})
        return feed_of(partial(self._feed, options), [self], options)

    def prepare(self, *, group: Any = None, save: str | os.PathLike[str] | None = None) -> Dataset:
        """Do every scan that this view needs before its first batch, and return the same Dataset.

        A scan is a pass over the data that counts records, tries a filter or measures documents.
        With several ranks, all must call it. They share the work out, and each gets all results.

            feed = ds.pack("tokens", 4096).prepare().feed(32, shuffle=True)

        Args:
            group: The PyTorch process group that has this view. The default is the whole job.
            save: Where to store the results. Opened with that as `index=`, this view scans nothing.
        """
        prepare(self, group, None if save is None else os.fspath(save))
        return self

    def _feed(self, options: FeedOptions) -> Feed:
        source, projection, columns, decoders = self._for_feed(options.output)
        data = SingleSource(source, projection, options)
        return Feed(data, projection.schema, columns, decoders, options)

    def __repr__(self) -> str:
        # Grain compares this across runs, so it must not depend on what happens to be cached.
        columns = "" if self._columns is None else f", columns {list(self._columns)}"
        return f"<recordfeed.Dataset: {self._source.describe()}{columns}>"

    def _repr_html_(self) -> str:
        return as_html(repr(self), self.schema, self._decoders)

    def _for_feed(
        self, output: str
    ) -> tuple[Source, Projection, Sequence[str], Mapping[str, Decoder]]:
        """What to read, the columns to hand out, and their decoders."""
        projection = self._access.projection(exact=True, decoded=output != "arrow")
        return self._source, projection, self._access.names(projection), self._decoders

    def _projection(self, exact: bool) -> Projection:
        return self._access.projection(exact)

    def _raw(self) -> Dataset:
        return Dataset(self._source.hints.raw())

    def _view(
        self,
        parts: Callable[..., views.Parts],
        *given: Any,
        adds_scan: bool = False,
        needs_records: bool = True,
    ) -> Dataset:
        def make() -> Dataset:
            return Dataset(*parts(self._access, *given))

        waits = self._waits(needs_records)
        return Dataset._deferred(make, _origin=(self, adds_scan)) if waits else make()

    def _with(self, source: Source) -> Dataset:
        return Dataset(source, self._columns, self._decoders)
