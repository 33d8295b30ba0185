"""TFDS folders written by hand, for tests that need no TensorFlow."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import wire

import recordfeed as rf

PACKAGE = "tensorflow_datasets.core.features."


def tensor(dtype, *shape, **settings):
    content = {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, **settings}
    return {"pythonClassName": f"{PACKAGE}tensor_feature.Tensor", "tensor": content}


def image(*shape):
    content = {"dtype": "uint8", "shape": {"dimensions": list(map(str, shape))}}
    return {"pythonClassName": f"{PACKAGE}image_feature.Image", "image": content}


def features(**children):
    name = f"{PACKAGE}features_dict.FeaturesDict"
    return {"pythonClassName": name, "featuresDict": {"features": children}}


def sequence(feature):
    name = f"{PACKAGE}dataset_feature.Dataset"
    return {"pythonClassName": name, "sequence": {"feature": feature, "length": "-1"}}


def write(folder, tree, shards, **info):
    """A `train` split with a shard for each list of examples. Returns the shards' paths."""
    folder.mkdir(parents=True, exist_ok=True)
    split = {"name": "train", "shardLengths": [str(len(shard)) for shard in shards]}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]} | info))
    (folder / "features.json").write_text(json.dumps(tree))
    kind = info.get("fileFormat", "tfrecord")
    paths = [folder / f"toy-train.{kind}-{n:05}-of-{len(shards):05}" for n in range(len(shards))]
    for path, shard in zip(paths, shards, strict=True):
        _write_shard(path, list(map(wire.example, shard)), kind)
    return paths


def _write_shard(path, records, kind):
    if kind == "array_record":
        rf.write(records, path, compression="none")
    elif kind == "parquet":
        options = {"compression": "none", "row_group_size": 3, "write_page_checksum": True}
        pq.write_table(pa.table({"data": pa.array(records, pa.binary())}), path, **options)
    else:
        path.write_bytes(wire.frames(*records))


def numbered(folder, *counts, **info):
    """Shards of these sizes, whose records have the ids 0, 1, 2 and so on."""
    ids = iter(range(sum(counts)))
    shards = [[{"id": next(ids)} for _ in range(count)] for count in counts]
    return write(folder, features(id=tensor("int64")), shards, **info)
