"""Which failures of a store may pass, and trying again until they do."""

from __future__ import annotations

import errno
import random
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

from recordfeed.core import meter, tasks
from recordfeed.core.options import RETRY_SECONDS

T = TypeVar("T")

# In seconds. All three shrink in step with a `retry_seconds` below the default.
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 5
_FIRST_CONTACT = 2  # for a store that has never answered, whose address is most likely wrong

_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH)
# The clients' errors for a failed connection, by name, since any of the clients may be missing.
_NO_CONNECTION = {
    *("ClientConnectionError", "ClientHttpProxyError", "ClientPayloadError"),  # aiohttp
    *("ConnectionError", "HTTPClientError", "IncompleteReadError"),  # botocore, and the builtin
    *("ChunkedEncodingError", "Timeout", "TransportError"),  # requests, httpx and google.auth
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
    *("NoValidConnectionsError", "SSHException"),  # paramiko
}
_PASSING_TEXTS = (
    "Socket is closed",  # paramiko's plain OSError
    "XAmzContentSHA256Mismatch",  # S3: a body was damaged on the way
    "Invalid Credentials",  # GCS: a token expired on the way
)


class Transient(OSError):
    """A reply that another try may improve on. `wait` is how long the store asked to be left."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class GaveUp(OSError):
    """A failure that might have passed, and did not. The last one is its cause."""


def check_passing(status: int, headers: Mapping[str, str]) -> None:
    """Raise if an HTTP status means that the server is busy or down."""
    if status in (408, 429) or (status >= 500 and status not in (501, 505)):
        raise Transient(f"the server answered {status}", _retry_after(headers))


def until_it_passes(
    attempt: Callable[[], T],
    seconds: float,
    has_answered: bool,
    note: Callable[[Exception, float], None],
) -> T:
    """Call `attempt` until `seconds` after its first failure, if the failures are such as pass.

    `has_answered` is whether the store is known to be there. Before each wait, `note` gets the
    error and the seconds since the first.
    """
    scale = min(1, seconds / RETRY_SECONDS)
    pause, since, tries = _FIRST_WAIT * scale, None, 0
    while True:
        tries += 1
        try:
            return attempt()
        except Exception as error:
            reply = _transient_reply(error)
            if not (reply or _is_lost(error)) or not seconds or isinstance(error, GaveUp):
                raise
            since = since or time.monotonic()
            waited, asked = time.monotonic() - since, reply.wait if reply else 0
            has_answered = has_answered or reply is not None
            left = (seconds if has_answered else _FIRST_CONTACT * scale) - waited
            if asked >= left:
                raise GaveUp(_advice(tries, waited, asked, has_answered)) from error
            note(error, waited)
        meter.count("retries")
        # Spread out, so that the ranks of a job do not all come back at the same moment.
        tasks.sleep(min(left, asked + pause * random.SystemRandom().uniform(0.5, 1)))
        pause = min(2 * pause, _LONGEST_WAIT * scale)


def is_refusal(error: BaseException) -> bool:
    """Whether a store refused the credentials. Few clients make that a PermissionError."""
    return any(
        isinstance(cause, PermissionError)
        or _reply_of(cause)[0] in (401, 403)
        or "AuthenticationException" in _kinds(cause)  # paramiko
        or str(cause).startswith("Forbidden")  # gcsfs
        for cause in _causes(error)
    )


def _advice(tries: int, waited: float, asked: float, has_answered: bool) -> str:
    if not has_answered:
        return "Check the address and the credentials, in the URL and in storage_options."
    if asked:
        return f"It asks for a wait of {asked:.0f} s. To wait that long, raise retry_seconds."
    return f"It failed {tries} times in {waited:.0f} s. To wait longer, raise retry_seconds."


def _transient_reply(error: BaseException) -> Transient | None:
    for cause in _causes(error):
        if isinstance(cause, Transient):
            return cause
        try:
            check_passing(*_reply_of(cause))
        except Transient as reply:
            return reply
    return None


def _is_lost(error: BaseException) -> bool:
    """Whether no usable reply came at all."""
    if "AuthenticationException" in _kinds(error):  # a server may ban whoever tries again
        return False
    return any(
        isinstance(cause, TimeoutError | EOFError | socket.gaierror)
        or getattr(cause, "errno", None) in _NO_ROUTE
        or _kinds(cause) & _NO_CONNECTION
        or any(text in str(cause) for text in _PASSING_TEXTS)
        for cause in _causes(error)
    )


def _reply_of(error: BaseException) -> tuple[int, Mapping[str, str]]:
    """The HTTP status and headers behind a client's error, or 0 and none."""
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore
        facts = response.get("ResponseMetadata", {})
        return facts.get("HTTPStatusCode", 0), facts.get("HTTPHeaders", {})
    if "ClientResponseError" in _kinds(error):  # a proxy's verdict, and not the store's
        return 0, {}
    status = getattr(response, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else 0, getattr(response, "headers", {})


def _retry_after(headers: Mapping[str, str]) -> float:
    """RFC 9110, 10.2.3: a number of seconds, or a date, which goes by the server's clock."""
    value = headers.get("retry-after", "").strip()
    with suppress(ValueError):
        return max(0, float(value))
    then, now = parsedate_tz(value), parsedate_tz(headers.get("date", ""))
    return max(0, mktime_tz(then) - (mktime_tz(now) if now else time.time())) if then else 0


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
