"""Telling URLs from local paths, and showing them without their credentials."""

from __future__ import annotations

import os
import re
from typing import TypeAlias
from urllib.parse import unquote

PathLike: TypeAlias = "str | os.PathLike[str]"

_SCHEME = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_FILE = re.compile(r"(?:file|local):(?://(?:localhost)?)?(?=/)|(?:file|local)://")
# Azure's "container@account" is a location and not a login.
_USERINFO = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)([^/]*)@(?!\d+(?:\.\w+)*(?:::|$))")
_HTTP_QUERY = re.compile(r"[?#].*", re.DOTALL)
_OTHER_QUERY = re.compile(r"\?[\w.-]+=.*", re.DOTALL)  # a lone "?" is a wildcard there


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def scheme_of(url: str) -> str:
    """In a chain such as `simplecache::s3://`, the first."""
    return url.partition(":")[0].lower()


def is_http(location: str) -> bool:
    return location[:8].lower().startswith(("http://", "https://"))


def locate(path: PathLike) -> str:
    """A remote URL as it is; anything else, a `file:` URL included, as a local path."""
    location = os.fsdecode(path)
    if prefix := _FILE.match(location):
        location = location[prefix.end() :]
        return location if os.path.lexists(location) else unquote(location)
    if location.startswith("~") and not os.path.lexists(location):
        return os.path.expanduser(location)
    return location


def absolute(path: str) -> str:
    """Unlike `abspath`, this leaves `link/..` for the file system to resolve."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def anchored(path: PathLike) -> str:
    """A location that means the same to a process with another working directory."""
    location = locate(path)
    return location if is_url(location) else absolute(location)


def split_query(location: str) -> tuple[str, str]:
    """A location without its query, and the query with its "?"."""
    pattern = _HTTP_QUERY if is_http(location) else _OTHER_QUERY
    query = pattern.search(location) if is_url(location) else None
    return (location[: query.start()], query[0]) if query else (location, "")


def redact(location: str) -> str:
    """A location as it may be shown or stored: a URL loses its login and its query."""
    return _USERINFO.sub("", split_query(location)[0]) if is_url(location) else location


def secrets_in(url: str) -> list[str]:
    """The parts of a URL that `redact` removes, whole and in pieces."""
    rest, query = split_query(url)
    logins = _USERINFO.findall(rest)
    pieces = [query[1:], *logins, *(login.rpartition(":")[2] for login in logins)]
    pieces += [pair.partition("=")[2] for pair in query.split("&")]
    return [form for piece in pieces for form in (piece, unquote(piece)) if form]


def join(folder: PathLike, *names: str) -> str:
    """The path or URL of something inside a folder. A URL keeps its query."""
    base, query = split_query(os.fsdecode(folder))
    for name in names:
        base += name if not base or base.endswith("/") else "/" + name
    return base + query


def shared_start(paths: list[str]) -> str:
    """What all the paths begin with. It may end inside a name."""
    return os.path.commonprefix(paths)  # noqa: RUF071


def hidden_name(name: str) -> str:
    """A unique name that readers of the folder leave out, short enough for any file system."""
    return f".{name[:48]}.{os.urandom(6).hex()}.tmp"


def beside(location: str, name: str) -> str:
    """The location of `name` in the same folder. A URL keeps its query."""
    base, query = split_query(location)
    return base.removesuffix(os.path.basename(base)) + name + query


def hidden_beside(url: str) -> str:
    return beside(url, hidden_name(os.path.basename(redact(url))))
