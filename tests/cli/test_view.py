"""The page that `view` writes."""

import base64
import io
import struct
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from commands import ok
from PIL import Image
from wire import example, frames

import recordfeed as rf


class Page(HTMLParser):
    """The elements and the text of a page, as a browser would find them."""

    def __init__(self, source, *flags):
        super().__init__()
        self.elements, self.text = [], ""
        ok("view", source, "--out", "page.html", *flags)
        self.feed(Path("page.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        self.text += data

    def find(self, tag, kind=None):
        found = (element for element in self.elements if element["tag"] == tag)
        return [e for e in found if kind is None or kind in e.get("class", "").split()]

    @property
    def images(self):
        stored = (base64.b64decode(image["src"].partition(",")[2]) for image in self.find("img"))
        return [Image.open(io.BytesIO(data)) for data in stored]


def png(pixels):
    Image.fromarray(pixels).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


def detection(label=b"valve", **corners):
    corners = {"xmin": 0.25, "xmax": 0.75, "ymin": 0.5, "ymax": 1.0} | corners
    boxes = {f"image/object/bbox/{name}": value for name, value in corners.items()}
    return {"image/encoded": png(noise(20, 40, 3)), "image/object/class/text": label, **boxes}


@pytest.mark.parametrize("corners", [{}, {"xmin": 10.0, "xmax": 30.0, "ymin": 10.0, "ymax": 20.0}])
def test_a_box_is_drawn_where_it_lies(corners):
    rf.write([detection(**corners)], "in")
    page = Page("in")
    assert [image.size for image in page.images] == [(40, 20)]
    assert [box["style"] for box in page.find("div", "box")] == [
        "left:25.0%;top:50.0%;width:50.0%;height:50.0%"
    ]


def test_text_from_files_stays_text_and_nothing_is_fetched():
    attack = '"></style><script>alert(1)</script><img src=x onerror=y>{{ 7*7 }}'
    texts = dict.fromkeys(["context", "response", attack], attack.encode())
    name = attack.replace("/", "")
    Path(name).write_bytes(frames(example(detection(attack.encode()) | texts)))
    page = Page(name)
    assert page.text.count(attack) >= 4
    assert not page.find("script")
    assert not [element for element in page.elements if "onerror" in element]
    links = [e[key] for e in page.elements for key in ("src", "href") if key in e]
    assert all(link.startswith(("#", "data:image/png;base64,")) for link in links)


def test_a_conversation_reads_from_its_oldest_turn():
    turns = {"context/1": "one", "context/0": "two", "context": "three", "response": "four"}
    rf.write([dict(reversed(turns.items()))], "in")
    assert "".join(name + text for name, text in turns.items()) in "".join(Page("in").text.split())


def test_rows_of_scalars_are_a_table_and_each_feature_has_a_chart(shards):
    page = Page("data", "-n", 5)
    assert len(page.find("tr")) == 1 + 5 + 3  # a heading, the records and the files
    assert len(page.find("div", "histogram")) == len(page.find("div", "ranked")) == 1
    assert sum(int(d["title"].split(": ")[1]) for d in page.find("div") if "title" in d) == 30


def test_frames_span_the_episode_and_numbers_over_time_are_drawn():
    steps = {
        "camera": [png(np.full((8, 8), step, np.uint8)) for step in range(91)],
        "joints": [[0.5 * step, 1.0, float("nan")] for step in range(91)],
    }
    Path("in").write_bytes(frames(example({}, steps)))
    page = Page("in")
    assert [image.getpixel((0, 0)) for image in page.images] == list(range(0, 91, 10))
    assert len(page.find("polyline")) == 3


def test_infinities_are_left_out_of_a_line():
    Path("in").write_bytes(frames(example({"x": [1.0, float("inf")] * 4})))
    assert ok("view", "in", "--out", "page.html").err == ""
    assert len(Page("in").find("polyline")[0]["points"].split()) == 4


def test_raw_pixels_are_shown_if_their_shape_is_beside_them():
    pixels = noise(8, 9, 3)
    rf.write([{"raw": pixels.tobytes(), "height": 8, "width": 9, "depth": 3}], "in")
    assert np.array_equal(Page("in").images[0], pixels)


@pytest.mark.parametrize("pixels", [noise(900, 1280, 3), noise(900, 1280, dtype=np.uint16)])
def test_a_large_image_is_scaled_down(pixels):
    rf.write([{"image": png(pixels)}], "in")
    (image,) = Page("in").images
    assert image.size == (640, 450)
    assert 100 < np.mean(image) < 156


def test_without_pillow_small_images_are_shown_and_large_ones_described(monkeypatch):
    rf.write([{"small": png(noise(200, 200, 3)), "large": png(noise(900, 900, 3))}], "in")
    monkeypatch.setitem(sys.modules, "PIL", None)
    page = Page("in")
    assert len(page.find("img")) == 1
    assert "<PNG 900x900, 2.4 MB>" in page.text


def test_an_image_that_claims_gigapixels_is_only_described():
    data = png(noise(8, 8))
    rf.write([{"image": data[:16] + struct.pack(">II", 60_000, 60_000) + data[24:]}], "in")
    page = Page("in")
    assert not page.find("img")
    assert "PNG 60000x60000" in page.text


def test_skipped_damage_is_on_the_page(shards):
    Path("in").write_bytes(frames(*shards)[:-1])
    assert "record 29 at byte 1421 is cut short" in Page("in", "--on-damage", "skip").text
