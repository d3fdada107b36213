"""Ranges of Python numbers and sizes while tracing, whose length need not wait for the data."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext._core.constants import constant_while_tracing, evaluate_untraced
from torch_ext._core.symbols import guard_or_false, guard_scalar, has_static_value

# Every int64 fits these, so no element can be refused.
_HOLD_ANY_INTEGER = (torch.int64, torch.float, torch.double)

# Generated code may index with 32 bits, so larger constants stay out of it.
_SMALL = 2**31


def known_length(bounds: Sequence[Any], dtype: torch.dtype) -> Any:
    """The length, if the call is being traced and follows from sizes and constants. Else None."""
    if not all(isinstance(bound, (int, float, torch.SymInt)) for bound in bounds):
        return None
    if not (torch.compiler.is_compiling() or any(isinstance(x, torch.SymInt) for x in bounds)):
        return None
    if all(has_static_value(bound) for bound in bounds):
        return _constant_length(tuple(guard_scalar(bound) for bound in bounds), dtype)
    start, end, step = (_as_integer(bound) for bound in bounds)
    if start is None or end is None or step is None:
        return None
    if guard_or_false(step > 0):
        return torch.sym_max((end - start + step - 1) // step, 0)
    if guard_or_false(step < 0):
        return torch.sym_max((start - end - step - 1) // -step, 0)
    return None


def fusible_range(
    bounds: Sequence[Any], length: Any, dtype: torch.dtype, device: torch.device
) -> Tensor | None:
    """The elements as arithmetic that a compiler can fuse, where that is exact. Else None."""
    start, _, step = bounds
    if dtype not in _HOLD_ANY_INTEGER or not all(
        isinstance(x, (int, torch.SymInt)) for x in bounds
    ):
        return None
    if not has_static_value(step) or any(
        has_static_value(x) and abs(x) >= _SMALL for x in (start, step)
    ):
        return None
    return (torch.arange(length, dtype=torch.int64, device=device) * step + start).to(dtype)


def _as_integer(bound: Any) -> Any:
    """A whole float has no rounding error to forgive, so it gives an integer's length."""
    if not isinstance(bound, float):
        return bound
    return (
        int(bound) if has_static_value(bound) and abs(bound) < _SMALL and bound % 1 == 0 else None
    )


@constant_while_tracing
def _constant_length(bounds: Sequence[float], dtype: torch.dtype) -> int | None:
    """Bad bounds are left for the kernel to refuse, when the graph runs."""

    def measure() -> int:
        with torch.DisableTorchFunction():
            tensors = [
                torch.tensor(
                    x, dtype=torch.double if isinstance(x, float) else torch.int64, device="cpu"
                )
                for x in bounds
            ]
            return len(torch.ops.ext.range(*tensors, dtype=dtype, device="meta"))

    try:
        return evaluate_untraced(measure)
    except (RuntimeError, ValueError):
        return None
