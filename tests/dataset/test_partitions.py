"""Partitions hold each record once and in order, whatever their size and the payloads."""

import gzip
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wire import frames

import recordfeed as rf

INNER = frames(b"inner", b"x" * 700, b"")
payloads = st.lists(st.binary(max_size=9) | st.sampled_from([b"y" * 900, INNER, INNER * 4]))
sizes = st.integers(40, 9000)


def records(partitions):
    return [r for part in partitions for r in pickle.loads(pickle.dumps(part)).records()]


@settings(max_examples=40)
@given(st.lists(payloads, min_size=1, max_size=3), sizes, st.integers(0, 3000))
def test_exact_partitions_give_each_record_once(tmp_path_factory, files, size, member):
    folder = tmp_path_factory.mktemp("files")
    for number, held in enumerate(files):
        data = frames(*held)
        if member > 1500:  # members that begin anywhere, as bgzip writes them
            data = b"".join(
                gzip.compress(data[i : i + member]) for i in range(0, len(data), member)
            )
        (folder / str(number)).write_bytes(data)
    parts = rf.open(folder)._raw().partitions(size // (40 if member > 1500 else 1))
    assert records(parts) == [payload for held in files for payload in held]
    assert [len(part) for part in parts] == [len(list(part[:].records())) for part in parts]


@settings(max_examples=60)
@given(payloads, sizes, st.sampled_from(["raise", "skip"]))
@pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
def test_searched_partitions_are_right_or_raise(tmp_path_factory, held, size, on_damage):
    path = tmp_path_factory.mktemp("files") / "a"
    path.write_bytes(frames(*held))
    try:
        found = records(rf.open(path, on_damage=on_damage)._raw().partitions(size, exact=False))
    except rf.FormatError as error:
        assert "exact=True" in str(error)
        assert any(INNER in payload for payload in held)
    else:
        assert found == held


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", ["a.tfrecord", "a.gz", "a.parquet"])
def test_partitions_of_views_share_one_schema(tmp_path, name, exact):
    rare = [None] * 39_999 + [1]
    rf.write(pa.table({"id": np.arange(40_000), "rare": rare}), tmp_path / name)
    ds = rf.open(tmp_path / name)
    for view in (
        ds,
        ds[30_000:7:-3],
        ds.filter(pc.field("id") > 9),
        ds.random_split([0.5, 0.5])[0],
    ):
        tables = [part.to_arrow() for part in view.partitions(100_000, exact=exact)]
        assert pa.concat_tables(tables) == view.to_arrow()


def test_large_files_are_cut_and_small_ones_packed(tmp_path):
    table = pa.table({"id": np.arange(100_000)})
    counts = {}
    for name in ("a.tfrecord", "a.gz", "a.zlib", "s@40.tfrecord"):
        size = sum((tmp_path / p).stat().st_size for p in rf.write(table, tmp_path / name).paths)
        parts = rf.open(tmp_path / name).partitions(size // 4 + size // 50)
        assert max(len(pickle.dumps(part)) for part in parts) < 5000
        counts[name] = len(parts)
    assert counts == {"a.tfrecord": 4, "a.gz": 4, "a.zlib": 1, "s@40.tfrecord": 4}


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
def test_damage_is_reported_by_one_partition(tmp_path, exact):
    data = frames(*[b"z" * 84] * 100)
    (tmp_path / "a").write_bytes(data[:5000] + b"?" + data[5001:-1])
    parts = rf.open(tmp_path / "a", on_damage="skip").partitions(1000, exact=exact)
    parts = [pickle.loads(pickle.dumps(part)) for part in parts]
    assert sum(len(list(part.records())) for part in parts) == 98
    assert [(n.start, n.end) for part in parts for n in part.damage] == [(5000, 5100), (9900, 9999)]
