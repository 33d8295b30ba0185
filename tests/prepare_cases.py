"""Views whose scans ranks share. Each runs on several ranks with prepare(), and on one without."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock
from urllib.request import urlopen

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import recordfeed as rf

RECORDS, FILES = 6400, 8
ID, TOKENS = {"id": pa.int64()}, {"tokens": pa.list_(pa.int64())}


def documents():
    """Each has 2 kB that does not compress. An episode has 7 records, so some cross files."""
    ids, random = np.arange(RECORDS), np.random.default_rng(0)
    return pa.table(
        {
            "id": ids,
            "episode": ids // 7,
            "odd": pa.array(ids, mask=ids % 2 == 0),
            "tokens": [list(range(n, n + 1 + n % 23)) for n in range(RECORDS)],
            "blob": [random.bytes(2048) for _ in ids],
        }
    )


class Case(NamedTuple):
    """`view` takes the opened data and the rank. `{}` in `files` is a file's number."""

    view: Any
    files: str = "{}.tfrecord"
    count: int = FILES
    options: dict = {}  # noqa: RUF012
    prepare: Any = lambda ds, rank, folder: ds.prepare()


def is_kept(batch):
    return batch["id"] % 3 > 0


def stacked(ds, rank, key=None):
    return ds.filter(is_kept, columns=["id"], key=key).pack("tokens", 64, eos=1)


def fails_late(batch):
    assert RECORDS - 1 not in batch["id"], "the last record"
    return is_kept(batch)


def warm_on_rank_1(ds, rank):
    view = stacked(ds, rank)
    if rank == 1:
        len(view)
    return view


def in_pairs(ds, rank, folder):
    import torch.distributed

    groups = [torch.distributed.new_group(ranks) for ranks in ([0, 1], [2, 3])]
    if rank == 3:
        len(ds)  # so that it has to hand its results over, as the group's second
    ds.prepare(group=groups[rank // 2])


def saving(ds, rank, folder):
    ds.prepare(save=folder / "saved.rfindex")
    assert (folder / "saved.rfindex").exists()


def saving_again(ds, rank, folder):
    """As on a second run with no shared disk: only the first host has the saved file."""
    saved = folder / "saved.rfindex"
    again = keyed(rf.open(ds.files, index=None if rank else saved), rank)
    again.prepare(save=saved)
    ds.prepare()


def indexed_on_rank_1(ds, rank, folder):
    """Only that rank's cache has the index, which these files can do without."""
    import torch.distributed

    alone, _ = torch.distributed.new_subgroups(1)
    if rank == 1:
        rf.open(ds.files, schema=pa.schema(ID | TOKENS)).prepare(group=alone, save=folder / "1")
    ds.prepare()


def keyed(ds, rank):
    return stacked(ds, rank, "v1")


CASES = {
    "index": Case(lambda ds, rank: ds.select(["id"])),
    "gzip": Case(stacked, "{}.tfrecord.gz"),
    "zstd": Case(stacked, "{}.tfrecord.zst"),
    "bagz": Case(stacked, "{}.bagz"),
    "array_record": Case(stacked, "{}.array_record"),
    "tar": Case(
        lambda ds, rank: ds.filter(pc.field("__key__") > "00900").select(["__key__"]), "{}.tar"
    ),
    "stacked": Case(stacked),
    "one_host": Case(keyed),
    "cached": Case(stacked, options={"cache_bytes": 1 << 30}),
    "one_file": Case(stacked, "whole.tfrecord", 1),
    "frames": Case(lambda ds, rank: ds.select(["id", "episode"]).steps(3, episode="episode")),
    "episodes": Case(
        lambda ds, rank: ds.steps(2),
        options={"schema": pa.schema(TOKENS)},
    ),
    "parquet": Case(
        lambda ds, rank: ds.filter(pc.field("id") > 900).pack("tokens", 32, split=False),
        "{}.parquet",
    ),
    "nulls": Case(
        lambda ds, rank: ds.filter(pc.field("id").isin(range(1, RECORDS, 2))).select(["odd"]),
        "{}.parquet",
    ),
    "saving": Case(keyed, prepare=saving),
    "saving_again": Case(keyed, prepare=saving_again),
    "damaged": Case(stacked, "{}.bad.tfrecord", options={"on_damage": "skip"}),
    "warm": Case(warm_on_rank_1),
    "warm_outline": Case(
        stacked,
        "{}.array_record",
        options={"schema": pa.schema(ID | TOKENS)},
        prepare=indexed_on_rank_1,
    ),
    "groups": Case(stacked, prepare=in_pairs),
    "cut": Case(lambda ds, rank: stacked(ds.prepare(), rank), "whole.tfrecord", 1),
    "raises": Case(lambda ds, rank: ds.filter(fails_late, columns=["id"])),
    "corrupt": Case(stacked, "{}.bad.tfrecord"),
    "other_rows": Case(lambda ds, rank: ds.pack("tokens", 64 + (rank == 1))),
    "other_views": Case(lambda ds, rank: ds if rank else stacked(ds, rank)),
    "other_files": Case(lambda ds, rank: rf.open(ds.files[: FILES - (rank == 2)])),
    "wrong_name": Case(lambda ds, rank: ds.select(["id" if rank < 3 else "idd"])),
}


def urls(case, base):
    return [f"{base}/{case.files.format(number)}" for number in range(case.count)]


def order(view):
    """Enough of a shuffled feed to tell it from any other."""
    feed = view.feed(16, shuffle=True, world_size=1, window_bytes=1 << 20)
    batch = next(iter(feed))
    return [len(view), feed.state_dict()["fingerprint"], [v.tolist() for v in batch.values()]]


def outcome(case, base, rank, folder):
    """What the view gives after prepare(), when any scan is an error; or what that raised."""
    with warnings.catch_warnings(action="ignore"):
        try:
            view = case.view(rf.open(urls(case, base), **case.options), rank)
            case.prepare(view, rank, folder)
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error}"}
        left = len(list(Path(os.environ["RECORDFEED_CACHE"]).glob("blocks/*")))
        urlopen(f"{base}/done").close()
        with mock.patch("recordfeed.source.scans.scan.progress", side_effect=AssertionError):
            return {"order": order(view), "damage": len(view.damage), "blocks": left}


def other_contents(folder, rank):
    """Each host has its own copy, and one file of the last has other values."""
    (own := folder / f"host{rank}").mkdir()
    for number in range(2):
        is_odd = (rank, number) == (3, 0)
        table = pa.table({"id": [number + 2 * is_odd]})
        pq.write_table(table, own / f"{number}.parquet", compression="none")
    try:
        ds = rf.open(own).prepare()
        return [row["id"] for row in ds]
    except rf.StateError as error:
        return str(error)
