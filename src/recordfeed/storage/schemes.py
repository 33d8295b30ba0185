"""Which client serves a URL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from recordfeed.storage.buckets import GcsClient, S3Client
from recordfeed.storage.client import Client
from recordfeed.storage.http import HttpClient
from recordfeed.storage.hub import HubClient
from recordfeed.storage.urls import scheme_of

_CLIENTS: dict[str, type[Client]] = {"gs": GcsClient, "gcs": GcsClient, "hf": HubClient}
_CLIENTS |= {"s3": S3Client, "s3a": S3Client, "http": HttpClient, "https": HttpClient}


def client_for(url: str, options: Mapping[str, Any] | None) -> Client:
    return _CLIENTS.get(scheme_of(url), Client)(url, options)
