"""Guards for code that uses PyTorch's private API, which a later torch may have changed.

If results stay right without that code, there is one warning. Otherwise there is an error. Each
guard takes the `consequence` for the user, such as "its operators take no DTensors".
"""

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import torch

_warned: set[str] = set()


@contextlib.contextmanager
def on_changed_api(consequence: str, handle: Callable[[RuntimeError], None]) -> Iterator[None]:
    """If the block fails because torch has changed, `handle` gets an error that explains it."""
    try:
        yield
    except Exception as cause:
        if not _shows_changed_api(cause):
            raise
        error = RuntimeError(
            f"torch_ext: {consequence}, because torch {torch.__version__} has changed a private "
            f"API ({cause}). Upgrade torch_ext, or use a torch that it was tested with."
        )
        error.__cause__ = cause
        handle(error)


def or_warn(consequence: str) -> AbstractContextManager[None]:
    """Warns once, and skips the rest of the block. Only for a loss that gives no wrong result."""

    def warn(error: RuntimeError) -> None:
        if consequence not in _warned:
            _warned.add(consequence)
            warnings.warn(str(error), RuntimeWarning, stacklevel=4)

    return on_changed_api(consequence, warn)


def or_raise(consequence: str) -> AbstractContextManager[None]:
    def throw(error: RuntimeError) -> None:
        raise error

    return on_changed_api(consequence, throw)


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
