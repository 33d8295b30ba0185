"""`Dataset.prepare`: each scan of a view in turn, shared out among the ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from recordfeed.collate.columns import Rule
from recordfeed.core.cores import local_ranks
from recordfeed.core.keys import digest
from recordfeed.core.progress import counted, size_text
from recordfeed.dataset.access import Access
from recordfeed.feed.collective import collective
from recordfeed.feed.feed import Feed
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.team import Ranks
from recordfeed.source.protocol import Source
from recordfeed.source.scans import saved
from recordfeed.source.scans.scan import Scan, is_put_off
from recordfeed.source.views.nulls import nulls_scan
from recordfeed.storage.cache import DEFAULT_BYTES
from recordfeed.storage.overwrite import is_same, refuse_to_replace
from recordfeed.storage.urls import locate


def prepare(
    data: Access, group: Any = None, save: str | None = None, feed: FeedOptions | None = None
) -> None:
    """For a `feed` with known options, nulls are looked for only where it could not take them."""
    source, team = data.source, Ranks(collective(group))
    # The stack is left last: ranks on one host may hold the same bytes, and all must be done.
    with ExitStack() as stack, team.together():
        scans = [scan for scan in source.scans() if save or not scan.is_optional]
        team.agree("the files", _files(source))
        team.agree("the scans", [scan.title for scan in scans])
        team.agree("whether to save", bool(save))
        if save:
            _check_savable(source, scans, save)
        index = source.options.index
        is_in_use = save and index and is_same(locate(save), locate(index))
        results = []
        for number, scan in enumerate(_with_nulls(data, scans, feed)):
            name = scan.name()
            team.agree("the view", f'"{scan.title}" ({name[:16]})')
            if is_in_use:
                _check_saved(source, name)
            known = team.gather(scan.is_known())
            if not any(known):
                if scan.reads_records and scans[number + 1 :]:
                    team.keeps_bytes = team.keeps_bytes or _keep_bytes(source, team, stack)
                scan.run(team)
            elif not all(known):
                root = known.index(True)
                result = team.broadcast(b"".join(scan.dump() if team.rank == root else ()), root)
                if not known[team.rank]:
                    scan.adopt(result)
            results.append((name, scan))
        records = counted(source.layout().total, "record")
        team.agree("the view", f"{records} ({source.fingerprint()[:16]})")
        if save and not is_in_use:
            write = partial(saved.save, results, save, source.options)
            team.run(lambda advance: None if team.rank else write(), "Saving", 0)


def feed_of(make: Callable[[], Feed], members: Sequence[Access], options: FeedOptions) -> Feed:
    """A feed that scans nothing until it is used, if the ranks may yet share that work."""
    preparations = [partial(prepare, data, feed=options) for data in members]
    scans = (s for data in members for s in _with_nulls(data, data.source.scans(), options))
    return Feed._of(make, options, preparations, is_put_off(scans))


def _files(source: Source) -> str:
    """Without their places, which may differ from host to host."""
    sizes = [file.size for file in source.files]
    mark = digest(sizes, [file.name for file in source.files], source.options.check_crc)
    return f"{counted(len(sizes), 'file')} of {size_text(sum(sizes))} ({mark[:8]})"


def _with_nulls(data: Access, scans: Sequence[Scan], feed: FeedOptions | None) -> Iterator[Scan]:
    """Only the others' results tell whether a feed would have to look for nulls."""
    yield from scans
    if feed and feed.output == "arrow":
        return
    allowed = {*(feed.fill or ()), *(feed.mask or ()), *(feed.pad or ())} if feed else set()
    columns = data.projection(exact=True, decoded=True).schema
    strict = [f.name for f in columns if not Rule(data.decoders.get(f.name)).allows_nulls(f.type)]
    if scan := nulls_scan(data.source, [name for name in strict if name not in allowed]):
        yield scan


def _keep_bytes(source: Source, team: Ranks, stack: ExitStack) -> bool:
    """Have the cache hold this rank's remote bytes from one pass to the next, if all have room."""
    share = sum(file.size for file in source.files if file.remote) // team.size
    room = source.options.cache_bytes or DEFAULT_BYTES
    if not all(team.gather(0 < share * min(local_ranks(), team.size) <= room)):
        return False
    from recordfeed.storage.remote import held

    stack.enter_context(held(source.files))
    return True


def _check_savable(source: Source, scans: Sequence[Scan], url: str) -> None:
    refuse_to_replace(source.files, [url])
    for reason in filter(None, (scan.why_unsavable() for scan in scans)):
        raise ValueError(f"What prepare() finds for this view cannot be saved. {reason}")


def _check_saved(source: Source, name: str) -> None:
    """The index that is being read is never replaced. If it has everything, it need not be."""
    stored = saved.Saved.given(source.options)
    if name not in (stored.places if stored else [saved.INDEX]):
        raise ValueError(
            "save= names the index that is being read, which lacks a scan of this view. Save to "
            "another name, or leave index= out."
        )
