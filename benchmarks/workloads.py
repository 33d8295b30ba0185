"""Five TFRecord workloads, written by TensorFlow itself, and the schema of each.

The peers import this in their own environments, so each function imports what it alone needs.
"""

import os
import runpy
import shutil
import tempfile
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("RECORDFEED_BENCH_DATA", Path.home() / ".cache/recordfeed-workloads"))

# The field of an Example's feature that holds each kind of value.
LISTS = {"int": "int64_list", "float": "float_list", "bytes": "bytes_list"}

# name -> (records in the file, distinct records among them)
SIZES = {
    "tabular": (400_000, 20_000),
    "scrambled": (400_000, 20_000),  # tabular, with the keys in another order in every record
    "text": (500_000, 20_000),
    "tokens": (100_000, 5_000),
    "images": (4_000, 500),
}
# name -> {feature: (kind, fixed length)}
SCHEMAS = {
    "tabular": {
        "label": ("int", 1),
        **{f"dense_{i}": ("float", 1) for i in range(13)},
        **{f"cat_{i}": ("int", 1) for i in range(26)},
    },
    "text": dict.fromkeys(
        ("context", "response", "context/0", "context/1", "subreddit", "thread_id"), ("bytes", 1)
    ),
    "tokens": {
        "input_ids": ("int", 512),
        "input_mask": ("int", 512),
        "segment_ids": ("int", 512),
        "label": ("int", 1),
    },
    "images": {
        "image/encoded": ("bytes", 1),
        "image/filename": ("bytes", 1),
        "image/class/label": ("int", 1),
    },
}
SCHEMAS["scrambled"] = SCHEMAS["tabular"]
# label -> (name, whether the file is gzip)
CASES = {name: (name, False) for name in SIZES} | {"gzip": ("tabular", True)}


def _rows(name, count):
    rng = np.random.default_rng(7)
    letters = np.array(list("etaoinshrdlucmfwypvbgk"))
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(5_000)])

    def sentence(most):
        return [" ".join(words[rng.zipf(1.3, rng.integers(3, most)) % len(words)]).encode()]

    for i in range(count):
        if name in ("tabular", "scrambled"):
            yield {
                "label": [int(rng.integers(2))],
                **{f"dense_{j}": [float(rng.lognormal())] for j in range(13)},
                **{f"cat_{j}": [int(rng.integers(2 ** (4 + j)))] for j in range(26)},
            }
        elif name == "text":
            yield {
                k: sentence(40 if k.startswith(("context", "response")) else 4)
                for k in SCHEMAS["text"]
            }
        elif name == "tokens":
            used = int(rng.integers(128, 513))
            pad = [0] * (512 - used)
            yield {
                "input_ids": (rng.zipf(1.1, used) % 30_000).tolist() + pad,
                "input_mask": [1] * used + pad,
                "segment_ids": [0] * (used // 2) + [1] * (used - used // 2) + pad,
                "label": [int(rng.integers(2))],
            }
        else:
            yield {
                "image/encoded": [rng.bytes(int(rng.integers(20_000, 200_000)))],
                "image/filename": [f"n{i:08d}.JPEG".encode()],
                "image/class/label": [int(rng.integers(1000))],
            }


def _serialize(row, schema):
    import tensorflow as tf

    example = tf.train.Example()
    for key, values in row.items():
        getattr(example.features.feature[key], LISTS[schema[key][0]]).value.extend(values)
    return example.SerializeToString()


def _scramble(payload, rng):
    import tensorflow as tf

    features = tf.train.Example.FromString(payload).features.feature
    entries = [
        tf.train.Features(feature={k: features[k]}).SerializeToString() for k in sorted(features)
    ]
    body = b"".join(entries[i] for i in rng.permutation(len(entries)))
    return payload[: len(payload) - len(body)] + body


def path(name, gzip=False):
    """The workload's file, written on first use."""
    target = DATA / f"{name}.tfrecord{'.gz' if gzip else ''}"
    if not target.exists():
        import tensorflow as tf

        DATA.mkdir(parents=True, exist_ok=True)
        total, distinct = SIZES[name]
        pool = [_serialize(row, SCHEMAS[name]) for row in _rows(name, distinct)]
        if name == "scrambled":
            rng = np.random.default_rng(8)
            pool = [_scramble(payload, rng) for payload in pool]
        with tf.io.TFRecordWriter(f"{target}.part", "GZIP" if gzip else "") as writer:
            for i in range(total):
                writer.write(pool[i % distinct])
        os.rename(f"{target}.part", target)
    return str(target)


def folder(name, write):
    """A folder of other inputs, which `write(folder)` fills on first use."""
    if not (target := DATA / name).exists():
        shutil.rmtree(part := DATA / f"{name}.part", ignore_errors=True)
        part.mkdir(parents=True)
        write(part)
        part.rename(target)
    _into_page_cache(target)
    return target


@cache
def _into_page_cache(folder):
    """A reader that seeks, or a slow one, would otherwise wait for the disk in every round."""
    for each in filter(Path.is_file, folder.rglob("*")):
        with each.open("rb") as file:
            while file.read(1 << 20):
                pass


def files(folder, suffix=""):
    return sorted(map(str, Path(folder).glob(f"*{suffix}")))


@contextmanager
def linked(paths, copies):
    """A folder with so many links to each file: a reader sees more data, and the disk no more."""
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(copies):
            for each in map(Path, paths):
                Path(folder, f"{copy}-{each.name}").symlink_to(each)
        yield folder


@cache
def example_class():
    """The `tfrecord` package has it without TensorFlow, but importing that would bring PyTorch."""
    module = Path(find_spec("tfrecord").origin).with_name("example_pb2.py")
    return runpy.run_path(str(module))["Example"]


def batch_size(name):
    return 64 if name == "images" else 1024


def arrow_schema(name):
    import pyarrow as pa

    kinds = {"int": pa.int64(), "float": pa.float32(), "bytes": pa.large_binary()}
    return pa.schema(
        (key, kinds[kind] if length == 1 else pa.list_(kinds[kind], length))
        for key, (kind, length) in SCHEMAS[name].items()
    )


def tf_dataset(name, *, gzip=False, batch=None, shuffle=0, repeat=False):
    """tf.data at its best: batch first, then parse in parallel, and prefetch."""
    import tensorflow as tf

    kinds = {"int": tf.int64, "float": tf.float32, "bytes": tf.string}
    spec = {
        key: tf.io.FixedLenFeature([] if length == 1 else [length], kinds[kind])
        for key, (kind, length) in SCHEMAS[name].items()
    }
    records = tf.data.TFRecordDataset(path(name, gzip), "GZIP" if gzip else "")
    if shuffle:
        records = records.shuffle(shuffle, seed=0)
    batches = (records.repeat() if repeat else records).batch(batch or batch_size(name))
    parsed = batches.map(
        lambda b: tf.io.parse_example(b, spec), num_parallel_calls=tf.data.AUTOTUNE
    )
    return parsed.prefetch(tf.data.AUTOTUNE)


if __name__ == "__main__":
    for workload in SIZES:
        print(path(workload))
    print(path("tabular", gzip=True))
