"""Warnings, before an epoch, that a rank will hold or read too much, or mix too little."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from recordfeed.core.progress import size_text
from recordfeed.feed.feedable import TRIFLE_BYTES, SingleSource
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.schedule import Schedule
from recordfeed.source.budget import OPEN_BYTES
from recordfeed.storage import cursors
from recordfeed.storage.cache import DEFAULT_BYTES
from recordfeed.storage.codecs import CODECS

_INFLATED_TRIFLE_BYTES = 4 << 20  # bytes that must be inflated are slower, and worth more
_TRIFLE_WINDOW_BYTES = 32 << 20
# To find the break, to tell records from copies, and to look for a next member.
_DAMAGED_READS = 7
# With n equal spans read side by side, position and record number correlate at about 1 / n.
_SPANS_TO_MIX_WELL = 15

_SHORT_SPANS = 'Rewrite the data in short spans with "recordfeed convert", to any codec but zlib.'
_NEW_ORDER = "That changes the order, so it cannot resume an earlier state."
_AS_A_WHOLE = "data that fits one window is shuffled as a whole, on every rank."
_DECOMPRESS = "Decompress the shards, and give them the names that TFDS gave them."
_INDEXED_FIRST = (
    "The shards must then be indexed and unpacked, so the first epoch reads them about 3 times."
)


def overruns(
    members: Sequence[SingleSource], schedule: Schedule, options: FeedOptions
) -> Iterator[str]:
    if options.shuffle is True:
        for member in members:
            yield from _poor_mix(member, schedule.lanes)
    yield from _open_groups(members, schedule, options)
    if options.shuffle == "global":
        for member in members:
            yield from _at_random(member, schedule.world_size)
            yield from _small_at_random(member, schedule.world_size)
        return
    yield from _many_lanes(members, schedule)
    yield from _kept_windows(members, options)
    # One small source in a mix is no reason to shrink the windows of all.
    is_whole = options.shuffle is True and all(member.fits_window for member in members)
    for member in members:
        yield from _shared_spans(member, schedule, options, is_whole)
        yield from _shared_lanes(member, schedule, options, is_whole, len(members) > 1)
        yield from _lanes_in_one_shard(member, schedule)
        yield from _lanes_in_one_group(member, schedule)
        yield from _damaged_shards(member, schedule)
        if options.shuffle:  # any other window is read in parts if it is too large
            yield from _inflated_windows(member, schedule)
    yield from _many_streams(members, schedule)


def _poor_mix(member: SingleSource, lanes: int) -> Iterator[str]:
    if member.nbytes <= lanes * member.window_bytes:
        return
    layout = member.source.layout()
    shares = layout.nbytes[~layout.seekable & (layout.counts > 1)] / member.nbytes
    if (shares**2).sum() * _SPANS_TO_MIX_WELL > 1:
        yield (
            f"{member.path}: the shuffle will mix poorly, because "
            f"{shares.max():.0%} of the data lies in one span that can only be read forward (a "
            'compressed stream, or a row group). Rewrite it with "recordfeed convert" to any '
            'codec but zlib, raise window_bytes, or use shuffle="global".'
        )


def _open_groups(
    members: Sequence[SingleSource], schedule: Schedule, options: FeedOptions
) -> Iterator[str]:
    def need(order: int | None = None, shrink: int = 1) -> int:
        each = (m.tracks(schedule.lanes, order, shrink) * m.cursor_bytes for m in members)
        return schedule.lanes_read * sum(each)

    if (needed := need()) <= OPEN_BYTES:
        return
    least = schedule.lanes_read * sum(member.cursor_bytes for member in members)
    # A row group that cannot stay open is read again for each window that draws on it.
    windows = max(m.tracks(schedule.lanes) * _typical(m) / m.window_bytes for m in members)
    times = 1 + (1 - max(OPEN_BYTES, least) / needed) * (windows - 1)
    if least > OPEN_BYTES:
        effect = f"It will hold {size_text(least)} or more"
        effect += f", and read the data up to {times:.0f} times an epoch" if times > 2 else ""
        remedy = 'Select fewer columns, or rewrite the data as TFRecord with "recordfeed convert".'
    elif times > 2:
        # With windows of nothing, each source has one track, which fits.
        shrink = next(1 << n for n in range(64) if need(2, 1 << n) <= OPEN_BYTES)
        window = f", window_bytes={options.window_bytes // shrink}" if shrink > 1 else ""
        effect = f"It will read the data up to {times:.0f} times an epoch"
        remedy = f"Pass order=2{window} to draw on fewer at once. {_NEW_ORDER}"
    else:
        return
    path = max(members, key=lambda m: m.open_bytes(schedule.lanes)).path
    yield (
        f"{path}: the row groups that this feed reads side by side need {size_text(needed)} to "
        f"stay open, and its budget for them is {size_text(OPEN_BYTES)}. {effect}. {remedy}"
    )


def _many_lanes(members: Sequence[SingleSource], schedule: Schedule) -> Iterator[str]:
    lanes, read = schedule.lanes, schedule.lanes_read
    each = sum(min(2 * m.window_bytes, m.nbytes // lanes) for m in members if not m.fits_window)
    if lanes > schedule.world_size and (read - 1) * each > TRIFLE_BYTES:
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


def _shared_spans(
    member: SingleSource, schedule: Schedule, options: FeedOptions, is_whole: bool
) -> Iterator[str]:
    """A rank cannot skip the records before or between its own inside a forward-only span."""
    layout, world_size = member.source.layout(), schedule.world_size
    is_forward = ~layout.seekable & (layout.counts > 0)
    longest = int(layout.nbytes[is_forward].max(initial=0))
    lead = member.source.lead_bytes(layout.bounds[:-1][is_forward])
    share, in_lanes = member.nbytes // world_size, _in_lanes(member, schedule)
    read = member.nbytes if is_whole else min(in_lanes + longest, member.nbytes)
    excess = read + lead - 2 * share
    is_large = longest > 0 and excess > TRIFLE_BYTES
    if not (is_large or (excess > _INFLATED_TRIFLE_BYTES and member.codec)):
        return
    spans = "that can only be read forward (compressed streams, row groups, or TFDS shards)"
    if lead > read - share:
        cause = f"the chosen records begin deep in spans {spans}. {_SHORT_SPANS}"
    elif is_whole:
        verb = f"{_SHORT_SPANS} Then pass" if longest > share else "Pass"
        cause = f"{_AS_A_WHOLE} {verb} {_window_of(share, member, options)}"
    else:
        remedy = _SHORT_SPANS if longest > in_lanes - share else _one_lane_each(schedule)
        cause = f"ranks share spans {spans}. {remedy}"
    yield _too_much(member, read + lead, share, cause)


def _shared_lanes(
    member: SingleSource, schedule: Schedule, options: FeedOptions, is_whole: bool, is_mix: bool
) -> Iterator[str]:
    """A rank that takes some of a lane's records reads those around them; in a mix, all."""
    share = member.nbytes // schedule.world_size
    in_lanes = member.nbytes if is_whole else _in_lanes(member, schedule)
    if in_lanes - 2 * share <= TRIFLE_BYTES or not member.source.layout().seekable.all():
        return
    reads = member.total // schedule.world_size // (1 if options.shuffle else schedule.batch_size)
    read = in_lanes if is_mix else min(share + reads * member.source.slack_bytes(), in_lanes)
    if read - 2 * share > TRIFLE_BYTES:
        if is_whole:
            cause = f"{_AS_A_WHOLE} Pass {_window_of(share, member, options)}"
        else:
            cause = f"ranks share lanes. {_one_lane_each(schedule)}"
        yield _too_much(member, read, share, cause)


def _lanes_in_one_shard(member: SingleSource, schedule: Schedule) -> Iterator[str]:
    """Up to three lanes that begin in a shard inflate it twice, between them."""
    in_lanes = max(member.nbytes // schedule.lanes, 1)
    lanes = min(schedule.lanes_read, round(_typical(member) / in_lanes))
    if lanes > 3 and lanes * in_lanes > _INFLATED_TRIFLE_BYTES and _lacks_index(member):
        yield (
            f"{member.path}: about {lanes} of this rank's lanes begin in each "
            f"compressed shard. {_INDEXED_FIRST} {_one_lane_each(schedule)}"
        )


def _lanes_in_one_group(member: SingleSource, schedule: Schedule) -> Iterator[str]:
    """A lane reads its first row group from the start, which is half of it on average."""
    if schedule.lanes <= schedule.world_size or not member.source.columnar:
        return
    share = member.nbytes // schedule.world_size
    read = _in_lanes(member, schedule) + int(schedule.lanes_read * _typical(member) / 2)
    if read - 2 * share > TRIFLE_BYTES:
        cause = f"several lanes begin in each row group. {_one_lane_each(schedule)}"
        yield _too_much(member, read, share, cause)


def _damaged_shards(member: SingleSource, schedule: Schedule) -> Iterator[str]:
    """With no index, damage is not known until a read has met it."""
    source, share = member.source, member.nbytes // schedule.world_size
    paths = source.damage.paths
    sizes = [file.size for file in source.files if file.path in paths] if paths else []
    entries = -(-max(sizes, default=0) * schedule.lanes // max(member.nbytes, 1))
    passed = min(sum(sizes), share + max(sizes, default=0)) * min(entries, schedule.lanes_read)
    read = share + (_DAMAGED_READS - 1) * passed
    if read - 2 * share > _INFLATED_TRIFLE_BYTES and _lacks_index(member):
        cause = (
            f"each lane reads a damaged compressed shard up to {_DAMAGED_READS} times. Store the "
            'sound records with rf.write(ds, "NAME.tfrecord"), and feed that.'
        )
        yield _too_much(member, read, share, cause)


def _inflated_windows(member: SingleSource, schedule: Schedule) -> Iterator[str]:
    stored = member.nbytes if member.fits_window else member.nbytes // schedule.lanes
    held = int(min(stored, member.window_bytes) * (member.compression_ratio or 1))
    if held > 1.5 * member.window_bytes + _INFLATED_TRIFLE_BYTES:
        yield (
            f"{member.path}: a window of {size_text(member.window_bytes)} will "
            f"hold about {size_text(held)}, because windows over these compressed shards count "
            f"stored bytes. {_DECOMPRESS}"
        )


def _many_streams(members: Sequence[SingleSource], schedule: Schedule) -> Iterator[str]:
    """Streams that can keep no cursor are read from the cache, if that has room."""
    forward = (m for m in members if m.total and not m.source.layout().seekable.all())
    counts = {m: schedule.lanes_read * m.tracks(schedule.lanes) for m in forward}
    if sum(counts.values()) * max(c.cursor_bytes for c in CODECS.values()) <= cursors.ALLOWANCE:
        return
    needed = sum(n * m.codec.cursor_bytes for m, n in counts.items() if m.codec)
    if needed <= cursors.ALLOWANCE:
        return
    counts = {member: count for member, count in counts.items() if member.codec}
    count = sum(counts.values())
    nbytes = int(
        sum(n * m.nbytes / len(m.strands) * (m.compression_ratio or 1) for m, n in counts.items())
    )
    cause = (
        f"this feed reads {count:,} compressed streams side by side, and can keep its place in "
        f"about {count * cursors.ALLOWANCE // needed:,}."
    )
    if nbytes > min(map(_cache_bytes, counts)):
        yield (
            f"{next(iter(counts)).path}: {cause} Their "
            f"{size_text(nbytes)} do not fit the cache, so each window would inflate them from "
            f"their starts. {_SHORT_SPANS} Or open with a larger cache_bytes=."
        )
    elif member := next(filter(_lacks_index, counts), None):
        yield f"{member.path}: {cause} {_INDEXED_FIRST} {_DECOMPRESS}"


def _at_random(member: SingleSource, world_size: int) -> Iterator[str]:
    layout, is_columnar = member.source.layout(), member.source.columnar
    what = "row groups" if is_columnar else "compressed records"
    sizes, counts = layout.nbytes[~layout.seekable], layout.counts[~layout.seekable]
    if (total := int(sizes.sum() * (member.compression_ratio or 1))) > _cache_bytes(member):
        # Each record costs half its stream.
        times = sizes.astype(float) @ (counts + 1) / 2 / sizes.sum()
        cost = (
            f"cannot unpack {size_text(total)} of {what} into the cache, and would "
            f"read them about {times:,.0f} times. Use shuffle=True, or open with a larger "
            "cache_bytes=."
        )
    else:
        times = world_size if total > _INFLATED_TRIFLE_BYTES else 1
        cost = (
            f"unpacks all {size_text(total)} of {what} into each machine's cache, "
            f"which is {world_size} times a rank's share. Use shuffle=True, or write the data "
            'as uncompressed TFRecord with "recordfeed convert".'
        )
    if times > 2 and (total > TRIFLE_BYTES if is_columnar else member.codec):
        yield f'{member.path}: shuffle="global" {cost}'


def _small_at_random(member: SingleSource, world_size: int) -> Iterator[str]:
    share, slack = member.nbytes // world_size, member.source.slack_bytes()
    read = share + member.total // world_size * slack
    if read - 2 * share > TRIFLE_BYTES and not member.codec:
        cause = f'shuffle="global" reads about {size_text(slack)} around each record.'
        yield _too_much(member, read, share, f"{cause} Use shuffle=True.")


def _too_much(member: SingleSource, read: int, share: int, cause: str) -> str:
    return (
        f"{member.path}: a rank may read {size_text(read)} for its share of "
        f"{size_text(share)}, because {cause}"
    )


def _window_of(share: int, member: SingleSource, options: FeedOptions) -> str:
    return f"window_bytes={options.window_bytes * share // member.window_bytes}. {_NEW_ORDER}"


def _in_lanes(member: SingleSource, schedule: Schedule) -> int:
    """The size of the lanes from which this rank takes records."""
    return member.nbytes * schedule.lanes_read // schedule.lanes


def _one_lane_each(schedule: Schedule) -> str:
    return (
        f"Pass lanes={schedule.world_size}. A resumed feed changes over at its next epoch; to "
        f"avoid the cost until then, resume on {schedule.lanes} ranks."
    )


def _typical(member: SingleSource) -> float:
    """The size of the strand in which a typical byte lies."""
    sizes = member.strands.nbytes.astype(float)
    return float(sizes @ sizes) / max(member.nbytes, 1)


def _lacks_index(member: SingleSource) -> bool:
    """Whether it is compressed shards that are read by their declared counts alone."""
    return not member.source.options.index and member.compression_ratio is not None


def _cache_bytes(member: SingleSource) -> int:
    return member.source.options.cache_bytes or DEFAULT_BYTES
