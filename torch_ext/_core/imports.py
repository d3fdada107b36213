"""Waits for a part of PyTorch to be imported, since importing it ourselves would take a second.

`acceleration/run.py` runs this file before the package is imported, so it imports nothing of ours.
"""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def when_imported(name: str, use: Callable[[ModuleType], None]) -> None:
    """Calls `use` with that module: now if it is loaded, and otherwise as soon as it is."""
    if name in sys.modules:
        use(importlib.import_module(name))  # which waits, if another thread is still loading it
    else:
        sys.meta_path.insert(0, _Watcher(name, use))


class _Watcher(importlib.abc.MetaPathFinder):
    """It stays on the path afterwards, since removing it would disturb other threads' searches."""

    def __init__(self, name: str, use: Callable[[ModuleType], None]) -> None:
        self.name, self.use, self.is_searching = name, use, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self.name or self.is_searching or name in sys.modules:
            return None
        # Python asks the other finders in its own way. It holds the import lock meanwhile.
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _LoaderThatReports(spec, self.use)
        return spec


class _LoaderThatReports:
    """Stands in for a loader until its module runs. The loader itself may serve other modules."""

    def __init__(self, spec: Any, use: Callable[[ModuleType], None]) -> None:
        self._spec, self._loader, self._use = spec, spec.loader, use

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._use(module)
