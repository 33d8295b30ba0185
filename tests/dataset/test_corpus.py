"""Real files from other programs, against the manifest and against protobuf's parse."""

import hashlib
import json
import math

import pytest

import recordfeed as rf


@pytest.fixture(scope="module")
def entries(corpus):
    manifest = json.loads((corpus / "manifest.json").read_text())
    found = [(corpus / entry["path"], entry) for entry in manifest if "sha256" in entry]
    assert len(found) > 80
    return found


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return kind and comparable(list(getattr(feature, kind).value))


def comparable(value):
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def test_every_file_gives_the_manifests_count_and_hash(entries):
    for path, entry in entries:
        digest = hashlib.sha256()
        for payload in rf.open(path).records():
            digest.update(len(payload).to_bytes(8, "little") + payload)
        assert (len(rf.open(path)), digest.hexdigest()) == (entry["records"], entry["sha256"]), path
        assert list(rf.RecordReader(path)) == list(rf.open(path).records()), path


def test_every_value_equals_protobufs_parse(entries):
    import tensorflow as tf

    for path, entry in entries:
        ds = rf.open(path)
        rows = [row for batch in ds.batches() for row in batch.to_pylist()]
        for row, payload in zip(rows, ds.records(), strict=True):
            if entry["kind"] == "other":
                assert row == {"record": payload}, path
                continue
            parsed = tf.train.SequenceExample.FromString(payload)
            expected = dict.fromkeys(row)
            expected |= {name: values_of(f) for name, f in parsed.context.feature.items()}
            for name, steps in parsed.feature_lists.feature_list.items():
                expected[name] = [values_of(step) for step in steps.feature]
            listed = {k: v if isinstance(v, list | None) else [v] for k, v in row.items()}
            assert {name: comparable(value) for name, value in listed.items()} == expected, path


def test_git_lfs_pointer_is_named(corpus):
    with pytest.raises(rf.FormatError, match=r"small_coco.tfrecord seems to be a Git LFS pointer"):
        list(rf.open(corpus / "dali-index/coco_dummy/small_coco.tfrecord").records())


def test_statistics_beside_shards_are_left_out_with_a_warning(corpus):
    folder = corpus / "scio/tf-records/eval"
    with pytest.warns(rf.DataWarning, match="stats.pb is left out"):
        ds = rf.open(folder)
    assert ds.to_arrow() == rf.open(folder / "part-*").to_arrow()


def test_folder_of_gzip_shards_reads_alike_in_order_and_by_number(corpus):
    ds = rf.open(corpus / "tfx/csv_example_gen/Split-eval")
    table = ds.to_arrow()
    numbers = list(range(len(ds) - 1, 0, -37))
    assert ds.take(numbers) == table.take(numbers)
