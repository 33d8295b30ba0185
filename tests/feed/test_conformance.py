from functools import partial

import conformance
import pyarrow.compute as pc
import pytest
from feed_data import CODECS, UNEVEN, write_shards

import recordfeed as rf

IDS = range(sum(UNEVEN))


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("check", conformance.CHECKS)
def test_tfrecord(check, codec, tmp_path):
    reopen = partial(rf.open, write_shards(tmp_path, codec=codec))
    check(
        conformance.Subject(
            reopen(), IDS, reopen=reopen, quick=codec not in ("plain", "gzip stream")
        )
    )


VIEWS = {
    "slice": lambda ds: ds[13:200],
    "stepped slice": lambda ds: ds[240:3:-2],
    "filter": lambda ds: ds.filter(pc.bit_wise_and(pc.field("id"), 3) != 1),
    "random split": lambda ds: ds.random_split([0.7, 0.3], seed=1)[0],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("check", conformance.CHECKS)
def test_views(check, view, tmp_path):
    codec = "plain" if view in ("slice", "filter") else "gzip members"
    dataset = VIEWS[view](rf.open(write_shards(tmp_path, codec=codec)))
    check(conformance.Subject(dataset, dataset.to_arrow()["id"].to_pylist(), quick=True))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_fewer_records_than_ranks(count, tmp_path):
    dataset = rf.open(write_shards(tmp_path))[:count]
    conformance.check_each_record_once_in_equal_steps(conformance.Subject(dataset, range(count)))
