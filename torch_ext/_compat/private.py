"""What happens when a later torch has changed a private API that we use.

If results stay right without it, there is one warning. Otherwise there is an error.
"""

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

_warned: set[str] = set()

# For each patch that could not be installed: which graphs need it, and the error for those.
_missing_patches: list[tuple[Callable[[Any], bool], RuntimeError]] = []


@contextlib.contextmanager
def or_warn(consequence: str) -> Iterator[None]:
    """Skips the rest of the block. Only for features whose loss gives no wrong result."""
    try:
        yield
    except Exception as error:
        if not _shows_changed_api(error):
            raise
        if consequence not in _warned:
            _warned.add(consequence)
            warnings.warn(_explain(consequence, error), RuntimeWarning, stacklevel=3)


@contextlib.contextmanager
def or_refuse(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _shows_changed_api(error):
            raise
        raise RuntimeError(_explain(consequence, error)) from error


@contextlib.contextmanager
def or_refuse_graphs(consequence: str, needs_patch: Callable[[Any], bool]) -> Iterator[None]:
    """For a block that patches Inductor. `needs_patch` takes a `GraphLowering`.

    If the block fails, `check_graph_has_its_patches` raises for the graphs that need the patch.
    """
    try:
        yield
    except Exception as error:
        if not _shows_changed_api(error):
            raise
        _missing_patches.append((needs_patch, RuntimeError(_explain(consequence, error))))


def is_a_patch_missing() -> bool:
    return bool(_missing_patches)


def check_graph_has_its_patches() -> None:
    """For the meta kernels, which Inductor calls once more as it lowers an operator."""
    for needs_patch, refusal in _missing_patches:
        with or_refuse("its operators cannot be compiled by Inductor"):
            from torch._inductor.virtualized import NullHandler, V

            if not isinstance(V.graph, NullHandler) and needs_patch(V.graph):
                raise refusal


def is_inductor_loaded() -> bool:
    """If it is not, it is not compiling, and importing it would take seconds."""
    return "torch._inductor.compile_fx" in sys.modules


def _shows_changed_api(error: Exception) -> bool:
    """Whether a name of torch's is gone, or takes other arguments. Any other error is our own."""
    if isinstance(error, ImportError):
        return not (error.name or "").startswith("torch_ext")
    if isinstance(error, AttributeError):
        # The attribute's owner is known only if the interpreter raised the error.
        return error.name is None or not _is_ours_or_builtin(error.obj)
    unbound = re.match(r"(\w+)\S*\(\)(?: got | missing | takes |: incompatible)", str(error))
    return isinstance(error, TypeError) and unbound is not None and _is_from_torch(unbound[1])


def _is_ours_or_builtin(owner: object) -> bool:
    if isinstance(owner, type(sys)):
        return owner.__name__.startswith("torch_ext")
    kind = owner if isinstance(owner, type) else type(owner)
    return kind.__module__.partition(".")[0] in ("torch_ext", "builtins")


def _is_from_torch(name: str) -> bool:
    """Whether torch defines a function or a class of that name, and neither we nor Python do."""
    found = [getattr(module, "__dict__", {}).get(name) for module in sys.modules.copy().values()]
    owners = {str(getattr(x, "__module__", "")).partition(".")[0] for x in found if callable(x)}
    return "torch" in owners and owners.isdisjoint(("torch_ext", "builtins"))


def _explain(consequence: str, error: Exception) -> str:
    return (
        f"torch_ext: {consequence}, because torch {torch.__version__} has changed a private API "
        f"({error}). Upgrade torch_ext, or use a torch that it was tested with."
    )
