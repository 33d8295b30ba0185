"""The queue of file names that a `TFRecordReader` works through."""

from __future__ import annotations

import os
import secrets
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from recordfeed import _native
from recordfeed.compat.tensorflow._state import dump_state, load_state
from recordfeed.compat.tensorflow.errors import CancelledError, OutOfRangeError
from recordfeed.core.keys import derive_key
from recordfeed.core.options import check_count

Name: TypeAlias = str | bytes | os.PathLike[str]

_STATE = {
    "names": list,
    "waiting": list,
    "epoch": int,
    "epochs": int | None,
    "seed": int | None,
    "closed": bool,
}


class FilenameQueue:
    """A thread-safe queue of file names, in place of `tf.train.string_input_producer`.

    With `names` it comes closed, and gives each name once an epoch; `num_epochs=None` never
    ends, and `shuffle` reorders every epoch. With no arguments it is open and empty: readers
    wait until `enqueue` or `close` is called.

    >>> queue = FilenameQueue(["a.tfrecord", "b.tfrecord"], num_epochs=2, shuffle=True, seed=0)
    """

    def __init__(
        self,
        names: Iterable[Name] | Name | None = None,
        num_epochs: int | None = 1,
        shuffle: bool = False,
        seed: int | None = None,
    ) -> None:
        if num_epochs is not None:
            check_count("num_epochs", num_epochs)
        if names is None and (num_epochs != 1 or shuffle):
            raise ValueError("num_epochs and shuffle need names: an open queue keeps its order.")
        if isinstance(names, str | bytes | os.PathLike):
            names = [names]
        self._names = [] if names is None else [os.fsdecode(name) for name in names]
        self._epochs = None if num_epochs is None else int(num_epochs)
        self._seed = (secrets.randbits(63) if seed is None else int(seed)) if shuffle else None
        self._epoch = 0
        self._waiting: deque[str] = deque()
        self._closed = names is not None
        self._changed = threading.Condition()

    def enqueue(self, name: Name | Sequence[Name]) -> None:
        """Add a name. Raises `CancelledError` if the queue is closed."""
        given: Any = _component(name) if isinstance(name, list | tuple) else name
        self.enqueue_many([given])

    def enqueue_many(self, names: Iterable[Name] | Sequence[Iterable[Name]]) -> None:
        """Add several names, with no other thread's in between."""
        if isinstance(names, str | bytes):
            raise TypeError("enqueue_many takes a list of names. Use enqueue for one.")
        given: list[Any] = list(names)
        if given and not isinstance(given[0], str | bytes | os.PathLike):
            given = _component(given)
        decoded = [os.fsdecode(name) for name in given]
        with self._changed:
            if self._closed:
                raise CancelledError("The FilenameQueue is closed.")
            self._waiting.extend(decoded)
            self._changed.notify_all()

    def dequeue(self) -> bytes:
        """The next name, waiting for one while the queue is open. Then `OutOfRangeError`."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            self._refill()
            if not self._waiting:
                raise OutOfRangeError(
                    "The FilenameQueue is closed and has insufficient elements "
                    "(requested 1, current size 0)"
                )
            return os.fsencode(self._waiting.popleft())

    def close(self, cancel_pending_enqueues: bool = False) -> None:
        """Take no more names, and wake those who wait. No `enqueue` is ever pending."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def is_closed(self) -> bool:
        return self._closed

    def size(self) -> int:
        """How many names are left, in this epoch."""
        with self._changed:
            self._refill()
            return len(self._waiting)

    def serialize_state(self) -> bytes:
        """The names still to come. Save it together with the reader's state."""
        with self._changed:
            return dump_state(
                "FilenameQueue",
                names=self._names,
                waiting=list(self._waiting),
                epoch=self._epoch,
                epochs=self._epochs,
                seed=self._seed,
                closed=self._closed,
            )

    def restore_state(self, state: bytes | str) -> None:
        """Become the queue that `state` was taken from."""
        saved = load_state("FilenameQueue", state, _STATE)
        with self._changed:
            self._names, self._waiting = saved["names"], deque(saved["waiting"])
            self._epoch, self._epochs = saved["epoch"], saved["epochs"]
            self._seed, self._closed = saved["seed"], saved["closed"]
            self._changed.notify_all()

    def _refill(self) -> None:
        if self._waiting or not self._names or self._epoch == self._epochs:
            return
        order: Iterable[int] = range(len(self._names))
        if self._seed is not None:
            key = derive_key(self._seed, self._epoch)
            order = _native.shuffled(len(self._names), key).tolist()
        self._waiting.extend(self._names[number] for number in order)
        self._epoch += 1


def _component(components: Sequence[Any]) -> Any:
    """TensorFlow's queues take a list with an entry for each component, and this one has one."""
    if len(components) != 1:
        raise ValueError(
            f"The queue has one component, not {len(components)}. Use enqueue_many(names)."
        )
    return components[0]
