"""Runs real computations during tracing, on values that the tracer knows to be constant.

When all inputs are constants, a tracer may fold the call and ask for the size of its output. A meta
kernel must then return the true size, and not an unbacked symbol.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.types import IntLikeType

from torch_ext._core import private

Function = TypeVar("Function", bound=Callable[..., Any])


def constant_while_tracing(function: Function) -> Function:
    """Like `torch.compiler.assume_constant_result`, which spends a second importing Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def data_dependent_size(measure: Callable[..., int], fakes: Sequence[Tensor]) -> IntLikeType:
    """Calls `measure` on the real values if the tracer knows them all, or makes a new symbol."""
    constants = [getattr(fake, "constant", None) for fake in fakes]
    are_known = all(constant is not None for constant in constants)
    size = evaluate_untraced(measure, *constants) if are_known else None
    return torch.library.get_ctx().new_dynamic_size() if size is None else size


def evaluate_untraced(function: Callable[..., int], *args: Any) -> int | None:
    with private.or_warn("the length of a range of constants is not known while tracing"):
        from torch.utils._python_dispatch import _disable_current_modes

        with _disable_current_modes():
            return function(*args)
    return None
