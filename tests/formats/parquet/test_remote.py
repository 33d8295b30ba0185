import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from stores import s3, web  # noqa: F401

import recordfeed as rf


def encoded(rows, group_rows):
    out = io.BytesIO()
    table = pa.table({"id": np.arange(rows), "x": np.random.default_rng(0).random(rows)})
    pq.write_table(table, out, group_rows, write_page_checksum=True)
    return out.getvalue()


def test_a_shuffled_epoch_of_small_row_groups_takes_few_requests(web):  # noqa: F811
    feed = rf.open(web.put("a.parquet", encoded(10_000, 50))).feed(100, shuffle=True)
    assert sorted(np.concatenate([batch["id"] for batch in feed])) == list(range(10_000))
    assert len(web.requests) < 20


def test_a_bit_flipped_on_the_way_is_fetched_again(web):  # noqa: F811
    dataset = rf.open(web.put("a.parquet", encoded(20_000, 20_000)))
    assert len(dataset) == 20_000
    web.flips["a.parquet"] = 5000
    assert dataset.to_arrow()["id"].to_pylist() == list(range(20_000))
    assert not web.flips


def test_a_store_opens_decoded_from_a_bucket(s3, corpus):  # noqa: F811
    store = corpus / "petastorm-0.13.1"
    for path in [store / "_common_metadata", *store.glob("*/*.parquet")]:
        s3.put(f"store/{path.relative_to(store)}", path.read_bytes())
    row = rf.open(f"{s3.url}/store", storage_options=s3.options)[59]
    assert (row["part"], row["png_rgb8"].shape) == ("p_2", (8, 12, 3))
