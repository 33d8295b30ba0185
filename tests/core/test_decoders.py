import io
import itertools
import pickle
import struct
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import wire

import recordfeed as rf
from recordfeed.decoders.image.header import read_header

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (6, 8, 3), np.uint8)
DEEP = RNG.integers(0, 2**16, (6, 8, 3), np.uint16)


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pixels",
    [RGB, RGB[..., 0], RGB[..., :2], RGB[..., [0, 1, 2, 0]], DEEP, DEEP[..., 0]],
    ids=np.shape,
)
def test_a_png_comes_as_stored(pixels):
    decoded = rf.Image()(imagecodecs.png_encode(pixels.copy()))
    np.testing.assert_array_equal(decoded, pixels, strict=True)
    assert decoded.flags.writeable


@pytest.mark.parametrize("format", ["BMP", "TIFF", "WEBP", "JPEG2000", "PPM"])
def test_other_lossless_formats_are_exact(format):
    decoded = rf.Image()(saved(PIL.Image.fromarray(RGB), format, lossless=True))
    np.testing.assert_array_equal(decoded, RGB, strict=True)


def test_a_deep_tiff_keeps_its_bits():
    np.testing.assert_array_equal(rf.Image()(imagecodecs.tiff_encode(DEEP)), DEEP, strict=True)


@pytest.mark.parametrize(
    ("mode", "format"), [("P", "PNG"), ("1", "PNG"), ("P", "GIF"), ("L", "JPEG"), ("CMYK", "JPEG")]
)
def test_any_colour_model_converts_to_rgb(mode, format):
    data = saved(PIL.Image.fromarray(RGB).convert(mode), format)
    expected = np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB"))
    np.testing.assert_allclose(rf.Image(channels=3)(data), expected, atol=1, strict=True)


def test_channels_size_and_depth_are_converted():
    image, deep = PIL.Image.fromarray(RGB), imagecodecs.png_encode(DEEP)
    data = saved(image, "PNG")
    np.testing.assert_allclose(rf.Image(channels=1)(data)[..., 0], image.convert("L"), atol=1)
    np.testing.assert_array_equal(rf.Image(channels=4)(data), image.convert("RGBA"))
    small = image.resize((4, 3), PIL.Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(rf.Image(size=(3, 4))(data), small)
    np.testing.assert_array_equal(rf.Image(dtype="uint8")(deep), DEEP >> 8)
    resized = rf.Image(size=(3, 4))(deep)
    assert (resized.shape, resized.dtype) == ((3, 4, 3), np.uint16)
    assert resized.mean() == pytest.approx(DEEP.mean(), rel=0.05)


def test_exif_orientation_is_not_applied():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    assert rf.Image()(saved(PIL.Image.fromarray(RGB), "JPEG", exif=exif)).shape == (6, 8, 3)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_cut_image_is_an_error_that_says_where(tmp_path, format):
    data = saved(PIL.Image.fromarray(RNG.integers(0, 256, (64, 64, 3), np.uint8)), format)
    path = tmp_path / "data"
    path.write_bytes(wire.frames(*(wire.example({"x": x}) for x in (data, data[: len(data) // 2]))))
    with pytest.raises(rf.DecodeError, match=r"data: record 1 at byte \d+: feature 'x' cannot be"):
        list(rf.open(path, decode={"x": rf.Image()}).feed(2))


def test_sizes_are_checked_before_memory_is_taken():
    png = imagecodecs.png_encode(RGB)
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    jpeg = saved(PIL.Image.fromarray(RGB), "JPEG")
    jpeg = jpeg.replace(b"\x08\x00\x06\x00\x08\x03", b"\x08\xea\x60\xea\x60\x03")
    tensor = b"\x08\x01" + wire.field(2, wire.field(2, b"\x08" + wire.varint(2**40)))
    for decoder, data in [(rf.Image(), png), (rf.Image(), jpeg), (rf.SerializedTensor(), tensor)]:
        with pytest.raises(ValueError, match="the limit is 1,073,741,824"):
            decoder(data)
    with pytest.raises(ValueError, match="the limit is 100"):
        rf.Image(max_bytes=100)(saved(PIL.Image.fromarray(RGB), "BMP"))


def test_images_of_different_sizes_need_size_or_no_stacking(tmp_path):
    rf.write([{"x": imagecodecs.png_encode(RGB[:n])} for n in (2, 3)], tmp_path / "a.tfrecord")

    def batch(**options):
        return next(iter(rf.open(tmp_path, decode={"x": rf.Image(**options)}).feed(2)))["x"]

    with pytest.raises(rf.DecodeError, match=r"size=.*stack=False"):
        batch()
    assert batch(size=(4, 4)).shape == (2, 4, 4, 3)
    assert [image.shape for image in batch(stack=False)] == [(2, 8, 3), (3, 8, 3)]


@pytest.mark.parametrize("shape", [(2, 3), (-1, 3), ("rows", 3), ("rows", -1), "shape"], ids=str)
@pytest.mark.parametrize("dtype", ["<f4", ">i2"])
def test_a_raw_array_takes_its_shape_as_given_or_from_features(tmp_path, shape, dtype):
    arrays = np.arange(12).reshape(2, 2, 3).astype(dtype)
    records = [{"x": array.tobytes(), "rows": 2, "shape": [2, 3]} for array in arrays]
    rf.write(records, tmp_path / "a.tfrecord")
    dataset = rf.open(tmp_path, decode={"x": rf.RawArray(dtype, shape)}).select(["x"])
    (batch,) = pickle.loads(pickle.dumps(dataset)).feed(2)
    np.testing.assert_array_equal(batch["x"], arrays.astype(dtype[1:]), strict=True)
    np.testing.assert_array_equal(dataset[1]["x"], arrays[1])
    assert list(batch) == ["x"]
    assert batch["x"].flags.writeable and dataset[1]["x"].flags.writeable


def test_a_raw_array_of_another_size_is_refused():
    with pytest.raises(ValueError, match=r"its 7 bytes are not float32 of shape \(2,\)"):
        rf.RawArray("float32", (2,))(bytes(7))


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "bool",
        "complex64",
        "complex128",
        "string",
    ],
)
def test_serialized_tensors_read_as_tensorflow_reads_them(dtype):
    import tensorflow as tf

    values = tf.constant([[1, 0, 100], [7, 3, 2]])
    tensor = tf.strings.as_string(values) if dtype == "string" else tf.cast(values, dtype)
    payloads = [tf.io.serialize_tensor(t).numpy() for t in (tensor, tensor[0, 0], tensor[:0])]
    for listed in (tensor[0, 2].numpy(), tensor[0, :0].numpy()):  # repeated, and none at all
        proto = tf.make_tensor_proto(listed, dtype)
        proto.tensor_shape.CopyFrom(tf.TensorShape([2, 2]).as_proto())
        payloads.append(proto.SerializeToString())
    for payload in payloads:
        expected = tf.io.parse_tensor(payload, dtype)
        expected = tf.cast(expected, "float32") if dtype == "bfloat16" else expected
        expected = np.asarray(expected.numpy(), object if dtype == "string" else None)
        np.testing.assert_array_equal(rf.SerializedTensor()(payload), expected, strict=True)


@pytest.mark.parametrize(
    "make", [lambda: rf.Image(channels=5), lambda: rf.Image(size=9), lambda: rf.RawArray(object)]
)
def test_a_wrong_option_is_refused_at_once(make):
    with pytest.raises(ValueError, match=r"must be|needs"):
        make()


@pytest.mark.parametrize(("is_marked", "colour"), [(True, [255, 55, 5]), (False, [0, 0, 0])])
def test_only_adobes_marker_says_that_the_inks_of_a_jpeg_are_inverted(is_marked, colour):
    """Pillow writes inverted inks, so without the marker no black ink reads as full black ink."""
    data = saved(PIL.Image.new("CMYK", (8, 8), (0, 200, 250, 0)), "JPEG", quality=100)
    at = data.index(b"\xff\xee")
    bare = data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4], "big") :]
    assert rf.Image()(data if is_marked else bare)[0, 0].tolist() == colour


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "BMP", "WEBP"])
def test_header_gives_the_size_of_a_whole_file_or_a_cut_one(format):
    data = saved(PIL.Image.fromarray(RGB), format)
    assert read_header(data)[:2] == read_header(data[:-9])[:2] == (8, 6)
    assert read_header(data[:8]) is None


@pytest.mark.parametrize(
    ("base", "arguments", "data"),
    [
        (rf.Image, (), imagecodecs.png_encode(np.zeros((1, 1), np.uint8))),
        (rf.RawArray, ("uint8", (1, 1)), b"\0"),
    ],
    ids=["repeats", "view"],
)
def test_subclass_with_its_own_call_is_called_for_every_row(tmp_path, base, arguments, data):
    rf.write({"x": [data] * 4}, tmp_path / "a.tfrecord")

    def shades(**attributes):
        numbers = itertools.count()

        def brighter(self, data):
            return base.__call__(self, data) + np.uint8(next(numbers))

        decoder = type("Brighter", (base,), {"__call__": brighter, **attributes})(*arguments)
        (batch,) = rf.open(tmp_path / "a.tfrecord", decode={"x": decoder}).feed(4)
        return batch["x"].ravel().tolist()

    assert shades() == [0, 1, 2, 3]
    assert shades(deterministic=True) == [0, 0, 0, 0]
