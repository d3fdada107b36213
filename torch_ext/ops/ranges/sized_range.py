"""Traces a range of Python numbers and sizes, whose length is known without reading a tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext._core.constants import constant_while_tracing, evaluate_untraced
from torch_ext._core.symbols import guard_or_false, guard_scalar, has_static_value

# Every int64 is within the range of these dtypes, so the elements need no check.
_HOLD_ANY_INTEGER = (torch.int64, torch.float, torch.double)

# Generated code may index with 32 bits, so larger constants stay out of it.
_SMALL = 2**31


def known_length(bounds: Sequence[Any], dtype: torch.dtype) -> Any:
    """Returns the length if the call is traced and its bounds are sizes or constants, or None."""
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
    """Returns the range as arithmetic that Inductor can fuse, or None if that is not exact."""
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
    """A whole float has no rounding error, so it gives the same length as the equal integer."""
    if not isinstance(bound, float):
        return bound
    return (
        int(bound) if has_static_value(bound) and abs(bound) < _SMALL and bound % 1 == 0 else None
    )


@constant_while_tracing
def _constant_length(bounds: Sequence[float], dtype: torch.dtype) -> int | None:
    """Returns None for bad bounds, so that the kernel raises the error when the graph runs."""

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
