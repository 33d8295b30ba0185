"""The functions around the readers: file systems, stored schemas and indexes, and cells."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recordfeed.compat.petastorm import fs_utils, make_batch_reader, make_reader
from recordfeed.compat.petastorm.etl import dataset_metadata
from recordfeed.compat.petastorm.etl.rowgroup_indexing import get_row_group_indexes
from recordfeed.compat.petastorm.utils import DecodeFieldError, decode_row


def test_a_resolver_gives_a_file_system_that_a_reader_takes(tiny):
    resolver = fs_utils.FilesystemResolver(f"file://{tiny}")
    filesystem = pickle.loads(pickle.dumps(resolver.filesystem_factory()))()
    assert filesystem.isfile(f"{resolver.get_dataset_path()}/_common_metadata")
    assert len(list(make_reader(resolver.get_dataset_path(), filesystem=filesystem))) == 40


def test_urls_on_one_host_give_their_paths():
    filesystem, paths = fs_utils.get_filesystem_and_path_or_paths(["memory://b/x", "memory://b/y"])
    assert (filesystem.protocol, paths) == ("memory", ["/b/x", "/b/y"])
    with pytest.raises(ValueError, match="same scheme and host"):
        fs_utils.get_filesystem_and_path_or_paths(["memory://b/x", "file:///y"])
    assert fs_utils.normalize_dir_url("file:///a/") == "file:///a"


@pytest.mark.parametrize("open", [pq.ParquetDataset, lambda path: make_reader(path).dataset])
def test_a_dataset_gives_its_schema_and_indexes(small, open):
    expected = dataset_metadata.get_schema_from_dataset_url(small)
    assert dataset_metadata.get_schema(open(small)).fields == expected.fields
    index = get_row_group_indexes(open(small))["by_date"]
    assert index.get_row_group_indexes(np.datetime64("2020-01-02")) == {2}


def test_plain_parquet_has_only_an_inferred_schema(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "a.parquet")
    dataset = make_batch_reader(tmp_path).dataset
    assert dataset_metadata.infer_or_load_unischema(dataset).n.numpy_dtype is np.int64
    with pytest.raises(dataset_metadata.PetastormMetadataError):
        dataset_metadata.get_schema(dataset)


def test_decode_row_gives_what_the_reader_gives(tiny):
    reader = make_reader(tiny, shuffle_row_groups=False)
    for cells, row in zip(pq.read_table(tiny).to_pylist(), reader, strict=True):
        decoded = decode_row({**cells, "unknown": 1}, reader.schema)
        np.testing.assert_equal(decoded, row._asdict())
        assert list(map(type, decoded.values())) == list(map(type, row))
    with pytest.raises(DecodeFieldError, match="'vec'"):
        decode_row({"vec": b"junk"}, reader.schema)
