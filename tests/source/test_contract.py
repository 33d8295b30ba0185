"""Every view over every format: all ways of reading agree with the same operation on a list.

A format is one row in `FORMATS`, and a view one row in `VIEWS`.
"""

import gzip
import json
import pickle
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import packers
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tar_data
import tfds_data
import wire
from array_record.python.array_record_module import ArrayRecordWriter
from small_views import Pairs

import recordfeed as rf
from recordfeed import _native
from recordfeed.core.keys import derive_key

pytestmark = pytest.mark.filterwarnings("ignore:.*(mix poorly|Skipped)")

COUNT, NULL, SPOILED = 60, 43, 35
RECORDS = [
    {"id": n, "label": None if n == NULL else n % 3, "tag": b"tag%02d" % n}
    | {"frames": [10 * n + step for step in range(1 + n % 4)]}
    for n in range(COUNT)
]
SHARDS = [RECORDS[:7], RECORDS[7:20], RECORDS[20:]]
SCHEMA = pa.Table.from_pylist(RECORDS).schema


def written(folder, suffix):
    paths = [folder / f"{number}.{suffix}" for number in range(len(SHARDS))]
    for path, shard in zip(paths, SHARDS, strict=True):
        rf.write(pa.Table.from_pylist(shard, SCHEMA), path)
    return paths


def parquet(folder):
    options = {"compression": "none", "row_group_size": 10, "write_page_checksum": True}
    for number, shard in enumerate(SHARDS):
        pq.write_table(pa.Table.from_pylist(shard, SCHEMA), folder / f"{number}", **options)


def in_groups(folder):
    for number, shard in enumerate(SHARDS):
        writer = ArrayRecordWriter(f"{folder}/{number}", "group_size:3,uncompressed")
        for row in shard:
            writer.write(wire.example(row))
        writer.close()


def tfds(folder, kind="tfrecord"):
    number, tensor = tfds_data.tensor("int64"), tfds_data.tensor
    tree = {"id": number, "label": number, "tag": tensor("string"), "frames": tensor("int64", -1)}
    tfds_data.write(folder, tfds_data.features(**tree), SHARDS, fileFormat=kind)


def webdataset(folder):
    for number, shard in enumerate(SHARDS):
        rows = [{"__key__": row["id"]} | {n: as_field(row[n]) for n in row} for row in shard]
        tar_data.put(folder / f"{number}.tar", tar_data.shard(rows))


def as_field(value):
    return value if isinstance(value, bytes | None) else json.dumps(value).encode()


def from_fields(batch):
    """A tar holds only bytes, so a map gives the columns their types."""
    columns = batch.select(SCHEMA.names).to_pydict()
    for name in "id", "label", "frames":
        columns[name] = [value and json.loads(value) for value in columns[name]]
    return pa.record_batch(columns, SCHEMA)


def gzipped(folder):
    for path in folder.iterdir():
        path.write_bytes(gzip.compress(path.read_bytes()))
    return {}


def in_members(codec, folder):
    for path in folder.iterdir():
        path.write_bytes(b"".join(packers.members(codec, path.read_bytes(), 500)))
    return {}


def with_text_index(folder):
    (index := folder.with_name(f"{folder.name}-index")).mkdir()
    for path in folder.iterdir():
        data, at, lines = path.read_bytes(), 0, []
        while at < len(data):
            lines.append(f"{at} {(size := int.from_bytes(data[at : at + 8], 'little') + 16)}\n")
            at += size
        (index / f"{path.name}.idx").write_text("".join(lines))
    return {"index": index}


class Format(NamedTuple):
    """`write` fills a folder. After any spoiling, `finish` may pack it, and gives options.

    `lost` is the records that go with a change to one's tag; none if that cannot be noticed.
    """

    write: Callable
    lost: range = range(SPOILED, SPOILED + 1)
    finish: Callable = lambda _: {}
    prunes: bool = False
    typed: Callable = lambda ds: ds


tfrecord = partial(written, suffix="tfrecord")
tar = Format(
    webdataset,
    lost=range(0),
    typed=lambda ds: ds.map(from_fields, schema=SCHEMA, input="arrow", key="tar"),
)
FORMATS = {
    "tfrecord": Format(tfrecord),
    "gzip": Format(tfrecord, finish=gzipped),
    "snappy": Format(tfrecord, finish=partial(in_members, "snappy")),
    "zstd": Format(tfrecord, finish=partial(in_members, "zstd")),
    "text index": Format(tfrecord, finish=with_text_index),
    "parquet": Format(parquet, lost=range(30, 40), prunes=True),
    "tfds": Format(tfds),
    "array_record": Format(in_groups, lost=range(35, 38)),
    "tfds in array_record": Format(partial(tfds, kind="array_record")),
    "tfds in parquet": Format(partial(tfds, kind="parquet"), lost=range(35, 38)),
    "bagz": Format(partial(written, suffix="bagz"), lost=range(0)),
    "webdataset": tar,
}


class View(NamedTuple):
    """`make` is the view of a Dataset, and `model` the same of a list of dicts."""

    make: Callable
    model: Callable
    prunes: bool = True


def alike(function):
    return View(function, function)


def where(expression, test):
    return View(lambda ds: ds.filter(expression), lambda rows: list(filter(test, rows)))


def then(inner, outer):
    return View(
        lambda ds: outer.make(inner.make(ds)),
        lambda rows: outer.model(inner.model(rows)),
        inner.prunes and outer.prunes,
    )


def first_of_split(rows):
    ranks = _native.permute(np.arange(len(rows)), len(rows), derive_key("split", 0))
    return [row for row, rank in zip(rows, ranks, strict=True) if rank < 45]


def steps(pad):
    def model(rows):
        for row in rows:
            frames = row["frames"]
            for at in range(len(frames) - (not pad)):
                mask = {"_mask": [True, at + 1 < len(frames)]} if pad else {}
                yield row | {"frames": [*frames, frames[-1]][at : at + 2]} | mask

    return View(
        lambda ds: ds.select(SCHEMA.names).steps(2, pad=pad), lambda rows: [*model(rows)], False
    )


def doubled(batch):
    frames = [row * 2 for row in batch["frames"].tolist()]
    return {"id": batch["id"], "frames": frames, "twice": 2 * batch["id"]}


def is_long(batch):
    return batch["frames"].lengths > 2


def around(row, rows, at):
    """With the `next` step's id and the step before's `frames`, if an episode is eight ids."""
    before, after = (
        rows[n] if 0 <= n < len(rows) and rows[n]["id"] // 8 == row["id"] // 8 else row
        for n in (at - 1, at + 1)
    )
    masks = {"frames_mask": [before is not row], "next_mask": [after is not row]}
    made = {"frames": [before["frames"]], "next": [after["id"]], "episode": row["id"] // 8}
    return row | made | masks


def with_episodes(batch):
    return {"id": batch["id"], "next": batch["id"], "episode": batch["id"] // 8}


def ends(batch):
    """Each column's first step, but for the last of `next`."""
    return {name: pc.list_element(batch[name], int(name == "next")) for name in batch.schema.names}


def by_episode(ds, *length, **options):
    ds = ds.map(with_episodes, columns=["id"], key="1")
    return ds.steps(*length, episode="episode", **options)


def at_offsets(rows):
    for row in rows:
        frames = row["frames"]
        for at in range(len(frames)):
            steps = [frames[min(max(at + n, 0), len(frames) - 1)] for n in (-1, 2)]
            yield row | {"frames": steps, "frames_mask": [at > 0, at + 2 < len(frames)]}


def made_from(row):
    """The ids of the records that a row is lost with."""
    if "next_mask" in row:
        return {row["frames"][0][0] // 10, row["id"], *row["next"]}
    return {row["id"], row.get("next")}


ID, LABEL = pc.field("id"), pc.field("label")
ODD = where(pc.bit_wise_and(ID, 1) == 1, lambda row: row["id"] % 2)
RENAMED = View(
    lambda ds: ds.rename({"frames": "values"}),
    lambda rows: [{{"frames": "values"}.get(k, k): v for k, v in row.items()} for row in rows],
)
CAST = View(lambda ds: ds.cast({"label": pa.uint8(), "frames": pa.list_(pa.float32())}), list)
MAPPED = View(
    lambda ds: ds.map(doubled, columns=["id", "frames"], key="1"),
    lambda rows: [row | {"frames": row["frames"] * 2, "twice": 2 * row["id"]} for row in rows],
)
BY_FUNCTION = View(
    lambda ds: ds.filter(is_long, columns=["frames"], key="1"),
    lambda rows: [row for row in rows if len(row["frames"]) > 2],
    prunes=False,
)
VIEWS = {
    "all": alike(lambda rows: rows),
    "nothing": alike(lambda rows: rows[:0]),
    "slice": alike(lambda rows: rows[3:41]),
    "backwards": alike(lambda rows: rows[::-2]),
    "split": View(lambda ds: ds.random_split([45, 15])[0], first_of_split),
    "filter": ODD,
    "filter out nulls": where(LABEL > 0, lambda row: row["label"]),
    "filter in nulls": where(LABEL.is_null() | (LABEL > 1), lambda row: row["label"] in (None, 2)),
    "filter of a filter": then(ODD, where(ID > 8, lambda row: row["id"] > 8)),
    "slice of a filter": then(ODD, alike(lambda rows: rows[2:])),
    "rename of a filter": then(ODD, RENAMED),
    "map of a cast": then(CAST, MAPPED),
    "function filter of a map": then(MAPPED, BY_FUNCTION),
    "steps": steps(pad=False),
    "steps of a slice": then(alike(lambda rows: rows[40:2:-1]), steps(pad="end")),
    "steps of a filter": then(ODD, steps(pad="end")),
    "slice of steps": then(steps(pad=False), alike(lambda rows: rows[3:])),
    "steps at offsets": View(
        lambda ds: ds.select(SCHEMA.names).steps(offsets={"frames": [-1, 2]}),
        lambda rows: [*at_offsets(rows)],
        prunes=False,
    ),
    "steps by episode": View(
        lambda ds: by_episode(ds, 2).map(ends, input="arrow"),
        lambda rows: [
            row | {"next": row["id"] + 1, "episode": row["id"] // 8}
            for row in rows[:-1]
            if row["id"] % 8 < 7
        ],
        prunes=False,
    ),
    "steps by episode at offsets": View(
        lambda ds: by_episode(ds, offsets={"frames": [-1], "next": [1]}),
        lambda rows: [around(row, rows, at) for at, row in enumerate(rows)],
        prunes=False,
    ),
    "rows across records": View(
        lambda ds: rf.Dataset(Pairs(ds._source)),
        lambda rows: [row | {"next": row["id"] + 1} for row in rows[:-1]],
        prunes=False,
    ),
}


def streamed(ds):
    return [row for batch in ds.batches(7) for row in batch.to_pylist()]


def fed(ds, **options):
    feed = ds.feed(8, output="arrow", window_bytes=1500, **options) if len(ds) else []
    return [row for batch in feed for row in batch.to_pylist() if row.pop("_valid", True)]


def copied(value):
    return pickle.loads(pickle.dumps(value))


def in_partitions(ds, exact):
    return [row for part in copied(ds.partitions(1500, exact=exact)) for row in streamed(part)]


def in_blocks(ds):
    """Each row of a block is a row of its batch or a fault, also when taken apart and joined."""
    rows = []
    for block in ds._source.stream(ds._projection(exact=True)):
        backwards = block.take(np.arange(len(block))[::-1])
        batch, faults = block.concat([backwards, block]).decode()
        assert len(batch) + len(faults) == 2 * len(block)
        assert [fault.row for fault in block.check()] == [f.row for f in block.decode().faults]
        assert all(block.locate(row).path in ds.files for row in range(len(block))[-1:])
        both = batch.to_pylist()
        assert both == both[::-1]
        rows += both[len(both) // 2 :]
    return rows


# The first ones meet a view that has scanned nothing, and the later ones a view that has.
WAYS = {
    "stream": streamed,
    "blocks": in_blocks,
    "pickled": lambda ds: streamed(copied(ds)),
    "partitions": partial(in_partitions, exact=True),
    "rough partitions": partial(in_partitions, exact=False),
    "random reader": lambda ds: ds.take(range(len(ds))[::-1]).to_pylist()[::-1],
    "forward reader": fed,
    "pickled later": lambda ds: fed(copied(ds)),
    "other options": lambda ds: streamed(ds._with(ds._source.with_options(threads=1))),
}


@pytest.fixture(scope="module")
def opener(tmp_path_factory):
    made = {}

    def opener(name, spoiled=False, **options):
        if (name, spoiled) not in made:
            FORMATS[name].write(folder := tmp_path_factory.mktemp("data"))
            for path in folder.iterdir() if spoiled else ():
                path.write_bytes(path.read_bytes().replace(RECORDS[SPOILED]["tag"], b"tag??"))
            made[name, spoiled] = partial(rf.open, folder, **FORMATS[name].finish(folder))
        return FORMATS[name].typed(made[name, spoiled](**options))

    return opener


@pytest.fixture(autouse=True)
def cache_folder():
    """All views share the session's cache, so two whose keys collide would show."""


@pytest.fixture(params=VIEWS)
def view(request):
    return VIEWS[request.param]


@pytest.mark.parametrize("name", FORMATS)
def test_all_ways_agree(opener, name, view):
    ds, expected = view.make(opener(name)), view.model(RECORDS)
    for way, read in WAYS.items():
        assert read(ds) == expected, way
    assert len(ds) == len(expected)
    assert sorted(fed(ds, shuffle=True), key=expected.index) == expected


@pytest.mark.parametrize("name", FORMATS)
def test_a_null_raises_before_the_first_batch_just_if_the_view_has_it(opener, name, view):
    ds, labels = view.make(opener(name)), [row["label"] for row in view.model(RECORDS)]
    if None in labels:
        with pytest.raises(rf.SchemaError, match="no value for 'label'"):
            ds.feed(1)
    elif labels:
        assert [n for batch in ds.feed(64) for n in batch["label"]] == labels


@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name].lost])
def test_damage_loses_only_its_own_rows_and_is_told(opener, name, view):
    whole, lost = view.model(RECORDS), set(FORMATS[name].lost)
    expected = [row for row in whole if not made_from(row) & lost]
    ds = view.make(opener(name, spoiled=True, on_damage="skip"))
    for way in ("stream", "blocks", "partitions", "random reader", "forward reader"):
        assert WAYS[way](ds) == expected, way
    if len(damaged := ds._source.hints.damaged()):
        assert [whole[number] for number in damaged] == [r for r in whole if r not in expected]
    if expected != whole:
        assert len(ds.damage) == 1
        with pytest.raises(rf.CorruptRecordError):
            streamed(view.make(opener(name, spoiled=True)))


@pytest.mark.parametrize("name", FORMATS)
def test_a_filter_on_top_reads_nothing_that_statistics_rule_out(opener, name, view):
    """Where it can prune, the filter's own column is spoiled, so that reading there raises."""
    ds = view.make(opener(name, spoiled=FORMATS[name].prunes and view.prunes))
    ds = ds.filter(pc.field("tag") < b"tag25")
    expected = [row for row in view.model(RECORDS) if row["id"] < 25]
    assert (streamed(ds), len(ds)) == (expected, len(expected))


def in_rows(pieces):
    """A row of five for each list of segments."""
    for segments in pieces:
        cells = [(t, n, at) for n, part in enumerate(segments, 1) for at, t in enumerate(part)]
        columns = map(list, zip(*cells, *[(0, 0, 0)] * (5 - len(cells)), strict=True))
        yield dict(zip(("frames", "segment_ids", "positions"), columns, strict=True))


def joined_and_cut(rows):
    cells = [(row["id"], token) for row in rows for token in [*row["frames"], -1]]
    cut = (groupby(cells[at : at + 5], lambda cell: cell[0]) for at in range(0, len(cells), 5))
    return [*in_rows([[token for _, token in part] for _, part in row] for row in cut)]


# Their rows have none of the other columns, and a lost record changes those that follow.
PACKED = View(lambda ds: ds.pack("frames", 5, eos=-1), joined_and_cut)
PACKS = {
    "split": PACKED,
    "whole": View(
        lambda ds: ds.pack("frames", 5, split=False, max_segments=1),
        lambda rows: [*in_rows([row["frames"]] for row in rows)],
    ),
    "of a filter of a map": then(then(MAPPED, BY_FUNCTION), PACKED),
    "backwards, of a slice": then(then(VIEWS["slice"], PACKED), VIEWS["backwards"]),
    "of nothing": then(VIEWS["nothing"], PACKED),
}


@pytest.mark.parametrize("pack", PACKS)
@pytest.mark.parametrize("name", FORMATS)
def test_all_ways_agree_on_packed_rows(opener, name, pack):
    test_all_ways_agree(opener, name, PACKS[pack])


@pytest.mark.parametrize("pack", ["split", "whole"])
@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name].lost])
def test_a_damaged_document_takes_no_room_and_is_told(opener, name, pack):
    make, model, _ = PACKS[pack]
    expected = model([row for row in RECORDS if row["id"] not in FORMATS[name].lost])

    def packed(**options):  # the map makes it read the spoiled column
        ds = opener(name, spoiled=True, **options)
        return make(ds.map(partial(pa.RecordBatch.select, columns=["frames"]), input="arrow"))

    ds = packed(on_damage="skip")
    for way in ("stream", "blocks", "random reader", "forward reader"):
        assert WAYS[way](ds) == expected, way
    assert len(ds.damage) == 1
    with pytest.raises(rf.CorruptRecordError):
        len(packed())
