"""Giving many files their names, so that all appear or none does."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from recordfeed.core.pool import map_all
from recordfeed.storage.files import costs_at
from recordfeed.storage.output import Output, move, remove
from recordfeed.storage.urls import hidden_name, is_url, locate


def publish(
    files: Mapping[str, Output | str],
    storage_options: Mapping[str, Any] | None,
    replace: bool = True,
    then: Callable[[], object] = lambda: None,
) -> None:
    """Give each name its file, a finished `Output` or a hidden path, and call `then`.

    A failure takes them all back. Local files that they `replace` are restored. A remote one
    cannot be, and is left as a gap, which shows, where a mixture of old and new would not.
    """
    named: list[str] = []
    older: dict[str, str] = {}

    def give_name(name: str) -> None:
        path = locate(name)
        if not is_url(path) and os.path.isfile(path := os.path.realpath(path)):
            link = os.path.join(os.path.dirname(path), hidden_name(os.path.basename(path)))
            with suppress(OSError):  # not every file system has links
                os.link(path, link)
                older[path] = link
        if not replace:
            named.append(path)  # a remote move may fail after its copy
        file = files[name]
        if isinstance(file, Output):
            file.commit()
        else:
            move(file, name, storage_options)
        if replace and (is_url(path) or os.path.isfile(path)):  # not a pipe or a device
            named.append(path)

    def undo(path: str) -> None:
        with suppress(OSError):  # it must not hide the failure that led here
            if path in older:
                os.replace(older.pop(path), path)
            else:
                remove(path, storage_options)

    requests = costs_at(next(iter(files), "")).requests
    try:
        map_all(give_name, list(files), requests)
        then()
    except BaseException:
        map_all(undo, named, requests)
        raise
    finally:
        for link in older.values():
            remove(link)
