"""The readers and the writer, beside TensorFlow's on the same files."""

import gzip
import os
import pickle
import re
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import pytest
import tensorflow as tf
import wire

import recordfeed as rf
import recordfeed.compat.tensorflow as ours

FIXTURES = Path(__file__).parents[1] / "fixtures"
both = pytest.mark.parametrize("module", [tf, ours], ids=["tensorflow", "recordfeed"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a").write_bytes(wire.frames(b"0", b"1", b"2"))
    Path("b").write_bytes(wire.frames(b"", b"b\0"))
    Path("empty").write_bytes(b"")
    Path("bad").write_bytes(wire.frames(b"ok", b"bad")[:-1] + b"?" + wire.frames(b"lost"))
    Path("cut").write_bytes(wire.frames(b"ok", b"cut")[:-2])
    Path("gz").write_bytes(gzip.compress(wire.frames(b"x", b"y")))


def trace(module, run, reader, queue, steps):
    """What each step gives or raises, and the counters after it."""
    calls = {"read": lambda: reader.read(queue), "reset": reader.reset}
    results = []
    for step in steps:
        try:
            result = run(calls[step]() if step in calls else reader.read_up_to(queue, step))
            result = result and [part if step == "read" else part.tolist() for part in result]
        except module.errors.OpError as error:
            result = type(error).__name__, error.error_code
        counters = reader.num_records_produced(), reader.num_work_units_completed()
        results.append((result, *run(counters)))
    return results


@pytest.mark.parametrize(
    ("names", "codec", "steps"),
    [
        (["a", "empty", "b"], "", ["read"] * 7),
        (["a", "empty", "b", "a"], "", [2, 0, 2, 2, 3, 3, 3]),
        (["a", "missing", "b"], "", [5, "read", "read", 5, 5]),
        (["a", "b"], "", ["read", "reset", "read", "read", "read"]),
        (["bad", "cut", "b"], "", ["read"] * 3 + ["reset"] + ["read"] * 3 + ["reset", "read"]),
        (["gz", "gz"], "GZIP", ["read"] * 5),
        (["a"], "GZIP", ["read"]),
    ],
)
def test_reader_behaves_as_tensorflows(names, codec, steps):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        queue = tf.queue.FIFOQueue(9, tf.string, [[]])
        session.run(queue.enqueue_many([names]))
        session.run(queue.close())
        reader = tf.compat.v1.TFRecordReader(options=tf.io.TFRecordOptions(codec))
        expected = trace(tf, session.run, reader, queue, steps)
    reader = ours.compat.v1.TFRecordReader(options=ours.io.TFRecordOptions(codec))
    assert trace(ours, lambda value: value, reader, ours.FilenameQueue(names), steps) == expected


def drain(reader, queue):
    pairs = []
    with suppress(ours.OutOfRangeError):
        while True:
            pairs.append(reader.read(queue))
    return pairs


def test_good_records_before_damage_are_not_lost_from_a_batch():
    reader, queue = ours.TFRecordReader(), ours.FilenameQueue(["bad"])
    assert reader.read_up_to(queue, 9).values.tolist() == [b"ok"]
    with pytest.raises(ours.DataLossError, match="corrupted record at 18") as caught:
        reader.read_up_to(queue, 9)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, rf.CorruptRecordError) and (copy.path, copy.offset) == ("bad", 18)


@pytest.mark.parametrize("stop", range(15))
def test_state_resumes_at_every_record(stop):
    def start(seed):
        names = ["a", "empty", "gz", "b"]
        return ours.TFRecordReader(), ours.FilenameQueue(names, 2, shuffle=True, seed=seed)

    reader, queue = start(1)
    for _ in range(stop):
        reader.read(queue)
    other, other_queue = start(2)
    other.restore_state(reader.serialize_state())
    other_queue.restore_state(queue.serialize_state())
    assert drain(other, other_queue) == drain(reader, queue)
    assert (other.num_records_produced(), other.num_work_units_completed()) == (14, 8)


def test_states_of_version_one_restore():
    reader, queue = ours.TFRecordReader(), ours.FilenameQueue()
    reader.restore_state((FIXTURES / "reader-state-v1.json").read_bytes())
    queue.restore_state((FIXTURES / "queue-state-v1.json").read_bytes())
    assert b",".join(value for _, value in drain(reader, queue)) == b"1,2,,b\0,0,1,2,,b\0"


def test_failed_restore_changes_nothing():
    reader, queue = ours.TFRecordReader(), ours.FilenameQueue(["b", "a"])
    reader.read(queue)
    of_b = reader.serialize_state()
    reader.read(queue), reader.read(queue)
    Path("b").write_bytes(b"")
    for state in (b"junk", queue.serialize_state(), of_b, of_b.replace(b'n": 1', b'n": 2')):
        with pytest.raises(ours.InvalidArgumentError):
            reader.restore_state(state)
    assert reader.read(queue) == (b"a:17", b"1")


def test_queue_shuffles_each_epoch_by_its_seed():
    def epochs(seed):
        queue = ours.FilenameQueue(list("abcdefgh"), None, shuffle=True, seed=seed)
        return [b"".join(queue.dequeue() for _ in range(8)) for _ in range(3)]

    assert epochs(0) == epochs(0) != epochs(1)
    assert len(set(epochs(0))) == 3
    assert {bytes(sorted(epoch)) for epoch in epochs(None)} == {b"abcdefgh"}


def test_open_queue_blocks_until_a_name_comes_or_it_closes():
    reader, queue = ours.TFRecordReader(), ours.FilenameQueue()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(drain, reader, queue)
        wait([reading], 0.05)
        was_waiting = not reading.done()
        reader.restore_state(reader.serialize_state())  # neither waits for the blocked thread
        queue.enqueue("b")
        queue.close()
    assert was_waiting and reading.result() == [(b"b:0", b""), (b"b:16", b"b\0")]
    with pytest.raises(ours.CancelledError):
        queue.enqueue("a")


def test_threads_sharing_a_reader_get_each_record_once():
    payloads = [b"%05d" % i for i in range(20_000)]
    reader, queue = ours.TFRecordReader(), ours.FilenameQueue(rf.write(payloads, "many@7").paths)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(drain, [reader] * 4, [queue] * 4))
    assert sorted(value for part in parts for _, value in part) == payloads
    assert (reader.num_records_produced(), reader.num_work_units_completed()) == (20_000, 7)


@both
def test_iterator_resumes_when_the_file_grows(module):
    records = module.compat.v1.io.tf_record_iterator("b")
    assert list(records) == [b"", b"b\0"]
    with open("b", "ab") as file:
        file.write(wire.frames(b"more"))
    assert list(records) == [b"more"]
    Path("new").write_bytes(Path("b").read_bytes() + wire.frames(b"replaced"))
    os.replace("new", "b")
    records.close()
    assert list(records) == []
    records.reopen()
    assert list(records) == [b"replaced"]


@both
@pytest.mark.parametrize(("name", "message"), [("bad", "corrupted"), ("cut", "truncated")])
def test_iterator_repeats_an_error(module, name, message):
    records = module.compat.v1.python_io.tf_record_iterator(name)
    assert next(records) == b"ok"
    for _ in range(2):
        with pytest.raises(module.errors.DataLossError, match=f"{message} record at"):
            next(records)


def test_compressed_data_is_truncated_only_if_it_ends_early():
    packed = gzip.compress(wire.frames(b"ok", bytes(range(256))))
    for data, message in (packed[:-50], "truncated"), (packed + b"junk" * 9, "corrupted"):
        Path("a").write_bytes(data)
        with pytest.raises(ours.DataLossError, match=f"{message} record at"):
            list(ours.tf_record_iterator("a", "GZIP"))


def test_cut_header_is_an_error_where_tensorflow_ends_silently():
    Path("a").write_bytes(wire.frames(b"ok", b"cut")[:25])
    assert list(tf.compat.v1.io.tf_record_iterator("a")) == [b"ok"]
    with pytest.raises(ours.DataLossError, match="truncated record at 18"):
        list(ours.tf_record_iterator("a"))


def test_random_reader():
    reader = ours.tf_record_random_reader("a")
    assert [reader.read(34), reader.read(0)] == [(b"2", 51), (b"0", 17)]
    with pytest.raises(ours.DataLossError):
        reader.read(1)
    for offset in (51, 99):
        with pytest.raises(IndexError):
            reader.read(offset)


@both
def test_bad_paths_and_options(module):
    with pytest.raises(module.errors.NotFoundError):
        module.compat.v1.io.tf_record_iterator("missing")
    with pytest.raises(module.errors.NotFoundError):
        module.io.TFRecordWriter("missing/out")
    with pytest.raises(ValueError, match="compression_type"):
        module.io.TFRecordWriter("out", "gzip")


@pytest.mark.parametrize(
    "options", [None, "", "GZIP", 1, tf.io.TFRecordOptions(2, compression_level=9)]
)
@pytest.mark.parametrize(("writing", "reading"), [(ours, tf), (tf, ours)], ids=["ours", "theirs"])
def test_each_reads_what_the_other_writes(writing, reading, options):
    with writing.io.TFRecordWriter("out.gz", options) as writer:
        for record in (b"a\0", bytearray(b"b"), "é", b""):
            writer.write(record)
            writer.flush()
    records = list(reading.compat.v1.io.tf_record_iterator("out.gz", options))
    assert records == [b"a\0", b"b", "é".encode(), b""]
    writer.close()
    with pytest.raises(writing.errors.FailedPreconditionError, match="Writer is closed"):
        writer.write(b"")


@both
def test_flush_shows_the_records_so_far_and_dropping_the_writer_closes_it(module):
    writer = module.io.TFRecordWriter("a")
    writer.write(b"first")
    writer.flush()
    assert Path("a").read_bytes() == wire.frames(b"first")
    writer.write(b"second")
    del writer
    assert Path("a").read_bytes() == wire.frames(b"first", b"second")


def test_exception_before_any_flush_leaves_the_older_file():
    with pytest.raises(KeyError), ours.TFRecordWriter("b") as writer:
        writer.write(b"new")
        raise KeyError
    assert Path("b").read_bytes() == wire.frames(b"", b"b\0")


def test_writer_closes_at_exit_and_tensorflow_is_never_imported():
    code = (
        "import sys, recordfeed.compat.tensorflow as tf\n"
        "writer = tf.io.TFRecordWriter('out', 'GZIP'); writer.write(b'x')\n"
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert gzip.decompress(Path("out").read_bytes()) == wire.frames(b"x")


@both
def test_options_can_be_made_from_options(module):
    options = module.io.TFRecordOptions
    assert options.get_compression_type_string(options(options("ZLIB"))) == "ZLIB"


@pytest.mark.parametrize("level", [None, -1])
def test_the_default_level_is_zlibs(level):
    records = [b"%d" % (n**3 % 1009) * (n % 17) for n in range(2000)]
    with ours.TFRecordWriter("out", ours.TFRecordOptions("ZLIB", compression_level=level)) as out:
        for record in records:
            out.write(record)
    assert Path("out").read_bytes() == zlib.compress(wire.frames(*records), 6)


def test_the_queue_takes_a_list_of_components():
    queue = ours.FilenameQueue()
    queue.enqueue_many([["a", "b"]])
    queue.enqueue(["c"])
    with pytest.raises(ValueError, match="enqueue_many"):
        queue.enqueue(["d", "e"])
    assert [queue.dequeue() for _ in range(queue.size())] == [b"a", b"b", b"c"]


def test_the_manual_names_each_of_tensorflows_record_names_that_is_missing():
    def missing(theirs, own):
        return {name for name in dir(theirs) if name[0] != "_" and not hasattr(own, name)}

    v1 = tf.compat.v1
    names = missing(v1.io, ours.io) | missing(v1.python_io, ours.io)
    names = set(filter(re.compile("(?i)record|example|feature|queue|tensor$").search, names))
    names |= {name for name in missing(tf.errors, ours.errors) if name.endswith("Error")}
    for kind in v1.TFRecordReader, v1.io.TFRecordWriter, v1.io.TFRecordOptions, v1.errors.OpError:
        names |= missing(kind, getattr(ours, kind.__name__))
    page = (FIXTURES.parents[1] / "docs/from-tensorflow.md").read_text()
    assert "RaggedFeature" in names
    assert sorted(names - set(re.findall(r"(\w+)`", page))) == []
