"""Lets the package be imported again after it was taken out of `sys.modules`.

Operators can be registered only once in a process, so a later import gets the first one's modules.
"""

import sys
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

_PACKAGE = Path(__file__).parents[1]

# The first import is recorded in this attribute of `sys`, which outlives our modules and torch's.
_FIRST_IMPORT = "_torch_ext_first_import"


def _our_modules() -> dict[str, ModuleType]:
    modules = sys.modules.copy()
    return {x: modules[x] for x in modules if x.startswith("torch_ext.") or x == "torch_ext"}


def note_operators_registered() -> None:
    first = SimpleNamespace(
        modules=_our_modules(), torch=sys.modules["torch"], time=time.time(), is_finished=False
    )
    setattr(sys, _FIRST_IMPORT, first)


def note_import_finished() -> None:
    first = getattr(sys, _FIRST_IMPORT)
    first.modules, first.is_finished = _our_modules(), True


def restore_first_import() -> None:
    first = getattr(sys, _FIRST_IMPORT, None)
    if first is None:
        return
    are_gone = any(
        sys.modules.get(name) is not x for name, x in first.modules.items() if "." in name
    )
    if are_gone and (reason := _why_not(first)):
        raise ImportError(f"torch_ext cannot be imported again, because {reason}. Restart Python.")
    if first.is_finished:  # otherwise this import goes on from where that one failed
        sys.modules.update(first.modules)


def _why_not(first: SimpleNamespace) -> str | None:
    if sys.modules.get("torch") is not first.torch:
        return "torch was taken out of sys.modules"
    if not first.is_finished:
        return "the first import failed halfway"
    if first.modules[__name__].__file__ != __file__:
        return "another copy of it has registered its operators"
    if any(path.stat().st_ctime > first.time for path in _PACKAGE.rglob("*.py")):
        return "its files have changed"
    return None
