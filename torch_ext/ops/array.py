"""Reads and writes of the slots of a tensor, chosen by a tensor: one in all, or one in each row."""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._compat import writes
from torch_ext._compat.meta import readies_compiler
from torch_ext._native import direct
from torch_ext.ops import arguments, checks

OutOfRange = Literal["error", "drop"]


def array_write(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 0, *, out_of_range: OutOfRange = "error"
) -> None:
    """Copies `value` into slot `index` of `array`, in place.

    Args:
        array: Its slots lie along `dim`. It must not overlap itself.
        index: One int32 or int64 element, of any rank. Nothing wraps: -1 is out of range.
        value: Has a slot's shape and the array's dtype. It may be a view of the array.
        dim: The dim that `index` selects along.
        out_of_range: `"error"` raises `IndexError`; `"drop"` skips the write.
    """
    if (
        is_dynamo_compiling()
        or direct.array_write(array, index, value, dim, out_of_range) is NotImplemented
    ):
        _call("array_write", dim, out_of_range, array=array, index=index, value=value)


def array_read(
    array: Tensor, index: Tensor, dim: int = 0, *, out_of_range: OutOfRange = "error"
) -> Tensor:
    """A contiguous copy of slot `index` of `array`.

    The arguments are those of `array_write`. With `out_of_range="drop"`, a slot that does not
    exist reads as zeros.
    """
    if not is_dynamo_compiling():
        result = direct.array_read(array, index, dim, out_of_range)
        if result is not NotImplemented:
            return result
    return _call("array_read", dim, out_of_range, array=array, index=index)


def array_write_rows(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 1, *, out_of_range: OutOfRange = "error"
) -> None:
    """Copies `value[r]` into slot `index[r]` of row `r` of `array`, for every row of dim 0.

    Args:
        array: Its slots lie along `dim`, as in a cache `[batch, heads, time, width]` with `dim=2`.
        index: 1-D, int32 or int64, with one element for each row. Nothing wraps.
        value: Has the array's dtype, and its shape without `dim`. It may be a view of the array.
        dim: Any dim but the first.
        out_of_range: `"error"` raises `IndexError` before any row is written; `"drop"` skips the
            rows whose slot does not exist.
    """
    if (
        is_dynamo_compiling()
        or direct.array_write_rows(array, index, value, dim, out_of_range) is NotImplemented
    ):
        _call("array_write_rows", dim, out_of_range, array=array, index=index, value=value)


def array_read_rows(
    array: Tensor, index: Tensor, dim: int = 1, *, out_of_range: OutOfRange = "error"
) -> Tensor:
    """A contiguous tensor whose row `r` is slot `index[r]` of row `r` of `array`.

    The arguments are those of `array_write_rows`. With `out_of_range="drop"`, a row whose slot
    does not exist reads as zeros.
    """
    if not is_dynamo_compiling():
        result = direct.array_read_rows(array, index, dim, out_of_range)
        if result is not NotImplemented:
            return result
    return _call("array_read_rows", dim, out_of_range, array=array, index=index)


def _call(name: str, dim: int, out_of_range: str, **tensors: Tensor) -> Any:
    arguments.check_tensors(f"ext::{name}", **tensors)
    dim = arguments.as_fixed_int(f"ext::{name}", "dim", dim)
    op = getattr(torch.ops.ext, name).default
    return arguments.call(op, *tensors.values(), dim, out_of_range=out_of_range)


def _check_index(op: str, array: Tensor, index: Tensor, *, per_row: bool) -> None:
    checks.check_dense(op, "index", index)
    if index.device.type != "cpu":
        checks.check_same_device(op, "index", index, "array", array)

    def message() -> str:
        start, shape = f"{op}: index is {checks.dtype_name(index.dtype)} with", list(index.shape)
        if per_row:
            wanted = f"int32 or int64 with shape [{array.shape[0]}], one for each row"
            return f"{start} shape {shape}; it must be {wanted}"
        wanted = "one int32 or int64 element"
        return f"{start} {index.numel()} element(s) in shape {shape}; it must hold {wanted}"

    torch._check(index.dtype in (torch.int32, torch.int64), message)
    torch._check(not per_row or index.dim() == 1, message)
    torch._check(index.numel() == (array.shape[0] if per_row else 1), message)


def _check_slots(
    op: str, array: Tensor, index: Tensor, dim: int | None, out_of_range: str, *, per_row: bool
) -> int:
    if out_of_range not in ("error", "drop"):
        raise ValueError(f"{op}: out_of_range is '{out_of_range}'; it must be 'error' or 'drop'")
    slot_dim = checks.wrap_dim(op, int(per_row) if dim is None else dim, array.dim())
    if per_row and slot_dim == 0:
        raise IndexError(f"{op}: dim is {dim}, which holds the rows; it must be a later dim")
    _check_index(op, array, index, per_row=per_row)
    return slot_dim


def check_write(
    array: Tensor,
    index: Tensor,
    value: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> int:
    """The dim of the slots, not negative. The dispatcher leaves out a `dim` that is the default."""
    op = "ext::array_write" + "_rows" * per_row
    checks.check_writable(op, "array", array)
    dim = _check_slots(op, array, index, dim, out_of_range, per_row=per_row)
    checks.check_dense(op, "value", value)
    checks.check_same_device(op, "value", value, "array", array)
    if value.dtype != array.dtype:
        raise RuntimeError(
            f"{op}: value is {checks.dtype_name(value.dtype)}; "
            f"it must be {checks.dtype_name(array.dtype)}, like array"
        )
    slot = checks.without_dim(array.shape, dim)
    checks.check_shape(op, "value", value, slot, "have a slot's shape, {}")
    return dim


def check_read(
    array: Tensor,
    index: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> int:
    """Validates a read's arguments, and returns the non-negative slot dim."""
    op = "ext::array_read" + "_rows" * per_row
    checks.check_dense(op, "array", array)
    return _check_slots(op, array, index, dim, out_of_range, per_row=per_row)


@readies_compiler
def _write_meta(array: Tensor, *args: Any, **options: Any) -> None:
    writes.check_traceable(array)
    check_write(array, *args, **options)


@readies_compiler
def _read_meta(array: Tensor, *args: Any, **options: Any) -> Tensor:
    return array.new_empty(checks.without_dim(array.shape, check_read(array, *args, **options)))


for _suffix, _per_row in (("", False), ("_rows", True)):
    torch.library.register_fake(
        f"ext::array_write{_suffix}", partial(_write_meta, per_row=_per_row)
    )
    torch.library.register_fake(f"ext::array_read{_suffix}", partial(_read_meta, per_row=_per_row))
    _write = getattr(torch.ops.ext, f"array_write{_suffix}").default
    writes.functionalize(_write, partial(check_write, per_row=_per_row))
