"""HTTP range requests, checked: fsspec's own take a wrong range or a short body on trust."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Any, BinaryIO, NamedTuple, TypeVar

from recordfeed.storage.client import Client, Transient, is_unknown

T = TypeVar("T")

_PASSING = (408, 429, 500, 502, 503, 504)
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)")


class Probe(NamedTuple):
    """`size` is None if the server does not say; `ranges` is whether it serves parts."""

    size: int | None
    version: str
    ranges: bool


class HttpClient(Client):
    __slots__ = ()

    def connect(self) -> tuple[Any, str]:
        import fsspec

        return fsspec.filesystem("http", **self.options), self.url

    def probe(self) -> Probe:
        """Ask for one byte. A signed URL allows GET alone, and HEAD says nothing of ranges."""

        async def look(response: Any) -> Probe:
            if response.status == 200:
                return Probe(response.content_length, _version(response), False)
            size = 0 if response.status == 416 else _range(response)[1]
            await response.read()  # so that the connection can be used again
            return Probe(size, _version(response), size is not None)

        return self._get({"Range": "bytes=0-0"}, look)

    def fetch(self, start: int, stop: int, size: int, version: str) -> bytes | None:
        async def take(response: Any) -> bytes | None:
            whole = response.status == 200
            first, total = (0, response.content_length) if whole else _range(response)
            if response.status == 416 or total not in (size, None) or _differs(response, version):
                return None
            if first != start or (whole and stop != size):
                raise Transient(f"asked for the bytes at {start} and got another range")
            data: bytes = await response.read()
            if len(data) != stop - start:
                raise Transient(f"asked for {stop - start} bytes at {start} and got {len(data)}")
            return data

        return self._get({"Range": f"bytes={start}-{stop - 1}"}, take)

    def download(self, file: BinaryIO, size: int | None, version: str) -> bool:
        """Write the whole object. False if it is no longer of this size and version."""

        async def take(response: Any) -> bool:
            resized = size is not None and response.content_length not in (size, None)
            if resized or _differs(response, version):
                return False
            file.seek(0)
            file.truncate()
            async for chunk in response.content.iter_any():
                file.write(chunk)
            if size is not None and file.tell() != size:
                raise Transient(f"expected {size} bytes and got {file.tell()}")
            return True

        return self._get({}, take)

    def _get(self, headers: dict[str, str], handle: Callable[[Any], Awaitable[T]]) -> T:
        async def request(fs: Any) -> T:
            import aiohttp
            import yarl

            options = {"timeout": aiohttp.ClientTimeout(sock_connect=15, sock_read=60), **fs.kwargs}
            options.pop("use_listings_cache", None)
            # Offsets count stored bytes, so nothing may be packed or unpacked on the way.
            own = {"Accept-Encoding": "identity", **headers}
            options.update(headers={**options.get("headers", {}), **own}, auto_decompress=False)
            url = yarl.URL(self.url, encoded="%" in self.url)  # requoting breaks a signature
            try:
                async with (await fs.set_session()).get(url, **options) as response:
                    _check_status(response)
                    return await handle(response)
            except aiohttp.ClientSSLError:
                raise
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
                raise Transient(str(error) or "the connection was lost") from None

        def run(fs: Any, url: str) -> Any:
            from fsspec.asyn import sync

            return sync(fs.loop, request, fs)

        return self.call("read", run)  # type: ignore[no-any-return]


def _check_status(response: Any) -> None:
    if response.status in (200, 206, 416):
        return
    kinds: dict[int, type[OSError]] = dict.fromkeys(_PASSING, Transient)
    kinds |= {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
    raise kinds.get(response.status, OSError)(f"the server answered {response.status}")


def _range(response: Any) -> tuple[int | None, int | None]:
    """The first byte sent and the object's size, where stated."""
    stated = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
    first, size = stated.groups("*") if stated else ("*", "*")
    return None if first == "*" else int(first), None if size == "*" else int(size)


def _version(response: Any) -> str:
    mark = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return str(mark).removeprefix("W/").strip('"')


def _differs(response: Any, version: str) -> bool:
    return not is_unknown(version) and _version(response) not in (version, "")
