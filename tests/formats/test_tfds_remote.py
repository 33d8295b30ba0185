import pytest
from stores import bucket, web  # noqa: F401
from tfds_data import features, sequence, tensor, write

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
