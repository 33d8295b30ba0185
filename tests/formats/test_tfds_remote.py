import gzip

import pytest
from stores import bucket, web  # noqa: F401
from tfds_data import features, numbered, sequence, tensor, write

import recordfeed as rf


@pytest.mark.filterwarnings("ignore:.*mix poorly")
def test_a_remote_folder_reads_as_a_local_one(bucket, tmp_path):  # noqa: F811
    shards = [[{"steps/id": [n, n + 1]} for n in range(first, first + 20)] for first in (0, 20)]
    write(tmp_path, features(steps=sequence(features(id=tensor("int64")))), shards)
    urls = [bucket.put(f"toy/1.0.0/{path.name}", path.read_bytes()) for path in tmp_path.iterdir()]
    folder = urls[0].rpartition("/")[0]
    above = folder if folder.startswith("http") else folder.removesuffix("/1.0.0")
    episodes = rf.open(above, split="train[3:]", storage_options=bucket.options)

    batches = episodes.feed(8, shuffle=True, window_bytes=500)
    assert sorted(ids[0] for batch in batches for ids in batch["steps"]["id"]) == [*range(3, 40)]
    windows = episodes.steps(2).to_arrow()["id"].to_pylist()
    assert windows == [[n, n + 1] for n in range(3, 40)]


def test_remote_shards_that_were_gzipped_afterwards_are_read(web, tmp_path):  # noqa: F811
    for path in numbered(tmp_path / "toy", 30, 30):
        path.write_bytes(gzip.compress(path.read_bytes()))
    urls = [web.put(f"toy/{path.name}", path.read_bytes()) for path in (tmp_path / "toy").iterdir()]
    feed = rf.open(urls[0].rpartition("/")[0] + "/dataset_info.json").feed(7, window_bytes=100)
    assert [n for batch in feed for n in batch["id"]] == [*range(60)]
