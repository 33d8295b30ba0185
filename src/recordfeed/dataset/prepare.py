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
from recordfeed.core.rank import RankFinder, has_peers
from recordfeed.dataset.access import Access
from recordfeed.dataset.deferring import Staged, are_known
from recordfeed.feed.collective import collective
from recordfeed.feed.feed import Feed
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.team import Ranks
from recordfeed.source.protocol import Source
from recordfeed.source.scans import saved
from recordfeed.source.scans.scan import Scan
from recordfeed.source.views.nulls import nulls_scan
from recordfeed.storage.cache import DEFAULT_BYTES
from recordfeed.storage.overwrite import is_same, refuse_to_replace
from recordfeed.storage.urls import locate


def prepare(
    dataset: Staged, group: Any = None, save: str | None = None, feed: FeedOptions | None = None
) -> None:
    """For a `feed` with known options, nulls are looked for only where it could not take them."""
    team = Ranks(collective(group))
    # The stack is left last: ranks on one host may hold the same bytes, and all must be done.
    with ExitStack() as stack, team.together():
        root = next(dataset._stages()).data.source
        team.agree("the files", _files(root))
        team.agree("whether to save", bool(save))
        if save:
            refuse_to_replace(root.files, [save])
        index = root.options.index
        is_in_use = save and index and is_same(locate(save), locate(index))
        results = []
        for scan, has_later_scan in _scans(dataset, feed):
            team.agree("the view", f'"{scan.title}" ({(name := scan.name())[:16]})')
            if save and (reason := scan.why_unsavable()):
                raise ValueError(f"What prepare() finds for this view cannot be saved. {reason}")
            if is_in_use:
                _check_saved(root, name)
            known, later = zip(*team.gather((scan.is_known(), has_later_scan)), strict=True)
            if any(known):
                _hand_over(scan, team, known)  # even an optional one, so that all know the same
            elif save or not scan.is_optional:
                if scan.reads_records and any(later) and not team.keeps_bytes:
                    team.keeps_bytes = _keep_bytes(root, team, stack)
                scan.run(team)
            results.append((name, scan))
        source = dataset._access.source
        records = counted(source.layout().total, "record")
        team.agree("the view", f"{records} ({source.fingerprint()[:16]})")
        if save:  # every rank takes part, since hosts may differ in whether they read that file
            write = partial(saved.save, results, save, source.options)
            team.run(lambda advance: None if team.rank or is_in_use else write(), "Saving", 0)


def feed_of(make: Callable[[], Feed], members: Sequence[Staged], options: FeedOptions) -> Feed:
    """What `make` gives, deferred if it would scan."""
    waits = has_peers() and any(
        member._waits() or not are_known(_nulls(member._access, options)) for member in members
    )
    ranks = RankFinder(options.rank, options.world_size)  # it notes the rank that is held now
    feed = Feed._deferred(make, _options=options, _ranks=ranks) if waits else make()
    feed._preparations = [partial(prepare, member, feed=options) for member in members]
    return feed


def _scans(dataset: Staged, feed: FeedOptions | None) -> Iterator[tuple[Scan, bool]]:
    """Each with whether another follows. They are the same whether or not a view is deferred."""
    done = 0
    for data, has_later_scan in dataset._stages():
        for scan in (scans := data.source.scans())[done:]:
            yield scan, has_later_scan or scan is not scans[-1]
        done = len(scans)
    yield from ((scan, False) for scan in _nulls(dataset._access, feed))


def _hand_over(scan: Scan, team: Ranks, known: Sequence[bool]) -> None:
    """The first rank that has the result gives it to those that lack it."""
    if not all(known):
        root = known.index(True)
        result = team.broadcast(b"".join(scan.dump() if team.rank == root else ()), root)
        if not known[team.rank]:
            scan.adopt(result)


def _files(source: Source) -> str:
    """Without their places, which may differ from host to host."""
    sizes = [file.size for file in source.files]
    mark = digest(sizes, [file.name for file in source.files], source.options.check_crc)
    return f"{counted(len(sizes), 'file')} of {size_text(sum(sizes))} ({mark[:8]})"


def _nulls(data: Access, feed: FeedOptions | None) -> list[Scan]:
    """The search that a feed would make, if any. Only the other scans' results tell."""
    if feed and feed.output == "arrow":
        return []
    allowed = set(feed.named if feed else ())
    columns = data.projection(exact=True, decoded=True).schema
    strict = [f.name for f in columns if not Rule(data.decoders.get(f.name)).allows_nulls(f.type)]
    scan = nulls_scan(data.source, [name for name in strict if name not in allowed])
    return [scan] if scan else []


def _keep_bytes(source: Source, team: Ranks, stack: ExitStack) -> bool:
    """Have the cache hold this rank's remote bytes from one pass to the next, if all have room."""
    share = sum(file.size for file in source.files if file.remote) // team.size
    room = source.options.cache_bytes or DEFAULT_BYTES
    if not all(team.gather(0 < share * min(local_ranks(), team.size) <= room)):
        return False
    from recordfeed.storage.remote import held

    stack.enter_context(held(source.files))
    return True


def _check_saved(source: Source, name: str) -> None:
    """The index that is being read is never replaced. If it has everything, it need not be."""
    stored = saved.Saved.given(source.options)
    if name not in (stored.places if stored else [saved.INDEX]):
        raise ValueError(
            "save= names the index that is being read, which lacks a scan of this view. Save to "
            "another name, or leave index= out."
        )
