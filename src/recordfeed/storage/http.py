"""HTTP range requests, checked: fsspec's own take a wrong range or a short body on trust."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple, TypeVar

from recordfeed.storage.client import Client, Entries, Reply, is_stated, range_of
from recordfeed.storage.retry import Transient, check_passing

T = TypeVar("T")

_REFUSALS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}


class Probe(NamedTuple):
    """What a server says of an object, and how it serves it."""

    size: int | None
    version: str
    ranges: bool
    is_framed: bool = True  # False if a body ends by closing, so that a cut one looks whole


class HttpClient(Client):
    __slots__ = ()

    def connect(self) -> tuple[Any, str]:
        import fsspec

        options = self._store_options()
        # Requoting the target of a redirect would break its signature.
        session = {"requote_redirect_url": False, **proxy_settings()}
        options["client_kwargs"] = {**session, **(options.get("client_kwargs") or {})}
        return fsspec.filesystem("http", **options), self.url

    def entries(self, deep: bool = False) -> Entries:
        return []

    def probe(self) -> Probe:
        """Ask for one byte. A signed URL allows GET alone, and HEAD says nothing of ranges."""

        async def look(response: Any) -> Probe:
            if response.status == 200:
                size = response.content_length
                is_framed = size is not None or "Transfer-Encoding" in response.headers
                return Probe(size, _version(response), False, is_framed)
            size = 0 if response.status == 416 else _range(response)[1]
            await response.read()  # so that the connection can be used again
            return Probe(size, _version(response), size is not None)

        return self.ask("read", partial(_get, {"Range": "bytes=0-0"}, look))

    def download(self, file: BinaryIO, size: int | None, version: str) -> bool:
        """Write the whole object. False if it is no longer of this size and version."""

        async def take(response: Any) -> bool:
            resized = size is not None and response.content_length not in (size, None)
            if resized or (is_stated(version) and _version(response) not in (version, "")):
                return False
            file.seek(0)
            file.truncate()
            async for chunk in response.content.iter_any():
                file.write(chunk)
            if size is not None and file.tell() < size:
                raise Transient(f"expected {size} bytes and got {file.tell()}")
            return size in (None, file.tell())

        return self.ask("read", partial(_get, {}, take), is_known=True)

    def _read(self, fs: Any, path: str, start: int, stop: int) -> Reply | None:
        async def take(response: Any) -> Reply | None:
            if response.status == 416:
                return None
            whole = response.status == 200
            first, size = (0, response.content_length) if whole else _range(response)
            # The whole object, in place of a part of it, may be far too large to take.
            is_usable = first == start and not (whole and stop != size)
            return Reply(
                await response.read() if is_usable else b"", first, size, _version(response)
            )

        return _get({"Range": f"bytes={start}-{stop - 1}"}, take, fs, path)


def proxy_settings() -> dict[str, bool]:
    """For an aiohttp session. Not always, since `trust_env` also looks for ~/.netrc each time."""
    from urllib.request import getproxies

    return {"trust_env": True} if getproxies().keys() & {"http", "https"} else {}


def timeouts() -> Any:
    import aiohttp

    return aiohttp.ClientTimeout(sock_connect=15, sock_read=60)


def _get(headers: dict[str, str], handle: Callable[[Any], Awaitable[T]], fs: Any, url: str) -> T:
    import yarl
    from fsspec.asyn import sync

    options = {"timeout": timeouts(), **fs.kwargs}
    options.pop("use_listings_cache", None)
    # Offsets count stored bytes, so nothing may be packed or unpacked on the way.
    own = {"Accept-Encoding": "identity", **headers}
    options.update(headers={**options.get("headers", {}), **own}, auto_decompress=False)

    async def request() -> T:
        target = yarl.URL(url, encoded="%" in url)  # requoting breaks a signature
        async with (await fs.set_session()).get(target, **options) as response:
            check_passing(response.status, response.headers)
            if response.status not in (200, 206, 416):
                kind = _REFUSALS.get(response.status, OSError)
                raise kind(f"the server answered {response.status}")
            return await handle(response)

    return sync(fs.loop, request)  # type: ignore[no-any-return]


def _range(response: Any) -> tuple[int | None, int | None]:
    return range_of(response.headers.get("Content-Range", ""))


def _version(response: Any) -> str:
    mark = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return str(mark).removeprefix("W/").strip('"')
