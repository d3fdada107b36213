"""One file of cases for each operator family. Any module here that has `CASES` is found."""

import importlib
import pkgutil

from benchmarks.harness import Case

# These families come first in the tables, and so still run if a time limit cuts the run short.
# The others follow in alphabetical order.
_FIRST = ("stack", "unbind", "shard", "range", "ranges", "array")

_names = dict.fromkeys([*_FIRST, *(module.name for module in pkgutil.iter_modules(__path__))])
_modules = [importlib.import_module(f"{__name__}.{name}") for name in _names]

CASES: list[Case] = [case for module in _modules for case in getattr(module, "CASES", ())]
