"""A shuffled, decoded feed from WebDataset shards, against the webdataset library."""

import io
import json
import os
import warnings
from functools import partial

import numpy as np
import PIL.Image
import webdataset
from harness import endless, machine, peak_memory, rate_text, steady, table
from workloads import DATA

import recordfeed as rf

SHARDS, SIDE = 8, 224
# name -> (samples in a shard, batch size, suffix)
WORKLOADS = {
    "small": (6_000, 256, "tar"),
    "small, gzip": (6_000, 256, "tar.gz"),
    "images": (250, 32, "tar"),
}


def photograph(rng):
    """500 x 375 and about 100 kB, as in ImageNet."""
    coarse = PIL.Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
    pixels = np.asarray(coarse.resize((500, 375), PIL.Image.BICUBIC)) + rng.normal(
        0, 10, (375, 500, 1)
    )
    PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
        out := io.BytesIO(), "JPEG", quality=92
    )
    return out.getvalue()


def shards(name):
    """Written once, by the library's own writer."""
    count, _, suffix = WORKLOADS[name]
    folder = DATA / "webdataset"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name.split(',')[0]}-{n}.{suffix}" for n in range(SHARDS)]
    if not paths[-1].exists():
        rng = np.random.default_rng(0)
        if name == "images":
            kinds = [{"jpg": photograph(rng)} for _ in range(50)]
        else:
            words = [rng.bytes(rng.integers(1, 5)).hex() for _ in range(2_000)]
            texts = (" ".join(rng.choice(words, rng.integers(5, 40))) for _ in range(2_000))
            kinds = [{"txt": text, "json": {"score": rng.random(), "lang": "en"}} for text in texts]
        for number, path in enumerate(paths):
            with webdataset.TarWriter(str(unfinished := path.with_name(f"_{path.name}"))) as writer:
                for n in range(number * count, (number + 1) * count):
                    writer.write({"__key__": f"{n:08d}", "cls": n % 1000, **kinds[n % len(kinds)]})
            unfinished.rename(path)
    return list(map(str, paths))


def ours(name, paths):
    own = {"jpg": rf.Image(size=(SIDE, SIDE), channels=3)} if name == "images" else {}
    feed = rf.open(paths, decode={"*": "auto", **own}).feed(WORKLOADS[name][1], shuffle=True)
    return (len(batch["cls"]) for batch in feed.repeat())


def resized(data):
    picture = PIL.Image.open(io.BytesIO(data))
    picture.draft("RGB", (SIDE, SIDE))
    return np.asarray(picture.resize((SIDE, SIDE), PIL.Image.BILINEAR))


def collated(samples):
    """Plain functions, which are quicker than the library's own `decode`."""
    batch = {"__key__": [sample["__key__"] for sample in samples]}
    batch["cls"] = np.array([int(sample["cls"]) for sample in samples])
    if "jpg" in samples[0]:
        return batch | {"jpg": np.stack([resized(sample["jpg"]) for sample in samples])}
    batch["txt"] = [sample["txt"].decode() for sample in samples]
    return batch | {"json": [json.loads(sample["json"]) for sample in samples]}


def theirs(name, paths, workers):
    data = webdataset.WebDataset(paths, shardshuffle=SHARDS).repeat().shuffle(1000, initial=100)
    data = data.batched(WORKLOADS[name][1], collation_fn=collated)
    if workers:
        data = webdataset.WebLoader(data, batch_size=None, num_workers=workers)
    return endless(lambda: (len(batch["cls"]) for batch in data))()


def speeds():
    cores = len(os.sched_getaffinity(0))
    for name, (count, _, _) in WORKLOADS.items():
        paths = shards(name)
        contenders = {n: partial(theirs, name, paths, n) for n in (0, cores)}
        found = steady({"ours": partial(ours, name, paths), **contenders}, count * SHARDS)
        yield (
            name,
            *map(rate_text, found.values()),
            f"{found['ours'] / max(found[0], found[cores]):.1f}x",
        )


def memory():
    """The same shards many times over, with a window that even one copy fills."""
    for name in "small", "images":
        code = (
            "import recordfeed as rf\n"
            "for _ in rf.open({!r}).feed(64, shuffle=True, window_bytes=32 << 20): pass"
        )
        yield name, *(f"{peak_memory(code.format(shards(name) * n))[1]:.0f}" for n in (1, 10))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*mix poorly")  # so few gzip shards do, in any reader
    header = ["Workload", "recordfeed", "webdataset", "with a worker a core", "Ratio"]
    table(f"Samples a second, shuffled and decoded, on {machine()}", header, speeds())
    table("Peak megabytes over an epoch", ["Workload", "The data", "Ten times it"], memory())
