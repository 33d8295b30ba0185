"""A mix of named sources, each of which goes on from where it was when the weights change.

Such a change is a *reweighting*. Where a source then stands follows from the quotas and the
position at every reweighting so far, so the state has those, in one more key. Its value is JSON
text, since `torch.distributed.checkpoint` needs the same nested keys in every state:

    {"version": 1,
     "counts": {NAME: QUOTA, ...},
     "sources": {NAME: {"fingerprint": ..., "window_bytes": ...}, ...},
     "earlier": [{"counts": {NAME: QUOTA, ...}, "epoch": ..., "position": ...}, ...]}

`sources` has every source that ever had a quota. `earlier` has each mix before this one, and
where it was left; the next began at position 0 of that epoch.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recordfeed.core.arrays import bounds_of
from recordfeed.core.errors import StateError
from recordfeed.core.keys import derive_key, digest
from recordfeed.feed.mix import Mixture, Part
from recordfeed.feed.options import FeedOptions
from recordfeed.feed.position import Progress
from recordfeed.feed.readers import EpochPlan
from recordfeed.feed.tickets import Rest, next_tickets

VERSION = 1


class NamedMixture(Mixture):
    """Sources are taken in the order of their names, so that of a dict's keys changes nothing."""

    def __init__(
        self,
        parts: Mapping[str, Part],
        options: FeedOptions,
        reweight: bool,
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        self._parts, self._names, self._reweight = parts, sorted(parts), reweight
        self._earlier = saved["earlier"] if saved else []
        self._sources = dict(saved["sources"]) if saved else {}
        super().__init__([parts[name] for name in self._names], options)
        self._counts = dict(zip(self._names, self.quotas.tolist(), strict=True))
        for name, member in zip(self._names, self.members, strict=True):
            if self._sources[name].setdefault("fingerprint", own := member.fingerprint()) != own:
                raise StateError(
                    f"The state was saved on other data under the name {name!r}. Open the same "
                    "data, or give the new data another name and pass reweight=True."
                )
        history = {"counts": self._counts, "sources": self._sources, "earlier": self._earlier}
        self.history = json.dumps({"version": VERSION, **history}, sort_keys=True)

    def fingerprint(self) -> str:
        return digest(self.history)

    def resumed(
        self, history: object, fingerprint: object, progress: Progress
    ) -> tuple[NamedMixture, Progress]:
        """This mix as the sequel of a saved one, and where it starts."""
        saved = _parsed(history, fingerprint)
        if self.options.lanes not in (None, progress.lanes):
            raise StateError(
                f"The state was saved with lanes={progress.lanes}, but this feed has lanes="
                f"{self.options.lanes}. A named mix keeps its lanes on any number of ranks, so "
                "leave lanes= out."
            )
        if saved["counts"] != self._counts:
            if not self._reweight:
                raise StateError(
                    f"The state was saved on a mix of {saved['counts']} records an epoch, and this "
                    f"one has {self._counts}. To go on with these, pass reweight=True to rf.mix."
                )
            left = {"counts": saved["counts"], "epoch": progress.epoch}
            saved["earlier"] = [*_until(saved["earlier"], progress.epoch), left]
            left["position"], progress = progress.position, progress._replace(position=0)
        return NamedMixture(self._parts, self.options, self._reweight, saved), progress

    def passed(self, epoch: int) -> int:
        return sum(stage["position"] for stage in self._earlier if stage["epoch"] == epoch)

    def rests(self, plan: EpochPlan) -> list[Rest]:
        rests, began, lanes = dict.fromkeys(self._sources, Rest()), 0, plan.lanes
        for stage in _until(self._earlier, plan.epoch):
            names, epoch = sorted(stage["counts"]), stage["epoch"]
            quotas = np.array([stage["counts"][name] for name in names], np.int64)
            indexes = (stage["position"] - np.arange(lanes) + lanes - 1) // lanes
            by_lane = [
                next_tickets(quotas, lanes, lane, index, self.key(epoch, lane))
                for lane, index in enumerate(indexes.tolist())
            ]
            by_source = np.transpose(by_lane - bounds_of(quotas)[:-1])
            for name, quota, nexts in zip(names, quotas.tolist(), by_source, strict=True):
                rests[name] = rests[name].after((epoch - began) * quota).after_lanes(nexts)
            began = epoch
        return [rests[name].after((plan.epoch - began) * n) for name, n in self._counts.items()]

    def _options_of(self, number: int, share: int) -> FeedOptions:
        """A source's order depends on its window, so it keeps the one that it first had."""
        name = self._names[number]
        window_bytes = self._sources.setdefault(name, {"window_bytes": share})["window_bytes"]
        seed = derive_key("source", self.options.seed, name)
        return replace(self.options, seed=seed, window_bytes=window_bytes)


def _until(earlier: list[dict[str, Any]], epoch: int) -> list[dict[str, Any]]:
    """`set_epoch` may go back before a reweighting, which then has not happened yet."""
    return [stage for stage in earlier if stage["epoch"] <= epoch]


def _parsed(history: object, fingerprint: object) -> dict[str, Any]:
    if history is None:
        raise StateError(
            "The state was not saved by a named mix, so it does not say where these sources "
            "stand. Feed the data as it was fed then, or start afresh with set_epoch()."
        )
    if not isinstance(history, str) or digest(history) != fingerprint:
        raise StateError(
            "The state is damaged: its mix does not match its fingerprint. Load another, or "
            "start afresh with set_epoch()."
        )
    saved: dict[str, Any] = json.loads(history)
    if saved["version"] != VERSION:
        raise StateError(
            f"The state's mix has version {saved['version']!r}, but this release of recordfeed "
            f"reads version {VERSION}. Resume with the release that saved it."
        )
    return saved
