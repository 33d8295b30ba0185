import gc
import json
import multiprocessing
import os
import threading
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch
from feed_data import add_noise, counted, ids, write_shards

import recordfeed as rf
from recordfeed.feed.epoch import Epoch
from recordfeed.integrations.torch import DataLoader, collate

OPTIONS = {"shuffle": True, "window_bytes": 3_000, "rank": 1, "world_size": 2}


@pytest.fixture
def ds(tmp_path):
    return rf.open(write_shards(tmp_path))


def plain(batches):
    return [{name: (type(v), v.tolist()) for name, v in batch.items()} for batch in batches]


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("torch", {}),
        ("numpy", {"num_workers": 1}),
        ("torch", {"num_workers": 2, "multiprocessing_context": "fork"}),
        (
            "torch",
            {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
        ),
    ],
)
def test_workers_change_nothing(ds, output, options):
    def feed():
        return ds.feed(9, output=output, random_transform=add_noise, **OPTIONS)

    loader = DataLoader(feed(), **options)
    assert plain(loader.repeat(2)) == plain(feed().repeat(2))
    assert (len(loader), loader.epoch) == (14, 2)


@pytest.mark.parametrize("is_persistent", [False, True])
def test_no_window_is_loading_while_workers_are_forked(ds, monkeypatch, is_persistent):
    started = []
    monkeypatch.setattr(Epoch, "load_ahead", lambda epoch: started.append(epoch))
    loader = DataLoader(ds.feed(9, shuffle=True), num_workers=1, persistent_workers=is_persistent)
    assert len(ids(loader.repeat(2))) == 2 * len(ds)
    assert len(started) == is_persistent


def test_writing_a_loader_is_refused(ds, tmp_path):
    with pytest.raises(TypeError, match="the feed itself"):
        rf.write(DataLoader(ds.feed(4)), tmp_path / "copy")


def test_repeat_goes_through_the_iter_of_a_subclass(ds):
    class Ids(DataLoader):
        def __iter__(self):
            return (batch["id"].tolist() for batch in super().__iter__())

    batches = Ids(ds.feed(9, shuffle=True)).repeat(2)
    assert [*batches] == [batch["id"].tolist() for batch in ds.feed(9, shuffle=True).repeat(2)]


def test_functions_of_a_view_stay_in_this_process(ds):
    view = ds.rename({"id": "n"}).cast({"n": pa.int32()}).filter(lambda batch: batch["n"] < 20)
    view = view.map(lambda batch: {"id": batch["n"] + os.getpid()})
    loader = DataLoader(view.feed(9), num_workers=2)
    assert ids(loader) == [n + os.getpid() for n in range(20)]


def test_transforms_run_in_the_workers_on_writable_arrays(ds):
    def mark(batch):
        batch["id"][:] = os.getpid()
        return batch

    processes = set(ids(DataLoader(ds.feed(9, transform=mark), num_workers=2)))
    assert len(processes - {os.getpid()}) == 2


@pytest.mark.parametrize("persistent", [False, True])
def test_the_state_ignores_prefetching_and_fits_other_workers(ds, persistent):
    whole = ids(ds.feed(9, **OPTIONS))
    loader = DataLoader(ds.feed(9, **OPTIONS), num_workers=2, persistent_workers=persistent)
    head = ids(islice(loader, 3))
    resumed = DataLoader(ds.feed(9, **OPTIONS), num_workers=1)
    resumed.load_state_dict(loader.state_dict())
    assert head + ids(resumed) == whole == ids(loader)


def test_abandoning_a_loader_ends_its_workers_and_threads(ds):
    gc.collect()
    before = set(multiprocessing.active_children())
    next(iter(DataLoader(ds.feed(2), num_workers=2)))
    assert set(multiprocessing.active_children()) <= before
    assert "recordfeed" not in {thread.name for thread in threading.enumerate()}


def test_a_decoder_failure_in_a_worker_names_its_record(tmp_path):
    rf.write({"x": [bytes(4)] * 30 + [bytes(3)]}, tmp_path / "a.tfrecord")
    ds = rf.open(tmp_path / "a.tfrecord", decode={"x": rf.RawArray("float32", shape=(1,))})
    seen = []
    with pytest.raises(rf.DecodeError, match=r"a\.tfrecord: record 30"):
        seen.extend(DataLoader(ds.feed(4), num_workers=1))
    assert len(seen) == 7


@pytest.mark.parametrize("options", [{"num_workers": 1}, {"device": "cpu"}])
def test_a_failure_to_read_comes_after_the_batches_before_it(tmp_path, options):
    feed = rf.open(write_shards(tmp_path, [60, 60])).feed(10, window_bytes=500)
    (tmp_path / "part-001").unlink()
    seen = []
    with pytest.raises(OSError, match="part-001"):
        seen.extend(DataLoader(feed, **options))
    assert 50 <= len(ids(seen)) == feed.state_dict()["position"]


def test_a_counted_loop_moves_the_loader_on_and_its_workers_report_their_time(ds):
    loader = DataLoader(ds.feed(60, shuffle=True, transform=dict), num_workers=1)
    assert ids(counted(loader) + counted(loader)) == ids(ds.feed(60, shuffle=True).repeat(2))
    assert loader.stats() == loader.feed.stats()
    assert (loader.stats().records, loader.stats().seconds["transform"] > 0) == (502, True)


def test_on_a_device_the_state_follows_the_batch_in_hand(ds):
    loader, feed = DataLoader(ds.feed(60, output="torch"), device="cpu"), ds.feed(60)
    for moved, batch in zip(loader.repeat(2), feed.repeat(2), strict=True):
        assert (ids([moved]), loader.state_dict()) == (ids([batch]), feed.state_dict())


def test_every_array_of_a_batch_moves_to_the_device(ds):
    feed = ds.feed(4, transform=lambda batch: (batch, [batch["id"], "text"]))
    batch, (numbers, text) = next(iter(DataLoader(feed, device="meta")))
    arrays = batch["id"], batch["tokens"].values, batch["tokens"].offsets, numbers
    assert ([array.device.type for array in arrays], text) == (["meta"] * 4, "text")


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, feed):
        self.feed = feed

    def __iter__(self):
        yield from self.feed


@pytest.mark.parametrize("wrap", [Wrapped, lambda feed: feed])
def test_a_feed_in_a_plain_worker_raises(ds, wrap):
    loader = torch.utils.data.DataLoader(wrap(ds.feed(8)), batch_size=None, num_workers=1)
    with pytest.raises(RuntimeError, match=r"recordfeed\.integrations\.torch\.DataLoader"):
        list(loader)


def test_options_that_belong_to_the_feed_are_refused(ds):
    with pytest.raises(TypeError, match="batch_size"):
        DataLoader(ds.feed(8), batch_size=8)


def test_pytorch_can_pin_every_part_of_a_batch(ds, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor + 100)
    batch = torch.utils.data._utils.pin_memory.pin_memory(next(iter(ds.feed(3, output="torch"))))
    assert (batch["id"][0], batch["tokens"].values[0]) == (100, 101)


def test_collate_serves_a_map_style_loader(tmp_path):
    rows = [{"n": n, "pair": [n, n], "some": [1] * (n + 1), "text": b"a\0"} for n in range(4)]
    rf.write(rows, tmp_path / "a.tfrecord")
    ds = rf.open(tmp_path / "a.tfrecord")
    _, batch = torch.utils.data.DataLoader(ds, batch_size=2, num_workers=1, collate_fn=collate)
    assert torch.equal(batch["n"], torch.tensor([2, 3]))
    assert torch.equal(batch["pair"], torch.tensor([[2, 2], [3, 3]]))
    assert batch["some"].tolist() == [[1] * 3, [1] * 4]
    assert (batch["text"].dtype, batch["text"].tolist()) == (np.dtype(object), [b"a\0"] * 2)


def test_a_transforms_error_in_a_worker_keeps_its_type_and_names_the_step(ds):
    def locked(batch):
        raise KeyError(threading.Lock())  # which does not pickle

    for transform, kind in ((lambda _: json.loads("{"), json.JSONDecodeError), (locked, KeyError)):
        with pytest.raises(kind, match="epoch 0, step 0"):
            list(DataLoader(ds.feed(9, transform=transform), num_workers=1))
