"""WebDataset, against the real package, GNU tar and Python's tarfile."""

import gzip
import io
import os
import pickle
import subprocess
import tarfile
from functools import partial

import conformance
import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import webdataset
from commands import EVERY_COMMAND, ok
from stores import s3, web  # noqa: F401
from tar_data import archive, member, put, samples, shard

import recordfeed as rf
from recordfeed.formats.records import content
from recordfeed.storage.codecs import CODECS

pytestmark = pytest.mark.filterwarnings("ignore:.*mix poorly")

ROWS = samples(300)
DEEP = "/".join(["folder.d" * 5] * 3)
NAMES = [
    *("a.JPG", "a.seg.png", "no-dot", "a.cls", "b.txt", "a.txt", "1.5.jpg", "1.6.jpg", "./c.txt"),
    *("__meta__/x.json", "d.x/e", "d.x/e.txt", ".hidden", "é/ü.txt", f"{DEEP}/f.a", f"{DEEP}/f.b"),
]


def theirs(path):
    with open(path, "rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        found = webdataset.tariterators.group_by_keys(files)
        return [{k: v for k, v in row.items() if k == "__key__" or k[:2] != "__"} for row in found]


def ours(source, **options):
    return [{k: v for k, v in row.items() if v is not None} for row in rf.open(source, **options)]


@pytest.fixture
def pictures(tmp_path):
    """Written by the real package, with its own encoders."""
    rng = np.random.default_rng(0)
    rows = [
        {
            "__key__": f"{'long' * 40}/{n}",
            "seg.png": rng.integers(0, 255, (4 + n, 6, 3), np.uint8),
            "cls": n,
            "txt": f"né {n}",
            "json": [n] * n or 7,
            "npy": np.full((2, 3), n, np.float32),
            "pyd": {"n": n},
        }
        for n in range(3)
    ]
    with webdataset.TarWriter(str(path := tmp_path / "a.tar")) as writer:
        for row in rows:
            writer.write(row)
    return path, rows


def test_the_real_packages_shard_is_read_as_it_reads_it(pictures):
    assert ours(pictures[0]) == theirs(pictures[0])
    types = {field.name: field.type for field in rf.open(pictures[0]).schema}
    assert types.pop("__key__") == pa.large_string()
    assert set(types.values()) == {pa.large_binary()}


def test_auto_decodes_by_suffix_and_leaves_a_pickle_alone(pictures):
    path, rows = pictures
    (batch,) = rf.open(path, decode="auto").feed(3)
    assert batch["cls"].dtype == np.int64
    assert batch["npy"].shape == (3, 2, 3)
    for n, (row, alone) in enumerate(zip(rows, rf.open(path, decode="auto"), strict=True)):
        for name, value in (row | {"pyd": pickle.dumps(row["pyd"])}).items():
            np.testing.assert_equal(batch[name][n], value)
            np.testing.assert_equal(alone[name], value)


def test_auto_combines_with_other_decoders(pictures):
    decode = {"*": "auto", "seg.png": rf.Image(size=(2, 2)), "txt": None}
    (batch,) = pickle.loads(pickle.dumps(rf.open(pictures[0], decode=decode))).feed(3)
    assert batch["seg.png"].shape == (3, 2, 2, 3)
    assert (batch["txt"][1], batch["cls"][1]) == ("né 1".encode(), 1)


def test_classes_and_text_as_editors_and_shells_write_them(tmp_path):
    rows = [
        {"__key__": "a", "cls": b"3\r\n", "txt": b"\xef\xbb\xbfhi"},
        {"__key__": "b", "txt": b""},
        {"__key__": "c", "cls": b"cat"},
    ]
    ds = rf.open(put(tmp_path / "a.tar", shard(rows)), decode="auto")
    (batch,) = ds[:2].feed(2, fill={"cls": -1})
    assert (batch["cls"].tolist(), batch["txt"].tolist()) == ([3, -1], ["hi", ""])
    with pytest.raises(rf.DecodeError, match="record 2 at byte 5632: feature 'cls'"):
        list(ds[2:].feed(1))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_grouped_as_the_real_package_groups_them(tmp_path, format):
    members = [member(name, name.encode() * n) for n, name in enumerate(NAMES)]
    members[1:1] = [
        member("folder.d", type=tarfile.DIRTYPE),
        member("a.link", type=tarfile.SYMTYPE, linkname="a.JPG"),
        member("a.hard", type=tarfile.LNKTYPE, linkname="a.JPG"),
    ]
    data = archive(members, format=format, pax_headers={"comment": "for all"})
    expected = theirs(path := put(tmp_path / "a.tar", data))
    assert [row["__key__"] for row in expected[:4]] == ["a", "b", "a", "1"]
    assert ours(path) == expected
    ds = rf.open(path)
    assert ds.take(range(len(ds))) == ds.to_arrow()


@pytest.mark.parametrize("format", ["gnu", "oldgnu", "posix", "ustar", "v7"])
@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_gnu_tar(tmp_path, format, name):
    folder = tmp_path / "in" / ("short" if format == "v7" else DEEP)
    folder.mkdir(parents=True)
    for n in range(12):
        (folder / f"{n // 2}.{'xy'[n % 2]}").write_bytes(os.urandom(256 * n))
    (folder / "1.z").symlink_to(folder / "1.x" if format == "gnu" else "1.x")
    command = ["tar", f"--format={format}", "--sort=name", "-caf", name, "-C", "in", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert ours(tmp_path / name) == theirs(tmp_path / name)
    assert len(rf.open(tmp_path / name)) == 6


def with_field(header, at, value, signed=False):
    header = bytearray(header)
    header[at : at + len(value)], header[148:156] = value, b" " * 8
    header[148:155] = b"%06o\0" % np.frombuffer(header, "i1" if signed else "u1").sum()
    return bytes(header)


def test_sizes_in_base_256_or_pax_and_signed_checksums(tmp_path):
    plain = archive([member("é.a", b"hello")], format=tarfile.GNU_FORMAT)
    pax = archive([member("é.a", b"hello", pax_headers={"size": "5"})])
    for data in (
        with_field(plain[:512], 124, b"\x80" + (5).to_bytes(11, "big")) + plain[512:],
        with_field(plain[:512], 124, b"         5 \0", signed=True) + plain[512:],
        pax[:1024] + with_field(pax[1024:1536], 124, b"0" * 11) + pax[1536:],
    ):
        path = put(tmp_path / f"{hash(data)}.tar", data)
        assert ours(path) == theirs(path) == [{"__key__": "é", "a": b"hello"}]


def test_what_macos_and_windows_add_is_passed_over(tmp_path):
    names = ["._d", "d/.DS_Store", "d/._a.cls", "d/a.cls", "d/._a.txt", "d/a.txt", "d/Thumbs.db"]
    names += ["d/._b.cls", "d/b.cls", "d/desktop.ini"]
    ds = rf.open(put(tmp_path / "a.tar", archive(member(name, b"1") for name in names)))
    rows = [{"__key__": "d/a", "cls": b"1", "txt": b"1"}]
    rows += [{"__key__": "d/b", "cls": b"1", "txt": None}]
    assert list(ds) == ds.take([0, 1]).to_pylist() == rows


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    data = archive([member("é.a")], format=tarfile.GNU_FORMAT, encoding="latin-1")
    assert ours(put(tmp_path / "a.tar", data)) == [{"__key__": r"\xe9", "a": b""}]


@pytest.mark.parametrize("size", [1, 700, 5000])
def test_reads_of_any_size_give_the_same_samples_and_index(tmp_path, monkeypatch, size):
    members = [member(name, bytes(400 * n)) for n, name in enumerate(["top", *NAMES])]
    whole = rf.open(put(tmp_path / "a.tar", archive(members)))
    expected = list(whole), whole._source.layout().nbytes.tolist(), whole._source.fingerprint()
    monkeypatch.setattr(content, "_FIRST_READ", size)
    monkeypatch.setattr(content, "_LARGEST_READ", size)
    ds = rf.open(put(tmp_path / "b.tar", archive(members)))
    assert (list(ds), ds._source.layout().nbytes.tolist(), ds._source.fingerprint()) == expected


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
def test_every_codec(tmp_path, codec):
    ds = rf.open(put(tmp_path / "a.tar", codec.compress(shard(ROWS))))
    assert list(ds) == ROWS
    assert ds.take([299, 3]).to_pylist() == [ROWS[299], ROWS[3]]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_compressed_by_tarfile_with_a_long_first_block(tmp_path, suffix):
    info, noise = member("a.bin", np.random.default_rng(0).bytes(100_000))
    with tarfile.open(tmp_path / f"a.tar.{suffix}", f"w:{suffix}") as tar:
        tar.addfile(info, io.BytesIO(noise))
    assert ours(tmp_path) == [{"__key__": "a", "bin": noise}]


@pytest.mark.parametrize("codec", ["zstd", "bzip2"])
def test_content_tells_the_format_under_a_codec_of_blocks(tmp_path, codec):
    assert ours(put(tmp_path / "a", CODECS[codec].compress(shard(ROWS)))) == ROWS


def test_content_tells_the_format_and_the_codec(tmp_path):
    assert ours(put(tmp_path / "a", gzip.compress(shard(ROWS)))) == ROWS
    rows = [{"__key__": "x^", "a": b""}]  # which begins as zlib does
    assert ours(put(tmp_path / "b.tar.gz", archive([member("x^.a")]))) == rows


def test_a_schema_or_strings_choose_types(tmp_path):
    path = put(tmp_path / "a.tar", shard(ROWS))
    assert rf.open(path, strings=["txt"])[0] == ROWS[0] | {"txt": "word "}
    assert rf.open(path, schema=pa.schema({"cls": pa.string()}))[7] == {"cls": "7"}


@pytest.mark.parametrize("check", conformance.CHECKS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_feed(check, tmp_path, pack):
    for name, start, stop in ("a", 0, 7), ("b", 7, 7), ("c", 7, 300):
        put(tmp_path / f"{name}.tar", pack(shard(ROWS[start:stop])))
    reopen = partial(rf.open, tmp_path, decode="auto")
    check(conformance.Subject(reopen(), range(300), "cls", reopen=reopen, quick=True))


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_every_command(tmp_path, command):
    path, out = put(tmp_path / "a.tar", shard(ROWS)), tmp_path / "out.tfrecord"
    result = ok(command, *EVERY_COMMAND[command]([path], out))
    if command in ("convert", "repair"):
        assert ours(out, strings=["__key__"]) == ROWS
    if command == "index":
        assert rf.open(path, index=out)[299] == ROWS[299]
    if command == "verify":
        assert "WebDataset has no checksums" in result.out
        assert "OK: 300 records" in result.out


def test_view_shows_the_pictures_and_parquet_keeps_the_types(tmp_path):
    PIL.Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    path = put(tmp_path / "a.tar", archive([member("a.jpg", jpeg.getvalue())]))
    ok("view", path, "--out", tmp_path / "a.html")
    assert "data:image/jpeg" in (tmp_path / "a.html").read_text()
    ok("convert", path, tmp_path / "a.parquet")
    assert ours(tmp_path / "a.parquet") == ours(path)


@pytest.mark.parametrize("store", ["s3", "web"])
def test_a_range_of_remote_shards(store, request):
    store = request.getfixturevalue(store)
    store.put("a-09.tar", shard(ROWS[:100]))
    url = store.put("a-10.tar", gzip.compress(shard(ROWS[100:])))
    ds = rf.open(url.replace("a-10", "a-{09..10}"), storage_options=store.options)
    assert list(ds) == ROWS
    assert ds[5::50].to_arrow().to_pylist() == ROWS[5::50]


def test_ranges_keep_their_order_and_every_name_must_exist(tmp_path):
    names = [f"{a}-{b}.tar" for a in ("01", "00") for b in (9, 10)]
    for name in names:
        put(tmp_path / name, shard(ROWS[:1]))
    for pattern in "{01..0}-{9..10}.tar", "{01..00}-{9..10}.*":
        assert rf.open(tmp_path / pattern).files == [str(tmp_path / name) for name in names]
    with pytest.raises(FileNotFoundError, match=r"00-11\.tar does not exist"):
        rf.open(tmp_path / "00-{9..11}.tar")
    with pytest.raises(ValueError, match="number of shards"):
        rf.open(tmp_path / "{0..9999}-{0..9999}.tar")


@pytest.mark.filterwarnings("error")
def test_a_tar_is_data_only_where_no_other_data_is(tmp_path):
    first = put(tmp_path / "0.tar", shard(ROWS))
    for name in "README.md", "0_stats.json", "._0.tar", "0.tar.idx":
        put(tmp_path / name, b"{}")
    assert rf.open(tmp_path).files == [str(first)]
    rf.write({"url": ["a"]}, table := tmp_path / "0.parquet")
    assert rf.open(tmp_path).files == [str(table)]
    second = put(tmp_path / "1.tar", shard(ROWS))
    with pytest.warns(rf.DataWarning, match='1.tar are left out.*format="webdataset"'):
        assert rf.open(tmp_path).files == [str(table)]
    assert rf.open(tmp_path, format="webdataset").files == [str(first), str(second)]
