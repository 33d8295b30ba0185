"""Object stores on loopback. Import the fixtures by name: `from stores import gcs, s3, web`.

Each gives a `Bucket`, empty and private to the test. `bucket` runs a test on all three.
"""

import hashlib
import logging
import os
import re
import socket
import struct
import threading
import time
import uuid
from contextlib import closing
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

# Without these the clients look for a cloud's metadata server.
os.environ.update(
    NO_GCE_CHECK="true", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false", AWS_EC2_METADATA_DISABLED="true"
)


class Bucket:
    """`url` is a folder, and `options` the storage_options that reach it."""

    def __init__(self, url, options):
        self.url = url
        self.options = options

    @property
    def fs(self):
        import fsspec

        return fsspec.core.url_to_fs(self.url, use_listings_cache=False, **self.options)[0]

    def put(self, name, data):
        self.fs.pipe_file(f"{self.url}/{name}", data)
        return f"{self.url}/{name}"

    def get(self, name):
        return self.fs.cat_file(f"{self.url}/{name}")

    def names(self):
        prefix = self.url.partition("://")[2] + "/"
        return sorted(name.lstrip("/").removeprefix(prefix) for name in self.fs.find(self.url))


class WebServer(ThreadingHTTPServer):
    """Serves what is `put`, counts `requests` and bytes `sent`, and fails as told.

    `faults` is used up one a request: a status such as 503, "reset" (mid-body), "short" (a body
    that ends early) or "less" (a smaller range than asked for, stated as such). `flips` maps a
    name to an offset whose byte is sent wrong once. `latency` is in seconds. `hook(request)` may
    answer in the server's place, and then returns True.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.options = {"retry_seconds": 10}
        self.hook = lambda request: False
        self.objects, self.flips, self.faults, self.requests = {}, {}, [], []
        self.sent = self.latency = 0
        self.ranges = self.sizes = True
        self.status_if_missing = 404
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, name, data):
        self.objects[name] = data, hashlib.md5(data).hexdigest()
        return f"{self.url}/{name}"

    def reset_counts(self):
        self.requests, self.sent = [], 0

    def handle_error(self, request, client_address):
        """Clients hang up on bodies that they do not need."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        server, name = self.server, unquote(self.path[1:].partition("?")[0])
        with server.lock:
            server.requests.append((name, self.headers["Range"]))
            fault = server.faults.pop(0) if server.faults else None
        time.sleep(server.latency)
        if server.hook(self):
            return None
        if isinstance(fault, int) or name not in server.objects:
            return self._start(
                fault if isinstance(fault, int) else server.status_if_missing, {"Content-Length": 0}
            )
        data, etag = server.objects[name]
        start, stop, headers = 0, len(data), {"ETag": f'"{etag}"'}
        asked = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if asked:
            start, stop = int(asked[1]), min(int(asked[2]) + 1, len(data))
            if start >= len(data):
                return self._start(416, {"Content-Length": 0})
            stop -= (stop - start) // 2 if fault == "less" else 0
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        headers |= {"Content-Length": stop - start} if server.sizes else {"Connection": "close"}
        self._start(206 if asked else 200, headers)
        self._send(name, memoryview(data)[start:stop], start, fault)

    do_POST = do_CONNECT = do_GET

    def reply(self, status, body=b"", headers=None):
        self._start(status, {"Content-Length": len(body), **(headers or {})})
        self.wfile.write(body)
        return True

    def serve(self, data, headers=None):
        """Reply with the range of `data` that was asked for."""
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        part = data[start : last + 1]
        self.server.sent += len(part)
        stated = {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}
        return self.reply(206, part, stated | (headers or {}))

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, name, body, start, fault):
        if fault in ("reset", "short"):
            body, self.close_connection = body[: len(body) // 2], True
        with self.server.lock:
            self.server.sent += len(body)
            if 0 <= self.server.flips.get(name, -1) - start < len(body):
                body = bytearray(body)
                body[self.server.flips.pop(name) - start] ^= 0xFF
        self.wfile.write(body)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())


class Gateway(WebServer):
    """Stands in front of an emulated bucket, so that it can fail. `options` lead through it.

    `faults` is used up one a request, of those that `affects` picks: a status, "drop" (no reply),
    or "late" (the store acts, and its reply is lost). `requests` has each method and path.
    """

    def __init__(self, bucket):
        super().__init__()
        self.RequestHandlerClass = _Forwarder
        self.behind = bucket.options["endpoint_url"].removeprefix("http://")
        self.options |= bucket.options | {"endpoint_url": self.url}
        self.affects = lambda request: True
        self.headers = {}  # for the faults


class _Forwarder(_Handler):
    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        with server.lock:
            server.requests.append((self.command, self.path))
            fault = server.faults.pop(0) if server.faults and server.affects(self) else None
        if isinstance(fault, int):
            self.reply(fault, b"", server.headers)
        elif fault == "drop":
            self.close_connection = True
        elif not server.hook(self):
            self._forward(body, is_lost=fault == "late")

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def _forward(self, body, is_lost):
        with closing(HTTPConnection(self.server.behind)) as store:
            store.request(self.command, self.path, body, dict(self.headers))
            reply = store.getresponse()
            data = reply.read()
        self.close_connection = is_lost
        if not is_lost:
            own = ("Connection", "Date", "Server", "Transfer-Encoding")
            headers = {k.title(): v for k, v in reply.getheaders() if k.title() not in own}
            self.reply(reply.status, data, headers)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@cache
def _gcs_options():
    from gcp_storage_emulator.server import create_server

    port = free_port()
    url = os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{port}"
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bkt")
    server._api.daemon = True  # it serves until the tests end
    server.start()
    return {"token": "anon", "project": "t", "endpoint_url": url}


@cache
def _s3_options():
    import s3fs
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    port = free_port()
    ThreadedMotoServer("127.0.0.1", port, verbose=False).start()
    options = {"key": "test-key", "secret": "test-secret"}
    options["endpoint_url"] = f"http://127.0.0.1:{port}"
    s3fs.S3FileSystem(**options).mkdir("bkt")
    return options


def gcs_bucket():
    return Bucket(f"gs://bkt/{uuid.uuid4().hex}", _gcs_options())


def s3_bucket():
    return Bucket(f"s3://bkt/{uuid.uuid4().hex}", _s3_options())


@pytest.fixture
def gcs():
    return gcs_bucket()


@pytest.fixture
def s3():
    return s3_bucket()


@pytest.fixture
def web():
    with WebServer() as server:
        yield server
        server.shutdown()


@pytest.fixture(params=["gcs", "s3", "web"])
def bucket(request):
    """Needs `web` imported too."""
    makers = {"gcs": gcs_bucket, "s3": s3_bucket, "web": lambda: request.getfixturevalue("web")}
    return makers[request.param]()
