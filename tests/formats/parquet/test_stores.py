import json
import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pickle_cases import schema_pickle

import recordfeed as rf
from recordfeed.formats.petastorm.store import INDEX_KEY, SCHEMA_KEY

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
small_row = runpy.run_path(str(BENCHMARKS / "petastorm_stores.py"))["small_row"]
LEGACY = [f"petastorm-legacy/{version}" for version in ("0.4.0", "0.5.1", "0.6.0", "0.7.6")]


def make_store(folder, keys):
    cell = folder / "cell.npy"
    np.save(cell, np.ones((1, 300), "float32"))
    table = pa.table({"id": [7], "x": [cell.read_bytes()]})
    cell.unlink()
    pq.write_table(table, folder / "a.parquet")
    pq.write_metadata(table.schema.with_metadata(keys), folder / "_common_metadata")
    return table.schema


def test_the_current_store_equals_the_rows_it_was_written_from(corpus):
    dataset = rf.open(corpus / "petastorm-0.13.1")
    rows = dataset.__getitems__(range(len(dataset)))
    assert sorted(row["id"] for row in rows) == list(range(60))
    for row in rows:
        expected = small_row(row["id"])
        expected["s_bytes"] = expected["s_bytes"].encode()
        assert row.keys() == expected.keys()
        for name, value in expected.items():
            if name.startswith("jpeg"):
                assert (row[name].dtype, row[name].shape) == (value.dtype, value.shape)
                assert np.abs(row[name].astype(int) - value).max() <= 3
            elif isinstance(value, np.ndarray):
                np.testing.assert_array_equal(row[name], value, name, strict=True)
            else:
                assert row[name] == value, name


def test_batches_have_the_declared_dtypes(corpus):
    names = ["s_uint8", "s_uint16", "s_uint32", "nd_float16", "nd_fortran", "png_rgb16", "id"]
    batch = next(iter(rf.open(corpus / "petastorm-0.13.1").select(names).feed(9, shuffle=True)))
    for name in names:
        expected = np.stack([small_row(int(i))[name] for i in batch["id"]])
        np.testing.assert_array_equal(batch[name], expected, name, strict=True)


@pytest.mark.parametrize("name", LEGACY)
def test_old_stores_open_decoded(corpus, name):
    (entry,) = (e for e in json.loads((corpus / "manifest.json").read_text()) if e["path"] == name)
    dataset = rf.open(corpus / name)
    assert sorted(dataset.schema.names) == sorted(entry["columns"])
    rows = dataset.__getitems__(range(len(dataset)))
    assert sorted(row["id"] for row in rows) == list(range(entry["rows"]))
    for row in rows:
        assert row["partition_key"] == f"p_{row['id'] // 10}"
        assert (row["image_png"].shape, row["image_png"].dtype) == ((32, 16, 3), np.uint8)
        assert (row["matrix"].shape, row["matrix"].dtype) == ((32, 16, 3), np.float32)
        assert row["sensor_name"].tolist() == ["test_sensor"]
    assert dataset.schema.field("python_primitive_uint8").type == pa.uint8()


@pytest.mark.parametrize("name", ["petastorm-0.13.1", *LEGACY])
def test_spans_are_numbered_as_the_stored_indexes_number_row_groups(corpus, name):
    dataset = rf.open(corpus / name)
    source = dataset._source
    (index,) = (index for index in source.store.indexes().values() if index.column == "id")
    spans = np.repeat(np.arange(len(source.row_groups())), source.layout().counts)
    ids = dataset.to_arrow()["id"].to_pylist()
    assert index.groups == {i: {span} for i, span in zip(ids, spans, strict=True)}


@pytest.mark.parametrize("within", ["part=p_1", "part=p_1/*.parquet"])
def test_part_of_a_store_is_decoded_too(corpus, within):
    row = rf.open(f"{corpus}/petastorm-0.13.1/{within}")[0]
    assert (row["part"], row["png_rgb8"].shape) == ("p_1", (8, 12, 3))


def test_filters_and_partitions_of_a_store_stay_decoded(corpus):
    dataset = rf.open(corpus / "petastorm-0.13.1")
    assert len(dataset.filter((pc.field("part") == "p_1") & (pc.field("s_uint8") > 250))) == 2
    last = pickle.loads(pickle.dumps(dataset.partitions(1)[-1]))[0]
    np.testing.assert_array_equal(last["nd_int8"], small_row(last["id"])["nd_int8"])


def test_a_store_that_lost_a_file_warns(corpus, tmp_path):
    shutil.copytree(
        corpus / "petastorm-0.13.1", tmp_path / "s", ignore=shutil.ignore_patterns("part=p_2")
    )
    with pytest.warns(rf.DataWarning, match="lacks 2 of the files.*part=p_2"):
        assert len(rf.open(tmp_path / "s")) == 40


@pytest.mark.parametrize("name", ["os.mkdir", "builtins.eval", "numpy.load", "numpy.savetxt"])
@pytest.mark.parametrize("opcode", ["GLOBAL", "STACK_GLOBAL", "INST"])
def test_a_pickle_that_names_code_is_refused_and_nothing_runs(tmp_path, name, opcode):
    module, function = name.split(".")
    marker = tmp_path / "ran"
    argument = f"open({str(marker)!r}, 'w')" if function == "eval" else marker
    data = {
        "GLOBAL": f"c{module}\n{function}\n(V{argument}\ntR.",
        "STACK_GLOBAL": f"V{module}\nV{function}\n\x93(V{argument}\ntR.",
        "INST": f"(V{argument}\ni{module}\n{function}\n.",
    }[opcode]
    schema = make_store(tmp_path, {SCHEMA_KEY: data.encode("latin-1")})
    with pytest.raises(rf.FormatError, match=rf"_common_metadata.*'{name}'.*schema="):
        rf.open(tmp_path)
    row = rf.open(tmp_path, schema=schema, decode={"x": rf.NpyArray()})[0]
    assert (row["id"], row["x"].shape) == (7, (1, 300))
    assert not marker.exists()


def test_an_unreadable_index_does_not_block_reading(tmp_path):
    make_store(tmp_path, {SCHEMA_KEY: schema_pickle(4), INDEX_KEY: b"cmine\nIndexer\n."})
    dataset = rf.open(tmp_path)
    assert dataset[0]["x"].shape == (1, 300)
    with pytest.raises(rf.FormatError, match=r"mine\.Indexer"):
        dataset._source.store.indexes()


def test_common_metadata_of_other_writers_means_plain_parquet(tmp_path):
    make_store(tmp_path, {})
    assert isinstance(rf.open(tmp_path)[0]["x"], bytes)
