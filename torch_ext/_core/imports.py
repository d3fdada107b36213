"""Runs a callback when a part of PyTorch is imported, since importing it here takes a second.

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
    """Calls `use` with the module `name`: now if it is loaded, and otherwise as soon as it is."""
    if name in sys.modules:
        use(importlib.import_module(name))  # blocks while another thread is still loading it
    else:
        sys.meta_path.insert(0, _Watcher(name, use))


class _Watcher(importlib.abc.MetaPathFinder):
    """Stays on `sys.meta_path` for good, since removing it could disrupt other threads' imports."""

    def __init__(self, name: str, use: Callable[[ModuleType], None]) -> None:
        self.name, self.use, self.is_searching = name, use, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self.name or self.is_searching or name in sys.modules:
            return None
        # Let the other finders locate the module. The import lock is held, so the flag is safe.
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _LoaderThatReports(spec, self.use)
        return spec


class _LoaderThatReports:
    """Wraps a loader, and calls `use` after the module has run.

    The loader itself is not patched, because other modules may share it.
    """

    def __init__(self, spec: Any, use: Callable[[ModuleType], None]) -> None:
        self._spec, self._loader, self._use = spec, spec.loader, use

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._use(module)
