"""A file that is read as another format is named for what it is, and is not called damaged."""

import gzip
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
import tar_data
import wire

import recordfeed as rf

TABLE = pa.table({"id": range(50)})
SHARD = tar_data.shard(tar_data.samples(50))
RIEGELI = min((Path(__file__).parents[1] / "fixtures" / "riegeli-v1" / "riegeli").iterdir())


def as_bag(*payloads):
    return lambda path: rf.write(list(payloads), path, format="bagz")


FILES = {
    "a.bagz": ("Bagz", lambda path: rf.write(TABLE, path)),
    "a.bag": ("Bagz", lambda path: rf.write(TABLE, path, format="bagz")),
    "numbers.bag": ("Bagz", as_bag(*[(7).to_bytes(8, "little") * 2] * 3)),
    "text.bagz": ("Bagz", as_bag(b"a,b", b"c,d")),
    "images.bag": ("Bagz", as_bag(b"\x89PNG" + bytes(40))),
    "blank.bagz": ("Bagz", as_bag(b"")),
    "a.array_record": ("ArrayRecord", lambda path: rf.write(TABLE, path)),
    "a.riegeli": ("Riegeli", lambda path: shutil.copy(RIEGELI, path)),
    "a.parquet": ("Parquet", lambda path: rf.write(TABLE, path)),
    "a.tar": ("tar", lambda path: path.write_bytes(SHARD)),
    "a.tgz": ("tar", lambda path: path.write_bytes(gzip.compress(SHARD))),
}


@pytest.mark.parametrize("name", FILES)
def test_a_record_reader_names_the_format_and_rf_open(name, tmp_path):
    (title, write), path = FILES[name], tmp_path / name
    write(path)
    told = rf"{name} seems to be .*{title}.*, not TFRecord data\. .*rf\.open"
    with pytest.raises(rf.FormatError, match=told):
        rf.RecordReader(path).read()
    with pytest.raises(rf.FormatError, match=told):
        list(rf.open(path, format="tfrecord").records())
    skipping = rf.RecordReader(path, on_damage="skip")
    with pytest.warns(rf.DataWarning, match=f"the file seems to be .*{title}"):
        assert skipping.read() is None
    assert len(rf.open(path)) > 0


def test_a_tar_is_named_with_checksums_off(tmp_path):
    path = tar_data.put(tmp_path / "a.tar", tar_data.archive([tar_data.member("0.a", b"x")]))
    with pytest.raises(rf.FormatError, match="seems to be a tar archive"):
        rf.RecordReader(path, check_crc=False).read()


@pytest.mark.parametrize("format", ["riegeli", "webdataset"])
def test_other_containers_name_bagz(format, tmp_path):
    rf.write(TABLE, path := tmp_path / "a.bagz")
    with pytest.raises(rf.FormatError, match="seems to be a Bagz file"):
        list(rf.open(path, format=format).records())


def test_tfrecord_under_the_name_of_bagz_is_still_damaged(tmp_path):
    (path := tmp_path / "a.bag").write_bytes(b"\xee" * 12 + wire.frames(b"one", b"two")[12:])
    with pytest.raises(rf.CorruptRecordError, match="record 0 at byte 0"):
        rf.RecordReader(path).read()
