"""`ranges`: many ranges in one call, end to end."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.types import IntLikeType

from torch_ext._core import arguments, checks, fills
from torch_ext._core.constants import data_dependent_size
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules.decomposing import offsets_reached, read_size, require, require_room
from torch_ext._core.symbols import guard_or_false
from torch_ext.ops.ranges import bounds, sized_range
from torch_ext.ops.ranges.bounds import Bound
from torch_ext.ops.ranges.range_lengths import MAX_LENGTH
from torch_ext.ops.ranges.range_rows import CheckedRows, elements

_OP = "ext::ranges"
_NAMES = ("starts", "ends", "steps")


def ranges(
    starts: Bound,
    ends: Bound,
    steps: Bound | None = None,
    *,
    output_size: int | None = None,
    fill: int | float = 0,
    dtype: torch.dtype | None = None,
    on_overflow: Literal["error", "drop"] = "error",
) -> tuple[Tensor, Tensor]:
    """One `range` for each row, end to end.

    Args:
        starts, ends, steps: 1-D tensors of one length. A Python number or a tensor of one
            element applies to every row. `steps` defaults to 1.
        output_size: The length of `values`. Giving it avoids a GPU synchronization.
        fill: What the rest of `values` holds. It must fit the dtype.
        dtype: As for `range`.
        on_overflow: If the rows need more than `output_size`, `"error"` raises, and `"drop"`
            truncates `values`, while `offsets` still describes the full rows.

    Returns:
        `(values, offsets)`. Row `r` is `values[offsets[r]:offsets[r + 1]]`; `offsets` is int64.

    Raises:
        RuntimeError: `range` would raise for a row, the bounds differ in length, `fill` does not
            fit the dtype, or the rows need more than `output_size`.
        ValueError: `on_overflow` is neither of its two strings.

    Example:
        >>> torch_ext.ranges(torch.tensor([5, 0]), torch.tensor([7, 3]))
        (tensor([5, 6, 0, 1, 2]), tensor([0, 2, 5]))
    """
    if not is_dynamo_compiling():
        result = direct.ranges(starts, ends, steps, output_size, fill, dtype, on_overflow)
        if result is not NotImplemented:
            return result

    options = {"output_size": output_size, "fill": fill, "dtype": dtype, "on_overflow": on_overflow}
    recorded = arguments.record_in_fx(ranges, starts, ends, steps, **options)
    if recorded is not None:
        return recorded
    arguments.check_option(_OP, "dtype", dtype, torch.dtype)
    named = zip(_NAMES, (starts, ends, 1 if steps is None else steps), strict=True)
    given = [bounds.parse(_OP, *each) for each in named]
    if dtype is None:
        dtype = bounds.default_dtype([bound.counts_as for bound in given])
    if output_size is None:
        output_size = sized_range.known_length([bound.value for bound in given], dtype)
    else:
        output_size = arguments.as_int(_OP, "output_size", output_size)
    # In compiled code, numbers become GPU tensors, since a CPU tensor would split a CUDA graph.
    gpus = [x.device for x in (starts, ends, steps) if isinstance(x, Tensor) and x.is_cuda]
    device = gpus[0] if gpus and torch.compiler.is_compiling() else "cpu"
    return arguments.call(
        torch.ops.ext.ranges.default,
        given[0].to_tensor(device),
        given[1].to_tensor(device),
        None if steps is None else given[2].to_tensor(device),
        output_size=output_size,
        fill=fills.as_number(_OP, fill),
        dtype=dtype,
        on_overflow=on_overflow,
    )


def _check_rows(name: str, count: int, reference: str, rows: int) -> None:
    torch._check(
        count == rows,
        lambda: f"{_OP}: {name} has {count} elements; it must have 1, or {rows} like {reference}",
    )


def _check_ranges(
    starts: Tensor,
    ends: Tensor,
    steps: Tensor | None = None,
    *,
    output_size: IntLikeType | None = None,
    fill: complex = 0,
    dtype: torch.dtype | None = None,
    on_overflow: str = "error",
) -> tuple[int, torch.dtype, torch.device]:
    """Validates the arguments, and returns the number of rows and the values' dtype and device."""
    checks.check_choice(_OP, "on_overflow", on_overflow)
    given = [starts, ends] if steps is None else [starts, ends, steps]
    device, rows, reference = starts.device, 1, None
    for name, bound in zip(_NAMES, given, strict=False):
        bounds.check_bound(_OP, name, bound, per_row=True)
        device = bounds.common_device(_OP, name, bound, device)
        if guard_or_false(bound.numel() == 1):
            continue
        if reference is None:
            rows, reference = bound.numel(), name
        _check_rows(name, bound.numel(), reference, rows)
    checks.check_size(_OP, "output_size", output_size)
    dtype = bounds.result_dtype(_OP, dtype, given)
    fills.check_fill(_OP, fill, dtype)
    return rows, dtype, device


def _ranges_meta(starts: Tensor, *others: Any, **options: Any) -> tuple[Tensor, Tensor]:
    rows, dtype, device = _check_ranges(starts, *others, **options)
    given = [bound for bound in (starts, *others) if bound is not None]
    output_size: IntLikeType | None = options.get("output_size")

    def total(*values: Tensor) -> int:
        _, offsets = torch.ops.ext.ranges(*values, output_size=0, dtype=dtype, on_overflow="drop")
        return int(offsets[-1])

    if output_size is None:
        output_size = data_dependent_size(total, given)
    return (
        starts.new_empty((output_size,), dtype=dtype, device=device),
        starts.new_empty((rows + 1,), dtype=torch.int64, device=device),
    )


def _decompose_ranges(
    starts: Tensor,
    ends: Tensor,
    steps: Tensor | None = None,
    *,
    output_size: int | None = None,
    fill: float = 0,
    dtype: torch.dtype | None = None,
    on_overflow: str = "error",
) -> tuple[Tensor, Tensor]:
    steps = starts.new_ones((), dtype=torch.int64) if steps is None else steps
    rows = CheckedRows(_OP, _NAMES, (starts, ends, steps), dtype)
    offsets = torch.cat([rows.lengths.new_zeros(1), rows.lengths.cumsum(0)])
    require(
        offsets <= MAX_LENGTH, f"{_OP}: the rows have more than the {MAX_LENGTH} elements allowed"
    )
    if output_size is None:
        output_size = read_size(offsets[-1].clamp(0, MAX_LENGTH))
    elif on_overflow == "error":
        require_room(_OP, offsets[-1], output_size)

    positions = torch.arange(output_size, device=rows.device)
    row = offsets_reached(
        offsets[1:], output_size
    )  # positions after the last row get the row count
    firsts, strides = (torch.cat([x, x.new_zeros(1)])[row] for x in (rows.starts, rows.steps))
    values = rows.cast(elements(firsts, strides, positions - offsets[row]))
    element = fills.as_element(fill, rows.dtype)
    return values.masked_fill(positions >= offsets[-1], element), offsets


register(
    torch.ops.ext.ranges.default,
    check=_check_ranges,
    meta=_ranges_meta,
    decomposition=_decompose_ranges,
    needs_host=lambda node: node.kwargs.get("output_size") is None,
)
