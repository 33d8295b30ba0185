"""The local disk cache serves only what is right, and deletes only what is its own."""

import pytest
from petastorm_data import ids, write_tiny

from recordfeed.compat.petastorm import TransformSpec, make_reader
from recordfeed.compat.petastorm.predicates import in_set
from recordfeed.core.errors import DataWarning

ALL = list(range(40))


def cached(url, folder, *fields, limit=10**6, cleanup=False, **options):
    return make_reader(
        url,
        list(fields) or None,
        shuffle_row_groups=False,
        cache_type="local-disk",
        cache_location=str(folder),
        cache_size_limit=limit,
        cache_extra_settings={"cleanup": cleanup, "shards": 6},
        **options,
    )


def entries(folder):
    return [path for path in folder.glob("*/unpacked/*") if path.is_file()]


def test_a_second_pass_needs_no_data_files(tmp_path):
    url = write_tiny(tmp_path / "store")
    reader = cached(url, tmp_path / "cache", shuffle_row_drop_partitions=2)
    assert ids(reader) == ALL
    next(url.glob("*.parquet")).unlink()
    reader.reset()
    assert ids(reader) == ALL


def test_other_fields_transforms_predicates_and_data_are_not_served_old_rows(tmp_path):
    url, folder = write_tiny(tmp_path / "store"), tmp_path / "cache"
    negate = TransformSpec(lambda row: {"id": -row["id"]})
    assert ids(cached(url, folder, "id", transform_spec=negate)) == [-i for i in ALL]
    assert ids(cached(url, folder, "id")) == ALL
    assert [row.name for row in cached(url, folder, predicate=in_set([4], "id"))] == ["n1"]
    [new] = write_tiny(tmp_path / "new", range(1, 41)).glob("*.parquet")
    new.replace(url / new.name)
    assert ids(cached(url, folder, "id")) == list(range(1, 41))


def test_cleanup_deletes_this_readers_entries_and_nothing_else(tiny, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with cached(tiny, tmp_path, "name") as reader:
        list(reader)
    kept = entries(tmp_path)
    with cached(tiny, tmp_path, cleanup=True) as reader:
        assert (ids(reader), len(entries(tmp_path))) == (ALL, 16)
    assert sorted(entries(tmp_path)) == sorted(kept)
    assert (tmp_path / "thesis.tex").read_text() == "precious"


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data.replace(b"n1", b"n7")])
def test_a_damaged_entry_is_read_again_from_the_store(tiny, tmp_path, spoil):
    expected = list(cached(tiny, tmp_path, "name"))
    for path in entries(tmp_path):
        path.write_bytes(spoil(path.read_bytes()))
    assert list(cached(tiny, tmp_path, "name")) == expected


def test_the_size_limit_holds(tiny, tmp_path):
    assert ids(cached(tiny, tmp_path / "a", limit=4000, num_epochs=2)) == ALL * 2
    assert 0 < sum(path.stat().st_size for path in entries(tmp_path / "a")) <= 4000
    with pytest.warns(DataWarning, match="not cached"):
        assert ids(cached(tiny, tmp_path / "b", limit=10)) == ALL
