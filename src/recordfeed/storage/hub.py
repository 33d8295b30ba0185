"""The Hugging Face Hub. A file is read from the commit in which it was found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordfeed.storage.client import Client, Entries, Info, Reply

_TIMEOUT = 60  # seconds


class HubClient(Client):
    __slots__ = ("_place",)

    def __init__(self, url: str, options: Mapping[str, Any] | None, place: str = "") -> None:
        super().__init__(url, options)
        self._place = place  # the URL of the content, with the commit in it

    def at(self, url: str, info: Info) -> Client:
        if "blob_id" not in info:  # a bucket, which has no commits
            return Client(url, self.options)
        return HubClient(url, self.options, info["place"])

    def _fresh(self, fs: Any, path: str) -> str:
        """What a commit holds never changes, so its listings may stay in the cache."""
        from huggingface_hub import HfApi

        if path.startswith("buckets/"):
            return super()._fresh(fs, path)
        found = fs.resolve_path(path)
        repository = HfApi(fs.endpoint, fs.token).repo_info(
            found.repo_id, revision=found.revision, repo_type=found.repo_type, expand=["sha"]
        )
        kind = "" if found.repo_type == "model" else f"{found.repo_type}s/"
        return f"{kind}{found.repo_id}@{repository.sha}/{found.path_in_repo}".rstrip("/")

    def _info(self, fs: Any, path: str) -> Info:
        return _placed(fs, super()._info(fs, path))

    def _list(self, fs: Any, path: str, deep: bool) -> Entries:
        return [(name, _placed(fs, info)) for name, info in super()._list(fs, path, deep)]

    def _read(self, fs: Any, path: str, start: int, stop: int) -> Reply:
        """Not through `fs`, which reads megabytes ahead, and lists the folder on each thread."""
        from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status

        asked = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        headers = build_hf_headers(token=fs.token, headers=asked)
        response = get_session().get(self._place, headers=headers, timeout=_TIMEOUT)
        hf_raise_for_status(response)
        return Reply.of(response.content, response.headers.get("Content-Range"), "")


def _placed(fs: Any, info: Info) -> Info:
    from huggingface_hub import hf_hub_url

    if "blob_id" not in info:
        return info
    found = fs.resolve_path(info["name"])
    where = {"repo_type": found.repo_type, "revision": found.revision, "endpoint": fs.endpoint}
    return {**info, "place": hf_hub_url(found.repo_id, found.path_in_repo, **where)}
