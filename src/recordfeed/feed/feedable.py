"""What a feed reads: a source joined to its order, with the memory that its readers may hold."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.keys import derive_key, digest
from recordfeed.core.lazy import lazy
from recordfeed.core.meter import Meter
from recordfeed.core.progress import size_text
from recordfeed.core.warn import warn
from recordfeed.decoders.keys import record_keys
from recordfeed.feed.keyed import Keyed
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.order import Order, cut_strands, most_tracks
from recordfeed.feed.readers import EpochPlan, EpochReader, GlobalReader, WindowReader
from recordfeed.feed.windows import LaneReader
from recordfeed.source.block import Block, Reader, ReaderOf
from recordfeed.source.budget import ALONE, OPEN_BYTES, Budget, Scale
from recordfeed.source.protocol import Layout, Projection, Source
from recordfeed.storage.codecs import CODECS, Codec, codec_for_head
from recordfeed.storage.files import costs_of

# A window may weigh half as much again as planned, and all windows together this much more.
_OVERWEIGHT_BYTES = 32 << 20
TRIFLE_BYTES = 256 << 20  # to read or hold in excess: no warning is worth less


class Feedable(Protocol):
    """What a feed reads: one source, or a mix of several.

    Attributes:
        total: The positions in an epoch.
        record_bytes: The size of the record in which a typical byte lies.
    """

    total: int
    record_bytes: float

    @property
    def members(self) -> list[SingleSource]: ...

    def fingerprint(self) -> str: ...

    def released_fingerprints(self) -> Iterable[str]:
        """Those that the first release may have saved for this order, the likeliest first."""

    def open(self, plan: EpochPlan) -> EpochReader: ...

    def passed(self, epoch: int) -> int:
        """The positions that this epoch had passed before a reweighting began it again at 0."""


class SingleSource:
    """One source, each record once an epoch."""

    def __init__(self, source: Source, projection: Projection, options: FeedOptions) -> None:
        self.source = source
        self._projection = projection
        self._options = options
        self.window_bytes = options.window_bytes
        if not options.shuffle:  # a window is then only a unit of I/O
            self.window_bytes = min(options.window_bytes, costs_of(source.files).load_bytes)
        self.strands = strands = cut_strands(source.layout(), self.window_bytes)
        self.total = source.layout().total
        self.nbytes = int(strands.nbytes.sum())
        self.fits_window = self.nbytes <= options.window_bytes
        weighted = (strands.nbytes / strands.counts * strands.nbytes).sum()
        self.record_bytes = float(weighted / self.nbytes) if self.total else 1.0
        self._was_overweight = False

    @property
    def members(self) -> list[SingleSource]:
        return [self]

    @property
    def path(self) -> str:
        """What a warning calls it."""
        return self.source.files[0].path

    def fingerprint(self) -> str:
        return self._fingerprint

    def released_fingerprints(self) -> Iterable[str]:
        layout = self.source.layout()
        grains = (layout.rounded_grain, layout.grain - 1, layout.grain + 1) if layout.grain else ()
        near = (replace(layout, grain=grain) for grain in grains)
        same = (n for n in near if cut_strands(n, self.window_bytes).runs == self.strands.runs)
        return list(dict.fromkeys([*map(self._digest, same), self.fingerprint()]))

    @lazy
    def _fingerprint(self) -> str:
        return self._digest(self.source.layout())

    def _digest(self, layout: Layout) -> str:
        windowed = self._options.shuffle is True
        spans = (layout.counts, layout.nbytes, layout.seekable, layout.grain) if windowed else ()
        return digest(self.source.fingerprint(), self.total, *spans)

    def passed(self, epoch: int) -> int:
        return 0

    def key(self, epoch: int) -> int | None:
        return derive_key("order", self._options.seed, epoch) if self._options.shuffle else None

    @lazy
    def cursor_bytes(self) -> int:
        return self.source.cursor_bytes(self._projection.schema)

    @lazy
    def compression_ratio(self) -> float | None:
        return self.source.compression_ratio()

    @lazy
    def codec(self) -> Codec | None:
        """The first file's, if it is compressed as a whole. Ask last: it may cost a request."""
        source = self.source
        return None if source.columnar else CODECS.get(codec_for_head(source.files[0].head()))

    @lazy
    def _all_cursor_bytes(self) -> int:
        return self.source.cursor_bytes(None)  # the order does not depend on the chosen columns

    def tracks(self, lanes: int, order: int | None = None, shrink: int = 1) -> int:
        """About how many spans a lane has open; or would, in that order with smaller windows."""
        strands, window_bytes = self.strands, self.window_bytes // shrink
        is_windowed = self._options.shuffle is True and self.nbytes > lanes * window_bytes
        if not is_windowed or strands.are_short(window_bytes):
            return 1
        in_lane = -(-len(strands) // lanes) + (lanes > 1)
        return min(strands.runs, in_lane, self._most_tracks(order, window_bytes))

    def _most_tracks(self, order: int | None, window_bytes: int) -> int:
        order = order or self._options.order
        return most_tracks(window_bytes, 0 if order == 1 else self._all_cursor_bytes)

    def open_bytes(self, lanes: int) -> int:
        """What one lane needs for its open spans. Never zero, so that it can be a share."""
        return self.tracks(lanes) * self.cursor_bytes or 1

    def budget(self, plan: EpochPlan, spans: int = 1) -> Budget:
        return Budget(spans, OPEN_BYTES * self.open_bytes(plan.lanes) // plan.open_bytes)

    def scale(self, plan: EpochPlan, can_split: bool) -> Scale:
        window_bytes = self._options.window_bytes
        if self.source.layout().seekable.all():  # then a smaller load costs no second read
            window_bytes = min(window_bytes, 2 * self.window_bytes)
        planned = max(window_bytes, self.record_bytes)
        if self._options.shuffle and not can_split:  # `overruns` has told of this much
            planned *= self.compression_ratio or 1
        limit = int(1.5 * planned) + _OVERWEIGHT_BYTES // plan.readers
        tell = None if can_split else partial(self._warn_overweight, limit)
        return Scale(limit, tell, partial(self._warn_reread, self.nbytes // plan.lanes))

    def _warn_overweight(self, limit: int) -> None:
        self._warn_of_sizes(
            f"a window planned at {size_text(self._options.window_bytes)} is about to take more "
            f"than {size_text(limit)}. To stay within window_bytes"
        )

    def _warn_reread(self, share: int, failures: int) -> None:
        """A load that is given up begins its row group again. No footer foretells that."""
        read = share + failures * int(self.source.layout().nbytes.max())
        if self.source.columnar and read - 2 * share > TRIFLE_BYTES:
            self._warn_of_sizes(
                f"row groups are being begun again, and a lane may read {size_text(read)} or more "
                f"for its share of {size_text(share)}. To read each record once"
            )

    def _warn_of_sizes(self, effect: str) -> None:
        if not self._was_overweight:
            self._was_overweight = True
            warn(
                f"{self.path}: some records are far larger than the mean, so "
                f"{effect}, store this data set as uncompressed TFRecord with "
                'rf.write(ds, "NAME.tfrecord"), and feed that.'
            )

    def load_all(self, plan: EpochPlan) -> Block:
        scale = self.scale(plan, can_split=False)
        reader = self.reader(plan.meter, budget=self.budget(plan)._replace(weigh=scale.weigh))
        return scale.fitted(lambda count: reader.load(np.arange(count)), self.total)

    def reader(self, meter: Meter, random: bool = False, budget: Budget = ALONE) -> Reader:
        reader = meter.run(self.source.reader, self._projection, random, budget)

        def load(records: Ints) -> Block:
            started = time.perf_counter()
            block = meter.run(reader.load, records)
            meter.add("read", time.perf_counter() - started)
            return block

        return ReaderOf(load)

    def keyed(self, block: Block, records: Ints, epoch: int) -> Block:
        """The block of these records, with their random keys."""
        return Keyed(block, record_keys(records, self._options.seed, epoch))

    def _epoch_reader(self, plan: EpochPlan, budget: Budget, random: bool = False) -> Reader:
        reader = self.reader(plan.meter, random, budget)
        if not plan.keyed:
            return reader
        return ReaderOf(lambda records: self.keyed(reader.load(records), records, plan.epoch))

    def open(self, plan: EpochPlan) -> EpochReader:
        key = self.key(plan.epoch)
        if key is not None and self._options.shuffle == "global":
            reader = self._epoch_reader(plan, self.budget(plan), random=True)
            return GlobalReader(self.source, reader, self.total, key)
        tracks = self._most_tracks(None, self.window_bytes)
        order = Order(self.strands, plan.lanes, self.window_bytes, key, tracks)
        # Each part of a shuffled window would read its forward-only spans from their start.
        can_split = key is None or bool(self.source.layout().seekable.all())

        def open_lane(lane: int) -> LaneReader:
            lanes, windows, scale = order.lanes, order.lane(lane), self.scale(plan, can_split)
            budget = self.budget(plan, windows.tracks)._replace(weigh=scale.weigh)
            return LaneReader(
                windows,
                self._epoch_reader(plan, budget),
                scale,
                lambda start, stop: plan.needs(range(start * lanes + lane, stop * lanes, lanes)),
                plan.in_flight if key else 0,
            )

        return WindowReader(self.source, order.lanes, open_lane, plan.weigh)
