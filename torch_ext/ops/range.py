"""`range`: evenly spaced values whose bounds may be tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.types import IntLikeType

from torch_ext._native import direct
from torch_ext.ops import bounds, checks
from torch_ext.ops.bounds import Bound
from torch_ext.ops.compiler_workarounds import evaluate_on_constants

_OP = "ext::range"
_NAMES = ("start", "end", "step")


def range(
    start: Bound,
    end: Bound | None = None,
    step: Bound = 1,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
) -> Tensor:
    """The values from `start` up to, and not including, `end`. `range(n)` starts at 0.

    Integer bounds give exactly Python's `range`. Otherwise element `i` is the float64
    `fma(i, step, start)`, and the length forgives the rounding of the bounds, so float32
    `(0, 0.3, 0.1)` has three elements. A range that runs the wrong way is empty.

    Args:
        start, end, step: Python numbers, or tensors of one integer or real element.
        dtype: int32, int64, float16, bfloat16, float32 or float64. By default int64, or the
            promotion of the real bounds, where a Python float counts as torch's default dtype.
        device: Where the result goes. By default the bounds' device.
    """
    if end is None:
        start, end = 0, start
    if device is not None:
        device = torch.device(device)
    if not is_dynamo_compiling():
        result = direct.range(start, end, step, dtype, device)
        if result is not NotImplemented:
            return result

    first, first_dtype = bounds.as_tensor(_OP, "start", start)
    last, last_dtype = bounds.as_tensor(_OP, "end", end)
    stride, stride_dtype = bounds.as_tensor(_OP, "step", step)
    if dtype is None:
        dtype = bounds.default_dtype([first_dtype, last_dtype, stride_dtype])
    return torch.ops.ext.range.default(first, last, stride, dtype=dtype, device=device)


def _check_bound(name: str, bound: Tensor) -> None:
    checks.check_dense(_OP, name, bound)

    def message() -> str:
        return (
            f"{_OP}: {name} is {checks.dtype_name(bound.dtype)} with shape {list(bound.shape)}; "
            "it must hold one integer or real element"
        )

    torch._check(bounds.is_bound_dtype(bound.dtype), message)
    torch._check(bound.numel() == 1, message)


def check_range(
    start: Tensor,
    end: Tensor,
    step: Tensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> tuple[torch.dtype, torch.device]:
    """The result's dtype and device."""
    given, home = (start, end, step), start.device
    for name, bound in zip(_NAMES, given, strict=True):
        _check_bound(name, bound)
        home = bounds.join_home(_OP, name, bound, home)
    return bounds.result_dtype(_OP, dtype, given), device or home


@torch.library.register_fake("ext::range")
def _range_meta(*given: Tensor, **options: Any) -> Tensor:
    dtype, device = check_range(*given, **options)
    length: IntLikeType | None = evaluate_on_constants(
        lambda *real: len(torch.ops.ext.range(*real, dtype=dtype, device="meta")), given
    )
    if length is None:
        length = torch.library.get_ctx().new_dynamic_size()
    return given[0].new_empty((length,), dtype=dtype, device=device)
