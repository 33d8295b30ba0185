# ruff: noqa: F811
"""A store that is down is waited for, one that was never there is not, and Ctrl-C always works."""

import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from stores import Gateway, free_port, gcs_bucket, s3_bucket, web  # noqa: F401

import recordfeed as rf
from recordfeed.cli.main import program
from recordfeed.compat.hadoop import TFRecordFileInputFormat
from recordfeed.storage import retry
from recordfeed.storage.output import Output
from recordfeed.tools.terminal import run

RCLONE = Path(__file__).parents[2] / ".venv-s3/bin/rclone"
IDS = list(range(100))


def ids(feed):
    return [i for batch in feed for i in batch["id"].tolist()]


@pytest.fixture
def data(tmp_path):
    return Path(rf.write({"id": IDS}, tmp_path / "a").paths[0]).read_bytes()


@pytest.fixture(params=[gcs_bucket, s3_bucket])
def gate(request, data):
    bucket = request.param()
    bucket.put("a", data)
    with Gateway(bucket) as gateway:
        gateway.bucket = bucket
        gateway.open = lambda **more: rf.open(bucket.url, storage_options=gateway.options, **more)
        yield gateway
        gateway.shutdown()


@pytest.fixture
def waits(monkeypatch):
    """Every wait between two tries, on a clock that only they move."""
    waits = []
    monkeypatch.setattr(retry, "tasks", SimpleNamespace(sleep=waits.append))
    clock = SimpleNamespace(monotonic=lambda: 1 + sum(waits), time=time.time)
    monkeypatch.setattr(retry, "time", clock)
    return waits


def test_default_is_to_wait_two_minutes_and_the_remedy_waits_longer(web, data, waits, capsys):
    url = web.put("a", data)
    web.hook = lambda request: sum(waits) < 150 and request.reply(503)
    assert run(program, ["size", url]) != 0
    assert "in 120 s. To wait longer, raise --retry-seconds." in capsys.readouterr().err
    assert max(waits) <= 5
    waits.clear()
    assert run(program, ["size", url, "--retry-seconds", "200"]) == 0
    assert capsys.readouterr().out == "100\n"


def test_the_hadoop_format_names_its_own_way_to_wait_longer(web, data, waits):
    conf = {"mapreduce.input.fileinputformat.inputdir": web.put("a", data)}
    web.hook = lambda request: sum(waits) < 150 and request.reply(503)
    with pytest.raises(OSError, match=r'is a key of "recordfeed\.storage\.options"'):
        TFRecordFileInputFormat().get_splits(conf)
    waits.clear()
    conf["recordfeed.storage.options"] = '{"retry_seconds": 200}'
    assert [split.length for split in TFRecordFileInputFormat().get_splits(conf)] == [len(data)]


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "30"},
        {"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT", "Date": "Sun, 06 Nov 1994 08:49:07 GMT"},
    ],
)
def test_retry_after_is_waited_out(web, data, waits, headers):
    def throttle(request):
        request.date_time_string = lambda: headers.get("Date", "")
        return not waits and request.reply(429, headers={"Retry-After": headers["Retry-After"]})

    url, web.hook = web.put("a", data), throttle
    with pytest.raises(OSError, match=r"429\. It asks for a wait of 30 s"):
        rf.open(url, retry_seconds=20)
    assert (len(rf.open(url)), waits) == (100, [pytest.approx(30, abs=0.25)])


def test_buckets_honour_retry_after(gate, waits):
    feed = gate.open().feed(10)
    gate.faults, gate.headers = [503], {"Retry-After": 7}
    assert (ids(feed), waits) == (IDS, [pytest.approx(7, abs=0.25)])


def test_each_retry_is_counted_and_a_read_is_one_request(gate):
    dataset = gate.open()
    len(dataset)
    gate.reset_counts()
    assert ids(dataset.feed(10)) == IDS
    needed, feed = list(gate.requests), dataset.feed(10)
    gate.reset_counts()
    gate.faults = [503, 500, 429, 502]
    # The GCS emulator leaves out the header with the version. gcsfs then asks for it, and lists
    # the name too, in a request that it may cancel.
    gate.affects = lambda request: "prefix=" not in request.path
    assert (ids(feed), feed.stats().retries, gate.faults) == (IDS, 4, [])
    if "key" in gate.options:
        assert [method for method, _ in needed] == ["GET"]
        assert gate.requests == needed * 5


@pytest.mark.parametrize("fault", [503, "drop"])
def test_listing_is_retried_and_then_raises(gate, fault):
    gate.open(retry_seconds=0.5)
    gate.affects = lambda request: "prefix=" in request.path and "delimiter=/" not in request.path
    gate.faults = [fault] * 2
    assert (len(gate.open(retry_seconds=10)), gate.faults) == (100, [])
    gate.faults = [fault] * 999
    with pytest.raises(OSError, match=r"Cannot (open|list).*raise retry_seconds"):
        gate.open(retry_seconds=0.5)


@pytest.mark.parametrize("size", [0, 17 << 20])
def test_upload_survives_a_failure_of_each_of_its_requests(gate, size):
    content = random.Random(0).randbytes(size)
    gate.faults = [503, None] * 9
    with Output(f"{gate.bucket.url}/b", gate.options) as output:
        output.write(content)
    assert gate.bucket.get("b") == content


def test_part_that_is_sent_twice_is_stored_once():
    bucket, content = s3_bucket(), random.Random(0).randbytes(17 << 20)
    with Gateway(bucket) as gate:
        gate.faults, gate.affects = ["late"], lambda request: "partNumber" in request.path
        with Output(f"{bucket.url}/b", gate.options) as output:
            output.write(content)
        gate.shutdown()
    assert (gate.faults, bucket.get("b") == content) == ([], True)


@pytest.mark.parametrize("status", [401, 403])
def test_refused_credentials_are_not_retried(gate, waits, status):
    gate.faults = [status] * 99
    with pytest.raises(PermissionError, match="Check the credentials"):
        gate.open()
    assert waits == []


@pytest.mark.parametrize("scheme", ["http", "s3", "gs"])
def test_wrong_address_fails_within_seconds(scheme, waits):
    nowhere = f"http://127.0.0.1:{free_port()}"
    login = {"s3": {"key": "k", "secret": "s"}, "gs": {"token": "anon", "project": "t"}}.get(scheme)
    url = f"{scheme}://bkt/a" if login else f"{nowhere}/a"
    options = login and login | {"endpoint_url": nowhere}
    with pytest.raises(OSError, match="Check the address"):
        rf.open(url, storage_options=options)
    assert sum(waits) == pytest.approx(2)
    if login:
        with pytest.raises(OSError, match="Check the address"):
            rf.write({"id": IDS}, url, storage_options=options)


@pytest.mark.parametrize("value", [-1, float("nan"), "9", True])
def test_retry_seconds_must_be_a_time(value):
    with pytest.raises((TypeError, ValueError), match="retry_seconds must be"):
        rf.open("a", retry_seconds=value)


def test_ctrl_c_waits_neither_for_a_stalled_server_nor_between_tries(web, data):
    """Either wait would last a minute, in the feed's threads and again at exit."""
    code = """if True:
        import contextlib, signal, sys, recordfeed as rf
        signal.signal(signal.SIGINT, signal.default_int_handler)
        dataset = rf.open(sys.argv[1:])
        feed = dataset.feed(10, shuffle=True)
        print(len(feed), flush=True)
        input()
        with contextlib.suppress(KeyboardInterrupt):
            list(feed)
        print("stopped", flush=True)
        input()
        list(dataset.batches(10))
    """
    arrived, released = threading.Semaphore(0), threading.Event()

    def stall_or_refuse(request):
        arrived.release()
        return request.reply(503, headers={"Retry-After": 60}) if is_down else released.wait()

    command = [sys.executable, "-c", code, web.put("a", data)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as child:
        watchdog = threading.Timer(40, child.kill)
        watchdog.start()
        for is_down, line in ((False, b"10\n"), (True, b"stopped\n")):  # noqa: B007
            assert child.stdout.readline() == line
            web.hook = stall_or_refuse
            child.stdin.write(b"\n")
            assert arrived.acquire(timeout=40)
            child.send_signal(signal.SIGINT)
        said = child.stderr.read()
    watchdog.cancel()
    released.set()
    assert (child.returncode, said.count(b"Traceback")) == (-signal.SIGINT, 1)


class S3Server:
    """rclone, serving a folder. It contacts nothing."""

    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.options = {"key": "tester", "secret": "sesame77"}
        self.options["endpoint_url"] = f"http://127.0.0.1:{self._port}"

    def start(self):
        flags = [f"--addr=127.0.0.1:{self._port}", "--auth-key=tester,sesame77", "--config=", "-q"]
        command = [RCLONE, "serve", "s3", self._folder, *flags]
        self._process = subprocess.Popen(command, env={"HOME": str(self._folder)})
        while self._process.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.02)
        raise RuntimeError("rclone did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()


def test_epoch_goes_on_after_a_real_s3_server_is_killed_and_restarted(tmp_path):
    if not RCLONE.exists():
        pytest.skip('no S3 server: run "make .venv-s3/ready"')
    (tmp_path / "bkt").mkdir()
    server, count = S3Server(tmp_path), 4000
    server.start()
    try:
        rows = {"id": range(count), "x": [bytes(2000)] * count}
        rf.write(rows, "s3://bkt/set/a@4.tfrecord", storage_options=server.options)
        with pytest.raises(PermissionError, match="Check the credentials"):
            rf.open("s3://bkt/set", storage_options=server.options | {"secret": "wrong"})
        dataset = rf.open("s3://bkt/set", storage_options=server.options, retry_seconds=30)
        feed = dataset.feed(50, shuffle=True, window_bytes=1 << 20, prefetch_bytes=0)
        batches = iter(feed)
        seen = ids([next(batches)])
        server.kill()
        restart = threading.Timer(1, server.start)
        restart.start()
        try:
            seen += ids(batches)
        finally:
            restart.join()
    finally:
        server.kill()
    assert sorted(seen) == list(range(count))
    assert feed.stats().retries > 0
