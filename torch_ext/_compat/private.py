"""What happens when a later torch has lost a private name: one warning, or a refusal."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

import torch

# A name that is gone, or that takes other arguments.
_CHANGED = (ImportError, AttributeError, TypeError)

_warned: set[str] = set()


@contextlib.contextmanager
def or_warn(consequence: str) -> Iterator[None]:
    """Skips the rest of the block. Only for features whose loss gives no wrong result."""
    try:
        yield
    except _CHANGED as error:
        if consequence not in _warned:
            _warned.add(consequence)
            warnings.warn(_explain(consequence, error), RuntimeWarning, stacklevel=3)


@contextlib.contextmanager
def or_refuse(consequence: str) -> Iterator[None]:
    try:
        yield
    except _CHANGED as error:
        raise RuntimeError(_explain(consequence, error)) from error


def is_inductor_loaded() -> bool:
    """If it is not, it is not compiling, and importing it would take seconds."""
    return "torch._inductor.compile_fx" in sys.modules


def _explain(consequence: str, error: Exception) -> str:
    return (
        f"torch_ext: {consequence}, because torch {torch.__version__} has changed a private API "
        f"({error}). Upgrade torch_ext, or use a torch that it was tested with."
    )
