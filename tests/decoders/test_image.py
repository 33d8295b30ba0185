"""Crops, resizes and the other options of rf.Image, with Pillow as the oracle."""

import io
import os
import pickle
from importlib.metadata import distribution

import imagecodecs
import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import recordfeed as rf
from recordfeed import _native

PHOTO = PIL.Image.open(
    distribution("scikit-learn").locate_file("sklearn/datasets/images/china.jpg")
)
SMALL = PHOTO.crop((100, 130, 217, 219))
BILINEAR, NEAREST = PIL.Image.Resampling.BILINEAR, PIL.Image.Resampling.NEAREST
KEYS = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def saved(image, format="JPEG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def jpegs(image):
    return {
        "4:4:4": saved(image, subsampling=0, quality=95),
        "4:2:2": saved(image, subsampling=1),
        "4:2:0": saved(image, subsampling=2),
        "4:4:0": imagecodecs.jpeg8_encode(np.asarray(image), subsampling="440"),
        "4:1:1": imagecodecs.jpeg8_encode(np.asarray(image), subsampling="411"),
        "restarts": saved(image, restart_marker_blocks=3),
        "progressive": saved(image, progressive=True),
        "grey": saved(image.convert("L")),
    }


FILES = jpegs(SMALL) | {
    "cmyk": saved(SMALL.convert("CMYK")),
    "png": saved(SMALL, "PNG"),
    "alpha": saved(SMALL.convert("RGBA"), "PNG"),
    "palette": saved(SMALL.convert("P"), "PNG"),
    "16 bits": imagecodecs.png_encode(np.asarray(SMALL) * np.uint16(257)),
    "webp": saved(SMALL, "WEBP"),
}


def opened(data):
    return PIL.Image.open(io.BytesIO(data))


def batch(decoder, values, shape=None, dtype=None):
    out = np.zeros((len(values), *(shape or decoder.shape)), dtype or decoder.dtype)
    assert not decoder.decode_into(pa.array(values, pa.large_binary()), out, KEYS[: len(values)])
    return out


def boxes(data, count, **options):
    """In pixels, and whether each is flipped."""
    (decoder,) = rf.Image(crop_column="box", **options)._added().values()
    found = np.rint(batch(decoder, [data] * count) * np.tile(opened(data).size, 2)).astype(int)
    is_flipped = found[:, 0] > found[:, 2]
    found[:, ::2] = np.sort(found[:, ::2])
    return found, is_flipped


def pillows(data, count, mode="RGB", **options):
    image = opened(data).convert(mode)
    resample = NEAREST if options.get("resample") == "nearest" else BILINEAR
    found, flips = (each.tolist() for each in boxes(data, count, **options))
    return [
        np.asarray(image.crop(box).resize(options["size"][::-1], resample))[:, :: 1 - 2 * flip]
        for box, flip in zip(found, flips, strict=True)
    ]


def test_the_cropped_decode_is_built_in():
    if not (_native.jpeg_library() or os.environ.get("CI")):
        pytest.skip("built without libjpeg-turbo")
    for data in jpegs(SMALL).values():
        plan = rf.Image(size=(8, 8), crop=rf.RandomCrop())._recipe.plan((8, 8), 3)
        out = np.empty((8, 8, 3), np.uint8)
        assert plan.decode(data, np.array([0, len(data)]), KEYS[:1], out, int) == []


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("resample", ["bilinear", "nearest"])
def test_pixels_are_those_of_pillows_crop_and_resize(name, resample):
    options = {"size": (47, 61), "crop": rf.RandomCrop(), "flip": 0.5, "resample": resample}
    found = batch(rf.Image(channels=3, **options), [FILES[name]] * 20)
    assert_array_equal(found, pillows(FILES[name], 20, **options), strict=True)


@pytest.mark.parametrize("name", jpegs(SMALL))
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (17, 9), (50, 50)])
def test_a_cropped_decode_gives_the_pixels_of_a_whole_one(name, size):
    """The second is what a build without libjpeg-turbo does. Small sizes shrink as they decode."""
    image = rf.Image(size=size, channels=3, crop=rf.RandomCrop(scale=(0, 1), ratio=(0.01, 100)))
    distinct = [FILES[name] + bytes(n) for n in range(150)]
    whole = list(image._recipe.decode_whole(FILES[name], KEYS[:150].tolist()))
    assert_array_equal(batch(image, distinct), whole)
    assert_array_equal(batch(image, [FILES[name]] * 150), whole)


@pytest.mark.parametrize("name", ["4:4:4", "4:2:0"])
@pytest.mark.parametrize("side", [160, 80, 40])
def test_shrinking_while_decoding_stays_near_pillow(name, side):
    data, options = jpegs(PHOTO)[name], {"size": (side, side), "crop": rf.CenterCrop(0.9)}
    difference = rf.Image(**options)(data).astype(int) - pillows(data, 1, **options)[0]
    assert 0 < np.abs(difference).mean() < 2.5
    assert abs(difference.mean()) < 0.3


@pytest.mark.parametrize("name", ["4:2:0", "grey", "png"])
@pytest.mark.parametrize("size", [(1, 1), (7, 300), (89, 117), (20, 33), (224, 224)])
def test_a_resize_with_no_crop_is_exactly_pillows(name, size):
    expected = np.asarray(opened(FILES[name]).resize(size[::-1], BILINEAR))
    assert_array_equal(rf.Image(size=size)(FILES[name]), expected, strict=True)


def test_one_channel_with_no_crop_is_still_resized_in_floating_point():
    exact = opened(FILES["grey"]).convert("F").resize((30, 20), BILINEAR)
    assert_array_equal(rf.Image(size=(20, 30), channels=1)(FILES["grey"])[..., 0], np.rint(exact))


@pytest.mark.parametrize(
    ("name", "channels", "dtype"),
    [("grey", 1, "uint8"), ("4:2:0", 4, "uint8"), ("16 bits", 3, "uint16")],
)
@pytest.mark.parametrize("resample", ["bilinear", "nearest"])
def test_other_channels_and_depths_are_cropped_alike(name, channels, dtype, resample):
    options = {"size": (47, 61), "crop": rf.RandomCrop(), "flip": 0.5, "resample": resample}
    found = batch(rf.Image(channels=channels, dtype=dtype, **options), [FILES[name]] * 6)
    expected = pillows(FILES[name], 6, {1: "L", 3: "RGB", 4: "RGBA"}[channels], **options)
    found = found / (np.iinfo(dtype).max / 255)
    assert_allclose(found, np.reshape(expected, found.shape), atol=1)


@pytest.mark.parametrize("name", ["4:2:0", "png", "16 bits"])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_floats_are_normalised_and_either_layout_is_filled(name, layout, dtype):
    options = {"size": (47, 61), "crop": rf.CenterCrop(0.875), "flip": 1}
    (expected,) = pillows(FILES[name], 1, **options)
    tolerance = 0.02 if name == "16 bits" else 0.002 if dtype == "float16" else 1e-6
    if dtype != "uint8":
        options |= {"mean": MEAN, "std": STD}
        expected = (expected / 255 - MEAN) / STD
    image = rf.Image(channels=3, layout=layout, dtype=dtype, **options)
    found = image(FILES[name])
    assert (found.dtype, found.shape, found.flags.c_contiguous) == (dtype, image.shape, True)
    assert_array_equal(batch(image, [None, FILES[name]])[1], found)
    assert_allclose(found.transpose(1, 2, 0) if layout == "CHW" else found, expected, 0, tolerance)


def test_options_work_with_no_size():
    grey = np.asarray(opened(FILES["grey"]))
    assert_array_equal(rf.Image(flip=1)(FILES["grey"]), grey[:, ::-1], strict=True)
    assert_array_equal(rf.Image(layout="CHW")(FILES["grey"]), grey[None], strict=True)
    assert_allclose(rf.Image(dtype="float32", mean=0.5)(FILES["grey"]), grey / 255 - 0.5, 0, 1e-6)


@pytest.mark.parametrize("format", ["PNG", "GIF", "BMP", "TIFF"])
def test_a_mask_keeps_its_indices_and_follows_its_image(format):
    mask = saved(SMALL.quantize(9), format)
    options = {"size": (40, 40), "crop": rf.RandomCrop(), "flip": 0.5, "resample": "nearest"}
    found = batch(rf.Image(palette="indices", **options), [mask] * 9, (40, 40), np.uint8)
    assert_array_equal(found, pillows(mask, 9, "P", **options))
    assert found.max() == 8
    of_image = boxes(FILES["4:2:0"], 9, size=(8, 8), crop=rf.RandomCrop(), flip=0.5)
    for ours, theirs in zip(boxes(mask, 9, **options), of_image, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_colour_tiff_lies_as_its_mask_does(orientation):
    tags = {"tiffinfo": {274: orientation}}
    colour, grey = (saved(image, "TIFF", **tags) for image in (SMALL, SMALL.getchannel(0)))
    assert_array_equal(rf.Image()(colour), opened(colour))
    assert_array_equal(rf.Image()(colour)[..., 0], rf.Image()(grey))


@pytest.mark.parametrize("side", [3, 5])
def test_a_tiff_of_planes_has_its_channels_last(side):
    planes = np.arange(3 * side**2, dtype=np.uint8).reshape(3, side, side)
    data = imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate")
    assert_array_equal(rf.Image()(data), planes.transpose(1, 2, 0))


def test_a_jpeg_of_12_bits_is_scaled_from_its_own_range():
    data = imagecodecs.jpeg8_encode(np.full((8, 8), 3072, np.uint16), level=100, bitspersample=12)
    found = [rf.Image(dtype=dtype)(data)[0, 0] for dtype in (None, "uint8", "float32")]
    assert found == [3072, 192, pytest.approx(0.75, abs=1e-3)]


def test_a_wrong_colour_profile_is_not_logged(caplog):
    assert_array_equal(rf.Image()(saved(SMALL, "PNG", icc_profile=b"wrong" * 40)), SMALL)
    assert caplog.messages == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data.replace(b"\xff\xda", b"\0\0\0\xff\xda"),
        lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
        lambda data: data[:-2] + b"\1" * 40 + data[-2:],
        lambda data: data + data[:99],
    ],
)
def test_a_jpeg_of_which_libjpeg_only_warns_has_the_pixels_of_a_clean_one(spoil):
    image = rf.Image(size=(47, 61), channels=3, crop=rf.RandomCrop(), flip=0.5)
    clean = FILES["4:2:0"]
    assert_array_equal(batch(image, [spoil(clean)] * 9), batch(image, [clean] * 9))


def test_random_boxes_have_torchvisions_distribution():
    data = saved(PIL.Image.new("L", (500, 375)))
    found, is_flipped = boxes(data, len(KEYS), size=(8, 8), crop=rf.RandomCrop(), flip=0.25)
    x, y, w, h = *found.T[:2], *(found[:, 2:] - found[:, :2]).T
    assert np.mean(w * h) / (500 * 375) == pytest.approx(0.43, abs=0.01)
    assert np.mean(y + h) / 375 == pytest.approx(0.86, abs=0.01)
    assert (x.min(), y.min(), max(x + w), max(y + h)) == (0, 0, 500, 375)
    assert is_flipped.mean() == pytest.approx(0.25, abs=0.01)
    # Its rule: an even area and a log-even ratio, drawn again if they do not fit; then any place.
    rng = np.random.default_rng(1)
    area, ratio = 500 * 375 * rng.uniform(0.08, 1, 10**5), (4 / 3) ** rng.uniform(-1, 1, 10**5)
    sides = np.rint(np.sqrt([area * ratio, area / ratio])).astype(int)
    width, height = sides[:, (sides[0] <= 500) & (sides[1] <= 375)]
    left, top = rng.integers(501 - width), rng.integers(376 - height)
    for ours, theirs in [(x, left), (y, top), (w, width), (h, height), (w / h, width / height)]:
        marks = np.quantile(theirs, np.linspace(0.02, 0.98, 25))[:, None]
        assert_allclose((ours <= marks).mean(1), (theirs <= marks).mean(1), atol=0.015)


def test_draws_are_the_same_on_every_platform_and_in_every_release():
    plan = rf.Image(size=(8, 8), crop=rf.RandomCrop(), flip=0.5)._recipe.plan((224, 224))
    assert [plan.draw((750, 1000), key) for key in (0, 1, 2**64 - 1)] == [
        (221, 4, 487, 587, False, 2),
        (302, 132, 596, 615, False, 2),
        (337, 41, 631, 561, False, 2),
    ]


@pytest.mark.parametrize(
    ("stored", "size", "crop", "box"),
    [
        ((500, 375), (8, 8), rf.CenterCrop(0.875), [86, 23, 414, 351]),
        ((100, 100), (4, 8), rf.CenterCrop(), [0, 25, 100, 75]),
        ((1, 1), (8, 8), rf.CenterCrop(0.1), [0, 0, 1, 1]),
        ((1000, 3), (8, 8), rf.RandomCrop(), [498, 0, 502, 3]),
        ((3, 1000), (8, 8), rf.RandomCrop(), [0, 498, 3, 502]),
        ((5, 7), (8, 8), None, [0, 0, 5, 7]),
    ],
)
def test_centred_boxes(stored, size, crop, box):
    data = saved(PIL.Image.new("L", stored))
    assert boxes(data, 1, size=size, crop=crop)[0].tolist() == [box]


def test_a_direct_call_draws_afresh_and_a_decoder_pickles():
    image = rf.Image(size=(8, 8), crop=rf.RandomCrop(), flip=0.5)
    copy = pickle.loads(pickle.dumps(image))
    assert len({copy(FILES["4:4:4"]).tobytes() for _ in range(9)}) > 5
    assert repr(copy) == repr(image)
    assert "crop=RandomCrop(scale=(0.08, 1.0)" in repr(copy)
    assert (image.deterministic, rf.Image(size=(8, 8), flip=1).deterministic) == (False, True)


def test_a_feed_moves_a_mask_and_a_box_with_their_image(tmp_path):
    data, mask = FILES["4:2:0"], saved(SMALL.quantize(9), "PNG")
    rf.write([{"image": data, "mask": mask}] * 6, tmp_path / "a.tfrecord")
    shared = {"size": (47, 61), "crop": rf.RandomCrop(), "flip": 0.5}
    decode = {
        "image": rf.Image(channels=3, crop_column="box", **shared),
        "mask": rf.Image(resample="nearest", palette="indices", **shared),
    }
    (rows,) = rf.open(tmp_path, decode=decode).feed(6)
    found = np.rint(rows["box"] * np.tile(SMALL.size, 2)).astype(int).tolist()
    assert len(set(map(tuple, found))) == 6
    for row, (x0, y0, x1, y1) in enumerate(found):
        for name, stored, resample in [("image", data, BILINEAR), ("mask", mask, NEAREST)]:
            part = opened(stored).crop((min(x0, x1), y0, max(x0, x1), y1))
            expected = np.asarray(part.resize((61, 47), resample))[:, :: np.sign(x1 - x0)]
            assert_array_equal(rows[name][row], expected)


def many_scans():
    data = FILES["progressive"]
    return data[:-2] + data[data.rindex(b"\xff\xda") : -2][:12] * 600 + data[-2:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FILES["4:4:4"][:-200], "truncated"),  # below the crop
        (FILES["progressive"][:-200], "truncated"),
        (b"", "not an image"),
        (saved(SMALL.convert("F"), "TIFF"), "holds float32"),
        (many_scans(), "more than 500 scans"),
        (saved(PHOTO), "the limit is 100,000"),
    ],
)
def test_a_bad_value_is_named_and_the_others_are_decoded(data, message):
    image = rf.Image(size=(8, 8), channels=3, crop=rf.CenterCrop(0.2), max_bytes=100_000)
    values = pa.array([b"sliced off", data, FILES["png"], None, data, FILES["grey"]])[1:]
    out = np.zeros((5, 8, 8, 3), np.uint8)
    failures = image.decode_into(values, out, KEYS[:5])
    assert {row: message in str(error) for row, error in failures.items()} == {0: True, 3: True}
    assert_array_equal(out[[1, 4]], [image(FILES["png"]), image(FILES["grey"])])


def test_a_batch_can_be_stopped():
    def stop():
        raise KeyboardInterrupt

    plan, out = rf.Image()._recipe.plan((8, 8), 3), np.empty((8, 8, 3), np.uint8)
    with pytest.raises(KeyboardInterrupt):
        plan.decode(FILES["grey"], np.array([0, len(FILES["grey"])]), KEYS[:1], out, stop)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rf.Image(crop=rf.RandomCrop()), "pass size="),
        (lambda: rf.Image(size=(8, 8), crop=rf.RandomCrop), r"rf.RandomCrop\(\) or"),
        (lambda: rf.Image(flip=True), "probability"),
        (lambda: rf.Image(flip=50), "probability"),
        (lambda: rf.Image(layout="NCHW"), "'HWC', 'CHW'"),
        (lambda: rf.Image(mean=0.5), 'dtype="float32"'),
        (lambda: rf.Image(dtype="float32", channels=1, mean=MEAN), "one for each channel"),
        (lambda: rf.Image(dtype="float32", std=0), "above 0"),
        (lambda: rf.Image(size=(8, 8), palette="indices"), 'resample="nearest"'),
        (lambda: rf.Image(channels=3, palette="indices"), "one channel"),
        (lambda: rf.Image(dtype="torch.float32"), 'such as "float32".*output="torch"'),
        (lambda: rf.Image(random_key=7), "a name"),
        (lambda: rf.RandomCrop(scale=(1, 0.5)), "in order"),
        (lambda: rf.RandomCrop(scale=(224, 224)), "share of the area.* size in pixels"),
        (lambda: rf.RandomCrop(ratio=(0, 1)), "positive"),
        (lambda: rf.CenterCrop(224), "size in pixels"),
    ],
)
def test_a_wrong_option_is_refused_with_its_remedy(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_mean_for_pixels_up_to_255_is_warned_of():
    with pytest.warns(rf.DataWarning, match="divide both by 255"):
        rf.Image(dtype="float32", mean=(123.7, 116.3, 103.5), std=(58.4, 57.1, 57.4))
