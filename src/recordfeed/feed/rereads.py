"""Warnings that forward-only spans will be unpacked on every machine, or read many times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from recordfeed.core.progress import size_text
from recordfeed.feed.feedable import SingleSource
from recordfeed.feed.schedule import Schedule
from recordfeed.storage import cursors
from recordfeed.storage.cache import DEFAULT_BYTES
from recordfeed.storage.codecs import codec_for_head

TRIFLE_BYTES = 4 << 20  # this much is inflated in a few milliseconds
_TRIFLE_GROUP_BYTES = 256 << 20  # row groups decode faster, and so few stay in memory


def is_compressed(member: SingleSource) -> bool:
    """Ask this last, since it may cost a request."""
    source = member.source
    return not source.columnar and codec_for_head(source.files[0].head()) != "none"


def at_random(member: SingleSource, world_size: int) -> Iterator[str]:
    layout, is_columnar = member.source.layout(), member.source.columnar
    what = "row groups" if is_columnar else "compressed records"
    sizes, counts = layout.nbytes[~layout.seekable], layout.counts[~layout.seekable]
    if (total := int(sizes.sum())) > _cache_bytes(member):
        # Each record costs half its stream.
        times = sizes.astype(float) @ (counts + 1) / 2 / total
        cost = (
            f"cannot unpack {size_text(total)} of {what} into the cache, and would "
            f"read them about {times:,.0f} times. Use shuffle=True, or open with a larger "
            "cache_bytes=."
        )
    else:
        times = world_size if total > TRIFLE_BYTES else 1
        cost = (
            f"unpacks all {size_text(total)} of {what} into each machine's cache, "
            f"which is {world_size} times a rank's share. Use shuffle=True, or write the data "
            'as uncompressed TFRecord with "recordfeed convert".'
        )
    if times > 2 and (total > _TRIFLE_GROUP_BYTES if is_columnar else is_compressed(member)):
        yield f'{member.source.files[0].path}: shuffle="global" {cost}'


def side_by_side(members: Sequence[SingleSource], schedule: Schedule) -> Iterator[str]:
    """Streams that can keep no cursor are read from the cache, if that has room."""
    counts = {m: schedule.lanes_read * m.tracks(schedule.lanes) for m in members if m.total}
    most = cursors.ALLOWANCE // cursors.CURSOR_BYTES
    if sum(counts.values()) <= most:
        return
    counts = {member: count for member, count in counts.items() if is_compressed(member)}
    nbytes = sum(count * m.nbytes // len(m.strands) for m, count in counts.items())
    if (count := sum(counts.values())) > most and nbytes > min(map(_cache_bytes, counts)):
        yield (
            f"{next(iter(counts)).source.files[0].path}: this feed reads {count:,} compressed "
            f"streams side by side, and can keep its place in about {most:,}. Their "
            f"{size_text(nbytes)} do not fit the cache, so each window would inflate them from "
            'their starts. Rewrite the data in short spans with "recordfeed convert", to any '
            "codec but zlib, or open with a larger cache_bytes=."
        )


def _cache_bytes(member: SingleSource) -> int:
    return member.source.options.cache_bytes or DEFAULT_BYTES
