"""Reads and writes of the slots of a tensor, chosen by a tensor: one in all, or one in each row."""

from typing import Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._native import direct
from torch_ext.ops import checks
from torch_ext.ops.array_decomposition import write_with_stock_operators
from torch_ext.ops.compiler_workarounds import guard_write, write_in_loops_with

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
        torch.ops.ext.array_write.default(array, index, value, dim, out_of_range=out_of_range)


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
    return torch.ops.ext.array_read.default(array, index, dim, out_of_range=out_of_range)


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
        torch.ops.ext.array_write_rows.default(array, index, value, dim, out_of_range=out_of_range)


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
    return torch.ops.ext.array_read_rows.default(array, index, dim, out_of_range=out_of_range)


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


def _register(write: str, read: str, *, per_row: bool) -> None:
    """The meta kernels of a pair of operators, and what makes the write safe to compile."""
    default_dim = int(per_row)

    def slot_shape(op: str, array: Tensor, index: Tensor, dim: int, out_of_range: str) -> list[int]:
        if out_of_range not in ("error", "drop"):
            raise ValueError(
                f"{op}: out_of_range is '{out_of_range}'; it must be 'error' or 'drop'"
            )
        slot_dim = checks.wrap_dim(op, dim, array.dim())
        if per_row and slot_dim == 0:
            raise IndexError(f"{op}: dim is {dim}, which holds the rows; it must be a later dim")
        _check_index(op, array, index, per_row=per_row)
        return checks.without_dim(array.shape, slot_dim)

    def write_meta(
        array: Tensor,
        index: Tensor,
        value: Tensor,
        dim: int = default_dim,
        *,
        out_of_range: str = "error",
    ) -> None:
        op = f"ext::{write}"
        checks.check_writable(op, "array", array)
        slot = slot_shape(op, array, index, dim, out_of_range)
        checks.check_dense(op, "value", value)
        checks.check_same_device(op, "value", value, "array", array)
        if value.dtype != array.dtype:
            raise RuntimeError(
                f"{op}: value is {checks.dtype_name(value.dtype)}; "
                f"it must be {checks.dtype_name(array.dtype)}, like array"
            )
        checks.check_shape(op, "value", value, slot, "have a slot's shape, {}")

    def read_meta(
        array: Tensor, index: Tensor, dim: int = default_dim, *, out_of_range: str = "error"
    ) -> Tensor:
        op = f"ext::{read}"
        checks.check_dense(op, "array", array)
        return array.new_empty(slot_shape(op, array, index, dim, out_of_range))

    def write_through_a_copy(
        array: Tensor,
        index: Tensor,
        value: Tensor,
        dim: int = default_dim,
        *,
        out_of_range: str = "error",
    ) -> None:
        dim = checks.wrap_dim(f"ext::{write}", dim, array.dim())
        if array.is_complex():
            source, value = (torch.view_as_real(x.resolve_conj()) for x in (array, value))
        else:
            source = array
        copy = torch.ops.ext.stack([source])[0]  # Inductor would optimise a clone away
        getattr(torch.ops.ext, write)(copy, index, value, dim, out_of_range=out_of_range)
        array.copy_(torch.view_as_complex(copy) if array.is_complex() else copy)

    def stock_write(
        array: Tensor,
        index: Tensor,
        value: Tensor,
        dim: int = default_dim,
        *,
        out_of_range: str = "error",
    ) -> None:
        write_meta(array, index, value, dim, out_of_range=out_of_range)
        drop = out_of_range == "drop"
        write_with_stock_operators(
            array, index, value, dim % array.dim(), per_row=per_row, drop=drop
        )

    torch.library.register_fake(f"ext::{write}", write_meta)
    torch.library.register_fake(f"ext::{read}", read_meta)
    guard_write(f"ext::{write}", written=0, through_a_copy=write_through_a_copy)
    write_in_loops_with(getattr(torch.ops.ext, write).default, stock_write)


_register("array_write", "array_read", per_row=False)
_register("array_write_rows", "array_read_rows", per_row=True)
