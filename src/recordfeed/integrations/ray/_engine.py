"""`--engine ray`: a map whose calls run on a cluster."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import ray

# Results wait in the object store for their turn, so only so many calls are under way.
_CALLS_PER_CORE = 8


def connect() -> None:
    """Join the cluster at RAY_ADDRESS, or the one that runs on this machine. None is started."""
    if ray.is_initialized():
        return
    try:
        ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise ConnectionError(
            'Found no Ray cluster. Set RAY_ADDRESS, or start one with "ray start --head".'
        ) from error


def cluster_map(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map`, with each call a task. An error is raised as itself, once no task is running."""
    call, shared, waiting = ray.remote(_call), ray.put(function), iter(items)
    running: deque[Any] = deque()
    try:
        while True:
            room = _CALLS_PER_CORE * max(int(ray.cluster_resources().get("CPU", 0)), 1)
            running.extend(
                call.remote(shared, item) for item in islice(waiting, max(room - len(running), 0))
            )
            if not running:
                return
            for _ in range(-(-len(running) // 4)):
                yield _result(running.popleft())
    finally:
        # The caller may be about to delete what the tasks write.
        for task in running:
            ray.cancel(task)
        if running:
            ray.wait(list(running), num_returns=len(running), fetch_local=False)


def _call(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)


def _result(task: Any) -> Any:
    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise OSError(f"Ray could not finish a task: {error}") from error
