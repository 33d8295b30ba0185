"""Shuffled RLDS windows with their images decoded, against TFDS with tf.data.

TFDS is used in two ways: as its guides show, which shuffles decoded frames, and tuned as the
large robot-learning code bases do it, which decodes after the shuffle. Each contender runs in a
process of its own, over endless epochs.

The frames are also cropped and resized, with one random box for each window. Ours are
antialiased, and TensorFlow's are not.

    python benchmarks/rlds.py [cropped] [whole]
"""

import json
from pathlib import Path

import apart
import harness
import numpy as np
import workloads

BYTES = 1_100_000_000
SHARDS, STEPS, SIDE = 16, 40, 256
LENGTH, BATCH, BUFFER = 2, 64, 10_000
CROPPED, SCALE, RATIO = (224, 224), (0.8, 1.0), (0.9, 1.1)


def generate(folder: Path) -> None:
    """Episodes like those of Bridge: a JPEG frame, a state, an action and an instruction."""
    import imagecodecs

    import recordfeed as rf

    rng = np.random.default_rng(0)
    y, x = np.mgrid[:SIDE, :SIDE, :1][:2] / SIDE
    scenes = (np.sin(rng.uniform(2, 30, 3) * x + rng.uniform(2, 30, 3) * y) for _ in range(1000))
    pixels = ((128 + 90 * s + rng.normal(0, 2, s.shape)).astype(np.uint8) for s in scenes)
    frames = [imagecodecs.jpeg8_encode(each, 95) for each in pixels]
    episodes = BYTES // (SHARDS * STEPS * sum(map(len, frames)) // len(frames)) + 1
    for shard in range(SHARDS):
        with rf.Writer(folder / f"robot-train.tfrecord-{shard:05}-of-{SHARDS:05}") as writer:
            for _ in range(episodes):
                # Bytes after the end make every frame differ, so that no reader can reuse one.
                images = [frames[n] + rng.bytes(8) for n in rng.integers(len(frames), size=STEPS)]
                step = {
                    "observation/image": images,
                    "observation/state": rng.random(7 * STEPS, np.float32),
                    "action": rng.random(7 * STEPS, np.float32),
                    "instruction": ["put the spoon in the pot"] * STEPS,
                    "is_last": np.arange(STEPS) == STEPS - 1,
                }
                writer.write({f"steps/{name}": values for name, values in step.items()})
    describe(folder, episodes)


def describe(folder: Path, episodes: int) -> None:
    tfds = import_tfds()
    f = tfds.features
    vector = f.Tensor(shape=(7,), dtype=np.float32)
    observation = {"image": f.Image(shape=(SIDE, SIDE, 3), encoding_format="jpeg"), "state": vector}
    step = {
        "observation": observation,
        "action": vector,
        "instruction": f.Text(),
        "is_last": np.bool_,
    }
    f.FeaturesDict({"steps": f.Dataset(step)}).save_config(folder)
    size = sum(path.stat().st_size for path in folder.glob("robot-*"))
    split = {"name": "train", "numBytes": str(size), "shardLengths": [str(episodes)] * SHARDS}
    info = {"name": "robot", "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    (folder / "dataset_info.json").write_text(json.dumps(info))


def import_tfds():
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    return tfds


def ours(folder: str):
    import recordfeed as rf

    return rf.open(folder).steps(LENGTH).feed(BATCH, shuffle=True).repeat()


def ours_cropped(folder: str):
    import recordfeed as rf

    image = rf.Image(size=CROPPED, channels=3, crop=rf.RandomCrop(scale=SCALE, ratio=RATIO))
    episodes = rf.open(folder, decode={"steps/observation/image": image})
    return episodes.steps(LENGTH).feed(BATCH, shuffle=True).repeat()


def plain(folder: str):
    import tensorflow as tf

    def whole_windows(episode):
        # One pass over the steps decodes each frame once, however many windows hold it.
        return episode["steps"].batch(10**4).flat_map(cut)

    episodes = import_tfds().builder_from_directory(folder).as_dataset("train", shuffle_files=True)
    windows = episodes.repeat().interleave(whole_windows, num_parallel_calls=tf.data.AUTOTUNE)
    return windows.shuffle(BUFFER).batch(BATCH).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def tuned(folder: str, finish=lambda images: images):
    import tensorflow as tf

    def decode(window):
        images = [tf.io.decode_image(window["observation"]["image"][n], 3) for n in range(LENGTH)]
        return window | {"observation": window["observation"] | {"image": finish(tf.stack(images))}}

    tfds = import_tfds()
    episodes = tfds.builder_from_directory(folder).as_dataset(
        "train", shuffle_files=True, decoders={"steps": tfds.decode.SkipDecoding()}
    )
    windows = episodes.repeat().flat_map(lambda episode: cut(episode["steps"])).shuffle(BUFFER)
    batches = windows.map(decode, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH)
    return batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def tuned_cropped(folder: str):
    import tensorflow as tf

    def crop(images):
        area, ratio = tf.random.uniform([], *SCALE), tf.exp(tf.random.uniform([], *np.log(RATIO)))
        sides = tf.minimum(tf.sqrt([area / ratio, area * ratio]), 1) * SIDE
        box = tf.image.random_crop(images, tf.concat([[LENGTH], tf.cast(sides, tf.int32), [3]], 0))
        return tf.cast(tf.image.resize(box, CROPPED), tf.uint8)

    return tuned(folder, crop)


def cut(steps):
    """The windows of an episode that is one tensor a field."""
    import tensorflow as tf

    rows = tf.range(tf.shape(steps["action"])[0] - LENGTH + 1)[:, None] + tf.range(LENGTH)
    windows = tf.nest.map_structure(lambda values: tf.gather(values, rows), steps)
    return tf.data.Dataset.from_tensor_slices(windows)


JOBS = {
    "Cropped and resized": {"recordfeed": ours_cropped, "TFDS, tuned": tuned_cropped},
    "Whole frames": {"recordfeed": ours, "TFDS, tuned": tuned, "TFDS": plain},
}


def serve(job: str, name: str, folder: str) -> None:
    batches = iter(JOBS[job][name](folder))
    assert next(batches)["observation"]["image"].shape[:2] == (BATCH, LENGTH)
    apart.serve(len(batch["action"]) for batch in batches)


def compare(job: str) -> None:
    folder = workloads.folder("rlds-jpeg", generate)
    commands = {name: apart.command(__file__, job, name, folder) for name in JOBS[job]}
    with apart.started(commands) as contenders:
        rates = harness.steady(contenders)
        peaks = {name: f"{each.peak_megabytes:,.0f}" for name, each in contenders.items()}
    rows = [
        (name, harness.rate_text(rate), f"{rates['recordfeed'] / rate:.2f}x", peaks[name])
        for name, rate in rates.items()
    ]
    harness.table(job, ["Reader", "Windows a second", "recordfeed's lead", "Peak MB"], rows)


def cropped() -> None:
    compare("Cropped and resized")


def whole() -> None:
    compare("Whole frames")


if __name__ == "__main__":
    harness.run(cropped, whole, serve=serve)
