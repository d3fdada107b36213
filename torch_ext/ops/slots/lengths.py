"""The private operators that update a `TensorArray`'s buffer and its length tensor together.

Each makes both updates in one call. With two calls, compiled code could raise between them, and
leave a length that does not match the contents.
"""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments, checks
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules.decomposing import element_is, require, select_bits
from torch_ext._core.storage import check_storage
from torch_ext.ops.slots import rules
from torch_ext.ops.slots.array import WHOLE_ARRAY
from torch_ext.ops.slots.gather import MANY_SLOTS
from torch_ext.ops.slots.slots import ClampedIndex

_RECORD_MANY, _SPLICE = "ext::_array_record_many", "ext::_array_splice"


def array_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    """Does an `array_write` along dim 0, and increases `length` to at least `index + 1`."""
    if is_dynamo_compiling() or direct.array_record(array, length, index, value) is NotImplemented:
        torch.ops.ext._array_record.default(array, length, index, value)


def array_record_many(array: Tensor, length: Tensor, index: Tensor, values: Tensor) -> None:
    """Does an `array_scatter` along dim 0, and increases `length` to include every slot named."""
    given = array, length, index, values
    if is_dynamo_compiling() or direct.array_record_many(*given) is NotImplemented:
        torch.ops.ext._array_record_many.default(*given)


def array_splice(array: Tensor, length: Tensor, keep: Tensor, values: Tensor) -> None:
    """Keeps at most `keep` of the first `length` slots, and appends `values` after them.

    Slots that are no longer in use become zeros, and `length` becomes the new count.
    """
    if is_dynamo_compiling() or direct.array_splice(array, length, keep, values) is NotImplemented:
        torch.ops.ext._array_splice.default(array, length, keep, values)


# Checks


def _check_length(op: str, length: Tensor, array: Tensor) -> None:
    checks.check_writable(op, "length", length)
    check_storage(op, "length", length)
    if length.dim() != 0 or length.dtype != torch.int64:
        raise RuntimeError(
            f"{op}: length is {arguments.describe(length)}; it must be a 0-dim int64 tensor"
        )
    checks.check_same_device(op, "length", length, "array", array)


def _check_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    _check_length("ext::_array_record", length, array)
    WHOLE_ARRAY.check_write(array, index, value)


def _check_record_many(array: Tensor, length: Tensor, index: Tensor, values: Tensor) -> None:
    op = _RECORD_MANY
    _check_length(op, length, array)
    checks.check_writable(op, "array", array)
    MANY_SLOTS.check_index(op, array, index, 0)
    rules.check_like_array(op, "values", values, array)
    shape = [index.shape[0], *array.shape[1:]]
    checks.check_shape(op, "values", values, shape, MANY_SLOTS.values_rule)


def _check_splice(array: Tensor, length: Tensor, keep: Tensor, values: Tensor) -> None:
    op = _SPLICE
    checks.check_writable(op, "array", array)
    checks.wrap_dim(op, 0, array.dim())
    _check_length(op, length, array)
    checks.check_index_tensor(op, "keep", keep, "array", array)

    def not_a_count() -> str:
        return f"{op}: keep is {arguments.describe(keep)}; it must hold one int32 or int64 element"

    def wrong_shape() -> str:
        wanted = f"its slices must have a slot's shape, {list(array.shape[1:])}"
        return f"{op}: values has shape {list(values.shape)}; {wanted}"

    torch._check(keep.dtype in (torch.int32, torch.int64), not_a_count)
    torch._check(keep.numel() == 1, not_a_count)
    rules.check_like_array(op, "values", values, array)
    torch._check(values.dim() == array.dim(), wrong_shape)
    for size, wanted in zip(values.shape[1:], array.shape[1:], strict=True):
        torch._check(size == wanted, wrong_shape)


# Decompositions


def _decompose_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    # Computed before the write, which changes `index` if that is a view of the array.
    end = index.reshape(()).to(length.device, torch.int64) + 1
    WHOLE_ARRAY.decompose_write(array, index, value)
    length.copy_(torch.maximum(length, end))


def _decompose_record_many(array: Tensor, length: Tensor, index: Tensor, values: Tensor) -> None:
    slots = ClampedIndex(array, index, 0, array.shape[0])
    slots.require_in_range(_RECORD_MANY, index.shape)
    end = torch.cat([length[None], slots.given + 1]).max()
    slots.scatter(array, values)
    length.copy_(end)


def _decompose_splice(array: Tensor, length: Tensor, keep: Tensor, values: Tensor) -> None:
    capacity, count = array.shape[0], values.shape[0]
    kept = keep.reshape(()).to(length.device, torch.int64)
    start = torch.minimum(length, kept)
    end = start + count
    require(
        kept >= 0,
        f"{_SPLICE}: keep is negative",
        lambda: IndexError(f"{element_is(_SPLICE, 'keep', kept)}; it must not be negative"),
    )
    require(
        (length >= 0) & (length <= capacity),
        f"{_SPLICE}: length is outside [0, capacity]",
        lambda: RuntimeError(f"{element_is(_SPLICE, 'length', length)}, outside [0, {capacity}]"),
    )
    require(
        end <= capacity,
        f"{_SPLICE}: the values exceed the capacity",
        lambda: IndexError(
            f"{_SPLICE}: {count} value(s) after {int(start)} exceed the capacity, {capacity}"
        ),
    )
    positions = torch.arange(capacity, device=array.device)
    # Slots after the appended values read this extra row of zeros.
    rows = torch.cat([values, values.new_zeros((1, *values.shape[1:]))])
    new = torch.ops.aten.index(rows, [(positions - start).clamp(0, count)])
    changes = (positions >= start) & (positions < torch.maximum(length, end))
    array.copy_(select_bits(changes.view([capacity] + [1] * (array.dim() - 1)), new, array))
    length.copy_(end)


_ext = torch.ops.ext
register(
    _ext._array_record.default,
    check=_check_record,
    decomposition=_decompose_record,
    reported_as="ext::array_write",
)
register(
    _ext._array_record_many.default, check=_check_record_many, decomposition=_decompose_record_many
)
register(_ext._array_splice.default, check=_check_splice, decomposition=_decompose_splice)
