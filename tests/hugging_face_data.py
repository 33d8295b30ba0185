"""Hugging Face files and LeRobot folders, whose Parquet the real `datasets` package writes."""

import json

import datasets
import numpy as np
import pandas
import PIL.Image

datasets.disable_progress_bars()

ANIMALS = datasets.ClassLabel(names=["cat", "dog", "owl"])
SHAPES = datasets.ClassLabel(names=["round", "square"])
FEATURES = datasets.Features(
    id=datasets.Value("int64"),
    image=datasets.Image(),
    label=ANIMALS,
    views=datasets.List(datasets.Image(mode="RGB")),
    objects=datasets.Sequence({"kind": SHAPES, "box": datasets.List(datasets.Value("float32"), 4)}),
    notes=datasets.List({"kind": SHAPES, "text": datasets.Value("string")}),
    meta={"score": datasets.Value("float32"), "icon": datasets.Image()},
    kept=datasets.Image(decode=False),
    grid=datasets.Array2D((2, 2), "int32"),
)


def pixels(number, width=8):
    return np.random.default_rng(number).integers(0, 256, (8, width, 3), np.uint8)


def picture(number, width=8):
    return PIL.Image.fromarray(pixels(number, width))


def row(number):
    return {
        "id": number,
        "image": picture(number, 8 + number % 3),
        "label": number % 3,
        "views": [picture(number).convert("L")] * (number % 3),
        "objects": {"kind": [1] * (number % 2), "box": [[0, 0, 4, number]] * (number % 2)},
        "notes": [{"kind": 0, "text": "fine"}],
        "meta": {"score": number / 2, "icon": picture(number + 1000)},
        "kept": picture(0),
        "grid": [[number, 1], [2, 3]],
    }


def save(path, rows, features=FEATURES):
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_list(list(rows), features).to_parquet(str(path), batch_size=16)
    return path


def load(*paths):
    cache = str(paths[0].parent / ".cache")
    return datasets.Dataset.from_parquet(list(map(str, paths)), cache_dir=cache)


def lerobot(root, version, lengths, camera="image", **info):
    """`action` is a frame's episode and its number there. Version 3 has two episodes in a file."""
    features = {
        "action": datasets.List(datasets.Value("float32"), 2),
        **dict.fromkeys(["episode_index", "frame_index", "index"], datasets.Value("int64")),
        **({"observation.image": datasets.Image()} if camera == "image" else {}),
    }
    files, episodes, index = {}, [], 0
    for episode, length in enumerate(lengths):
        number = episode if version == 2 else episode // 2
        chunk, place = divmod(number, 2)
        name = f"episode_{episode:06}" if version == 2 else f"file-{place:03}"
        for frame in range(length):
            values = [episode, frame], episode, frame, index, picture(index)
            own = files.setdefault(f"data/chunk-{chunk:03}/{name}.parquet", [])
            own.append(dict(zip(features, values, strict=False)))
            index += 1
        where = {"data/chunk_index": chunk, "data/file_index": place} if version == 3 else {}
        episodes.append({"episode_index": episode, "tasks": ["lift"], "length": length, **where})
    for name, rows in files.items():
        save(root / name, rows, datasets.Features(features))
    (meta := root / "meta").mkdir()
    if version == 2:
        (meta / "episodes.jsonl").write_text("".join(json.dumps(e) + "\n" for e in episodes))
    else:
        save(meta / "episodes/chunk-000/file-000.parquet", episodes, None)
        pandas.DataFrame({"task_index": [0]}, index=["lift"]).to_parquet(meta / "tasks.parquet")
    if camera == "video":
        (videos := root / "videos/observation.image/chunk-000").mkdir(parents=True)
        (videos / "file-000.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    described = {
        "codebase_version": "v2.1" if version == 2 else "v3.0",
        "total_episodes": len(lengths),
        "total_frames": index,
        "chunks_size": 2,
        "splits": {"train": f"0:{len(lengths)}"},
        "features": {
            "action": {"dtype": "float32", "shape": [2], "names": ["shoulder", "elbow"]},
            "observation.image": {"dtype": camera, "shape": [8, 8, 3], "names": None},
        },
    }
    (meta / "info.json").write_text(json.dumps(described | info))
    return root
