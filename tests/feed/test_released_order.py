"""The released order, end to end: stored states, and the batches that followed each of them.

The data and the answers in `fixtures/order-v1` were written by the first release, and those in
`fixtures/riegeli-v1` by the first to read such files. Never make them again: users' checkpoints
depend on every number.
"""

import json
import zlib
from itertools import islice
from pathlib import Path

import pyarrow.compute as pc
import pytest

import recordfeed as rf

FOLDER = Path(__file__).parents[1] / "fixtures" / "order-v1"
RIEGELI = FOLDER.with_name("riegeli-v1")
pytestmark = pytest.mark.filterwarnings("ignore:.*(mix poorly|dropped '_valid')")


def data(name, **options):
    return rf.open(FOLDER / name, **options)


VIEWS = {
    "slice": lambda ds: ds[17:-23],
    "stride": lambda ds: ds[5::3],
    "backwards": lambda ds: ds[::-2],
    "filter": lambda ds: ds.filter(pc.bit_wise_and(pc.field("id"), 3) != 0),
    "split": lambda ds: ds.random_split([0.7, 0.3], seed=5)[0],
    "select": lambda ds: ds.select(["id"]),
    "partition": lambda ds: max(ds.partitions(6000), key=len),
    "slice of a filter": lambda ds: ds.filter(pc.field("id") > 40)[10:],
}
CASES = {
    **{n: lambda n=n: data(n) for n in ("plain", "members", "gzip", "zlib", "parquet", "tfds")},
    **{
        f"{name}, {view}": lambda name=name, make=make: make(data(name))
        for name in ("plain", "members", "parquet", "tfds")
        for view, make in VIEWS.items()
    },
    "damaged": lambda: data("damaged", on_damage="skip"),
    **{n: lambda n=n: rf.open(RIEGELI / n) for n in ("single", "groups", "riegeli")},
    "groups, stride": lambda: rf.open(RIEGELI / "groups")[5::3],
    "groups, partition": lambda: max(rf.open(RIEGELI / "groups").partitions(2000), key=len),
    "lost chunk": lambda: rf.open(RIEGELI / "lost", on_damage="skip"),
    "lost chunk, indexed": lambda: rf.open(
        RIEGELI / "lost", index=RIEGELI / "lost.rfindex", on_damage="skip"
    ),
    "text index": lambda: data("plain", index=FOLDER / "text-index"),
    "tfds, percent": lambda: data("tfds", split="train[10%:85%]"),
    "tfds, two ranges": lambda: data("tfds", split="train[:70]+train[200:]"),
    "steps of rlds": lambda: data("rlds").steps(3),
    "steps of rlds, padded": lambda: data("rlds").steps(4, stride=2, pad=True),
    "steps of a slice": lambda: data("rlds")[3:].steps(2, pad="start"),
    "slice of steps": lambda: data("rlds").steps(2)[7::2],
    "steps of feature lists": lambda: data("sequences").steps(2),
    "steps of parquet": lambda: data("episodes.parquet").steps(3, pad="end"),
    "mix": lambda: rf.mix([data("plain"), data("gzip")[300:]], [2, 1], size=500),
    "mix of formats": lambda: rf.mix(
        [data(name).select(["id"])[n:] for n, name in enumerate(["parquet", "tfds", "members"])]
    ),
    "mix with a small source": lambda: rf.mix([data("zlib"), data("plain")[:9]], [3, 1]),
}
SHUFFLES = {"off": False, "windows": True, "global": "global"}
RANKS = {"alone": (0, 1), "second of three": (1, 3)}


def noted(batch, rng):
    """The ids, with a row that is not valid as negative, and then a random number."""
    ids = batch["id"].reshape(len(batch["id"]), -1)[:, -1].tolist()
    valid = batch.get("_valid", [True] * len(ids))
    return [*(n if ok else ~n for n, ok in zip(ids, valid, strict=True)), int(rng.integers(1000))]


def feed_of(dataset, shuffle, ranks):
    rank, world_size = RANKS[ranks]
    options = {"shuffle": SHUFFLES[shuffle], "seed": 3, "window_bytes": 3000}
    return dataset.feed(7, rank=rank, world_size=world_size, random_transform=noted, **options)


def following(feed):
    """The next batch, and a checksum of all to the end of the next epoch."""
    batches = list(feed.repeat(2))
    return {"next": batches[0], "all": zlib.crc32(json.dumps(batches).encode())}


@pytest.fixture(scope="module")
def released():
    text = "".join((folder / "states.jsonl").read_text() for folder in (FOLDER, RIEGELI))
    lines = map(json.loads, text.splitlines())
    return {tuple(line["case"]): line for line in lines}


@pytest.mark.filterwarnings("ignore:.*Skipped")
@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("case", CASES)
def test_a_released_state_is_followed_by_the_released_batches(case, shuffle, released):
    dataset = CASES[case]()
    for ranks in RANKS:
        stored = released[case, shuffle, ranks]
        resumed = feed_of(dataset, shuffle, ranks)
        resumed.load_state_dict(stored["state"])
        assert following(resumed) == stored["following"]

        unbroken = feed_of(dataset, shuffle, ranks)
        unbroken.set_epoch(1)
        list(islice(unbroken, 2))
        state = unbroken.state_dict()
        if case.startswith("mix") and (shuffle, ranks) == ("off", "second of three"):
            state["fingerprint"], _ = state["fingerprint"].split("/")  # what window_bytes decides
        assert state == stored["state"]
