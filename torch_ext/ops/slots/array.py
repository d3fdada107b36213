"""Reads and writes of one slot, chosen by a tensor: one for the whole array, or one in each row."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Node

from torch_ext._core import checks
from torch_ext._core.checks import OutOfRange
from torch_ext._core.native import direct
from torch_ext._core.overlap import may_overlap_itself
from torch_ext._core.symbols import statically_known_true
from torch_ext.ops.slots import rules


def array_write(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 0, *, out_of_range: OutOfRange = "error"
) -> None:
    """Copies `value` into slot `index` of `array`, in place.

    Args:
        array: Its slots lie along `dim`. It must not overlap itself.
        index: One int32 or int64 element, of any rank. It does not wrap: -1 is out of range.
        value: Has a slot's shape and the array's dtype. It may be a view of the array.
        dim: The dim that `index` selects along.
        out_of_range: `"drop"` skips a write whose slot does not exist.

    Returns:
        None: the result is in `array`.

    Raises:
        IndexError: There is no such slot or `dim`.
        RuntimeError: An argument has the wrong shape, dtype or device, or needs a gradient.
        ValueError: `out_of_range` is neither `"error"` nor `"drop"`.

    Example:
        >>> array = torch.zeros(3)
        >>> torch_ext.array_write(array, torch.tensor(1), torch.tensor(5.0))
        >>> array
        tensor([0., 5., 0.])
    """
    if (
        is_dynamo_compiling()
        or direct.array_write(array, index, value, dim, out_of_range) is NotImplemented
    ):
        rules.call(
            "array_write",
            dim,
            {"out_of_range": out_of_range},
            array=array,
            index=index,
            value=value,
        )


def array_read(
    array: Tensor, index: Tensor, dim: int = 0, *, out_of_range: OutOfRange = "error"
) -> Tensor:
    """Copies slot `index` out of `array`. The arguments are those of `array_write`.

    Returns:
        A contiguous tensor. With `out_of_range="drop"`, a slot that does not exist gives zeros.

    Raises:
        IndexError, RuntimeError, ValueError: As for `array_write`, but a read is differentiable.

    Example:
        >>> torch_ext.array_read(torch.tensor([[1, 2], [3, 4]]), torch.tensor(1))
        tensor([3, 4])
    """
    if not is_dynamo_compiling():
        result = direct.array_read(array, index, dim, out_of_range)
        if result is not NotImplemented:
            return result
    return rules.call("array_read", dim, {"out_of_range": out_of_range}, array=array, index=index)


def array_write_rows(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 1, *, out_of_range: OutOfRange = "error"
) -> None:
    """Copies `value[r]` into slot `index[r]` of row `r` of `array`, for every row of dim 0.

    Args:
        array: Its slots lie along `dim`, as in a cache `[batch, heads, time, width]` with `dim=2`.
        index: 1-D, int32 or int64, with one element for each row. Indices do not wrap.
        value: Has the array's dtype, and its shape without `dim`. It may be a view of the array.
        dim: Any dim but the first.
        out_of_range: `"drop"` skips the rows whose slot does not exist.

    Returns:
        None: the result is in `array`.

    Raises:
        IndexError, RuntimeError, ValueError: As for `array_write`, before any row is written.

    Example:
        >>> cache = torch.zeros(2, 3)
        >>> torch_ext.array_write_rows(cache, torch.tensor([2, 0]), torch.tensor([7.0, 8.0]))
        >>> cache
        tensor([[0., 0., 7.],
                [8., 0., 0.]])
    """
    if (
        is_dynamo_compiling()
        or direct.array_write_rows(array, index, value, dim, out_of_range) is NotImplemented
    ):
        rules.call(
            "array_write_rows",
            dim,
            {"out_of_range": out_of_range},
            array=array,
            index=index,
            value=value,
        )


def array_read_rows(
    array: Tensor, index: Tensor, dim: int = 1, *, out_of_range: OutOfRange = "error"
) -> Tensor:
    """Copies slot `index[r]` out of each row `r`. The arguments are those of `array_write_rows`.

    Returns:
        A contiguous tensor with the array's shape without `dim`. With `out_of_range="drop"`, a
        row whose slot does not exist gives zeros.

    Raises:
        IndexError, RuntimeError, ValueError: As for `array_read`.

    Example:
        >>> torch_ext.array_read_rows(torch.tensor([[1, 2], [3, 4]]), torch.tensor([1, 0]))
        tensor([2, 3])
    """
    if not is_dynamo_compiling():
        result = direct.array_read_rows(array, index, dim, out_of_range)
        if result is not NotImplemented:
            return result
    return rules.call(
        "array_read_rows", dim, {"out_of_range": out_of_range}, array=array, index=index
    )


class _OneSlotRules(rules.SlotRules):
    one_slot = True
    values_rule = "have a slot's shape, {}"

    def __init__(self, read: Any, write: Any, *, per_row: bool) -> None:
        super().__init__(read, write)
        self._per_row = per_row

    def has_rows(self, index: Tensor, dim: int) -> bool:
        return self._per_row

    def check_index(self, op: str, array: Tensor, index: Tensor, dim: int) -> int:
        per_row = self._per_row
        dim = rules.wrap_slot_dim(op, dim, array.dim(), per_row=per_row)
        checks.check_index_tensor(op, "index", index, "array", array)

        def message() -> str:
            start, shape = (
                f"{op}: index is {checks.dtype_name(index.dtype)} with",
                list(index.shape),
            )
            if per_row:
                wanted = f"int32 or int64 with shape [{array.shape[0]}], one for each row"
                return f"{start} shape {shape}; it must be {wanted}"
            wanted = "one int32 or int64 element"
            return f"{start} {index.numel()} element(s) in shape {shape}; it must hold {wanted}"

        torch._check(index.dtype in (torch.int32, torch.int64), message)
        torch._check(not per_row or index.dim() == 1, message)
        torch._check(index.numel() == (array.shape[0] if per_row else 1), message)
        return dim

    def batch_as_rows(self, op: Any, indices: Tensor) -> tuple[Any, Tensor]:
        by_rows = _EACH_ROW.write if op is self.write else _EACH_ROW.read
        return by_rows, indices.reshape(indices.shape[0])


# Rules for Inductor

# The dtypes whose bits generated code preserves. It widens narrower floats as it loads them, which
# can change a NaN's payload.
_COPIED_EXACTLY = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float, torch.double),
)


def _slots_fuse(array: Tensor, index: Tensor, *others: Any, out_of_range: str = "error") -> bool:
    # The last dim must be contiguous: our kernel transposes faster than generated code, and
    # torch 2.11 cannot compile a transposition with an index.
    moved = [x for x in (array, *others) if isinstance(x, Tensor) and x.dim() > 0]
    return (
        out_of_range == "drop"
        and array.dtype in _COPIED_EXACTLY
        and index.device == array.device
        and all(statically_known_true(tensor.stride(-1) == 1) for tensor in moved)
    )


def _write_fuses(array: Tensor, *others: Any, **options: Any) -> bool:
    return _slots_fuse(array, *others, **options) and not may_overlap_itself(array)


def _read_fuses(node: Node, *, ask_consumers: bool) -> bool:
    tensors = [arg.meta["val"] for arg in node.args if isinstance(arg, Node)]
    options: Any = node.kwargs
    return _slots_fuse(*tensors, **options)


_ext = torch.ops.ext
WHOLE_ARRAY = _OneSlotRules(_ext.array_read.default, _ext.array_write.default, per_row=False)
_EACH_ROW = _OneSlotRules(_ext.array_read_rows.default, _ext.array_write_rows.default, per_row=True)
for _rules in (WHOLE_ARRAY, _EACH_ROW):
    _rules.register(read_fuses=_read_fuses, write_fuses=_write_fuses)
