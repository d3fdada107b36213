"""Waits for a part of PyTorch to be imported, since importing it ourselves would take a second."""

import importlib
import importlib.abc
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
        self.name, self.use = name, use

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (x.find_spec(name, path, target) for x in later)), None)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_use(module: ModuleType) -> None:
                run(module)
                self.use(module)

            spec.loader.exec_module = run_and_use
        return spec
