"""`verify --decode` and `convert --image-side`."""

import io
import json
import pickle
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfds_data
from commands import ok, run
from wire import example, field, frames

import recordfeed as rf
from recordfeed.core.options import ReadOptions
from recordfeed.dataset.target import Target
from recordfeed.tools.convert import Job, convert
from recordfeed.tools.decoding import decode_all
from recordfeed.tools.images.shrink import Shrink

ROWS, COLUMNS = np.mgrid[:40, :60]
PHOTO = np.stack([ROWS * 6, COLUMNS * 4, ROWS + COLUMNS * 3], axis=2).astype(np.uint8)
NOISE = np.random.default_rng(0).integers(0, 100, (40, 60)).astype(np.uint8) * 2


def encoded(pixels, format="JPEG", palette=None, **options):
    image = PIL.Image.fromarray(pixels)
    if palette:
        image.putpalette(palette)
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def opened(data):
    return PIL.Image.open(io.BytesIO(data))


def elsewhere(function, items):
    for item in items:
        there, item = pickle.loads(pickle.dumps((function, item)))
        yield pickle.loads(pickle.dumps(there(item)))


JPEG, PNG = encoded(PHOTO), encoded(PHOTO, "PNG")
BAD = {3: JPEG[:-60], 20: b"<html>", 21: b""}


@pytest.fixture(params=["in.tfrecord", "in.parquet"])
def photos(request):
    rf.write([{"id": i, "image": BAD.get(i, JPEG), "name": b"x"} for i in range(40)], request.param)
    return request.param


def shrunk(data, name="image", side=20, *options):
    rf.write([{name: data}], "one")
    assert ok("convert", "one", "small", "--image-side", side, *options).err == ""
    return rf.open("small")[0][name]


def test_verify_names_every_value_that_does_not_decode(photos):
    assert ok("verify", photos).out.startswith("OK")
    result = run("verify", photos, "--decode", "--json")
    assert (result.status, result.json["ok"], result.json["decoded"]) == (1, False, {"image": 40})
    found = [(each["path"], each["index"], each["feature"]) for each in result.json["undecodable"]]
    assert found == [(photos, number, "image") for number in BAD]
    text = run("verify", photos, "--decode").out
    assert text.startswith(f"{photos}: record 3 ")
    assert "FAILED: 3 undecodable values." in text
    assert decode_all(photos, ReadOptions(), elsewhere) == decode_all(photos, ReadOptions(), None)


def test_verify_decodes_past_damage_and_names_each_frame():
    data = bytearray(frames(*(example({"frames": [PNG, b"x", PNG, b"y"]}) for _ in range(2))))
    data[30] ^= 1
    Path("in").write_bytes(data + frames(example({"frames": [PNG]})))
    found = run("verify", "in", "--decode", "--json").json
    assert [note["index"] for note in found["damage"]] == [0]
    assert [(n["index"], n["reason"].split()[4]) for n in found["undecodable"]] == [
        (1, "'frames'[1]"),
        (1, "'frames'[3]"),
    ]


def test_verify_runs_the_datas_own_decoders():
    tree = tfds_data.features(image=tfds_data.image(40, 60, 3))
    tfds_data.write(Path("toy"), tree, [[{"image": PNG}], [{"image": encoded(PHOTO[:9], "PNG")}]])
    (note,) = run("verify", "toy", "--decode", "--json").json["undecodable"]
    assert note["path"].endswith("00001-of-00002")
    assert "not the declared (40, 60, 3)" in note["reason"]


def test_verify_says_when_there_is_nothing_to_decode(shards):
    assert "nothing was decoded" in ok("verify", "data", "--decode").out


@pytest.mark.parametrize("out", ["out@2.tfrecord", "out.parquet"])
def test_a_value_that_does_not_decode_is_reported_and_kept(photos, out):
    lines = ok("convert", photos, out, "--image-side", 20).err.splitlines()
    assert [line.split()[:4] for line in lines] == [
        ["warning:", f"{photos}:", "record", str(number)] for number in BAD
    ]
    before, after = rf.open(photos).to_arrow(), rf.open(out).to_arrow()
    assert after.drop_columns("image").to_pydict() == before.drop_columns("image").to_pydict()
    images = dict(enumerate(after["image"].to_pylist()))
    assert {number: images.pop(number) for number in BAD} == BAD
    assert {(opened(data).format, opened(data).size) for data in images.values()} == {
        ("JPEG", (30, 20))
    }


def test_jobs_on_a_cluster_give_the_same_files_and_reports(photos):
    ok("convert", photos, "here@3", "--image-side", 20)
    dataset = rf.open(photos)
    job = Job(dataset, Target("there@3"), shrink=Shrink.of(dataset, 20, 90))
    with pytest.warns(rf.DataWarning, match="copied as it is") as caught:
        convert(job, elsewhere)
    assert len(caught) == len(BAD)
    assert list(rf.open("there@3").records()) == list(rf.open("here@3").records())


def test_no_other_byte_of_a_payload_changes():
    def payload(image):
        steps = field(
            2, field(1, field(1, b"clip") + field(2, field(1, field(1, field(1, image)))))
        )
        return example({"z": [], "image": [image, image], "a": 0.5}) + steps + field(9, b"unknown")

    Path("in").write_bytes(frames(payload(JPEG)))
    ok("convert", "in", "out", "--image-side", 20)
    assert Path("out").read_bytes() == frames(payload(shrunk(JPEG)))


def test_records_that_are_bare_images_are_shrunk():
    rf.write([JPEG], "in")
    ok("convert", "in", "out", "--image-side", 20)
    assert list(rf.open("out").records()) == [shrunk(JPEG)]


def test_an_animated_png_is_reported_and_keeps_its_frames():
    data = encoded(PHOTO, "PNG", save_all=True, append_images=[PIL.Image.fromarray(~PHOTO)])
    rf.write([{"image": data}], "in")
    assert "it has 2 frames" in ok("convert", "in", "out", "--image-side", 20).err
    assert rf.open("out")[0]["image"] == data


def test_an_image_that_is_small_enough_keeps_its_bytes():
    assert shrunk(JPEG, side=40) == JPEG


def test_a_jpeg_takes_the_quality_and_keeps_its_orientation():
    (exif := PIL.Image.Exif())[0x0112] = 6
    data = encoded(PHOTO, exif=exif)
    rough, fine = (shrunk(data, "image", 20, "--image-quality", q) for q in (10, 100))
    assert len(rough) < len(fine)
    assert opened(fine).getexif()[0x0112] == 6
    assert np.abs(rf.Image()(fine) - rf.Image(size=(20, 30))(data).astype(int)).mean() < 3


@pytest.mark.parametrize(
    "data",
    [
        *(encoded(PHOTO, name, lossless=True) for name in ("PNG", "BMP", "WEBP", "TIFF", "PPM")),
        imagecodecs.png_encode(PHOTO * np.uint16(251)),
        imagecodecs.tiff_encode(PHOTO * np.uint16(251), photometric="rgb"),
        encoded(NOISE, "PNG"),
    ],
    ids=["png", "bmp", "webp", "tiff", "ppm", "deep png", "deep tiff", "grey"],
)
def test_a_lossless_image_stays_lossless(data):
    small = shrunk(data)
    assert opened(small).format == opened(data).format
    np.testing.assert_array_equal(rf.Image()(small), rf.Image(size=(20, 30))(data), strict=True)


@pytest.mark.parametrize(
    ("name", "labels", "format", "palette"),
    [
        ("mask", NOISE, "PNG", None),
        ("target", NOISE // 40 * 40, "PNG", None),
        ("target", (ROWS * 900 + COLUMNS // 31).astype(np.uint16), "PNG", None),
        ("target", np.stack([NOISE // 100 * 200] * 3, axis=2), "PNG", None),
        ("target", NOISE, "PNG", [7, 8, 9] * 256),
        ("target", NOISE, "GIF", [n for n in range(256) for n in (n, 0, 9)]),
    ],
    ids=["by name", "few values", "flat regions", "colours", "palette", "gif"],
)
def test_a_masks_values_are_never_blended(name, labels, format, palette):
    small = shrunk(encoded(labels, format, palette, optimize=False), name)
    np.testing.assert_array_equal(np.asarray(opened(small)), labels[1::2, 1::2])


def test_features_in_pixels_are_named_and_fractions_are_not():
    row = {"image": {"bytes": JPEG, "path": "a.jpg"}, "image/height": 40, "label": 60}
    row |= {"objects": {"bbox": [[5.0, 5.0, 20.0, 30.0]], "id": [9]}, "xmin": [0.25]}
    pq.write_table(pa.Table.from_pylist([row, row | {"image": None}]), "in.parquet")
    warning = ok("convert", "in.parquet", "out.parquet", "--image-side", 20).err
    assert warning.endswith("images were shrunk: 'image/height', 'objects/bbox'.\n")
    assert pq.read_table("out.parquet").to_pylist() == [
        row | {"image": {"bytes": shrunk(JPEG), "path": "a.jpg"}},
        row | {"image": None},
    ]


def test_images_in_fields_of_structs_are_found():
    def row(image):
        return {"views": [{"left": image, "time": 7}, {"left": b"x", "time": 8}, None]}

    pq.write_table(pa.Table.from_pylist([row(PNG), {"views": [{"left": PNG}]}]), "in.parquet")
    found = run("verify", "in.parquet", "--decode", "--json").json
    assert found["decoded"] == {"views/left": 3}
    assert [(note["index"], note["feature"]) for note in found["undecodable"]] == [
        (0, "views/left")
    ]
    ok("convert", "in.parquet", "out.parquet", "--image-side", 20)
    assert pq.read_table("out.parquet").to_pylist()[0] == row(shrunk(PNG))


def test_a_declared_shape_does_not_become_false():
    tree = tfds_data.features(steps=tfds_data.sequence(tfds_data.image(40, 60, 3)))
    tfds_data.write(Path("toy"), tree, [[{"steps": [PNG, PNG]}]])
    for out in ("out.parquet", "out.tfrecord"):
        warning = ok("convert", "toy", out, "--image-side", 20).err
        assert "no longer give the right shape for these: 'steps'" in warning
        assert list(rf.open(out)[0]["steps"]) == [shrunk(PNG)] * 2
    described = json.dumps(ok("schema", "out.parquet", "--json").json)
    assert "Image uint8 (None, None, 3)" in described


def test_options_that_can_have_no_effect_are_refused(shards):
    assert "No feature holds encoded images" in run("convert", "data", "o", "--image-side", 9).err
    assert run("convert", "data", "o", "--image-quality", 9).status == 2
