"""Which store a location is in."""

from __future__ import annotations

from recordfeed.core.options import ReadOptions
from recordfeed.storage.files import File, Store
from recordfeed.storage.local import LocalStore
from recordfeed.storage.urls import PathLike, is_url, locate


def store_for(location: str, options: ReadOptions | None) -> Store:
    if not is_url(location):
        return LocalStore()
    from recordfeed.storage.remote import RemoteStore

    return RemoteStore(options)


def stat(path: PathLike, options: ReadOptions | None = None) -> File:
    """The file at one literal path or URL."""
    location = locate(path)
    return store_for(location, options).stat(location)
