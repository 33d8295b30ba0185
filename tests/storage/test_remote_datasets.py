# ruff: noqa: F811
import gzip

import conformance
import pytest
from stores import bucket, gcs_bucket, s3_bucket, web  # noqa: F401
from wire import example, frames

import recordfeed as rf


def shard(ids):
    return frames(*(example({"id": i}) for i in ids))


def ids_of(dataset):
    return [i for batch in dataset.batches(64) for i in batch["id"].to_pylist()]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("fault", [503, "reset", "short", "flip"])
def test_passing_fault_costs_no_record(web, fault, pack):
    data = pack(shard(range(2000)))
    dataset = rf.open(web.put("a", data), retry_seconds=10)
    assert dataset.schema.names == ["id"]
    web.flips, web.faults = ({"a": len(data) // 2}, []) if fault == "flip" else ({}, [fault] * 3)
    assert ids_of(dataset) == list(range(2000))
    assert not web.flips and not web.faults


def test_lasting_fault_and_replacement_are_never_skipped(web):
    dataset = rf.open(web.put("a", shard(range(9))), on_damage="skip", retry_seconds=0.2)
    web.put("a", shard(range(1, 10)))
    with pytest.raises(OSError, match="replaced"):
        ids_of(dataset)
    web.faults = [503] * 999
    with pytest.raises(OSError, match="503"):
        ids_of(dataset)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_indexing_a_small_file_costs_one_request(web, pack):
    dataset = rf.open([web.put(str(i), pack(shard(range(2000)))) for i in range(20)])
    web.reset_counts()
    assert (len(dataset), len(web.requests)) == (40_000, 20)


def test_shuffled_epoch_takes_few_requests_and_bytes(web, cache_folder):
    shards = [shard(range(i, i + 2500)) for i in range(0, 10_000, 2500)]
    dataset = rf.open([web.put(str(i), data) + "?sig=sesame" for i, data in enumerate(shards)])
    feed = dataset.feed(100, shuffle=True)
    assert len(feed) == 100
    web.reset_counts()
    assert sorted(i for batch in feed for i in batch["id"]) == list(range(10_000))
    assert len(web.requests) < 100 and web.sent < 1.2 * sum(map(len, shards))
    stored = b"".join(path.read_bytes() for path in cache_folder.rglob("*") if path.is_file())
    assert b"sesame" not in stored + str(feed.state_dict()).encode()


@pytest.mark.parametrize("make", [gcs_bucket, s3_bucket])
@pytest.mark.parametrize("name", ["a@2.tfrecord.gz", "a.parquet"])
def test_what_is_written_to_a_store_reads_back(make, name):
    store = make()
    rf.write([{"id": i} for i in range(50)], f"{store.url}/{name}", storage_options=store.options)
    assert sorted(ids_of(rf.open(store.url, storage_options=store.options))) == list(range(50))


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conformance(bucket, check):
    urls = [bucket.put("a", shard(range(70))), bucket.put("b", gzip.compress(shard(range(70, 96))))]
    dataset = rf.open(urls, storage_options=bucket.options)
    check(conformance.Subject(dataset, ids=range(96), quick=True))


def test_a_saved_index_tells_apart_objects_that_differ_only_in_their_query(tmp_path, web):
    for n in range(2):
        rf.write({"id": range(10 * n, 10 * n + 10)}, tmp_path / str(n), format="parquet")
    web.hook = lambda r: r.serve((tmp_path / r.path[-1]).read_bytes(), {"ETag": '"1"'})
    urls = [f"{web.url}/get?id={n}" for n in range(2)]
    rf.open(urls).prepare(save=tmp_path / "saved.rfindex")
    ds = rf.open(urls, index=tmp_path / "saved.rfindex")
    assert ds.to_arrow()["id"].to_pylist() == [*range(20)]
