"""Data written by the real tensorflow-datasets reads as that package itself reads it."""

from pathlib import Path

import numpy as np
import pytest
from commands import ok

import recordfeed as rf

SPLITS = [
    *("train", "all", "test+train", "train[:2] + test + train[1:9]", "train[2:7]", "train[-3:]"),
    *("train[:-1_0]", "train[:25%]", "train[:12.5%]", "train[-30%:]", "train[1:50%]", "test[:25%]"),
    *("test[:15%]", "test[35%:]", "train[1shard]", "train[-1shard]", "train[:2shard]"),
    *("train[-2shard:]", "train[1:9shard]", "train[:-1shard]"),
]


def declare(tfds):
    f = tfds.features
    return f.FeaturesDict(
        {
            "id": np.int64,
            "flag": np.bool_,
            "half": f.Scalar(np.float16),
            "wide": np.float64,
            "big": f.Tensor(shape=(2,), dtype=np.uint64),
            "one": f.Tensor(shape=(1,), dtype=np.int16),
            "grid": f.Tensor(shape=(2, 3), dtype=np.uint8),
            "rows": f.Tensor(shape=(None, 2), dtype=np.float32),
            "columns": f.Tensor(shape=(2, None), dtype=np.int32),
            "words": f.Tensor(shape=(2,), dtype=np.str_),
            "bytes": f.Tensor(shape=(2, 2), dtype=np.float64, encoding="bytes"),
            "zlib": f.Tensor(shape=(None, 3), dtype=np.int16, encoding="zlib"),
            "dynamic": f.Tensor(shape=(None, None, 2), dtype=np.int32, encoding="zlib"),
            "maybe": f.Tensor(shape=(), dtype=np.int32, optional=True),
            "text": f.Text(),
            "label": f.ClassLabel(names=["cat", "dog", "émeu"]),
            "image": f.Image(),
            "deep": f.Image(shape=(4, 5, 3), dtype=np.uint16),
            "depth": f.Image(shape=(4, 5, 1), dtype=np.float32),
            "segments": f.LabeledImage(labels=3, shape=(4, 5, 1)),
            "video": f.Video(shape=(None, 4, 5, 3)),
            "audio": f.Audio(),
            "pair": f.Translation(["en", "de"]),
            "many": f.TranslationVariableLanguages(["en", "de"]),
            "objects": f.Sequence({"box": f.BBoxFeature(), "kind": f.ClassLabel(names=["a", "b"])}),
            "three": f.Sequence(np.int32, length=3),
            "ragged": f.Sequence(f.Sequence(f.Tensor(shape=(2,), dtype=np.int32))),
            "deeper": f.Sequence(f.Sequence(f.Sequence(f.Text()))),
            "blobs": f.Sequence(f.Tensor(shape=(2,), dtype=np.float32, encoding="zlib")),
            "steps": f.Dataset({"view": {"image": f.Image(shape=(4, 5, 3))}, "reward": np.float32}),
        }
    )


def example(tfds, n):
    rng = np.random.default_rng(n)

    def ints(dtype, *shape):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)

    box = tfds.features.BBox(0.1, 0.2, 0.3, 0.5)
    return {
        "id": n,
        "flag": n % 2 == 0,
        "half": n / 8,
        "wide": n / 3,
        "big": np.array([2**64 - 1 - n, n], np.uint64),
        "one": ints(np.int16, 1),
        "grid": ints(np.uint8, 2, 3),
        "rows": rng.random((n % 3, 2), np.float32),
        "columns": ints(np.int32, 2, 1 + n % 3),
        "words": ["a", str(n)],
        "bytes": rng.random((2, 2)),
        "zlib": ints(np.int16, 1 + n % 3, 3),
        "dynamic": ints(np.int32, 1 + n % 2, 1 + n % 3, 2),
        "maybe": n if n % 2 else None,
        "text": f"héllo {n}",
        "label": n % 3,
        "image": ints(np.uint8, 2 + n % 3, 4, 3),
        "deep": ints(np.uint16, 4, 5, 3),
        "depth": rng.random((4, 5, 1), np.float32),
        "segments": ints(np.uint8, 4, 5, 1) % 3,
        "video": list(ints(np.uint8, 1 + n % 2, 4, 5, 3)),
        "audio": ints(np.int16, 5 + n).astype(np.int64),
        "pair": {"en": "cat", "de": f"Katze {n}"},
        "many": {"en": ["cat", "puss"][: 1 + n % 2], "de": "Katze"},
        "objects": [{"box": box, "kind": k % 2} for k in range(n % 3)],
        "three": ints(np.int32, 3),
        "ragged": [list(ints(np.int32, k, 2)) for k in (2, 0, 1)[: n % 4]],
        "deeper": [[["a", "b"], []], [], [[str(n)]]][: 1 + n % 3],
        "blobs": list(rng.random((1 + n % 2, 2), np.float32)),
        "steps": [
            {"view": {"image": ints(np.uint8, 4, 5, 3)}, "reward": k} for k in range(2 + n % 3)
        ],
    }


@pytest.fixture(scope="module")
def tfds():
    import tensorflow_datasets
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


@pytest.fixture(scope="module")
def build(tfds, tmp_path_factory):
    class Everything(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=declare(tfds))

        def _split_generators(self, _):
            return {"train": self._generate_examples(23), "test": self._generate_examples(10, 100)}

        def _generate_examples(self, count, first=0):
            return ((n, example(tfds, n)) for n in range(first, first + count))

    def build(file_format):
        built = Everything(data_dir=tmp_path_factory.mktemp("tfds"), file_format=file_format)
        config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
        built.download_and_prepare(download_config=config)
        return built

    return build


@pytest.fixture(scope="module")
def builder(build):
    return build("tfrecord")


def reference(tfds, builder, split, **options):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return builder.as_dataset(split=split, read_config=config, **options)


def plain(value):
    """TensorFlow's value as NumPy, with a nested data set stacked and a ragged tensor as lists."""
    import tensorflow as tf

    if isinstance(value, tf.data.Dataset):
        return plain(next(iter(value.batch(10_000))))
    if isinstance(value, dict):
        return {name: plain(inner) for name, inner in value.items()}
    return value.to_list() if isinstance(value, tf.RaggedTensor) else value.numpy()


def listed(value):
    if isinstance(value, list | np.ndarray) and getattr(value, "ndim", 1):
        return [listed(item) for item in value]
    return value.encode() if isinstance(value, str) else value


def assert_same(ours, theirs, path=""):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for name in theirs:
            assert_same(ours[name], theirs[name], f"{path}/{name}")
    elif isinstance(theirs, np.ndarray) and theirs.dtype != object:
        np.testing.assert_array_equal(ours, theirs, err_msg=path, strict=True)
    else:
        assert listed(ours) == listed(theirs), path


def test_every_value_of_every_feature_type_is_the_same(tfds, builder):
    dataset = rf.open(builder.data_dir, split="train")
    expected = [plain(row) for row in reference(tfds, builder, "train")]
    assert len(expected) == len(dataset) == 23
    for number, (row, theirs) in enumerate(zip(dataset, expected, strict=True)):
        if theirs["maybe"] == np.iinfo(np.int32).min:  # which is how TensorFlow says None
            theirs["maybe"] = None
        assert_same(row, theirs)
        assert_same(dataset[number], theirs)


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_other_file_formats_hold_the_same(build, builder, file_format):
    folder = build(file_format).data_dir
    for split in "train", "test+train[2:9]":
        dataset, expected = rf.open(folder, split=split), rf.open(builder.data_dir, split=split)
        assert dataset.to_arrow() == expected.to_arrow()
        assert_same(dataset[12], expected[12])
        [batch] = dataset.select(["id"]).feed(len(dataset), shuffle=True)
        assert sorted(batch["id"]) == sorted(expected.to_arrow()["id"].to_pylist())
    assert ok("verify", folder, "--json").json["records"] == 33
    ok("index", folder, "--split", "train")
    ok("view", folder, "--split", "train", "--out", page := Path(folder, "page.html"))
    assert "data:image/" in page.read_text()


@pytest.mark.parametrize("split", SPLITS)
def test_split_expressions_select_the_same_records(tfds, builder, split):
    only_id = tfds.decode.PartialDecoding({"id": True})
    expected = [int(row["id"]) for row in reference(tfds, builder, split, decoders=only_id)]
    dataset = rf.open(builder.data_dir, split=split).select(["id"])
    assert [row["id"] for row in dataset] == expected
    assert len(dataset) == len(expected)
    assert dataset.take(range(len(expected)))["id"].to_pylist() == expected


def test_batches_have_the_declared_dtypes_and_shapes(builder):
    batch = next(iter(rf.open(builder.data_dir, split="train").feed(4, mask=["maybe"])))
    forms = {name: (v.dtype.name, v.shape) for name, v in batch.items() if hasattr(v, "dtype")}
    assert forms.items() >= {
        ("flag", ("bool", (4,))),
        ("half", ("float16", (4,))),
        ("one", ("int16", (4, 1))),
        ("grid", ("uint8", (4, 2, 3))),
        ("bytes", ("float64", (4, 2, 2))),
        ("deep", ("uint16", (4, 4, 5, 3))),
        ("depth", ("float32", (4, 4, 5, 1))),
        ("image", ("object", (4,))),
        ("dynamic", ("object", (4,))),
    }
    assert batch["steps"]["view"]["image"].values.shape[1:] == (4, 5, 3)
    assert batch["maybe_mask"].tolist() == (batch["id"] % 2 == 1).tolist()


def test_label_names_come_with_the_data(builder):
    labels = rf.open(builder.data_dir, split="test").labels
    assert labels == {"label": ("cat", "dog", "émeu"), "objects/kind": ("a", "b")}


def test_jpeg_pixels_equal_those_of_tensorflows_exact_transform(corpus):
    import tensorflow as tf

    name = "steps/observation/image_0"
    episodes = rf.open(corpus / "octo-rlds", split="train[:1]").select([name])
    frames = episodes[0]["steps"]["observation"]["image_0"]
    for pixels, data in zip(frames, episodes.to_arrow()[name][0].as_py(), strict=True):
        np.testing.assert_array_equal(
            pixels, tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE")
        )


def test_real_robot_episodes_are_the_same(tfds, corpus):
    folder = corpus / "octo-rlds"
    theirs = tfds.builder_from_directory(folder / "bridge_dataset" / "1.0.0")
    pairs = zip(rf.open(folder, split="val[:6]"), reference(tfds, theirs, "val[:6]"), strict=True)
    for row, expected in ((row, plain(episode)) for row, episode in pairs):
        ours, wanted = row["steps"]["observation"], expected["steps"]["observation"]
        images = [name for name in wanted if name.startswith("image")]
        assert images
        for name in images:  # TensorFlow's JPEG decoder trades accuracy for speed
            pixels, near = ours.pop(name), wanted.pop(name)
            assert (pixels.shape, pixels.dtype) == (near.shape, near.dtype)
            assert np.abs(pixels.astype(int) - near).mean() < 3
        assert_same(row, expected)
