"""A client's failure as an error of our own, which shows no credential."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from recordfeed.storage.retry import GaveUp, is_refusal
from recordfeed.storage.urls import redact, scheme_of, secrets_in

_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs", "s3a": "s3fs", "http": "aiohttp"}
_PACKAGES |= {"https": "aiohttp", "az": "adlfs", "abfs": "adlfs", "hf": "huggingface_hub"}
_PACKAGES |= {"sftp": "paramiko", "ssh": "paramiko"}
_KEPT_KINDS = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_SECRET_NAME = re.compile(r"(?i)key|secret|token|pass|auth|cred|sig|header|cookie|connection|sas")
_URL = re.compile(r"\w+://[^\s'\"<>]+")


def explained(verb: str, url: str, options: Mapping[str, Any], error: BaseException) -> Exception:
    start, advice = f"Cannot {verb} {redact(url)}", ""
    if isinstance(error, GaveUp) and error.__cause__:
        error, advice = error.__cause__, f" {error}"
    if isinstance(error, ImportError) and (package := _PACKAGES.get(scheme_of(url))):
        return ImportError(f"{start} without the {package} package: pip install {package}")
    detail = _URL.sub(lambda found: redact(found[0]), str(error)).rstrip(".")
    # Shorter ones are not credentials, and masking them would garble the message.
    secrets = {s for s in (*secrets_in(url), *_secret_values(options)) if len(s) > 5}
    for secret in sorted(secrets, key=len, reverse=True):
        detail = detail.replace(secret, "***")
    if isinstance(error, ImportError):
        return ImportError(f"{start}: {detail}.")
    if isinstance(error, FileNotFoundError):
        detail = "it does not exist"
    elif not isinstance(error, OSError) or not detail:
        detail = f"{type(error).__name__} {detail}".strip()
    kind: type[OSError] = next((kind for kind in _KEPT_KINDS if isinstance(error, kind)), OSError)
    if kind is OSError and is_refusal(error):
        kind, advice = PermissionError, " Check the credentials in storage_options."
    return kind(f"{start}: {detail}.{advice}")


def _secret_values(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secret_values(inner, secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secret_values(inner, secret)
    elif isinstance(value, str):
        yield from (value, *value.split()[1:]) if secret else secrets_in(value)
