"""Hadoop's input and output formats."""

import gzip
import hashlib
import json
import os
import pickle
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from wire import frames

import recordfeed as rf
from recordfeed.compat.hadoop import FileSplit, TFRecordFileInputFormat, TFRecordFileOutputFormat

IN, OUT = "mapreduce.input.fileinputformat.", "mapreduce.output.fileoutputformat."
FORMAT = TFRecordFileInputFormat()
# Each payload holds whole frames, which a search for a record's start would take for records.
NESTED = [frames(b"inner", b"%d" % i * (i % 40)) for i in range(300)]
FLAT = [b"%d" % i * 20 for i in range(300)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def splits_of(paths, **keys):
    return FORMAT.get_splits({IN + k: v for k, v in {"inputdir": paths, **keys}.items()})


def keys_of(splits, conf=None):
    keys = []
    for split in splits:
        reader = FORMAT.create_record_reader(pickle.loads(pickle.dumps(split)), conf or {})
        progress = [reader.get_progress()]
        while reader.next_key_value():
            assert reader.get_current_value() is None
            keys.append(reader.get_current_key())
            progress.append(reader.get_progress())
        assert progress == sorted(progress) and (progress[0], reader.get_progress()) == (0, 1)
        reader.close()
    return keys


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(limit=st.integers(1, 40_000), packed=st.booleans())
def test_splits_cover_the_file_and_give_each_record_once(folder, limit, packed):
    runs = [frames(*NESTED[start : start + 30]) for start in range(0, 300, 30)]
    (folder / "a").write_bytes(data := b"".join(map(gzip.compress, runs) if packed else runs))
    splits = splits_of("a", **{"split.maxsize": limit})
    assert keys_of(splits) == NESTED
    assert [s.start for s in splits] == [0, *(s.start + s.length for s in splits[:-1])]
    assert sum(s.length for s in splits) == len(data)
    assert len(splits) > 1 or len(data) < 2 * limit


def test_split_sizes_follow_hadoops_rule(folder):
    (folder / "a").write_bytes(data := frames(*FLAT))
    assert len(splits_of("a")) == 1
    assert len(splits_of("a", **{"split.maxsize": int(len(data) / 1.09)})) == 1
    assert len(splits_of("a", **{"split.maxsize": int(len(data) / 1.2)})) == 2
    assert len(splits_of("a", **{"split.maxsize": "1", "split.minsize": len(data)})) == 1
    assert len(FORMAT.get_splits({IN + "inputdir": "a", "dfs.blocksize": "8k"})) == 3


def test_a_split_made_by_hand_gives_the_records_that_begin_in_it(folder):
    (folder / "a").write_bytes(frames(*FLAT))
    assert keys_of(FileSplit("a", start, 777) for start in range(0, 22_000, 777)) == FLAT


def test_a_large_file_with_no_index_is_one_split_and_says_so(folder, monkeypatch):
    (folder / "a").write_bytes(frames(*FLAT))
    monkeypatch.setattr("recordfeed.source.partitions.CHEAP_BYTES", 0)
    conf = {IN + "inputdir": "a", IN + "split.maxsize": 5000}
    with pytest.warns(rf.DataWarning, match="recordfeed index --out"):
        assert len(FORMAT.get_splits(conf)) == 1
    splits = FORMAT.get_splits(conf | {"recordfeed.split.exact": "false"})
    assert len(splits) == 5 and keys_of(splits) == FLAT


def test_only_one_stream_is_not_splitable(folder):
    data = frames(*FLAT)
    files = {"plain": data, "one": gzip.compress(data), "many": gzip.compress(data) * 2}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert [FORMAT.is_splitable({}, name) for name in files] == [True, False, True]
    assert len(splits_of("one", **{"split.maxsize": 100})) == 1


def test_paths_follow_hadoops_rules(folder):
    for name in ["d/a", "d/b", "d/_x", "d/.a.crc", "d/_tmp/c", "e/a", "e/sub/b", "p,q", "none/_S"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"")

    def paths(text, **keys):
        return [split.path for split in splits_of(text, **keys)]

    assert splits_of("d") == [FileSplit("d/a", 0, 0), FileSplit("d/b", 0, 0)]
    assert paths(r"e/a,d/{b,a},p\,q,none") == ["e/a", "d/a", "d/b", "p,q"]
    assert paths("d/[^a]") == ["d/b"]
    assert paths("e/*") == paths("e", **{"input.dir.recursive": "true"}) == ["e/a", "e/sub/b"]
    assert paths("e", **{"input.dir.nonrecursive.ignore.subdirs": True}) == ["e/a"]
    for text, message in {
        "": "No input paths specified in job",
        "e": "Not a file: e/sub",
        "d,gone": "Input path does not exist: gone",
        "d/_x": "Input path does not exist: d/_x",
        "d/z*": r"Input Pattern d/z\* matches 0 files",
    }.items():
        with pytest.raises(OSError, match=message):
            splits_of(text)


def test_damage_raises_after_the_good_records_unless_checks_are_off(folder):
    (folder / "a").write_bytes(frames(b"one", b"two").replace(b"two", b"tw0"))
    splits = splits_of("a", **{"split.maxsize": 1})
    with FORMAT.create_record_reader(splits[0], {}) as reader:
        assert reader.next_key_value() and reader.get_current_key() == b"one"
        for _ in range(2):
            with pytest.raises(rf.CorruptRecordError, match="record 1 at byte 19"):
                reader.next_key_value()
    conf = {"tensorflow.read.crc32check": "false", "io.file.buffer.size": "65536"}
    assert keys_of(splits, conf) == [b"one", b"tw0"]


@pytest.mark.parametrize("key", ["tensorflow.read.crc32check", "io.file.buffer.size"])
def test_a_bad_value_names_its_key(key):
    with pytest.raises(ValueError, match=key):
        FORMAT.get_splits({IN + "inputdir": ".", key: "maybe"})


@pytest.mark.parametrize(
    ("codec", "name", "unpack"),
    [
        (None, "part-r-00003", bytes),
        ("GzipCodec", "part-r-00003.gz", gzip.decompress),
        ("DefaultCodec", "part-r-00003.deflate", zlib.decompress),
    ],
)
def test_the_output_format_writes_each_key(folder, codec, name, unpack):
    conf = {OUT + "outputdir": "out", OUT + "compress": bool(codec)}
    conf[OUT + "compress.codec"] = f"org.apache.hadoop.io.compress.{codec}"
    output = TFRecordFileOutputFormat()
    output.check_output_specs(conf)
    with pytest.raises(KeyError), output.get_record_writer(conf, 4) as writer:
        writer.write(b"lost", None)
        raise KeyError
    with output.get_record_writer(conf, 3) as writer:
        for key in FLAT:
            writer.write(key, None)
    output.commit_job(conf)
    assert sorted(os.listdir("out")) == ["_SUCCESS", name]
    assert unpack((folder / "out" / name).read_bytes()) == frames(*FLAT)
    with pytest.raises(FileExistsError, match="Output directory out already exists"):
        output.check_output_specs(conf)


def test_hadoops_own_files_read_right(corpus):
    manifest = json.loads((corpus / "manifest.json").read_text())
    entries = [entry for entry in manifest if entry["path"].startswith("hadoop/")]
    assert len(entries) == 2
    for entry in entries:
        keys = keys_of(splits_of((corpus / entry["path"]).parent))
        digest = hashlib.sha256(b"".join(len(key).to_bytes(8, "little") + key for key in keys))
        assert (len(keys), digest.hexdigest()) == (entry["records"], entry["sha256"])
