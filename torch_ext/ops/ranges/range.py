"""`range`: evenly spaced values whose bounds may be tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments
from torch_ext._core.constants import data_dependent_size
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules.decomposing import read_size
from torch_ext.ops.ranges import bounds, sized_range
from torch_ext.ops.ranges.bounds import Bound
from torch_ext.ops.ranges.range_rows import CheckedRows, elements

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
    `fma(i, step, start)`, and the length allows for the rounding error of the bounds, so float32
    `(0, 0.3, 0.1)` has three elements. A range whose step points away from `end` is empty.

    Args:
        start, end, step: Python numbers, or tensors of one integer or floating-point element.
        dtype: int32, int64, float16, bfloat16, float32 or float64. By default int64, or the
            promoted dtype of the floating-point bounds, where a Python float counts as torch's
            default dtype.
        device: Where the result goes. By default the bounds' device.

    Returns:
        A new 1-D tensor.

    Raises:
        RuntimeError: The step is 0, a bound is not finite, or an element does not fit `dtype`.

    Example:
        >>> torch_ext.range(torch.tensor(2), 11, 3)
        tensor([2, 5, 8])
    """
    if end is None:
        start, end = 0, start
    if device is not None:
        device = arguments.as_device(_OP, device)
    # jit.trace cannot record a device by itself.
    if not is_dynamo_compiling() and (device is None or not torch.jit.is_tracing()):
        result = direct.range(start, end, step, dtype, device)
        if result is not NotImplemented:
            return result

    recorded = arguments.record_in_fx(range, start, end, step, dtype=dtype, device=device)
    if recorded is not None:
        return recorded
    arguments.check_option(_OP, "dtype", dtype, torch.dtype)
    given = [bounds.parse(_OP, *each) for each in zip(_NAMES, (start, end, step), strict=True)]
    if dtype is None:
        dtype = bounds.default_dtype([bound.counts_as for bound in given])
    length = sized_range.known_length([bound.value for bound in given], dtype)
    if length is not None:
        return _range_of_known_length(given, length, dtype, device or torch.device("cpu"))
    tensors = [bound.to_tensor() for bound in given]
    return arguments.call(torch.ops.ext.range.default, *tensors, dtype=dtype, device=device)


def _range_of_known_length(
    given: Sequence[bounds.ParsedBound], length: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Uses arithmetic or `ext::ranges`, as `ext::range` cannot be told its output size."""
    values = sized_range.fusible_range([bound.value for bound in given], length, dtype, device)
    if values is not None:
        return values
    tensors = [bound.to_tensor(device if device.type == "cuda" else "cpu") for bound in given]
    return torch.ops.ext.ranges.default(*tensors, output_size=length, dtype=dtype)[0].to(device)


def _check_range(
    start: Tensor,
    end: Tensor,
    step: Tensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> tuple[torch.dtype, torch.device]:
    """Validates the arguments, and returns the result's dtype and device."""
    given, common = (start, end, step), start.device
    for name, bound in zip(_NAMES, given, strict=True):
        bounds.check_bound(_OP, name, bound, per_row=False)
        common = bounds.common_device(_OP, name, bound, common)
    return bounds.result_dtype(_OP, dtype, given), device or common


def _range_meta(*given: Tensor, **options: Any) -> Tensor:
    dtype, device = _check_range(*given, **options)
    length = data_dependent_size(
        lambda *values: len(torch.ops.ext.range(*values, dtype=dtype, device="meta")), given
    )
    return given[0].new_empty((length,), dtype=dtype, device=device)


def _decompose_range(
    start: Tensor,
    end: Tensor,
    step: Tensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> Tensor:
    rows = CheckedRows(_OP, _NAMES, (start, end, step), dtype)
    length = read_size(rows.lengths[0])
    if device is not None and device.type == "meta":
        return torch.empty(length, dtype=rows.dtype, device=device)
    values = elements(rows.starts, rows.steps, torch.arange(length, device=rows.device))
    return rows.cast(values).to(device or rows.device)


register(
    torch.ops.ext.range.default,
    check=_check_range,
    meta=_range_meta,
    decomposition=_decompose_range,
)
