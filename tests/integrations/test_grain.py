from itertools import islice

import grain
from feed_data import UNEVEN, ids, write_shards

import recordfeed as rf

IDS = list(range(sum(UNEVEN)))


def test_a_dataset_is_a_grain_source(tmp_path):
    source = rf.open(write_shards(tmp_path, codec="gzip members")).select(["id"])
    seen = ids(grain.MapDataset.source(source).shuffle(seed=1).batch(16).to_iter_dataset())
    assert sorted(seen) == IDS != seen


def test_a_grain_loader_resumes_on_a_dataset_opened_afresh(tmp_path):
    write_shards(tmp_path)

    def rows():
        sampler = grain.samplers.IndexSampler(len(IDS), shuffle=True, seed=1, num_epochs=1)
        return iter(grain.DataLoader(data_source=rf.open(tmp_path), sampler=sampler))

    first, resumed = rows(), rows()
    head = [row["id"] for row in islice(first, 15)]
    resumed.set_state(first.get_state())
    assert sorted(head + [row["id"] for row in resumed]) == IDS
