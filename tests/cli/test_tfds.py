"""The commands on a TensorFlow Datasets folder."""

import io
import json
from pathlib import Path

import pytest
import tfds_data
from commands import ok, run
from PIL import Image
from wire import example, frames

import recordfeed as rf

SHARD = "pets/1.0.0/pets-train.tfrecord-00001-of-00002"


def node(name, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", **content}


def record(label):
    Image.new("RGB", (8, 4)).save(image := io.BytesIO(), "PNG")
    boxes = {"objects/bbox": [0.25, 0.0, 0.75, 0.5], "objects/label": [1]}
    return example({"image": image.getvalue(), "label": label, **boxes})


@pytest.fixture(autouse=True)
def pets(_in_an_empty_folder):
    folder = Path("pets/1.0.0")
    folder.mkdir(parents=True)
    label = node("ClassLabel", classLabel={"numClasses": "2"})
    box = node("BBoxFeature", boundingBox={})
    one = node("FeaturesDict", featuresDict={"features": {"bbox": box, "label": label}})
    features = {
        "image": node("Image", image={"dtype": "uint8", "shape": {"dimensions": ["4", "8", "3"]}}),
        "label": label,
        "objects": node("Sequence", sequence={"feature": one, "length": "-1"}),
    }
    root = node("FeaturesDict", featuresDict={"features": features})
    splits = [
        {"name": "train", "shardLengths": ["2", "2"]},
        {"name": "test", "shardLengths": ["1"]},
    ]
    info = {"name": "pets", "version": "1.0.0", "splits": splits}
    (folder / "features.json").write_text(json.dumps(root))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "label.labels.txt").write_text("cat\n<dog>\n")
    (folder / "objects-label.labels.txt").write_text("ear\ntail\n")
    (folder / "pets-train.tfrecord-00000-of-00002").write_bytes(frames(record(0), record(1)))
    (folder / "pets-test.tfrecord-00000-of-00001").write_bytes(frames(record(0)))
    Path(SHARD).write_bytes(frames(record(1), record(1)))


def test_schema_is_a_tree_with_what_is_declared():
    assert ok("schema", "pets").out == (
        "pets/1.0.0: train (4), test (1)\n"
        "image     binary            Image uint8 (4, 8, 3)\n"
        "label     int64             ClassLabel of 2           cat, <dog>\n"
        "objects/\n"
        "├─ bbox   list<float32[4]>  BBoxFeature float32 (4,)\n"
        "└─ label  list<int64>       ClassLabel of 2           ear, tail\n"
    )


def test_looking_takes_every_split_and_says_so_but_copying_asks_which():
    warning = "warning: Reading every split: train, test. Choose with --split.\n"
    assert ok("size", "pets") == (0, "5\n", warning)
    assert ok("size", "pets", "--split", "train[1:]") == (0, "3\n", "")
    refused = run("convert", "pets", "out")
    assert refused.status == 2
    assert "'train' (4 records)" in refused.err


def test_classes_are_shown_by_name():
    assert "  label          0 (cat)\n" in ok("head", "pets", "-n", 1).out
    assert "<dog> (75.0%)" in ok("stats", "pets", "--split", "train", "-c", "label").out


def test_view_names_labels_and_draws_boxes():
    ok("view", "pets", "--out", "page.html")
    page = Path("page.html").read_text()
    assert page.count('<dd class="label"><span>&lt;dog&gt;</span>') == 3
    assert page.count('left:0.0%;top:25.0%;width:50.0%;height:50.0%"><span>tail</span>') == 5


def test_verify_holds_shards_to_their_declared_counts():
    assert ok("verify", "pets", "--deep").out.startswith("OK: 5 records in 3 files")
    Path(SHARD).write_bytes(frames(record(1)))
    assert "holds 1 record, and dataset_info.json lists 2" in run("verify", "pets").out
    ok("verify", "pets", "--split", "train[:2]+test")
    Path(SHARD).unlink()
    report = run("verify", "pets", "--json").json
    assert (report["missing"], report["records"]) == ([SHARD], 3)


def test_a_splits_index_serves_random_access_and_verify():
    ok("index", "pets", "--split", "train", "--out", "i")
    assert rf.open("pets", split="train", index="i")[3]["label"] == 1
    ok("verify", "pets", "--split", "train", "--index", "i")


def test_repair_saves_a_split_with_a_short_shard():
    Path(SHARD).write_bytes(frames(record(1), record(1))[:-5])
    assert ok("repair", "pets", "out", "--split", "train", "--json").json["records"] == 3


def test_the_folders_metadata_counts_as_input():
    assert run("view", "pets", "--out", "pets/1.0.0/features.json").status == 2


@pytest.mark.parametrize("split", ["train", "train[2:]"])
def test_size_leaves_out_what_reading_would_skip(tmp_path, split):
    rows = [{"id": number, "tag": b"tag%d" % number} for number in range(9)]
    tree = tfds_data.features(id=tfds_data.tensor("int64"), tag=tfds_data.tensor("string"))
    tfds_data.write(tmp_path, tree, [rows[:4], rows[4:]])
    first, second = sorted(tmp_path.glob("*.tfrecord-*"))
    first.write_bytes(first.read_bytes().replace(b"tag3", b"tag?"))
    second.write_bytes(second.read_bytes()[:-5])
    flags = tmp_path, "--split", split, "--on-damage", "skip", "--json"
    assert (
        ok("size", *flags).json["records"]
        == len(ok("head", "-n", 9, *flags).rows)
        == 7 - 2 * ("2" in split)
    )
