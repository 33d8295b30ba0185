"""The ImageNet job: shuffle, decode, crop at random, resize to 224, flip, and batch as uint8.

The files model ImageNet's training set. Every contender draws torchvision's box, decodes only that
part, and gives endless batches of 64 with their labels. Each runs in a process of its own,
over endless epochs. Ours has shuffle=True unless it says otherwise; the others, a buffer of 1,000.
DALI runs on the CPU, from the environment .venv-dali.

    python benchmarks/images.py [speed] [costs]
"""

import io
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from itertools import starmap
from pathlib import Path

import apart
import harness
import numpy as np
import workloads
from harness import CORES

PHOTOS, COPIES, SHARDS, SIDE, BATCH, BUFFER = 1_000, 4, 8, 224, 64, 1_000
IMAGE, LABEL = "image/encoded", "image/class/label"
DALI = harness.ROOT / ".venv-dali/bin/python"


def jpegs():
    """Mostly 500 pixels on the long side, with a tail of large ones; about 110 kB on average."""
    from PIL import Image

    names = ["astronaut.png", "coffee.png", "chelsea.png", "rocket.jpg", "motorcycle_left.png"]
    paths = [distribution("scikit-image").locate_file(f"skimage/data/{name}") for name in names]
    paths += sorted(distribution("scikit-learn").locate_file("sklearn/datasets").glob("*/*.jpg"))
    rng, sources = np.random.default_rng(0), [Image.open(path).convert("RGB") for path in paths]
    for _ in range(PHOTOS):
        longs = [500, *rng.integers([120, 600, 1_000], [480, 900, 2_600])]
        long = int(rng.choice(longs, p=[0.72, 0.2, 0.06, 0.02]))
        ratio = rng.choice([0.75, 0.666, rng.uniform(0.55, 1)], p=[0.45, 0.25, 0.3])
        size = (long, round(long * ratio))[:: 1 if rng.random() < 0.75 else -1]
        source = sources[rng.integers(len(sources))]
        sides = np.multiply(size, min(np.divide(source.size, size)) * rng.uniform(0.75, 1))
        corner = rng.uniform(0, source.size - sides)
        pixels = np.asarray(source.resize(size, Image.BICUBIC, (*corner, *(corner + sides))))
        # Grain stands in for the detail that enlarging lacks.
        grain = rng.standard_normal((*size[::-1], 1), np.float32) * rng.uniform(1, 7)
        image = Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))
        image = image.convert("L") if rng.random() < 0.015 else image
        is_fine = long == 500 and rng.random() < 0.85
        quality = 96 if is_fine else int(rng.integers(75, 96))
        image.save(out := io.BytesIO(), "JPEG", quality=quality, subsampling=0 if is_fine else 2)
        yield out.getvalue()


def write(images: list[bytes], folder: Path) -> None:
    import recordfeed as rf

    rng = np.random.default_rng(1)
    for shard, numbers in enumerate(np.split(rng.permutation(PHOTOS * COPIES), SHARDS)):
        # Bytes after the end make every value differ, so that no reader can reuse one.
        rows = [{IMAGE: images[n % PHOTOS] + rng.bytes(8), LABEL: n % PHOTOS} for n in numbers]
        rf.write(rows, path := folder / f"{shard}.tfrecord")
        sizes = [len(record) + 16 for record in rf.open(path).records()]
        lines = zip(np.cumsum(sizes) - sizes, sizes, strict=True)
        path.with_suffix(".idx").write_text("".join(f"{at} {size}\n" for at, size in lines))


def original() -> Path:
    return workloads.folder("imagenet", lambda folder: write(list(jpegs()), folder))


def shrink(folder: Path) -> None:
    import recordfeed as rf

    with tempfile.TemporaryDirectory() as scratch:
        large, small = f"{scratch}/large.tfrecord", f"{scratch}/small.tfrecord"
        rf.write(list({row[LABEL]: row for row in rf.open(files(original()))}.values()), large)
        command = "-m", "recordfeed", "convert", large, small, "--image-side", "256"
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        write([row[IMAGE] for row in rf.open(small)], folder)


def shrunk() -> Path:
    return workloads.folder("imagenet-256", shrink)


def files(folder):
    return workloads.files(folder, ".tfrecord")


def ours(folder, as_floats=False, shuffle=True, **options):
    import recordfeed as rf

    floats = {"dtype": "float32", "layout": "CHW", "mean": 0.45, "std": 0.225} if as_floats else {}
    image = rf.Image(size=(SIDE, SIDE), channels=3, crop=rf.RandomCrop(), flip=0.5, **floats)
    dataset = rf.open(files(folder), decode={IMAGE: image})
    feed = dataset.feed(BATCH, shuffle=shuffle, tail="drop", **options)
    return ((batch[IMAGE], batch[LABEL]) for batch in feed.repeat())


def tf_data(folder, antialias):
    import tensorflow as tf

    def box(shape):
        """TensorFlow's own sampler makes smaller crops, and was no faster."""
        size, u = tf.cast(shape[:2], tf.float32), tf.random.uniform([3, 10])
        area, ratio = size[0] * size[1] * (0.08 + 0.92 * u[0]), (4 / 3) ** (2 * u[1] - 1)
        tries = tf.round(tf.sqrt(tf.stack([area / ratio, area * ratio], 1)))
        tries = tf.concat([tries, [tf.minimum(size, tf.round(size[::-1] * (4 / 3)))]], 0)
        crop = tries[tf.argmax(tf.reduce_all(tries <= size, 1))]
        return tf.cast(tf.concat([u[2, :2] * (size - crop), crop], 0), tf.int32)

    def load(record):
        kinds = {IMAGE: tf.string, LABEL: tf.int64}
        spec = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
        row = tf.io.parse_single_example(record, spec)
        image = tf.io.decode_and_crop_jpeg(row[IMAGE], box(tf.io.extract_jpeg_shape(row[IMAGE])), 3)
        image = tf.image.resize(image, (SIDE, SIDE), antialias=antialias)
        return tf.image.random_flip_left_right(tf.cast(image, tf.uint8)), row[LABEL]

    ds = tf.data.Dataset.from_tensor_slices(files(folder)).shuffle(SHARDS).repeat()
    ds = ds.interleave(lambda path: tf.data.TFRecordDataset(path, buffer_size=1 << 20), SHARDS)
    ds = ds.shuffle(BUFFER).map(load, tf.data.AUTOTUNE).batch(BATCH, drop_remainder=True)
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = CORES
    return ds.prefetch(2).with_options(options).as_numpy_iterator()


def dali(folder, antialias):
    from nvidia.dali import fn, pipeline_def, tfrecord, types

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None, seed=0)
    def graph():
        row = fn.readers.tfrecord(
            path=files(folder),
            index_path=workloads.files(folder, ".idx"),
            features={
                IMAGE: tfrecord.FixedLenFeature((), tfrecord.string, ""),
                LABEL: tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
            },
            random_shuffle=True,
            initial_fill=BUFFER,
        )
        image = fn.decoders.image_random_crop(row[IMAGE], device="cpu", adjust_orientation=False)
        image = fn.resize(
            image, size=(SIDE, SIDE), interp_type=types.INTERP_LINEAR, antialias=antialias
        )
        return fn.flip(image, horizontal=fn.random.coin_flip()), row[LABEL]

    pipeline = graph()
    pipeline.build()
    while True:
        images, labels = pipeline.run()
        yield np.asarray(images.as_tensor()), labels.as_array()


CONTENDERS = {
    "recordfeed": (ours, original, {}),
    "recordfeed, as normalised float32": (ours, original, {"as_floats": True}),
    'recordfeed, `shuffle="global"`': (ours, original, {"shuffle": "global"}),
    "recordfeed, after `convert --image-side 256`": (ours, shrunk, {}),
    "tf.data": (tf_data, original, {"antialias": True}),
    "tf.data, not antialiased": (tf_data, original, {"antialias": False}),
    "DALI on the CPU": (dali, original, {"antialias": True}),
    "DALI on the CPU, not antialiased": (dali, original, {"antialias": False}),
}
SHUFFLES = {
    "`shuffle=True`": {},
    "`shuffle=True, window_bytes=128 << 20`": {"window_bytes": 128 << 20},
    '`shuffle="global"`': {"shuffle": "global"},
}


def counts(batches):
    for images, labels in batches:
        assert images.size == len(labels) * SIDE * SIDE * 3
        yield len(labels)


def serve(name: str, folder: str) -> None:
    reader, _, options = CONTENDERS[name]
    apart.serve(counts(reader(folder, **options)))


def speed_rows():
    commands = {
        name: apart.command(
            __file__, name, data(), python=DALI if reader is dali else sys.executable
        )
        for name, (reader, data, _) in CONTENDERS.items()
    }
    with apart.started(commands) as contenders:
        rates = harness.steady(contenders, seconds=1.5 * harness.SECONDS)
        for name, rate in rates.items():
            lead = "" if name.startswith("recordfeed") else f"{rates['recordfeed'] / rate:.1f}x"
            yield name, f"{rate:,.0f}", lead, f"{contenders[name].peak_megabytes:,.0f}"


def speed() -> None:
    from recordfeed import _native

    header = "Reader", "Images a second", "recordfeed's lead", "Peak MB"
    harness.table(f"With {_native.jpeg_library() or 'no cropped decode'}", header, speed_rows())


def peak(copies: int, options: dict) -> str:
    """Over two epochs of one copy, which is more than three of the default windows."""
    with workloads.linked(files(original()), copies) as many:
        steps, batches = 2 * PHOTOS * COPIES // BATCH, f"images.ours({many!r}, **{options!r})"
        code = f"import images\nfor _ in zip(range({steps}), {batches}): pass"
        return f"{harness.peak_memory(code)[1]:.0f}"


def costs() -> None:
    def row(name, options):
        share = harness.gil_share(lambda: counts(ours(original(), **options)))
        return name, f"{share:.1%}", peak(1, options), peak(10, options)

    header = "Shuffle", "GIL held", "Peak MB", "On ten times the data"
    harness.table("What recordfeed's shuffles cost", header, starmap(row, SHUFFLES.items()))


if __name__ == "__main__":
    harness.run(speed, costs, serve=serve)
