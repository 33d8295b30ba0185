"""Hugging Face's Parquet, against the real `datasets` package."""

import json

import conformance
import datasets
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import EVERY_COMMAND, ok, run
from hugging_face_data import ANIMALS, FEATURES, SHAPES, load, pixels, row, save
from stores import s3, web  # noqa: F401

import recordfeed as rf
from recordfeed.collate.batches import Collator
from recordfeed.collate.options import CollateOptions

pytestmark = pytest.mark.filterwarnings("error::recordfeed.DataWarning")

IMAGE = {"_type": "Image"}
LABELS = {"label": ("cat", "dog", "owl"), "objects/kind": ("round", "square")}
LABELS["notes/kind"] = LABELS["objects/kind"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    for shard, numbers in enumerate([range(35), range(35, 60)]):
        save(folder / f"data/train-0000{shard}-of-00002.parquet", map(row, numbers))
    return folder


def with_metadata(path, table, features):
    text = features if isinstance(features, str) else json.dumps({"info": {"features": features}})
    pq.write_table(pa.table(table).replace_schema_metadata({"huggingface": text}), path)
    return path


def ids(dataset):
    return dataset.to_arrow()["id"].to_pylist()


def test_with_no_options_it_is_plain_parquet_with_labels(folder):
    dataset = rf.open(folder)
    assert dataset.to_arrow() == pq.read_table(folder)
    assert dataset[1]["image"].keys() == {"bytes", "path"}
    assert dataset.labels == LABELS
    assert dataset.rename({"objects": "o"}).select(["o/kind", "id"]).labels == {
        "o/kind": ("round", "square")
    }
    assert dataset.select(["objects/box"]).labels == {}
    narrow = rf.open(folder, schema=pa.schema({"label": pa.uint8()}))
    assert narrow.labels == {"label": LABELS["label"]}


def test_old_spellings_of_the_metadata_mean_the_same(tmp_path):
    names = {"num_classes": 2, "names": ["a", "b"], "names_file": None, "id": None}
    label, sequence = names | {"_type": "ClassLabel"}, {"length": -1, "_type": "Sequence"}
    table = {"one": [0], "many": [[1]], "old": [{"k": [1]}], "list": [[{"k": 1}]]}
    features = {
        "one": label,
        "many": sequence | {"feature": label},
        "old": sequence | {"feature": {"k": label}},
        "list": [{"k": label}],
    }
    dataset = rf.open(path := with_metadata(tmp_path / "old.parquet", table, features))
    assert dataset.labels == dict.fromkeys(["one", "many", "old/k", "list/k"], ("a", "b"))
    rf.write(dataset, tmp_path / "new.parquet")
    assert load(tmp_path / "new.parquet").features == load(path).features


@pytest.mark.parametrize(
    "features",
    [
        *["{", "[]", "[" * 100_000, None, {"x": 1}, {"x": []}, {"x": {"_type": "List"}}],
        *[{"x": {"_type": "ClassLabel", "names": names}} for names in (3, None)],
        *[{"x": {"y": IMAGE}}, {"x": IMAGE}, {"gone": IMAGE}],
    ],
    ids=lambda features: str(features)[:30],
)
def test_metadata_that_makes_no_sense_costs_no_row(tmp_path, features):
    dataset = rf.open(with_metadata(tmp_path / "a.parquet", {"x": [7]}, features), decode="auto")
    assert (list(dataset), dataset.labels) == ([{"x": 7}], {})
    rf.write(dataset, tmp_path / "b.parquet")
    assert list(load(tmp_path / "b.parquet")) == [{"x": 7}]


def test_files_that_number_their_classes_differently_have_no_labels(tmp_path):
    for name, feature in ("a", ANIMALS), ("b", SHAPES):
        save(tmp_path / f"{name}.parquet", [{"label": 1}], datasets.Features(label=feature))
    with pytest.warns(rf.DataWarning, match=r"'label' differently in .*a\.parquet and .*b\.par"):
        assert rf.open(tmp_path).labels == {}


def test_a_mix_warns_if_one_number_names_two_classes(tmp_path):
    def classes(*names):
        features = datasets.Features(label=datasets.ClassLabel(names=list(names)))
        return rf.open(save(tmp_path / f"{'-'.join(names)}.parquet", [{"label": 1}], features))

    pets, more, other = classes("cat", "dog"), classes("cat", "dog", "owl"), classes("cat", "owl")
    message = "1 is 'dog' in data set 0 of the mix and 'owl' in 2"
    with pytest.warns(rf.DataWarning, match=message) as caught:
        rf.mix([pets, more, other]).feed(3)
    assert caught[0].filename == __file__
    rf.mix([pets, other], source_column="source").feed(2)
    renumbered = other.map(lambda batch: {"label": batch["label"] * 2})
    [batch] = rf.mix([pets, more, renumbered]).feed(3)
    assert sorted(batch["label"]) == [1, 1, 2]


def test_auto_decodes_what_datasets_decodes(folder):
    def same(ours, theirs):
        if isinstance(theirs, PIL.Image.Image):
            return np.array_equal(ours, theirs)
        if isinstance(theirs, dict):
            return ours.keys() == theirs.keys() and all(same(ours[k], theirs[k]) for k in theirs)
        if isinstance(theirs, list):
            return len(ours) == len(theirs) and all(map(same, ours, theirs))
        return ours == theirs

    dataset = rf.open(folder, decode="auto")
    assert same(list(dataset), list(load(*sorted(folder.glob("data/*.parquet")))))
    batch = next(iter(dataset.feed(3)))
    assert [image.shape[1] for image in batch["image"]] == [8, 9, 10]
    assert np.array_equal(batch["meta"]["icon"][2], pixels(1002))


def test_auto_gives_way_to_what_is_asked_for(folder):
    decode = {"*": "auto", "image/bytes": len, "meta": None, "views": rf.Image(size=(2, 2))}
    found = rf.open(folder, decode=decode)[2]
    assert found["image"]["bytes"] == len(rf.open(folder)[2]["image"]["bytes"])
    assert found["meta"]["icon"].keys() == {"bytes", "path"}
    assert found["views"].shape == (2, 2, 2)
    paths = rf.open(folder, decode="auto").select(["image/path", "meta/icon/path"])
    assert paths[0] == {"image": {"path": None}, "meta": {"icon": {"path": None}}}


def test_a_struct_and_a_field_get_the_crops_that_plain_bytes_get(folder, tmp_path):
    def first(path, image, icon):
        options = {"size": (4, 4), "channels": 3, "crop": rf.RandomCrop(), "flip": 0.5}
        decode = {image: rf.Image(**options), icon: rf.Image(crop_column="box", **options)}
        return next(iter(rf.open(path, decode=decode).select([image, icon]).feed(9)))

    rf.write(rf.open(folder), tmp_path / "a.tfrecord")
    plain = first(tmp_path / "a.tfrecord", "image/bytes", "meta/icon/bytes")
    found = first(folder, "image", "meta/icon")
    assert np.array_equal(found["image"], plain["image/bytes"])
    assert np.array_equal(found["meta"]["icon"], plain["meta/icon/bytes"])
    assert np.array_equal(found["box"], plain["box"])


def test_a_batched_decoder_gets_the_bytes_where_they_lie(folder):
    class Addresses(rf.Decoder):
        dtype, shape, deterministic = np.dtype(np.int64), (), True

        def __call__(self, data):
            raise AssertionError

        def decode_into(self, values, out, keys):
            out[:] = values.buffers()[2].address

    stored = pa.table({"image": [{"bytes": b"ab", "path": "x"}, {"bytes": b"c", "path": None}]})
    [batch] = stored.to_batches()
    collator = Collator(batch.schema, ["image"], {"image": Addresses()}, CollateOptions())
    [found] = collator.split(batch, [0, 2], str)
    assert set(found["image"]) == {batch["image"].field("bytes").buffers()[2].address}


@pytest.mark.parametrize("decoder", [rf.Image(), rf.Image(size=(8, 8), channels=3), len])
def test_a_path_without_bytes_is_an_error_and_is_never_opened(tmp_path, decoder):
    PIL.Image.fromarray(pixels(0)).save(image := tmp_path / "a.png")
    files = [{"bytes": image.read_bytes(), "path": "a.png"}, {"bytes": None, "path": str(image)}]
    features = datasets.Features(image=datasets.Image())
    path = save(tmp_path / "a.parquet", [{"image": file} for file in files], features)
    dataset = rf.open(path, decode={"image": decoder})
    for read in list, lambda dataset: list(dataset.feed(2)):
        with pytest.raises(rf.DecodeError, match=r"record 1.* only the path '.*a\.png'"):
            read(dataset)
    with pytest.warns(rf.DataWarning):
        [batch] = rf.open(path, decode={"image": decoder}, on_decode_error="skip").feed(2)
    assert batch["_valid"].tolist() == [True, False]


def test_a_null_image_is_a_null(tmp_path):
    features = datasets.Features(image=datasets.Image())
    path = save(tmp_path / "a.parquet", [{"image": None}, {"image": pixels(1)}], features)
    dataset = rf.open(path, decode={"image": rf.Image(shape=(8, 8, 3))})
    [batch] = dataset.feed(2, mask=["image"])
    assert (dataset[0], batch["image_mask"].tolist()) == ({"image": None}, [False, True])
    assert np.array_equal(batch["image"], [0 * pixels(1), pixels(1)])


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
def test_datasets_reads_a_converted_copy_with_its_features(folder, tmp_path, flags):
    ok("convert", folder, tmp_path / "out@2.parquet", *flags)
    copy = load(*sorted(tmp_path.glob("*.parquet")))
    assert copy.features == FEATURES
    assert np.array_equal(copy[7]["meta"]["icon"], pixels(1000 + copy[7]["id"]))
    assert rf.open(tmp_path / "*.parquet").labels == LABELS


def test_a_translation_that_loses_a_language_is_a_plain_struct(tmp_path):
    features = {"text": {"_type": "Translation", "languages": ["en", "de"]}}
    table = {"text": [{"de": "ja", "en": "yes"}]}
    dataset = rf.open(with_metadata(tmp_path / "a.parquet", table, features))
    rf.write(dataset, tmp_path / "whole.parquet")
    rf.write(dataset.select(["text/en"]), tmp_path / "half.parquet")
    assert load(tmp_path / "whole.parquet").features["text"] == datasets.Translation(["en", "de"])
    assert load(tmp_path / "half.parquet").features["text"] == {"en": datasets.Value("string")}


def test_the_written_features_are_true_of_a_view(folder, tmp_path):
    dataset = rf.open(folder).rename({"image": "label", "label": "image"})
    views = {
        "renamed": dataset.select(["label", "image"]),
        "narrowed": dataset.select(["objects/kind", "label/bytes"]),
        "cast": dataset.select(["image", "kept"]).cast({"image": pa.uint8()}),
        "mapped": dataset.map(lambda b: {"image": b["image"] + 5}, columns=["image"]),
        "windows": dataset.select(["label"]).steps(1, episode="id"),
    }
    for name, view in views.items():
        rf.write(view, tmp_path / f"{name}.parquet")
    found = {}
    for name in views:
        stored = json.loads(pq.read_schema(tmp_path / f"{name}.parquet").metadata[b"huggingface"])
        found[name] = load(tmp_path / f"{name}.parquet").features
        assert datasets.Features.from_dict(stored["info"]["features"]) == found[name]
    assert found["renamed"] == {"label": datasets.Image(), "image": ANIMALS}
    assert found["narrowed"] == {
        "objects": {"kind": datasets.List(SHAPES)},
        "label": {"bytes": datasets.Value("binary")},
    }
    assert found["cast"]["image"] == datasets.Value("uint8")
    assert found["mapped"]["image"] == datasets.Value("int64")
    assert found["windows"] == {"label": datasets.List(datasets.Image(), 1)}


def test_through_tfrecord_and_back_the_fields_are_features(folder, tmp_path):
    ok("convert", folder, tmp_path / "a.tfrecord")
    ok("convert", tmp_path / "a.tfrecord", tmp_path / "b.parquet")
    decode = dict.fromkeys(["image/bytes", "views/bytes", "meta/icon/bytes"], rf.Image())
    found = rf.open(tmp_path / "b.parquet", decode=decode)[5]
    assert np.array_equal(found["image/bytes"], pixels(5, 10))
    assert np.array_equal(found["meta/icon/bytes"], pixels(1005))
    assert (found["views/bytes"].shape, found["label"]) == ((2, 8, 8), 2)
    assert np.array_equal(found["objects/box"], [[0, 0, 4, 5]])


def test_what_save_to_disk_writes_is_named_with_a_remedy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    datasets.Dataset.from_dict({"id": [4, 5]}).save_to_disk("saved")
    exec(run("size", "saved").err.partition("an Arrow stream")[2].partition("with: ")[2], {})
    assert ids(rf.open("out.parquet")) == [4, 5]


@pytest.mark.parametrize("command", sorted(EVERY_COMMAND.keys() - {"index"}))
def test_every_command(folder, tmp_path, command):
    out = tmp_path / "out.parquet"
    result = run(command, *EVERY_COMMAND[command]([folder], out))
    assert result.status == 0, result
    if command in ("convert", "repair", "sample"):
        assert load(out).features == FEATURES
    if command in ("pp", "stats", "schema"):
        assert "cat" in result.out
    if command in ("pp", "stats"):
        assert "round" in result.out and "PNG" in result.out
    if command == "view":
        page = out.read_text()
        assert page.count("data:image/png") >= 3 * page.count("meta/icon") > 0


@pytest.mark.filterwarnings("default::recordfeed.DataWarning")
@pytest.mark.parametrize("check", conformance.CHECKS)
def test_feed(check, folder):
    def reopen(**options):
        return rf.open(folder, **options).select(["id", "meta/score"])

    check(conformance.Subject(reopen(), range(60), reopen=reopen, quick=True))


@pytest.mark.parametrize("store", ["s3", "web"])
def test_remote(folder, store, request):
    store = request.getfixturevalue(store)
    url = store.put("a.parquet", (folder / "data/train-00000-of-00002.parquet").read_bytes())
    dataset = rf.open(url, decode="auto", storage_options=store.options)
    assert np.array_equal(dataset[4]["image"], pixels(4, 9))
    assert dataset.labels == LABELS


@pytest.mark.parametrize(
    "pattern",
    [
        "data/{split}-0000{shard}-of-00002.parquet",
        "data/{split}-0000{shard}-of-00002-8f3a1c0e5b7d9a24.parquet",
        "{split}/000{shard}.parquet",
        "digits_{split}_{shard}.parquet",
    ],
)
def test_splits_are_those_that_datasets_finds(tmp_path, pattern):
    names = ["train", "validation", "test", *["extra_hard"] * ("-of-" in pattern)]
    for number, (split, shard) in enumerate((s, n) for s in names for n in range(2)):
        save(tmp_path / "repo" / pattern.format(split=split, shard=shard), [{"id": number}], None)
    theirs = datasets.load_dataset(str(tmp_path / "repo"), cache_dir=str(tmp_path / "cache"))
    ours = {name: ids(rf.open(tmp_path / "repo", split=name)) for name in names}
    assert ours == {name: list(split["id"]) for name, split in theirs.items()}
    with pytest.warns(rf.DataWarning, match='Choose with split="train"'):
        assert len(rf.open(tmp_path / "repo")) == 2 * len(names)


@pytest.mark.parametrize("shard_bytes", [None, 20])
def test_splits_of_a_folder_that_a_builder_prepared(tmp_path, shard_bytes):
    rows = {"train": [*range(9)], "test": [*range(9, 14)]}
    files = {
        split: [str(save(tmp_path / f"{n}.parquet", [{"id": n}], None)) for n in numbers]
        for split, numbers in rows.items()
    }
    builder = datasets.load_dataset_builder("parquet", data_files=files, cache_dir=str(tmp_path))
    builder.download_and_prepare(
        out := str(tmp_path / "out"), file_format="parquet", max_shard_size=shard_bytes
    )
    assert {split: ids(rf.open(out, split=split)) for split in rows} == rows
    with pytest.warns(rf.DataWarning, match="holds the splits test, train"):
        rf.open(out)


def test_several_configs_are_not_read_as_one_in_silence(tmp_path):
    repo, card = tmp_path / "repo", "---\nconfigs:\n"
    for number, config in enumerate(["de", "test_set"]):
        card += f"- config_name: {config}\n  data_files:\n"
        for split, offset in ("train", 0), ("test", 10):
            save(repo / config / f"{split}-00000-of-00001.parquet", [{"id": number + offset}], None)
            card += f"  - split: {split}\n    path: {config}/{split}-*\n"
    (repo / "README.md").write_text(card + "---\n")
    for config in "de", "test_set":
        theirs = datasets.load_dataset(str(repo), config, cache_dir=str(tmp_path / "cache"))
        for name, split in theirs.items():
            assert ids(rf.open(repo / config, split=name)) == list(split["id"])
    with pytest.warns(rf.DataWarning, match=f"configs de, test_set, .* such as {repo}/de"):
        assert ids(rf.open(repo, split="train")) == [0, 1]
    assert ids(rf.open(repo / "*/*.parquet", split="test")) == [10, 11]
