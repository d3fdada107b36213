"""`array_write` and `array_read`: slots of a tensor, chosen by a tensor."""

from typing import Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._native import direct
from torch_ext.ops import checks
from torch_ext.ops.compiler_workarounds import guard_write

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


def _check_slot(op: str, array: Tensor, index: Tensor, dim: int, out_of_range: str) -> list[int]:
    """A slot's shape."""
    if out_of_range not in ("error", "drop"):
        raise ValueError(f"{op}: out_of_range is '{out_of_range}'; it must be 'error' or 'drop'")
    dim = checks.wrap_dim(op, dim, array.dim())
    checks.check_dense(op, "index", index)
    if index.device.type != "cpu":
        checks.check_same_device(op, "index", index, "array", array)

    def message() -> str:
        return (
            f"{op}: index is {checks.dtype_name(index.dtype)} with {index.numel()} element(s) "
            f"in shape {list(index.shape)}; it must hold one int32 or int64 element"
        )

    torch._check(index.dtype in (torch.int32, torch.int64), message)
    torch._check(index.numel() == 1, message)
    return checks.without_dim(array.shape, dim)


@torch.library.register_fake("ext::array_write")
def _array_write_meta(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 0, *, out_of_range: str = "error"
) -> None:
    op = "ext::array_write"
    checks.check_writable(op, "array", array)
    slot = _check_slot(op, array, index, dim, out_of_range)
    checks.check_dense(op, "value", value)
    checks.check_same_device(op, "value", value, "array", array)
    if value.dtype != array.dtype:
        raise RuntimeError(
            f"{op}: value is {checks.dtype_name(value.dtype)}; "
            f"it must be {checks.dtype_name(array.dtype)}, like array"
        )
    checks.check_shape(op, "value", value, slot, "have a slot's shape, {}")


@torch.library.register_fake("ext::array_read")
def _array_read_meta(
    array: Tensor, index: Tensor, dim: int = 0, *, out_of_range: str = "error"
) -> Tensor:
    op = "ext::array_read"
    checks.check_dense(op, "array", array)
    return array.new_empty(_check_slot(op, array, index, dim, out_of_range))


def _array_write_through_a_copy(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 0, *, out_of_range: str = "error"
) -> None:
    dim = checks.wrap_dim("ext::array_write", dim, array.dim())
    if array.is_complex():
        source, value = (torch.view_as_real(x.resolve_conj()) for x in (array, value))
    else:
        source = array
    copy = torch.ops.ext.stack([source])[0]  # Inductor would optimise a clone away
    torch.ops.ext.array_write(copy, index, value, dim, out_of_range=out_of_range)
    array.copy_(torch.view_as_complex(copy) if array.is_complex() else copy)


guard_write("ext::array_write", written=0, through_a_copy=_array_write_through_a_copy)
