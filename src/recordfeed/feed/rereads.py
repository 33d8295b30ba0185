"""Saying beforehand when an epoch will read compressed streams far more than once."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from recordfeed.core.arrays import Ints
from recordfeed.core.errors import DataWarning
from recordfeed.core.progress import size_text
from recordfeed.feed.options import FeedOptions
from recordfeed.source.protocol import Source
from recordfeed.storage import cursors
from recordfeed.storage.cache import DEFAULT_BYTES
from recordfeed.storage.codecs import codec_for_head

# Shorter streams are read again in a few milliseconds.
_LONG = 1 << 20
_TRACKS = 256  # the most streams that a lane reads side by side
_CONVERT = 'Rewrite the data with "recordfeed convert", which writes gzip in short members'


def warn_of_rereads(
    sources: Sequence[Source], options: FeedOptions, lanes: int, world_size: int
) -> None:
    """A source is looked at only if its layout shows a risk, since that may cost a request."""
    streams = [(source, _streams(source)) for source in sources]
    if options.shuffle == "global":
        risks = [(source, _at_random(source, sizes, world_size)) for source, sizes in streams]
    else:
        risks = [(source, _entered_late(source, sizes, lanes)) for source, sizes in streams]
        if options.shuffle:
            largest = max(streams, key=lambda pair: len(pair[1]))[0]
            sizes = [sizes[sizes > _LONG] for _, sizes in streams]
            risks.append((largest, _too_many(largest, sizes, -(-lanes // world_size), world_size)))
    for source, risk in risks:
        if risk and not source.columnar and codec_for_head(source.files[0].head()) != "none":
            warnings.warn(f"{source.files[0].path}: {risk}", DataWarning, stacklevel=4)
            return


def _streams(source: Source) -> Ints:
    layout = source.layout()
    return layout.nbytes[~layout.seekable & (layout.counts > 1)]


def _cache_bytes(source: Source) -> int:
    return source.options.cache_bytes or DEFAULT_BYTES


def _entered_late(source: Source, sizes: Ints, lanes: int) -> str:
    total = int(source.layout().nbytes.sum())
    share = total // lanes
    detour = min(int(sizes.max(initial=0)), total - share)
    if detour <= max(share + 1, _LONG):
        return ""
    return (
        f"lanes begin in the middle of a compressed stream, so one may read {size_text(detour)} "
        f"to reach its {size_text(share)}: {1 + detour / max(share, 1):.1f} times its share. "
        f"{_CONVERT}."
    )


def _at_random(source: Source, sizes: Ints, world_size: int) -> str:
    total = int(sizes.sum())
    if total > _cache_bytes(source):
        times = np.square(sizes, dtype=float).sum() / 2 / total / (total / source.layout().total)
        return (
            f'shuffle="global" cannot unpack {size_text(total)} of compressed records into the '
            f"cache, and would read them about {max(times, 1):,.0f} times. Use shuffle=True, or "
            "open with a larger cache_bytes=."
        )
    if world_size > 2 and total > world_size * _LONG:
        return (
            f'shuffle="global" unpacks all {size_text(total)} of compressed records into each '
            f"machine's cache, which is {world_size} times a rank's share. Use shuffle=True, or "
            'write the data uncompressed with "recordfeed convert".'
        )
    return ""


def _too_many(source: Source, streams: list[Ints], lanes: int, world_size: int) -> str:
    """Streams that get no cursor are read from the cache, if it has room."""
    counts = [min(len(sizes) // world_size, _TRACKS * lanes) for sizes in streams]
    most = cursors.ALLOWANCE // cursors.CURSOR_BYTES
    if sum(counts) <= most:
        return ""
    nbytes = int(sum(n * sizes.mean() for n, sizes in zip(counts, streams, strict=True) if n))
    if nbytes <= _cache_bytes(source):
        return ""
    return (
        f"this feed reads {sum(counts):,} compressed streams side by side, and can keep its place "
        f"in about {most:,}. Their {size_text(nbytes)} do not fit the cache, so each window would "
        f"inflate them from their starts. {_CONVERT}, or open with a larger cache_bytes=."
    )
