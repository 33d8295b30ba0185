"""From a URL to its fsspec file system and the path on it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import ParseResult, urlparse

import fsspec

__all__ = [
    "FilesystemResolver",
    "get_dataset_path",
    "get_filesystem_and_path_or_paths",
    "normalize_dir_url",
]


class FilesystemResolver:
    """The file system of a URL. Only `dataset_url` and `storage_options` have an effect.

    >>> FilesystemResolver("file:///data/store").get_dataset_path()
    '/data/store'
    """

    def __init__(
        self,
        dataset_url: str | ParseResult,
        hadoop_configuration: Any = None,
        connector: Any = None,
        hdfs_driver: str = "libhdfs3",
        user: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._url = dataset_url if isinstance(dataset_url, str) else dataset_url.geturl()
        self._options = dict(storage_options or {})

    def parsed_dataset_url(self) -> ParseResult:
        return urlparse(self._url)

    def get_dataset_path(self) -> str:
        return _path(self._url)

    def filesystem(self) -> Any:
        return _connect(self._url, self._options)

    def filesystem_factory(self) -> Callable[[], Any]:
        """A function that pickles, for `materialize_dataset` or for Spark's executors."""
        return functools.partial(_connect, self._url, self._options)


def get_dataset_path(parsed_url: ParseResult) -> str:
    """The path as the URL's file system takes it, which for an object store has the bucket."""
    return _path(parsed_url.geturl())


def get_filesystem_and_path_or_paths(
    url_or_urls: str | list[str],
    hdfs_driver: str = "libhdfs3",
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> tuple[Any, str | list[str]]:
    """The file system, and the path of a URL or the paths of a list of URLs on one host."""
    urls = [url_or_urls] if isinstance(url_or_urls, str) else url_or_urls
    if len({(parsed.scheme, parsed.netloc) for parsed in map(urlparse, urls)}) != 1:
        raise ValueError("Give one or more URLs, all with the same scheme and host.")
    paths = list(map(_path, urls))
    filesystem = filesystem or _connect(urls[0], storage_options or {})
    return filesystem, paths[0] if isinstance(url_or_urls, str) else paths


def normalize_dir_url(dataset_url: str) -> str:
    """The URL without a final slash."""
    if not isinstance(dataset_url, str):
        raise ValueError(f"A folder's URL is a string, not a {type(dataset_url).__name__}.")
    return dataset_url.removesuffix("/")


def _connect(url: str, options: Mapping[str, Any]) -> Any:
    return fsspec.url_to_fs(url, **options)[0]


def _path(url: str) -> str:
    return str(fsspec.core.strip_protocol(url))
