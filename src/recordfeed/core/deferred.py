"""An object that stands in for one that is made only when it is first used."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self


class Deferrable:
    """One from `_deferred` lacks its private attributes. The first look for one brings them all."""

    @classmethod
    def _deferred(cls, make: Callable[[], Self], **known: Any) -> Self:
        deferred = object.__new__(cls)
        vars(deferred).update(known, _maker=make)
        return deferred

    @property
    def _is_deferred(self) -> bool:
        return "_maker" in vars(self)

    def _make(self) -> None:
        if make := vars(self).get("_maker"):
            made = vars(make())
            vars(self).update(made | vars(self))  # another thread may have been faster
            vars(self).pop("_maker", None)

    def __getstate__(self) -> dict[str, Any]:
        self._make()  # or each process that gets a copy would
        return vars(self)

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") and not name.startswith("__"):
                self._make()
            return object.__getattribute__(self, name)
