"""Mixing several readers at random."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from recordfeed.compat.petastorm import _state
from recordfeed.compat.petastorm.reader import Reader
from recordfeed.core.errors import StateError

__all__ = ["WeightedSamplingReader"]


class WeightedSamplingReader:
    """Takes each item from one of `readers`, drawn by weight, until a drawn reader has ended.

        mixed = WeightedSamplingReader([make_reader(a), make_reader(b)], [0.8, 0.2])

    With no `seed`, one is taken from NumPy's global generator, so `np.random.seed` fixes the draws.
    """

    def __init__(
        self, readers: Sequence[Reader], probabilities: Sequence[float], *, seed: int | None = None
    ) -> None:
        self._readers = list(readers)
        weights = np.array(probabilities, float)
        if len(self._readers) < 2 or weights.shape != (len(self._readers),):
            raise ValueError("Give two or more readers, and one probability for each.")
        if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise ValueError(f"probabilities must be finite, and 0 or more: {probabilities}.")
        first = self._readers[0]
        for reader in self._readers[1:]:
            if _form(reader) != _form(first):
                raise ValueError(
                    "The readers must agree in (fields, batched_output, ngram), but give "
                    f"{_form(first)} and {_form(reader)}."
                )
        self.schema, self.ngram = first.schema, first.ngram
        self.batched_output = first.batched_output
        self._edges = np.cumsum(weights) / np.cumsum(weights)[-1]
        self._lock = threading.Lock()
        self._seek(int(np.random.randint(2**53) if seed is None else seed), 0)

    def _seek(self, seed: int, draws: int) -> None:
        self._seed, self._draws = seed, draws
        self._bits = np.random.PCG64(seed).advance(draws)  # its raw stream never changes
        self._draw()

    def _draw(self) -> None:
        fraction = (self._bits.random_raw() >> 11) / 2**53
        self._drawn = self._readers[self._edges.searchsorted(fraction, "right")]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            item = next(self._drawn)  # if this ends or fails, the same reader is asked again
            self._draws += 1
            self._draw()
        if self.ngram or item._fields == (row_type := self.schema._get_namedtuple())._fields:
            return item
        return row_type(**item._asdict())

    def next(self) -> Any:
        return self.__next__()

    @property
    def last_row_consumed(self) -> bool:
        return any(getattr(reader, "last_row_consumed", False) for reader in self._readers)

    def reset(self) -> None:
        """Once iteration has ended, start every reader again."""
        if not self.last_row_consumed:
            raise NotImplementedError("reset() is for a reader that has been read to its end.")
        self._restart()

    def _restart(self) -> None:
        for reader in self._readers:
            reader._restart()

    def _shuffle_key(self) -> str:
        return f"{self._seed} {self._draws}"

    def state_dict(self) -> dict[str, Any]:
        """As `Reader.state_dict`, for the draws and all the readers."""
        with self._lock:
            states = [reader.state_dict() for reader in self._readers]
            draws = {"seed": self._seed, "draws": self._draws, "edges": self._edges.tolist()}
        return {"version": _state.VERSION, **draws, "readers": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        _state.check_version(state, "seed", "draws", "edges", "readers")
        if state["edges"] != self._edges.tolist():
            raise StateError("The state was saved with other probabilities.")
        for reader, saved in zip(self._readers, state["readers"], strict=True):
            reader.load_state_dict(saved)
        self._seek(state["seed"], state["draws"])

    def stop(self) -> None:
        for reader in self._readers:
            reader.stop()

    def join(self) -> None:
        for reader in self._readers:
            reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for reader in self._readers:
            if hasattr(reader, "__exit__"):
                reader.__exit__(*error)
            else:  # a reader of the user's own
                reader.stop()
                reader.join()


def _form(reader: Reader) -> tuple[Any, ...]:
    return sorted(reader.schema.fields), reader.batched_output, reader.ngram
