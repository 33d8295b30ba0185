"""The three PyTorch loaders."""

from decimal import Decimal

import pytest
import torch

from recordfeed.compat.petastorm import make_batch_reader, make_reader
from recordfeed.compat.petastorm.ngram import NGram
from recordfeed.compat.petastorm.pytorch import (
    BatchedDataLoader,
    DataLoader,
    InMemBatchedDataLoader,
    decimal_friendly_collate,
)
from recordfeed.compat.petastorm.test_util.reader_mock import (
    ReaderMock,
    schema_data_generator_example,
)
from recordfeed.compat.petastorm.weighted_sampling_reader import WeightedSamplingReader
from recordfeed.core.errors import DataWarning

ALL = list(range(40))
loaders = pytest.mark.parametrize("loader", [DataLoader, BatchedDataLoader])
readers = pytest.mark.parametrize("make", [make_reader, make_batch_reader])


def ids(batches):
    return [i for batch in batches for i in batch["id"].tolist()]


@loaders
@readers
@pytest.mark.parametrize("capacity", [0, 3, 16, 100])
def test_each_pass_has_each_row_once_in_full_batches(tiny, loader, make, capacity):
    with loader(make(tiny, ["id"]), 7, shuffling_queue_capacity=capacity) as batches:
        for _ in range(2):
            found = list(batches)
            assert [len(batch["id"]) for batch in found] == [7, 7, 7, 7, 7, 5]
            assert sorted(ids(found)) == ALL
    assert batches.reader.stopped


@loaders
def test_the_shuffle_follows_the_readers_seed_and_changes_with_each_pass(tiny, loader):
    def passes():
        reader = make_reader(tiny, ["id"], shuffle_row_groups=False, seed=0)
        batches = loader(reader, 4, shuffling_queue_capacity=20)
        return ids(batches), ids(batches)

    first, second = passes()
    assert (first, second) == passes()
    assert ALL != first != second


@loaders
def test_a_peek_loses_no_buffered_row(tiny, loader):
    batches = loader(make_reader(tiny, ["id"]), 4, shuffling_queue_capacity=20)
    assert sorted(ids([next(iter(batches))]) + ids(batches)) == ALL


@loaders
def test_with_no_buffer_the_readers_state_is_that_of_the_loader(tiny, loader):
    reader, resumed = make_reader(tiny, ["id"]), make_reader(tiny, ["id"])
    batches = iter(loader(reader, 7))
    next(batches)
    resumed.load_state_dict(reader.state_dict())
    assert ids(loader(resumed, 7)) == ids(batches)


@loaders
def test_types_that_torch_lacked_are_widened(small, loader):
    batch = next(iter(loader(make_reader(small, ["s_bool", "nd_uint(16|32)", "nd_fortran"]), 2)))
    assert {name: (tensor.dtype, *tensor.shape) for name, tensor in batch.items()} == {
        "s_bool": (torch.uint8, 2),
        "nd_fortran": (torch.float64, 2, 2, 3),
        "nd_uint16": (torch.int32, 2, 2, 3),
        "nd_uint32": (torch.int64, 2, 2, 3),
    }


@readers
def test_strings_and_decimals_collate_to_lists(small, make):
    reader = make(small, ["s_decimal", "part"], shuffle_row_groups=False)
    expected = {"part": ["p_0", "p_0"], "s_decimal": [Decimal(0), Decimal("0.375")]}
    assert next(iter(DataLoader(reader, 2))) == expected


@loaders
@pytest.mark.parametrize("name", ["null_int64", "nd_unicode"])
def test_what_a_tensor_cannot_hold_is_named(small, loader, name):
    with pytest.raises(TypeError, match=name):
        list(loader(make_reader(small, [name]), 4))


def test_ngram_windows_collate_by_offset(tiny):
    reader = make_reader(tiny, NGram({0: ["id"], 1: ["vec"]}, 1, "id"), shuffle_row_groups=False)
    batch = next(iter(DataLoader(reader, 2)))
    assert (batch[0]["id"].tolist(), batch[1]["vec"].tolist()) == ([0, 1], [[1, 1], [2, 1]])


@readers
def test_rows_in_memory_are_shuffled_anew_for_each_epoch(tiny, make):
    found = ids(InMemBatchedDataLoader(make(tiny, ["id"]), 16, num_epochs=2, shuffle=True))
    assert found[:40] != found[40:]
    assert sorted(found[:40]) == sorted(found[40:]) == ALL


def test_rows_that_do_not_fit_in_memory_are_not_dropped_silently(tiny):
    reader = make_reader(tiny, ["id"], shuffle_row_groups=False)
    with pytest.warns(DataWarning, match="first 39 rows"):
        assert ids(InMemBatchedDataLoader(reader, 16, rows_capacity=39)) == ALL[:39]


@loaders
def test_a_reader_of_your_own_needs_no_more_than_petastorm_asked(tiny, loader):
    mock = ReaderMock(make_reader(tiny, ["id"]).schema, schema_data_generator_example)
    for reader in mock, WeightedSamplingReader([mock, mock], [1, 1]):
        with loader(reader, 2) as batches:
            assert next(iter(batches))["id"].tolist() == [0, 0]


def test_collation_leaves_decimals_and_strings_in_their_tuples():
    collated = decimal_friendly_collate([[Decimal(1), "a"], [Decimal(2), "b"]])
    assert collated == [(Decimal(1), Decimal(2)), ("a", "b")]
