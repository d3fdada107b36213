"""Reads and writes of many slots: the same ones in the whole array, or different ones per row."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments, checks
from torch_ext._core.checks import OutOfRange
from torch_ext._core.native import direct
from torch_ext._core.registry import Linear, register
from torch_ext._core.rules.batching import batch_first
from torch_ext._core.rules.decomposing import dense
from torch_ext.ops.slots import rules
from torch_ext.ops.slots.slots import ClampedIndex, with_size

_BACKWARD = "ext::_array_gather_backward"


def array_gather(
    array: Tensor,
    index: Tensor,
    dim: int = 0,
    *,
    out_of_range: OutOfRange = "error",
    assume_unique: bool = False,
) -> Tensor:
    """Copies the slots that `index` names out of `array`. It is differentiable.

    Args:
        array: Its slots lie along `dim`.
        index: int32 or int64. With shape `[n]` it indexes the whole array, as in `index_select`.
            Along dim 0 it may have any rank, as in `array[index]`. Along a later dim, with shape
            `[rows, n]` each row of dim 0 has its own indices. Indices do not wrap: -1 is out of
            range.
        dim: The dim that `index` selects along.
        out_of_range: `"drop"` gives zeros for a slot that does not exist.
        assume_unique: Promises that the index, or each of its rows if the array's rows have their
            own, names no slot twice. The gradient then needs no sums.

    Returns:
        A contiguous tensor of the array's shape, with `n` on `dim`. Along dim 0, its shape is
        `[*index.shape, *array.shape[1:]]`.

    Raises:
        IndexError: There is no such slot or `dim`.
        RuntimeError: An argument has the wrong shape, dtype or device.
        ValueError: `out_of_range` is neither `"error"` nor `"drop"`.

    Example:
        >>> array = torch.tensor([[1, 2, 3], [4, 5, 6]])
        >>> torch_ext.array_gather(array, torch.tensor([[2, 2], [0, -1]]), 1, out_of_range="drop")
        tensor([[3, 3],
                [4, 0]])
        >>> torch_ext.array_gather(array, torch.tensor([[1], [0]])).tolist()
        [[[4, 5, 6]], [[1, 2, 3]]]
    """
    if not is_dynamo_compiling():
        result = direct.array_gather(array, index, dim, out_of_range, assume_unique)
        if result is not NotImplemented:
            return result
    options = {"out_of_range": out_of_range, "assume_unique": assume_unique}
    return rules.call("array_gather", dim, options, array=array, index=index)


def array_scatter(
    array: Tensor,
    index: Tensor,
    values: Tensor,
    dim: int = 0,
    *,
    out_of_range: OutOfRange = "error",
    assume_unique: bool = False,
) -> None:
    """Copies `values` into the slots that `index` names, in place. The last write to a slot wins.

    Args:
        array: Its slots lie along `dim`. It must not overlap itself.
        index: int32 or int64, of shape `[n]`, as in `index_copy_`, or `[rows, n]`, which gives each
            row of dim 0 its own indices.
        values: Has the array's dtype, and its shape with `n` on `dim`. It may be a view of the
            array, as `index` may.
        dim: The dim that `index` selects along; for an index with rows, any but the first.
        out_of_range: `"drop"` skips each write whose slot does not exist.
        assume_unique: Promises that no row names a slot twice, so a GPU need not search for
            duplicates. If a row does, each element of that slot comes from any one of the writes.

    Returns:
        None: the result is in `array`.

    Raises:
        IndexError: There is no such slot or `dim`. Nothing has been written.
        RuntimeError: An argument has the wrong shape, dtype or device, or needs a gradient.
        ValueError: `out_of_range` is neither `"error"` nor `"drop"`.

    Example:
        >>> cache, slots = torch.zeros(4), torch.tensor([3, 0, -1])
        >>> torch_ext.array_scatter(cache, slots, torch.tensor([5.0, 6, 99]), out_of_range="drop")
        >>> cache
        tensor([6., 0., 0., 5.])
    """
    if (
        is_dynamo_compiling()
        or direct.array_scatter(array, index, values, dim, out_of_range, assume_unique)
        is NotImplemented
    ):
        options = {"out_of_range": out_of_range, "assume_unique": assume_unique}
        rules.call("array_scatter", dim, options, array=array, index=index, values=values)


class _ManySlotRules(rules.SlotRules):
    one_slot = False
    values_rule = "have the named slots' shape, {}"

    def has_rows(self, index: Tensor, dim: int) -> bool:
        return index.dim() == 2 and dim != 0

    def check_index(
        self, op: str, array: Tensor, index: Tensor, dim: int, array_name: str = "array"
    ) -> int:
        checks.check_index_tensor(op, "index", index, array_name, array)
        any_rank = op == self.read.name() and index.dim() != 1 and dim in (0, -array.dim())
        per_row = index.dim() == 2 and not any_rank
        has_valid_rank = any_rank or per_row or index.dim() == 1
        if index.dtype not in (torch.int32, torch.int64) or not has_valid_rank:
            shapes = "" if any_rank else " with shape [n] or [rows, n]"
            raise RuntimeError(
                f"{op}: index is {arguments.describe(index)}; it must be int32 or int64{shapes}"
            )
        dim = rules.wrap_slot_dim(op, dim, array.dim(), per_row=per_row)
        if per_row:
            wanted = "have {0[0]} row(s), like " + array_name
            checks.check_shape(op, "index", index, [array.shape[0], index.shape[1]], wanted)
        return dim

    def batch_as_rows(self, op: Any, indices: Tensor) -> tuple[Any, Tensor]:
        return op, indices


MANY_SLOTS = _ManySlotRules(torch.ops.ext.array_gather.default, torch.ops.ext.array_scatter.default)
MANY_SLOTS.register()


# `_array_gather_backward`, the gradient of every read. It adds `grad` into `count` slots of zeros.

_backward = torch.ops.ext._array_gather_backward.default


def _with_flat_index(grad: Tensor, index: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Along dim 0, flattens an index of any rank and the dims of `grad` that came from it."""
    if dim != 0 or index.dim() == 1:
        return grad, index
    return rules.merge_dims(grad, 0, index.dim()), index.flatten()


def _check_backward(grad: Tensor, index: Tensor, count: int, dim: int, assume_unique: bool) -> int:
    """Validates the arguments, and returns the non-negative dim."""
    checks.check_dense(_BACKWARD, "grad", grad)
    checks.check_index_tensor(_BACKWARD, "index", index, "grad", grad)
    if dim == 0 and index.dim() != 1:
        shape = [*index.shape, *grad.shape[index.dim() :]]
        wanted = f"start with index's shape, {list(index.shape)}"
        checks.check_shape(_BACKWARD, "grad", grad, shape, wanted)
        # Only the sizes matter here, and a DTensor may be unable to merge its dims.
        grad, index = (torch.empty(x.shape, dtype=x.dtype, device="meta") for x in (grad, index))
        grad, index = _with_flat_index(grad, index, dim)
    dim = MANY_SLOTS.check_index(_BACKWARD, grad, index, dim, "grad")
    if not (grad.is_floating_point() or grad.is_complex()):
        raise RuntimeError(
            f"{_BACKWARD}: grad is {checks.dtype_name(grad.dtype)}; it must be real or complex"
        )
    shape = with_size(grad.shape, dim, index.shape[-1])
    checks.check_shape(_BACKWARD, "grad", grad, shape, MANY_SLOTS.values_rule)
    torch._check(count >= 0, lambda: f"{_BACKWARD}: slots is {count}; it must be at least 0")
    return dim


def _backward_meta(grad: Tensor, index: Tensor, count: int, dim: int, unique: bool) -> Tensor:
    dim = _check_backward(grad, index, count, dim, unique)
    return grad.new_empty(with_size(_with_flat_index(grad, index, dim)[0].shape, dim, count))


def _decompose_backward(
    grad: Tensor, index: Tensor, count: int, dim: int, assume_unique: bool
) -> Tensor:
    grad, index = _with_flat_index(grad, index, dim)
    slots = ClampedIndex(grad, index, dim, count)
    shape = with_size(grad.shape, slots.dim, count)
    if assume_unique or slots.has_no_slots:
        result = grad.new_zeros(shape)
        slots.scatter(result, grad)
        return result
    wide = torch.cfloat if grad.is_complex() else torch.float
    terms = grad.to(wide) if grad.element_size() < wide.itemsize else grad
    terms = torch.where(slots.broadcastable(slots.in_range), terms, 0)
    positions = slots.broadcastable(slots.clamped).expand(grad.shape)
    return dense(terms.new_zeros(shape).scatter_add(slots.dim, positions, terms).to(grad.dtype))


def _backward_gradient(
    result: Tensor, grad: Tensor, index: Tensor, count: int, dim: int, unique: bool
) -> Linear:
    return Linear(
        index,
        lambda x: _backward(x, index, count, dim, unique),
        lambda x, saved: MANY_SLOTS.read(x, saved, dim, out_of_range="drop", assume_unique=unique),
    )


def _vmap_backward(
    info: Any, in_dims: Any, grad: Tensor, index: Tensor, count: int, dim: int, unique: bool
) -> tuple[Tensor, int]:
    examples = list(map(rules.one_example, (grad, index), in_dims))
    dim = _check_backward(examples[0], examples[1], count, dim, unique)
    grads, indices = batch_first(info, grad, in_dims[0]), batch_first(info, index, in_dims[1])
    if dim == 0:
        grads, indices = (rules.merge_dims(x, 1, examples[1].dim()) for x in (grads, indices))
    if indices.dim() == 2:
        return _backward(grads, indices, count, dim + 1, unique), 0
    sums = _backward(grads.flatten(0, 1), indices.flatten(0, 1), count, dim, unique)
    return sums.unflatten(0, indices.shape[:2]), 0


register(
    _backward,
    check=_check_backward,
    meta=_backward_meta,
    decomposition=_decompose_backward,
    gradient=_backward_gradient,
    vmap=_vmap_backward,
    on_dtensor=partial(MANY_SLOTS.read_dtensor, _backward, _check_backward),
)
