"""The order of WebDataset, Bagz, and TFRecord in Snappy, LZ4, zstd, bzip2 and xz.

Never make the data and the answers in `fixtures/order-v1-containers` again: users' checkpoints
depend on every number.
"""

import json
from itertools import islice
from pathlib import Path

import pytest
from feed.test_released_order import RANKS, SHUFFLES, VIEWS, feed_of, following

import recordfeed as rf

FOLDER = Path(__file__).parents[1] / "fixtures" / "order-v1-containers"
pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")

# A codec's folder has one long member, and then a file whose records straddle short ones.
NAMES = [
    *("snappy", "hadoop-snappy", "hadoop-lz4", "zstd", "bzip2", "xz"),
    *("bagz", "tar", "tar-gzip", "tar-joined", "damaged-tar", "damaged-snappy"),
]
CASES = [
    *((name, "all") for name in NAMES),
    *((name, view) for name in ("tar", "zstd") for view in ("stride", "split")),
    ("tar", "partition"),
]


def dataset_of(name, view):
    decode = {"id": int} if "tar" in name else None
    ds = rf.open(FOLDER / name, decode=decode, on_damage="skip" if "damaged" in name else "raise")
    return ds if view == "all" else VIEWS[view](ds)


def state_after_two_batches(feed):
    feed.set_epoch(1)
    list(islice(feed, 2))
    return feed.state_dict()


@pytest.fixture(scope="module")
def pinned():
    lines = map(json.loads, (FOLDER / "states.jsonl").read_text().splitlines())
    return {tuple(line["case"]): line for line in lines}


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize(("name", "view"), CASES)
def test_a_stored_state_is_followed_by_the_stored_batches(name, view, shuffle, pinned):
    dataset = dataset_of(name, view)
    for ranks in RANKS:
        stored = pinned[name, view, shuffle, ranks]
        assert state_after_two_batches(feed_of(dataset, shuffle, ranks)) == stored["state"]
        resumed = feed_of(dataset, shuffle, ranks)
        resumed.load_state_dict(stored["state"])
        assert following(resumed) == stored["following"]
