"""Each case provokes a message, follows its remedy as the text gives it, and checks the records."""

import gzip
import re
import shlex
import warnings
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import tfds_data
from commands import ok, run
from wire import example, frames

import recordfeed as rf
from recordfeed.compat import hadoop, petastorm, tfrutil
from recordfeed.formats.records import extents

IDS = list(range(10))
TABLE = pa.table({"id": IDS})
PAYLOADS = [example({"id": i}) for i in IDS]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def told(action):
    """The error or the first warning that `action` gives."""
    with (
        warnings.catch_warnings(action="error", category=rf.DataWarning),
        pytest.raises((rf.Error, rf.DataWarning, ValueError, TypeError, OSError)) as caught,
    ):
        action()
    return " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


def quote(pattern, message):
    match = re.search(pattern, message)
    assert match, message
    return match[match.re.groups]


def options(pattern, message, **names):
    """The keyword arguments that a message spells out."""
    return eval(f"dict({quote(pattern, message)})", {"rf": rf, **names})


def follow(message, name, source, out=None):
    """Run the quoted command, with the files in their places or else at the end."""
    words = shlex.split(quote(rf'"recordfeed ({name}[^"]*)"', message))
    if "IN" in words:
        return run(*(source if w == "IN" else w.replace("OUT", out) for w in words))
    return run(words[0], source, *words[1:], *filter(None, [out]))


def ids(dataset):
    with warnings.catch_warnings(action="error", category=rf.DataWarning):
        return [int(row["id"]) for row in dataset]


def fed(feed, name="id"):
    with warnings.catch_warnings(action="error", category=rf.DataWarning):
        return [value for batch in feed for value in batch[name].tolist()]


def shown(*arguments):
    return [row["id"] for row in ok("pp", "--json", *arguments).rows]


def put(name, data):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_bytes(data)
    return name


def records(*rows, name="in.tfrecord"):
    return put(name, frames(*map(example, rows)))


def parquet(name="in.parquet", **columns):
    pq.write_table(pa.table(columns), name)
    return name


# Damage. Each of these writes damaged data, and gives its name and the records that are left.


def bad_tfrecord(name="in.tfrecord", pack=bytes):
    data = bytearray(frames(*PAYLOADS))
    data[-1] ^= 1
    return put(name, pack(data)), IDS[:-1]


def bad_gzip():
    return bad_tfrecord("in.tfrecord.gz", gzip.compress)


def bad_bagz():
    rf.write(PAYLOADS, "in.bagz")
    return put("in.bagz", bytes(4) + Path("in.bagz").read_bytes()[4:]), IDS[1:]


def bad_parquet():
    pq.write_table(TABLE, "in.parquet", row_group_size=5, write_page_checksum=True)
    chunk = pq.read_metadata("in.parquet").row_group(1).column(0)
    data = bytearray(Path("in.parquet").read_bytes())
    data[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 1
    return put("in.parquet", data), IDS[:5]


def bad_tfds():
    bad_tfrecord(tfds_data.numbered(Path("toy"), 10)[0])
    return "toy", IDS[:-1]


@pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
@pytest.mark.parametrize("make", [bad_tfrecord, bad_gzip, bad_bagz, bad_parquet, bad_tfds])
def test_damage_is_skipped_verified_and_repaired(make):
    source, left = make()
    message = told(rf.open(source).to_arrow)
    skipping = rf.open(source, **options(r'on_damage="\w+"', message))
    assert skipping.to_arrow()["id"].to_pylist() == left
    assert shown(source, *quote(r"--on-damage \w+", run("pp", source).err).split()) == left

    report = follow(message, "verify", source).out
    assert follow(report, "repair", source, "mended").status == 0
    assert ids(rf.open("mended*")) == left

    refusal = run("repair", source, "out.jsonl").err
    ok("repair", source, out := "out" + quote(r"end out.jsonl in (\.\w+)", refusal))
    assert ids(rf.open(out)) == left
    assert follow(refusal, "convert", source, "out.jsonl").status == 0
    assert Path("out.jsonl").read_text().count("\n") == len(left)


@pytest.mark.parametrize("noise", [100, 3 << 20])
def test_a_start_beyond_recognition_is_repaired(noise):
    message = told(lambda: len(rf.open(put("in", b"\x01\xff" * noise))))
    put("in", b"\x01\xff" * noise + frames(*PAYLOADS))
    assert follow(message, "repair", "in", "out").status == 0
    assert ids(rf.open("out")) == IDS


def test_tfrutil_points_to_the_command_that_has_the_flag():
    source, left = bad_tfrecord()
    message = run("pp", source, program=tfrutil.main).err
    name = quote(r'no --on-damage, but "recordfeed (\w+)"', message)
    flag = quote(r"--on-damage \w+", message).split()
    assert [row["id"] for row in ok(name, source, "--json", *flag).rows] == left


@pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
def test_a_limit_on_damage_needs_skipping():
    source, left = bad_tfrecord()
    advice = options(r'on_damage="\w+"', told(lambda: rf.open(source, max_damage=1)))
    assert rf.open(source, max_damage=1, **advice).to_arrow()["id"].to_pylist() == left


def test_spark_takes_an_option_as_the_message_spells_it():
    from recordfeed.integrations.spark._options import SparkOptions

    advice = options(r'on_damage="\w+"', told(rf.open(bad_tfrecord()[0]).to_arrow))
    assert SparkOptions.of({"path": "in.tfrecord", **advice}).reading.skip


@pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
def test_the_hadoop_format_names_its_own_setting():
    conf = {"mapreduce.input.fileinputformat.inputdir": bad_tfrecord()[0]}
    format = hadoop.TFRecordFileInputFormat()

    def read():
        (split,) = format.get_splits(conf)
        return [key for key, _ in format.create_record_reader(split, conf)]

    conf.update(re.findall(r'set "(.*?)" to "(.*?)"', told(read)))
    assert read() == PAYLOADS[:-1]


def test_a_petastorm_reader_reads_the_repaired_copy():
    def read(name):
        with petastorm.make_batch_reader(Path(name).absolute().as_uri()) as reader:
            return sorted(n for batch in reader for n in batch.id)

    source, left = bad_parquet()
    assert follow(told(lambda: read(source)), "repair", source, "out.parquet").status == 0
    assert read("out.parquet") == left


# Indexes.


def stale_index():
    ok("index", records({"id": 0}), "--out", "index")


def damaged_index():
    ok("index", put("in.tfrecord", frames(*PAYLOADS)), "--out", "index")
    put("index", Path("index").read_bytes()[:-3])


@pytest.mark.parametrize(
    "make",
    [stale_index, damaged_index, lambda: put("index", b"0 5\n"), lambda: put("index", b"hello")],
)
def test_a_bad_index_is_written_again(make):
    make()
    source = put("in.tfrecord", frames(*PAYLOADS))
    message = told(lambda: len(rf.open(source, index="index")))
    assert follow(message, "index", source, "index").status == 0
    assert rf.open(source, index="index").take(IDS) == TABLE


@pytest.mark.parametrize(
    ("make", "command", "out"),
    [
        (lambda: (put("in.gz", gzip.compress(frames(*PAYLOADS))), IDS), "convert", "a.tfrecord"),
        (bad_tfrecord, "repair", "a"),
    ],
)
def test_a_file_is_made_fit_for_a_text_index(make, command, out):
    source, left = make()
    message = run("index", source, "--format", "dali", "--out", "a.idx").err
    assert follow(message, command, source, "a").status == 0
    ok("index", out, "--format", "dali", "--out", "a.idx")
    assert ids(rf.open(out, index="a.idx")) == left


# Which files are the data, and what they are.


@pytest.mark.parametrize(
    "make",
    [
        lambda: put("in", b"id,x\n" + b"".join(b"%d,0\n" % i for i in IDS)),
        lambda: put("in", b"id;x\n" + b"".join(b"%d;0\n" % i for i in IDS)),
        lambda: put("in", b"id\tx\n" + b"".join(b"%d\t0\n" % i for i in IDS)),
        lambda: put("it's", b"id\n" + b"".join(b"%d\n" % i for i in IDS)),
        lambda: put("in", str(TABLE.to_pylist()).replace("'", '"').encode()),
        lambda: rf.write(TABLE, "in.jsonl").paths[0],
        lambda: rf.write(TABLE, "in.jsonl.gz").paths[0],
        lambda: pyarrow.feather.write_feather(TABLE, "in") or "in",
    ],
)
def test_another_format_is_converted_by_the_snippet(make):
    exec(quote(r"in Python with: (.*)", run("size", make()).err), {})
    assert ids(rf.open("out.parquet")) == IDS


def test_a_folder_of_images_is_stored_by_the_snippet():
    Path("photos").mkdir()
    paths = [Path(f"photos/{n}.png") for n in IDS]
    for n, path in enumerate(paths):
        PIL.Image.new("L", (1, 1), n).save(path)
    exec(quote(r"rf\.write\(.*", run("size", "photos").err), {"rf": rf, "paths": paths})
    stored = rf.open("out.tfrecord", decode={"image": rf.Image()})
    assert [row["image"].item() for row in stored] == IDS


def test_a_wrong_option_is_left_out():
    plain = put("in.tfrecord", frames(*PAYLOADS))
    for source, name, value in [
        (plain, "compression", "gzip"),
        (plain, "format", "tfds"),
        (plain, "split", "train"),
        (parquet(id=IDS), "index", "index"),
        ("in.parquet", "format", "tfrecord"),
    ]:
        message = told(lambda: rf.open(source, **{name: value}).to_arrow())  # noqa: B023
        assert quote(r"(?:Leave|with no) (\w+)=", message) == name
        assert (
            quote(r"(?:Leave|with no) --(\w+)", run("pp", source, f"--{name}", value).err) == name
        )
        assert ids(rf.open(source)) == IDS


def two_splits():
    records({"id": 99}, name="data/test.tfrecord")
    put("data/train.tfrecord", frames(*PAYLOADS))
    return IDS


def lacking_a_shard():
    tfds_data.numbered(Path("data"), 3, 3, 4)[1].unlink()
    return [0, 1, 2, 6, 7, 8, 9]


@pytest.mark.parametrize("make", [two_splits, lacking_a_shard])
def test_the_split_that_is_named_reads_quietly(make):
    expected = make()
    advice = options(r'split="[^"]+"', told(lambda: rf.open("data")))
    assert ids(rf.open("data", **advice)) == expected
    flag = shlex.split(quote(r'--split "[^"]+"', run("pp", "data").err))
    assert shown("data", *flag) == expected


def test_a_tfds_folder_among_other_sources_is_opened_alone_or_by_pattern():
    tfds_data.numbered(Path("toy"), 5, 5)
    message = told(lambda: rf.open(["toy", records({"id": 99})]))
    assert ids(rf.open(quote(r"(\S+) is a .* with a pattern, .* by itself", message))) == IDS
    assert ids(rf.open(["toy/*.tfrecord-*", "in.tfrecord"])) == [*IDS, 99]


def test_shards_with_broken_metadata_are_read_by_the_pattern():
    tfds_data.numbered(Path("toy"), 5, 5)
    put("toy/dataset_info.json", b'{"splits": [')
    pattern = quote(r'pattern such as "(.*)"', told(lambda: rf.open("toy")))
    assert ids(rf.open(f"toy/{pattern}")) == IDS


def test_a_file_that_is_left_out_is_read_when_named():
    put("data/a-00000-of-00001", frames(*PAYLOADS))
    records({"id": 99}, name="data/stats.pb")
    path = quote(r"(\S+) is left out.* name it in a list", told(lambda: rf.open("data")))
    assert ids(rf.open(["data", path])) == shown("data", path) == [*IDS, 99]


def test_a_hidden_file_is_read_when_named():
    put("data/_a", frames(*PAYLOADS))
    assert "name such a file" in told(lambda: rf.open("data"))
    assert ids(rf.open("data/_a")) == IDS


def test_a_copy_is_deleted():
    for name in ("data/a.tfrecord", "data/a (1).tfrecord"):
        put(name, frames(*PAYLOADS))
    Path(quote(r" and (.*) are being read.* delete it", told(lambda: rf.open("data")))).unlink()
    assert ids(rf.open("data")) == IDS


def test_another_codec_is_unpacked_first():
    source = put("in.lz4", pa.compress(frames(*PAYLOADS), "lz4", asbytes=True))
    assert "LZ4, not TFRecord data. Unpack it" in told(lambda: len(rf.open(source)))
    assert ids(rf.open(put("in", pa.input_stream(source).read()))) == IDS


# Columns.


def two_kinds():
    return [records({"id": 0, "x": 1}, {"id": 1, "x": 2.5})]


def two_types():
    return [parquet("a.parquet", id=[0], x=[1]), parquet("b.parquet", id=[1], x=["2.5"])]


@pytest.mark.parametrize("make", [two_kinds, two_types])
def test_a_column_in_conflict_is_left_out_or_given_a_type(make):
    sources = make()
    quote(r"(?i)leave it out with select\(\).* schema=", told(rf.open(sources).to_arrow))
    assert ids(rf.open(sources).select(["id"])) == [0, 1]
    typed = rf.open(sources, schema=pa.schema({"x": pa.float32()}))
    assert typed.to_arrow()["x"].to_pylist() == [1, 2.5]
    flag = quote(r"with (--\w+)", run("convert", *sources, "out.parquet").err)
    ok("convert", *sources, "out.parquet", flag, "id")
    assert ids(rf.open("out.parquet")) == [0, 1]


def test_repair_points_to_the_command_that_takes_columns():
    message = run("repair", *two_types(), "out.parquet").err
    flag = quote(r"has no (--\w+)", message)
    ok(quote(r'"recordfeed (\w+)" does', message), *two_types(), "out.parquet", flag, "id")
    assert ids(rf.open("out.parquet")) == [0, 1]


def test_tfds_data_that_belies_its_features_is_read_around():
    tree = tfds_data.features(id=tfds_data.tensor("int64"), x=tfds_data.tensor("int64", 2))
    tfds_data.write(Path("toy"), tree, [[{"id": 0, "x": [1, 2, 3]}]])
    advice = options(r'select\(\), or open with (\w+="\w+")', told(rf.open("toy").to_arrow))
    assert ids(rf.open("toy").select(["id"])) == [0]
    assert rf.open("toy", **advice).to_arrow().to_pylist() == [{"id": 0, "x": [1, 2, 3]}]
    message = run("pp", "toy").err
    assert shown("toy", quote(r"with (--\w+)", message), "id") == [0]
    assert shown("toy", *shlex.split(quote(r'--format "\w+"', message))) == [0]


@pytest.mark.parametrize(
    ("values", "pattern", "expected"),
    [
        ([1, None], r"fill=\{.*?\}", [1, 7]),
        ([1, None], r"mask=\[.*?\]", [1, 0]),
        ([{"a": 1}, {"a": None}], r"fill=\{.*\}", [1, 7]),
    ],
)
def test_nulls_are_filled_or_masked(values, pattern, expected):
    dataset = rf.open(parquet(x=values))
    advice = options(pattern, told(lambda: list(dataset.feed(2))), value=7)
    x = next(iter(dataset.feed(2, **advice)))["x"]
    assert (x["a"] if isinstance(x, dict) else x).tolist() == expected


def test_bench_takes_nulls_as_arrow():
    source = parquet(x=[1, None])
    flag = quote(r"--output \w+", run("bench", source, "--seconds", 0).err).split()
    assert ok("bench", source, "--seconds", 0, "--json", *flag).json["records_per_second"] > 0


def test_a_long_row_is_truncated():
    dataset = rf.open(parquet(x=[[1, 2, 3], [4]]))
    advice = options(r"truncate=\w+", told(lambda: list(dataset.feed(2, pad={"x": rf.Pad(0, 2)}))))
    assert fed(dataset.feed(2, pad={"x": rf.Pad(0, 2, **advice)}), "x") == [[1, 2], [4, 0]]


def test_bytes_that_do_not_decode_are_kept():
    source = records({"x": b"abc"})
    message = told(lambda: rf.open(source, decode={"x": rf.NpyArray()})[0])
    assert rf.open(source, **options(r"decode=\{.*?\}", message))[0] == {"x": b"abc"}


def test_arrays_of_two_shapes_are_not_stacked():
    source = records({"x": b"a"}, {"x": b"bc"})

    def function(data):
        return np.frombuffer(data, np.uint8)

    message = told(lambda: list(rf.open(source, decode={"x": function}).feed(2)))
    decoder = eval(quote(r"rf\.Apply\(.*?\)", message), {"rf": rf, "function": function})
    rows = fed(rf.open(source, decode={"x": decoder}).feed(2), "x")
    assert [bytes(row) for row in rows] == [b"a", b"bc"]


# Views and mixes.


def test_a_function_gets_past_nulls():
    dataset = rf.open(parquet(id=[0, 1], x=[1, None]))
    message = told(lambda: list(dataset.map(lambda batch: batch)))
    advice = options(r'input="\w+"', message)
    assert dataset.map(lambda batch: batch, **advice).to_arrow()["x"].to_pylist() == [1, None]
    valid = eval("dataset." + quote(r"filter\(.*\)", message), {"dataset": dataset, "pc": pc})
    assert ids(valid.map(lambda batch: batch)) == [0]


def test_a_map_replaces_a_column_or_is_given_its_type():
    dataset = rf.open(parquet(id=[0, 1], x=[5, 6]))

    def copy(batch):
        return {"id": batch["x"]}

    assert "add it to columns=" in told(lambda: list(dataset.map(copy, columns=["x"])))
    assert ids(dataset.map(copy, columns=["x", "id"])) == [5, 6]
    assert ids(dataset.select(["x"]).map(copy, columns=["x"])) == [5, 6]

    def nothing(batch):
        return {"y": [None] * len(batch["x"])}

    assert "Give map() a schema=" in told(lambda: list(dataset.map(nothing)))
    assert dataset.map(nothing, schema={"y": pa.int8()}).to_arrow()["y"].to_pylist() == [None] * 2


def test_records_that_are_steps_are_given_their_episode():
    dataset = rf.open(parquet(episode_index=[0, 0, 0, 1], id=IDS[:4], x=[[1], [2, 3], [4], [5]]))
    advice = options(r"episode='\w+'", told(lambda: list(dataset.steps(2))))
    steps = dataset.select(["episode_index", "id"]).steps(2, **advice)
    assert [row["id"].tolist() for row in steps] == [[0, 1], [1, 2]]


def test_the_sources_of_a_mix_are_made_alike():
    a, b = map(rf.open, sources := two_types())
    quote(r"cast\(\).* same schema=.* select\(\)", told(lambda: list(rf.mix([a, b]).feed(2))))
    schema = pa.schema({"id": pa.int64(), "x": pa.float64()})
    for pair in [
        [a.cast({"x": pa.string()}), b],
        [rf.open(source, schema=schema) for source in sources],
        [a.select(["id"]), b.select(["id"])],
    ]:
        assert sorted(fed(rf.mix(pair).feed(2))) == [0, 1]


def test_a_mix_resumes_with_new_weights():
    parts = {"a": rf.open(parquet("a", id=IDS)), "b": rf.open(parquet("b", id=range(10, 20)))}
    state = rf.mix(parts, {"a": 1, "b": 1}, size=8).feed(2).state_dict()

    def resumed(**advice):
        feed = rf.mix(parts, {"a": 3, "b": 1}, size=8, **advice).feed(2)
        feed.load_state_dict(state)
        return feed

    assert sorted(fed(resumed(**options(r"reweight=\w+", told(resumed))))) == [*range(6), 10, 11]


# Feeds.


def test_a_state_is_loaded_with_the_saved_option():
    dataset = rf.open(parquet(id=IDS))
    feed = dataset.feed(2, shuffle=True, seed=3)
    first = next(iter(feed))["id"].tolist()
    state = feed.state_dict()
    message = told(lambda: dataset.feed(2, shuffle=True).load_state_dict(state))
    feed = dataset.feed(2, shuffle=True, **options(r"saved with (\w+=\d+)", message))
    feed.load_state_dict(state)
    assert sorted(first + fed(feed)) == IDS


def test_a_process_among_several_is_told_to_take_all(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    dataset = rf.open(parquet(id=IDS))
    advice = options(r"world_size=\d+", told(lambda: list(dataset.feed(2))))
    assert fed(dataset.feed(2, **advice)) == IDS


def one_stream(count):
    payloads = [example({"id": i, "x": bytes(20_000)}) for i in range(count)]
    return put("in.zlib", zlib.compress(frames(*payloads), 1))


def test_a_shuffle_that_mixes_poorly_is_mended():
    source, small = one_stream(400), {"shuffle": True, "window_bytes": 2 << 20}
    message = told(lambda: list(rf.open(source).feed(50, **small)))
    assert "any codec but zlib, raise window_bytes" in message
    assert follow(message, "convert", source, "out.tfrecord.gz").status == 0
    for feed in [
        rf.open("out.tfrecord.gz").feed(50, **small),
        rf.open(source).feed(50, **small | {"window_bytes": 16 << 20}),
        rf.open(source).feed(50, **small | options(r'shuffle="\w+"', message)),
    ]:
        assert sorted(fed(feed)) == list(range(400))


def test_a_stream_too_large_for_the_cache_is_rewritten_or_given_room(monkeypatch):
    monkeypatch.setattr(extents, "_NEAR", 1000)
    source = one_stream(100)
    message = told(lambda: rf.open(source, cache_bytes=1 << 20)[99])
    assert follow(message, "convert", source, "out").status == 0
    assert rf.open("out.tfrecord", cache_bytes=1 << 20)[99]["id"] == 99
    assert rf.open(source, **{quote(r"larger (\w+)=", message): 8 << 20})[99]["id"] == 99

    message = told(lambda: list(rf.open(source, cache_bytes=1 << 20).feed(50, shuffle="global")))
    feed = rf.open(source, cache_bytes=1 << 20).feed(50, **options(r"Use (shuffle=\w+)", message))
    assert sorted(fed(feed)) == list(range(100))

    bench = ["bench", source, "--seconds", 0, "--cache-bytes", 1 << 20, "--shuffle", "global"]
    message = run(*bench).err
    assert not ok(*bench, *quote(r"Use (--shuffle \w+)", message).split()).err
    assert not ok(*bench, quote(r"larger (--[\w-]+)", message), 8 << 20).err


def test_ranks_that_share_a_stream_get_short_spans():
    source = one_stream(600)
    message = told(lambda: list(rf.open(source).feed(50, rank=3, world_size=4)))
    assert follow(message, "convert", source, "out.tfrecord.gz").status == 0
    feeds = [rf.open("out.tfrecord.gz").feed(50, rank=n, world_size=4) for n in range(4)]
    assert sorted(n for feed in feeds for n in fed(feed)) == list(range(600))


def test_a_tokenizer_is_given_a_list_of_text():
    def tokenize(texts):
        if type(texts) is not list or type(texts[0]) is not str:
            raise ValueError("Text input must be a list of str.")
        return {"ids": [list(text.encode()) for text in texts]}

    def hint(ds, function):
        return told(lambda: ds.map(function)[0]).partition("list of str.")[2]

    rf.write({"text": ["a", "bc"], "n": [1, 2]}, "in")
    text = rf.open("in", strings=["text"])
    assert "['text'] are bytes" in hint(rf.open("in"), lambda batch: tokenize(batch["text"]))
    assert hint(text, lambda batch: tokenize(batch["text"])).endswith("if it needs a list.")
    assert hint(text.select(["n"]), lambda batch: tokenize(batch["n"])) == ""
    assert text.map(lambda batch: tokenize(list(batch["text"])))[1]["ids"].tolist() == [98, 99]


# Writing.


@pytest.mark.parametrize("name", ["out.csv", "out.tfrecord.lzo"])
def test_every_ending_that_is_offered_is_written(name):
    offered = quote(r"End the name in (.*)", told(lambda: rf.write(TABLE, name)))
    for ending in re.findall(r"\.\w+", offered):
        assert rf.write(TABLE, out := str(Path(name).with_suffix(ending))).count == len(IDS)
        assert ending == ".jsonl" or ids(rf.open(out)) == IDS


@pytest.mark.parametrize("out", ["out.tfrecord", "out.parquet"])
@pytest.mark.parametrize("load", [Path, lambda path: PIL.Image.open(path).convert("RGB")])
def test_an_image_is_stored_as_the_bytes_of_its_file(load, out):
    PIL.Image.new("RGB", (1, 1), (1, 2, 3)).save("a.png")
    for data in [{"image": load("a.png")}], {"image": [load("a.png")]}:
        read = quote(r"(Path\.\w+)\(\)", told(lambda data=data: rf.write(data, out)))
    rf.write([{"image": eval(read)(Path("a.png"))}], out)
    assert rf.open(out, decode={"image": rf.Image()})[0]["image"].tolist() == [[[1, 2, 3]]]


def test_the_output_takes_its_own_flags():
    source = parquet(id=IDS)
    flag = quote(r"pass (--[\w-]+)", run("convert", source, "out.lzo").err)
    ok("convert", source, "out.lzo", flag, "gzip")
    assert ids(rf.open("out.lzo")) == IDS
    assert "--level does not" in run("convert", source, "out.parquet", "--level", 1).err


def test_values_that_tfrecord_cannot_hold_are_stored_another_way():
    array = np.array([1 << 63, 1], np.uint64)
    call = quote(r"array\.view\(.*?\)", told(lambda: rf.write([{"x": array}], "out")))
    rf.write([{"x": eval(call, {"array": array})}], "out")
    assert rf.open("out")[0]["x"].view(np.uint64).tolist() == array.tolist()

    table = pa.table({"record": [b"a", None]})
    advice = options(r"raw=\w+", told(lambda: rf.write(table, "out", raw=True)))
    rf.write(table, "out", **advice)
    assert rf.open("out").to_arrow()["record"].to_pylist() == [b"a", None]

    call = quote(r"Call (\.\w+\(\))", told(lambda: rf.write(["text"], "out")))
    rf.write([eval(f"'text'{call}")], "out")
    assert list(rf.open("out").records()) == [b"text"]
