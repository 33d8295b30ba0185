"""Warnings, from the layout alone, that a rank will hold or read too much, or mix too little."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from recordfeed.core.progress import size_text
from recordfeed.feed import rereads
from recordfeed.feed.feedable import SingleSource
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.schedule import Schedule
from recordfeed.source.budget import OPEN_BYTES

_TRIFLE_BYTES = 256 << 20  # no warning is worth less
# With n equal spans read side by side, position and record number correlate at about 1 / n.
_SPANS_TO_MIX_WELL = 15
_TRIFLE_WINDOW_BYTES = 32 << 20
_AS_TFRECORD = 'rewrite the data as TFRecord with "recordfeed convert".'


def overruns(
    members: Sequence[SingleSource], schedule: Schedule, options: FeedOptions
) -> Iterator[str]:
    if options.shuffle is True:
        for member in members:
            yield from _poor_mix(member, schedule.lanes)
    yield from _open_groups(members, schedule, options)
    if options.shuffle != "global":
        yield from _many_lanes(members, schedule)
        yield from _kept_windows(members, options)
        for member in members:
            yield from _shared_spans(member, schedule)
        yield from rereads.side_by_side(members, schedule)
    else:
        for member in members:
            yield from rereads.at_random(member, schedule.world_size)


def _poor_mix(member: SingleSource, lanes: int) -> Iterator[str]:
    if member.nbytes <= lanes * member.window_bytes:
        return
    layout = member.source.layout()
    shares = layout.nbytes[~layout.seekable & (layout.counts > 1)] / member.nbytes
    if (shares**2).sum() * _SPANS_TO_MIX_WELL > 1:
        yield (
            f"{member.source.files[0].path}: the shuffle will mix poorly, because "
            f"{shares.max():.0%} of the data lies in one span that can only be read forward (a "
            'gzip or zlib stream, or a row group). Rewrite it with "recordfeed convert" to any '
            'codec but zlib, raise window_bytes, or use shuffle="global".'
        )


def _open_groups(
    members: Sequence[SingleSource], schedule: Schedule, options: FeedOptions
) -> Iterator[str]:
    def need(order: int | None = None, shrink: int = 1) -> int:
        each = (m.tracks(schedule.lanes, order, shrink) * m.cursor_bytes for m in members)
        return schedule.lanes_read * sum(each)

    limit = OPEN_BYTES
    if (needed := need()) <= limit:
        return
    # A row group that cannot stay open is read again for each window that draws on it.
    windows = max(m.tracks(schedule.lanes) * _typical(m) / m.window_bytes for m in members)
    times = 1 + (1 - limit / needed) * (windows - 1)
    least = schedule.lanes_read * sum(member.cursor_bytes for member in members)
    if least > limit:
        effect = f"It will hold {size_text(least)} or more"
        remedy = f"Select fewer columns, or {_AS_TFRECORD}"
    elif times > 2:
        # With windows of nothing, each source has one track, which fits.
        shrink = next(1 << n for n in range(64) if need(2, 1 << n) <= limit)
        window = f", window_bytes={options.window_bytes // shrink}" if shrink > 1 else ""
        effect = f"It will read the data up to {times:.0f} times an epoch"
        remedy = (
            f"Pass order=2{window} to draw on fewer at once. That changes the order, so it cannot "
            "resume an earlier state."
        )
    else:
        return
    path = max(members, key=lambda m: m.open_bytes(schedule.lanes)).source.files[0].path
    yield (
        f"{path}: the row groups that this feed reads side by side need {size_text(needed)} to "
        f"stay open, and its budget for them is {size_text(limit)}. {effect}. {remedy}"
    )


def _many_lanes(members: Sequence[SingleSource], schedule: Schedule) -> Iterator[str]:
    lanes, read = schedule.lanes, schedule.lanes_read
    each = sum(min(2 * m.window_bytes, m.nbytes // lanes) for m in members if not m.fits_window)
    if lanes > schedule.world_size and (read - 1) * each > _TRIFLE_BYTES:
        yield (
            f"This rank reads {read} of {lanes} lanes and holds windows for each, "
            f"{size_text(read * each)} in all. {_one_lane_each(schedule)}"
        )


def _kept_windows(members: Sequence[SingleSource], options: FeedOptions) -> Iterator[str]:
    """A named source keeps the window that it first had, whichever others have joined since."""
    total = sum(min(member.window_bytes, member.nbytes) for member in members)
    if total - options.window_bytes > _TRIFLE_WINDOW_BYTES:
        yield (
            f"The windows of this mix add up to {size_text(total)}, and window_bytes is "
            f"{size_text(options.window_bytes)}, because a source keeps its first window when a "
            "state is loaded. If that is too much memory, give the sources new names and pass "
            "reweight=True. Each then starts a new cycle."
        )


def _shared_spans(member: SingleSource, schedule: Schedule) -> Iterator[str]:
    """A rank cannot skip the other ranks' records inside a forward-only span."""
    layout, world_size = member.source.layout(), schedule.world_size
    if world_size == 1 or not (longest := layout.nbytes[~layout.seekable].max(initial=0)):
        return
    share, in_lanes = member.nbytes // world_size, member.nbytes // schedule.lanes
    read = min(max(in_lanes, share) + int(longest), member.nbytes)
    excess = read - 2 * share
    if excess > _TRIFLE_BYTES or (excess > rereads.TRIFLE_BYTES and rereads.is_compressed(member)):
        remedy = 'Rewrite it in short spans with "recordfeed convert", to any codec but zlib.'
        yield (
            f"{member.source.files[0].path}: a rank may read {size_text(read)} for its share of "
            f"{size_text(share)}, because ranks share spans that can only be read forward (gzip "
            "or zlib streams, or row groups). "
            f"{remedy if longest > in_lanes - share else _one_lane_each(schedule)}"
        )


def _one_lane_each(schedule: Schedule) -> str:
    return (
        f"Pass lanes={schedule.world_size}. A resumed feed changes over at its next epoch; to "
        f"avoid the cost until then, resume on {schedule.lanes} ranks."
    )


def _typical(member: SingleSource) -> float:
    """The size of the strand in which a typical byte lies."""
    sizes = member.strands.nbytes.astype(float)
    return float(sizes @ sizes) / max(member.nbytes, 1)
