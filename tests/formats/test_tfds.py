import json
import os
import pickle
import zlib

import conformance
import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import wire
from tfds_data import PACKAGE, features, image, numbered, tensor, write

import recordfeed as rf

pytestmark = pytest.mark.filterwarnings("ignore:.*(mix poorly|Skipped)")


def ids(dataset):
    return [row["id"] for row in dataset]


def fed(dataset, **options):
    batches = list(dataset.feed(4, **options))
    return sorted(int(n) for b in batches for n in b["id"][b.get("_valid", slice(None))])


WAYS = {
    "stream": ids,
    "windows": lambda dataset: fed(dataset, shuffle=True, window_bytes=100),
    "seeking": lambda dataset: fed(dataset, shuffle="global"),
}


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conformance(check, tmp_path):
    numbered(tmp_path, 70, 0, 1, 120, 33, 76)
    dataset = rf.open(tmp_path, split="train[200:]+train[5:150]")
    check(conformance.Subject(dataset, [*range(200, 300), *range(5, 150)], quick=True))


def test_length_and_the_windowed_feed_index_no_large_data(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setattr("recordfeed.formats.records.known.EXACT_BYTES", 100)
    numbered(tmp_path, 5, 7)
    dataset = rf.open(tmp_path)
    assert (len(dataset), fed(dataset, shuffle=True)) == (12, list(range(12)))
    assert not list(cache_folder.iterdir())


@pytest.mark.parametrize("size", [1, 100, 10**6])
def test_partitions_hold_each_record_once(tmp_path, size):
    numbered(tmp_path, 2, 9, 1, 1)
    parts = rf.open(tmp_path, split="train[1:]").partitions(size)
    assert [n for part in pickle.loads(pickle.dumps(parts)) for n in ids(part)] == [*range(1, 13)]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("held", "message", "kept"),
    [([0], "ends after 1 records", [0]), ([0, 1, 2, 9], "one too many", [0, 1, 2])],
)
def test_a_shard_that_disagrees_with_its_count_is_damage(tmp_path, way, held, message, kept):
    first, _ = numbered(tmp_path, 3, 3)
    first.write_bytes(wire.frames(*(wire.example({"id": n}) for n in held)))
    with pytest.raises(rf.CorruptRecordError, match=message):
        way(rf.open(tmp_path))
    dataset = rf.open(tmp_path, on_damage="skip")
    assert way(dataset) == [*kept, 3, 4, 5]
    assert [note.path for note in dataset.damage] == [str(first)]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("byte", [0, 14], ids=["header", "payload"])
def test_a_damaged_record_costs_only_itself(tmp_path, way, byte):
    (path,) = numbered(tmp_path, 10)
    data = bytearray(path.read_bytes())
    data[len(data) // 10 * 4 + byte] ^= 1
    path.write_bytes(data)
    with pytest.raises(rf.CorruptRecordError, match="record 4 "):
        way(rf.open(tmp_path))
    dataset = rf.open(tmp_path, on_damage="skip")
    assert (way(dataset), len(dataset.damage)) == ([0, 1, 2, 3, 5, 6, 7, 8, 9], 1)


def test_a_folder_above_resolves_to_the_newest_version_or_lists_the_choices(tmp_path):
    numbered(tmp_path / "toy/small/1.9.0", 1)
    numbered(tmp_path / "toy/small/1.10.0", 2)
    (tmp_path / "toy/small/2.0.0").mkdir()
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads/raw.zip").touch()
    assert [len(rf.open(tmp_path / name)) for name in ("", "toy", "toy/small")] == [2, 2, 2]
    numbered(tmp_path / "toy/large/1.0.0", 3)
    with pytest.raises(rf.FormatError, match=r"large/1.0.0, .*small/1.10.0"):
        rf.open(tmp_path / "toy")


def test_other_data_beside_a_data_set_is_not_silently_left_out(tmp_path):
    numbered(tmp_path / "a/1.0.0", 1)
    rf.write([{"id": 1}], tmp_path / "b/data.tfrecord")
    with pytest.raises(rf.FormatError, match="Open one of"):
        rf.open(tmp_path)


def test_a_hugging_face_folder_is_not_taken_for_tfds(tmp_path):
    rf.write([{"id": 7}], tmp_path / "data.parquet")
    (tmp_path / "dataset_info.json").write_text('{"features": {}, "splits": {}}')
    assert ids(rf.open(tmp_path)) == [7]


def test_several_splits_need_a_choice(corpus):
    with pytest.raises(ValueError, match=r"'train' \(25 records\), 'val' \(25 records\)"):
        rf.open(corpus / "octo-rlds")


@pytest.mark.parametrize(
    "split", ["test", "train[3]", "train[:11]", "train[:101%]", "train[2shard]", "train[1.5:]", ""]
)
def test_a_wrong_split_is_refused(tmp_path, split):
    numbered(tmp_path, 5, 5)
    with pytest.raises(ValueError, match=r"no split|not a split|out of range"):
        rf.open(tmp_path, split=split)


def test_an_empty_slice_has_the_schema_and_no_records(tmp_path):
    numbered(tmp_path, 5)
    dataset = rf.open(tmp_path, split="train[2:2]")
    assert (dataset.to_arrow().to_pydict(), list(dataset.feed(2))) == ({"id": []}, [])


def test_only_the_shards_of_the_split_need_to_be_there(tmp_path):
    numbered(tmp_path, 2, 2)[1].unlink()
    assert ids(rf.open(tmp_path, split="train[:1shard]")) == [0, 1]
    with pytest.raises(FileNotFoundError, match=r"lacks toy-train\.tfrecord-00001-of-00002"):
        rf.open(tmp_path)


@pytest.mark.parametrize(("split", "left"), [("train", [0, 1, 4, 5, 6]), ("train[1:6]", [1, 4, 5])])
def test_both_remedies_for_a_missing_shard_give_all_that_is_there(tmp_path, split, left):
    missing = numbered(tmp_path, 2, 2, 2, 1)[1]
    missing.unlink()
    with pytest.raises(FileNotFoundError, match='on_damage="skip"') as caught:
        rf.open(tmp_path, split=split)
    assert ids(rf.open(tmp_path, split=str(caught.value).split('"')[-2])) == left
    with pytest.warns(rf.DataWarning, match="00001-of-00004: .* the shard does not exist"):
        dataset = rf.open(tmp_path, split=split, on_damage="skip")
    assert ids(dataset) == left and dataset[-1]["id"] == left[-1]
    assert [i for part in dataset.partitions(partition_bytes=1) for i in ids(part)] == left
    for shuffle in (True, "global"):
        batches = dataset.feed(1, shuffle=shuffle)
        assert sorted(i for b in batches for i in b["id"][b["_valid"]]) == left
    assert [note.path for note in dataset.damage] == [str(missing)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_class_names_take_any_line_ending(tmp_path, newline):
    label = {
        "pythonClassName": "tensorflow_datasets.core.features.ClassLabel",
        "classLabel": {"numClasses": "2"},
    }
    write(tmp_path, features(x=label), [[{"x": 1}]])
    (tmp_path / "x.labels.txt").write_text("cat\ncafé\n", "utf-8-sig", newline=newline)
    assert rf.open(tmp_path).labels == {"x": ("cat", "café")}


def test_shards_are_found_by_the_template_but_only_inside_the_folder(tmp_path):
    def rename(template):
        split = {"name": "train", "shardLengths": ["2"], "filepathTemplate": template}
        (path,) = numbered(tmp_path / "set", 2, splits=[split])
        os.renames(path, tmp_path / "set" / template.format(SPLIT="train", SHARD_INDEX="00000"))
        return tmp_path / "set"

    assert ids(rf.open(rename("{SPLIT}/{SHARD_INDEX}.rec"))) == [0, 1]
    with pytest.raises(rf.FormatError, match="outside its own folder"):
        rf.open(rename("../{SHARD_INDEX}.rec"))


def test_another_file_format_is_named(tmp_path):
    numbered(tmp_path, 1, fileFormat="riegeli")
    with pytest.raises(rf.FormatError, match="'riegeli' file format"):
        rf.open(tmp_path)


@pytest.mark.filterwarnings("ignore:.*Skipped")
@pytest.mark.parametrize("kind", ["array_record", "parquet"])
@pytest.mark.parametrize("harm", ["absent", "cut", "short", "long"])
def test_a_bad_shard_of_another_file_format_moves_no_other_record(tmp_path, kind, harm):
    shard = numbered(tmp_path / "set", 2, 3, 2, fileFormat=kind)[1]
    other = numbered(tmp_path / "other", 2, 2 if harm == "short" else 4, fileFormat=kind)[1]
    shard.write_bytes(shard.read_bytes()[:70] if harm == "cut" else other.read_bytes())
    if harm == "absent":
        shard.unlink()
    kept = [0, 1, *{"short": [2, 3], "long": [2, 3, 4]}.get(harm, []), 5, 6]
    dataset = rf.open(shard.parent, on_damage="skip")
    assert (ids(dataset), len(dataset), dataset[5]["id"]) == (kept, 7, 5)
    [batch] = dataset.feed(7, shuffle=True)
    assert sorted(batch["id"][batch["_valid"]]) == kept
    assert {note.path for note in dataset.damage} == {str(shard)}


@pytest.mark.parametrize(
    "text", ["{", "[]", "[" * 10**5, json.dumps(tensor("int64", 2**40))], ids=len
)
def test_broken_features_are_named(tmp_path, text):
    numbered(tmp_path, 1)
    (tmp_path / "features.json").write_text(text)
    with pytest.raises(rf.FormatError, match=r"features\.json is not as TFDS writes it"):
        rf.open(tmp_path)


def test_legacy_features_are_read(tmp_path):
    def node(name, **content):
        return {"type": PACKAGE + name, "content": content}

    pair = node("feature.Tensor", shape=[2], dtype="int32")
    label = node("class_label_feature.ClassLabel") | {
        "proto_cls": "x",
        "content": '{"numClasses":"2"}',
    }
    pairs = node("sequence_feature.Sequence", feature=pair, length=None)
    tree = node("features_dict.FeaturesDict", x=pairs, y=label, t=node("text_feature.Text"))
    write(tmp_path, tree, [[{"x": [1, 2, 3, 4], "y": 1, "t": b"hi"}]])
    row = rf.open(tmp_path)[0]
    assert (row["x"].tolist(), row["x"].dtype, row["y"], row["t"]) == (
        [[1, 2], [3, 4]],
        "i4",
        1,
        "hi",
    )


def test_an_unknown_feature_class_stays_raw_with_one_warning(tmp_path):
    custom = {"pythonClassName": "lab.Mesh", "jsonFeature": {"json": "{}"}}
    tree = features(id=tensor("uint8"), mesh=custom, other=custom)
    write(tmp_path, tree, [[{"id": 1, "mesh/points": [1.0, 2.0], "other": b"x"}]])
    with pytest.warns(rf.DataWarning, match=r"mesh \(lab.Mesh\), other") as caught:
        row = rf.open(tmp_path)[0]
    assert (len(caught), row["mesh"]["points"].tolist(), row["other"]) == (1, [1, 2], b"x")


def test_what_is_not_selected_or_is_kept_as_bytes_is_not_decoded(tmp_path):
    tree = features(a=features(id=tensor("int64"), picture=image(2, 2, 3)))
    write(tmp_path, tree, [[{"a/id": 1, "a/picture": b"junk"}]])
    assert rf.open(tmp_path).select(["a/id"])[0] == {"a": {"id": 1}}
    assert rf.open(tmp_path, decode={"a/picture": None})[0]["a"]["picture"] == b"junk"
    with pytest.raises(rf.DecodeError, match="00001: record 0 at byte 0: feature 'a/picture'"):
        rf.open(tmp_path)[0]


def test_strings_and_schema_change_the_type_of_values(tmp_path):
    write(tmp_path, features(s=tensor("string"), n=tensor("int64")), [[{"s": b"hi", "n": 1}]])
    assert [rf.open(tmp_path, strings=s)[0]["s"] for s in (None, ["s"], "auto")] == [
        b"hi",
        "hi",
        "hi",
    ]
    narrow = pa.schema({"n": pa.int8()})
    assert rf.open(tmp_path, schema=narrow).to_arrow().schema == narrow


def test_values_that_do_not_make_the_shape_raise_after_the_good_records(tmp_path):
    write(tmp_path, features(x=tensor("int64", -1, 2)), [[{"x": [1, 2]}, {"x": [1, 2, 3]}]])
    rows = iter(rf.open(tmp_path))
    np.testing.assert_array_equal(next(rows)["x"], [[1, 2]])
    with pytest.raises(rf.SchemaError, match=r"record 1 .*'x'"):
        next(rows)


def test_a_zlib_tensor_inflates_no_further_than_its_shape(tmp_path):
    tree = features(x=tensor("uint8", 4, encoding="zlib"))
    write(tmp_path, tree, [[{"x": zlib.compress(bytes(10**7))}]])
    with pytest.raises(rf.DecodeError, match="more than the 4 bytes"):
        rf.open(tmp_path)[0]


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3)])
def test_an_image_of_any_channels_has_that_axis(tmp_path, shape):
    png = imagecodecs.png_encode(np.zeros(shape, np.uint8))
    write(tmp_path, features(x=image(-1, -1, -1)), [[{"x": png}]])
    assert rf.open(tmp_path)[0]["x"].shape == (*shape, 1)[:3]


def test_a_labeled_image_has_its_class_names(tmp_path):
    feature = image(-1, -1, 1) | {"pythonClassName": f"{PACKAGE}labeled_image.LabeledImage"}
    png = imagecodecs.png_encode(np.zeros((4, 5), np.uint8))
    write(tmp_path, features(x=feature), [[{"x": png}]])
    (tmp_path / "x.labels.txt").write_text("road\nsky\n")
    assert rf.open(tmp_path).labels == {"x": ("road", "sky")}


@pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
def test_a_feed_skips_the_damaged_start_of_a_shard(tmp_path):
    (path,) = numbered(tmp_path, 100)
    path.write_bytes(b"damaged text" + path.read_bytes()[12:])
    feed = rf.open(tmp_path, on_damage="skip").feed(10, window_bytes=500)
    assert [n for batch in feed for n in batch["id"][batch["_valid"]]] == list(range(1, 100))
