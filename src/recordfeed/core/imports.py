"""Meeting a framework that the program may import before us, after us, or never."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` with a module, now if it is loaded, or else as soon as it is."""
    if name in sys.modules:
        action(import_module(name))  # waits if another thread is still loading it
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


@dataclass(eq=False)
class _Watcher:
    """Finds nothing of its own. For one module, it stands in front of the real loader."""

    name: str
    action: Callable[[ModuleType], object]
    loader: Any = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == self.name and target is None:  # a reload has a target
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if spec := finder.find_spec(name, path):
                    self.loader, spec.loader = spec.loader, self  # type: ignore[assignment]
                    return spec
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self.loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.action(module)
