# ruff: noqa: F811
"""hf://, with the real client and a hub on loopback."""

import hashlib
import json
import pickle
from urllib.parse import parse_qs

import pytest
from stores import web  # noqa: F401
from wire import example, frames

import recordfeed as rf


def shard(ids, size=0):
    return frames(*(example({"id": i, "x": bytes(size)}) for i in ids))


def ids(dataset):
    return dataset.to_arrow()["id"].to_pylist()


class Hub:
    """The commits of one data set."""

    def __init__(self, web):
        self.options = {"endpoint": web.url, "token": "hf_sesame77", **web.options}
        self.commits, self.head, self.failures = {}, None, 0
        web.hook = self.answer

    def push(self, **files):
        before, self.head = self.commits.get(self.head, {}), f"{len(self.commits) + 1:040x}"
        self.commits[self.head] = before | files

    def open(self, below=""):
        return rf.open(f"hf://datasets/me/set{below}", storage_options=self.options)

    def answer(self, request):
        path = request.path.partition("?")[0]
        body = request.rfile.read(int(request.headers["Content-Length"] or 0)).decode()
        commit = next((commit for commit in self.commits if commit in path), self.head)
        files = self.commits[commit]
        if request.headers["Authorization"] != "Bearer hf_sesame77" or self.failures:
            self.failures, status = max(0, self.failures - 1), 503 if self.failures else 401
            return request.reply(status)
        if "/resolve/" in path:
            return request.serve(files[path.rpartition("/")[2]])
        names = files if path.endswith(f"/tree/{commit}") else parse_qs(body).get("paths", ())
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
            if name in names
        ]
        is_listing = "/tree/" in path or "/paths-info/" in path
        value = listing if is_listing else {"id": "me/set", "sha": commit}
        return request.reply(200, json.dumps(value).encode())


@pytest.fixture
def hub(web, monkeypatch):
    from huggingface_hub import constants

    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, web.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", web.url)
    return Hub(web)


def test_each_open_sees_the_newest_commit_and_keeps_to_it(hub):
    hub.push(a=shard([1, 2]))
    old, first = hub.open(), hub.head
    hub.push(a=shard([3, 4]), b=shard([5]))
    assert (ids(hub.open()), ids(hub.open("/a")), ids(hub.open("/b*"))) == ([3, 4, 5], [3, 4], [5])
    assert ids(old) == ids(pickle.loads(pickle.dumps(old))) == ids(hub.open(f"@{first}")) == [1, 2]


def test_one_record_costs_one_small_request(hub, web):
    hub.push(a=shard(range(600), 10_000))
    dataset = hub.open()
    assert dataset[0]["id"] == 0
    web.reset_counts()
    assert (dataset[300]["id"], len(web.requests)) == (300, 1)
    assert web.sent < 1 << 20


def test_outage_is_ridden_out_and_counted(hub):
    hub.push(a=shard([1, 2]))
    hub.failures = 2
    feed = hub.open().feed(2)
    len(feed)
    hub.failures = 3
    assert ([batch["id"].tolist() for batch in feed], feed.stats().retries) == ([[1, 2]], 3)
