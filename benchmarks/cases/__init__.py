"""One file of cases for each operator family. Any module here that has `CASES` is found."""

import importlib
import pkgutil

from benchmarks.harness import Case

# These lead the tables, and are the first to run when time is short. The others follow by name.
_FIRST = ("stack", "unbind", "shard", "range", "ranges", "array")

_names = dict.fromkeys([*_FIRST, *(module.name for module in pkgutil.iter_modules(__path__))])
_modules = [importlib.import_module(f"{__name__}.{name}") for name in _names]

CASES: list[Case] = [case for module in _modules for case in getattr(module, "CASES", ())]
