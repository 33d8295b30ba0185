"""A shuffled, decoded feed from WebDataset shards, against the webdataset library.

The library has a worker process for each core.

    python benchmarks/webdataset_feed.py [speed] [memory]
"""

import io
import json
import warnings
from functools import partial

import apart
import harness
import numpy as np
import PIL.Image
import workloads

import recordfeed as rf

SHARDS, SIDE = 8, 224
# label -> (content, samples in a shard, batch size, suffix)
WORKLOADS = {
    "small samples": ("small", 6_000, 256, "tar"),
    "small samples, gzip": ("small", 6_000, 256, "tar.gz"),
    "images, resized": ("images", 250, 32, "tar"),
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


def shards(label):
    """Written once, by the library's own writer."""
    content, count, _, suffix = WORKLOADS[label]

    def write(folder):
        import webdataset

        rng = np.random.default_rng(0)
        if content == "images":
            kinds = [{"jpg": photograph(rng)} for _ in range(50)]
        else:
            words = np.array([rng.bytes(rng.integers(1, 5)).hex() for _ in range(2_000)])
            texts = (" ".join(rng.choice(words, rng.integers(5, 40))) for _ in range(2_000))
            kinds = [{"txt": text, "json": {"score": rng.random(), "lang": "en"}} for text in texts]
        for number in range(SHARDS):
            with webdataset.TarWriter(f"{folder}/{number}.{suffix}") as writer:
                for n in range(number * count, (number + 1) * count):
                    writer.write({"__key__": f"{n:08d}", "cls": n % 1000, **kinds[n % len(kinds)]})

    return workloads.files(workloads.folder(f"webdataset-{content}.{suffix}", write))


def ours(label, paths):
    content, _, batch, _ = WORKLOADS[label]
    own = {"jpg": rf.Image(size=(SIDE, SIDE), channels=3)} if content == "images" else {}
    feed = rf.open(paths, decode={"*": "auto", **own}).feed(batch, shuffle=True)
    return harness.sizes(feed.repeat())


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


def serve(label):
    import webdataset

    data = webdataset.WebDataset(shards(label), shardshuffle=SHARDS).repeat().shuffle(1000)
    data = data.batched(WORKLOADS[label][2], collation_fn=collated)
    loader = webdataset.WebLoader(data, batch_size=None, num_workers=harness.CORES)
    apart.serve(harness.sizes(loader))


def speed():
    def row(label):
        feed, epoch = partial(ours, label, shards(label)), WORKLOADS[label][1] * SHARDS
        with apart.started({"webdataset": apart.command(__file__, label)}) as library:
            own, peer = harness.steady({"ours": feed, **library}, epoch).values()
        return label, *map(harness.rate_text, (own, peer)), f"{own / peer:.1f}x"

    warnings.filterwarnings("ignore", ".*mix poorly")  # so few gzip shards do, in any reader
    header = ["Workload", "recordfeed", "webdataset", "Ratio"]
    harness.table("Samples a second, shuffled and decoded", header, map(row, WORKLOADS))


def memory():
    def peak(label, copies):
        with workloads.linked(shards(label), copies) as folder:
            _, megabytes = harness.peak_memory(
                "import recordfeed as rf\n"
                f"ds = rf.open({workloads.files(folder)!r})\n"
                "for _ in ds.feed(64, shuffle=True, window_bytes=32 << 20): pass"
            )
        return f"{megabytes:.0f}"

    harness.table(
        "Peak megabytes over a shuffled epoch with a 32 MiB window",
        ["Workload", "The data", "Ten times it"],
        ((each, peak(each, 1), peak(each, 10)) for each in ("small samples", "images, resized")),
    )


if __name__ == "__main__":
    harness.run(speed, memory, serve=serve)
