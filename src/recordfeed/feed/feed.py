"""`Feed`: batches for training."""

from __future__ import annotations

import copy
import html
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from recordfeed.collate.batches import VALID, Collator
from recordfeed.collate.specs import Spec
from recordfeed.core.meter import Meter
from recordfeed.decoders.base import Decoder
from recordfeed.feed.assembler import Assembler
from recordfeed.feed.base import BaseFeed, Batches, refuse_dataloader_worker
from recordfeed.feed.feedable import Feedable
from recordfeed.feed.finisher import Finisher
from recordfeed.feed.keyed import KEYS_FIELD
from recordfeed.feed.options import FeedOptions
from recordfeed.source.views.nulls import column_with_null

__all__ = ["Feed"]


class Feed(BaseFeed):
    """Batches for one rank of a training run; made by `Dataset.feed` or `mix(...).feed`.

    Iterating runs one epoch, from its start or from a loaded position. After its last batch, the
    next loop runs the next epoch; a loop that is left earlier does not move the feed on.

        feed = ds.feed(256, shuffle=True)
        for batch in feed.repeat(until_epoch=3):
            train(batch)
            checkpoint(feed.state_dict())
    """

    __module__ = "recordfeed"

    def __init__(
        self,
        feedable: Feedable,
        schema: pa.Schema,
        columns: Sequence[str],
        decoders: Mapping[str, Decoder],
        options: FeedOptions,
    ) -> None:
        sources = [member.source for member in feedable.members]
        self._files = [file for source in sources for file in source.files]
        nested = any(each.nested for each in sources)
        collator = Collator(schema, columns, decoders, options, nested)
        for each in sources:
            collator.refuse_nulls(partial(column_with_null, each))
        self._columns = tuple(columns)
        meter = Meter()
        schema = schema.append(KEYS_FIELD) if collator.is_random else schema
        assembler = Assembler(feedable, schema, meter, decoders if collator.decodes else {})
        super().__init__(assembler, Finisher(collator, options, meter, assembler.skips_undecodable))
        schedule = self._remaining()
        assembler.marks_valid(schedule.tail)  # raises now if the name is taken
        self._warn_of_costs(schedule)

    def __copy__(self) -> Feed:
        """A feed that stands where this one does, and moves on its own."""
        self._make()
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _position=copy.deepcopy(self._position))
        twin._assembler = copy.copy(self._assembler)
        return twin

    def __getitem__(self, index: object) -> NoReturn:
        # PyTorch's DataLoader takes any object with a length for a map-style dataset.
        refuse_dataloader_worker()
        raise TypeError(
            "A Feed cannot be indexed. Iterate it, or, for worker processes, pass it to "
            "recordfeed.integrations.torch.DataLoader."
        )

    def __repr__(self) -> str:
        return f"<Feed: {'; '.join(f'{name} {text}' for name, text in self._facts().items())}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{name}</th><td style="text-align: left">{html.escape(text)}</td></tr>'
            for name, text in self._facts().items()
        )
        return f"<table><caption>recordfeed.Feed</caption>{rows}</table>"

    def _specs(self) -> tuple[dict[str, Any], int | None]:
        """The form of a batch before any transform, and its rows if all have as many."""
        specs = self._finisher.collator.specs()
        tail = self._options.tail_for(self._ranks.rely().world_size)
        if self._assembler.marks_valid(tail):
            specs[VALID] = Spec(np.dtype(bool), (None,))
        return specs, None if tail == "keep" else self._options.batch_size

    def _first_batch(self) -> Any:
        """The first batch, if there is one, from a twin: this feed does not move."""
        twin = BaseFeed(self._assembler, self._finisher)
        twin._told = self._told
        return next(iter(twin), None)

    def _to_store(self) -> Batches:
        """An epoch for `rf.write`; see `Finisher.to_store`."""
        return self._iterate(lambda epoch: epoch.run(self._finisher.to_store), quiet=True)

    def _facts(self) -> dict[str, str]:
        options, rank, (epoch, position, _) = self._options, self._ranks.guess(), self._progress()
        form = f"{options.output}, {self._remaining().tail}"
        more = f" and {len(self._columns) - 8} more" if len(self._columns) > 8 else ""
        return {
            "epoch": f"{epoch} at {position:,} of {self._feedable.total:,} records",
            "steps": f"{self._length(rank):,} of {options.batch_size:,} ({form})",
            "rank": str(rank),
            "shuffle": f"{options.shuffle} with seed {options.seed}" if options.shuffle else "off",
            "columns": ", ".join(self._columns[:8]) + more,
        }
