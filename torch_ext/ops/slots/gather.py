"""Reads and writes of many slots of a tensor: the same in the whole array, or each row's own."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments, checks
from torch_ext._core.checks import OutOfRange
from torch_ext._core.native import direct
from torch_ext._core.registry import Linear, register
from torch_ext._core.rules.batching import batch_first, written_batch_first
from torch_ext._core.rules.decomposing import dense, outside, require, select_bits
from torch_ext._core.symbols import guard_or_false
from torch_ext.ops.slots import slots

_GATHER, _SCATTER = "ext::array_gather", "ext::array_scatter"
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
        index: int32 or int64. With shape `[n]` it serves the whole array, as in `index_select`.
            With shape `[rows, n]` each row of dim 0 has its own. Nothing wraps: -1 is out of range.
        dim: The dim that `index` selects along; for an index with rows, any but the first.
        out_of_range: `"drop"` gives zeros for a slot that does not exist.
        assume_unique: Promises that no row names a slot twice, so the gradient needs no sums.

    Returns:
        A contiguous tensor of the array's shape, with `n` on `dim`.

    Raises:
        IndexError: There is no such slot or `dim`.
        RuntimeError: An argument has the wrong shape, dtype or device.
        ValueError: `out_of_range` is neither `"error"` nor `"drop"`.

    Example:
        >>> array = torch.tensor([[1, 2, 3], [4, 5, 6]])
        >>> torch_ext.array_gather(array, torch.tensor([[2, 2], [0, -1]]), 1, out_of_range="drop")
        tensor([[3, 3],
                [4, 0]])
    """
    if not is_dynamo_compiling():
        result = direct.array_gather(array, index, dim, out_of_range, assume_unique)
        if result is not NotImplemented:
            return result
    return _call("array_gather", dim, out_of_range, assume_unique, array=array, index=index)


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
        index: As for `array_gather`: of shape `[n]`, as in `index_copy_`, or `[rows, n]`.
        values: Has the array's dtype, and its shape with `n` on `dim`. It may be a view of the
            array, as `index` may.
        dim: The dim that `index` selects along; for an index with rows, any but the first.
        out_of_range: `"drop"` skips each write whose slot does not exist.
        assume_unique: Promises that no row names a slot twice, which spares a GPU the search. If
            one does, each of that slot's elements comes from one of the writes.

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
        tensors = {"array": array, "index": index, "values": values}
        _call("array_scatter", dim, out_of_range, assume_unique, **tensors)


def _call(name: str, dim: int, out_of_range: str, assume_unique: bool, **tensors: Tensor) -> Any:
    arguments.check_tensors(f"ext::{name}", **tensors)
    dim = arguments.as_fixed_int(f"ext::{name}", "dim", dim)
    if not isinstance(assume_unique, bool):
        raise RuntimeError(
            f"ext::{name}: assume_unique is {arguments.describe(assume_unique)}; it must be a bool"
        )
    op = getattr(torch.ops.ext, name).default
    options = {"out_of_range": out_of_range, "assume_unique": assume_unique}
    return arguments.call(op, *tensors.values(), dim, **options)


# Checks and meta kernels. Each check returns the non-negative slot dim.


def _sizes_with(array: Tensor, dim: int, count: int) -> list[int]:
    return [*array.shape[:dim], count, *array.shape[dim + 1 :]]


def _check_index(op: str, array_name: str, array: Tensor, index: Tensor, dim: int) -> int:
    slots.check_index_readable(op, index, array_name, array)
    if index.dtype not in (torch.int32, torch.int64) or index.dim() not in (1, 2):
        raise RuntimeError(
            f"{op}: index is {arguments.describe(index)}; "
            "it must be int32 or int64 with shape [n] or [rows, n]"
        )
    dim = slots.wrap_slot_dim(op, dim, array.dim(), per_row=index.dim() == 2)
    if index.dim() == 2:
        wanted = "have {0[0]} row(s), like " + array_name
        checks.check_shape(op, "index", index, [array.shape[0], index.shape[1]], wanted)
    return dim


def _check_places(op: str, name: str, grid: Tensor, array: Tensor, index: Tensor, dim: int) -> None:
    sizes = _sizes_with(array, dim, index.shape[-1])
    checks.check_shape(op, name, grid, sizes, "have the named slots' shape, {}")


def _check_gather(
    array: Tensor, index: Tensor, dim: int = 0, *, out_of_range: str = "error", **_: bool
) -> int:
    checks.check_dense(_GATHER, "array", array)
    checks.check_drop(_GATHER, "out_of_range", out_of_range)
    return _check_index(_GATHER, "array", array, index, dim)


def _check_scatter(
    array: Tensor,
    index: Tensor,
    values: Tensor,
    dim: int = 0,
    *,
    out_of_range: str = "error",
    **_: bool,
) -> int:
    checks.check_writable(_SCATTER, "array", array)
    checks.check_drop(_SCATTER, "out_of_range", out_of_range)
    dim = _check_index(_SCATTER, "array", array, index, dim)
    slots.check_like_array(_SCATTER, "values", values, array)
    _check_places(_SCATTER, "values", values, array, index, dim)
    return dim


def _check_backward(grad: Tensor, index: Tensor, count: int, dim: int, assume_unique: bool) -> int:
    checks.check_dense(_BACKWARD, "grad", grad)
    dim = _check_index(_BACKWARD, "grad", grad, index, dim)
    if not (grad.is_floating_point() or grad.is_complex()):
        raise RuntimeError(
            f"{_BACKWARD}: grad is {checks.dtype_name(grad.dtype)}; it must be real or complex"
        )
    _check_places(_BACKWARD, "grad", grad, grad, index, dim)
    torch._check(count >= 0, lambda: f"{_BACKWARD}: slots is {count}; it must be at least 0")
    return dim


def _gather_meta(array: Tensor, index: Tensor, *args: Any, **options: Any) -> Tensor:
    dim = _check_gather(array, index, *args, **options)
    return array.new_empty(_sizes_with(array, dim, index.shape[-1]))


def _backward_meta(grad: Tensor, index: Tensor, count: int, *args: Any) -> Tensor:
    return grad.new_empty(_sizes_with(grad, _check_backward(grad, index, count, *args), count))


# Decompositions, and the gradients that go with them


class _Places:
    """An index, clamped so that no stock operator wraps or overruns."""

    def __init__(self, array: Tensor, index: Tensor, dim: int, count: int) -> None:
        self.dim, self.rank = dim % array.dim(), array.dim()
        self.per_row = index.dim() == 2
        self.array_has_none = guard_or_false(count == 0)
        asked = index.to(array.device, torch.int64)
        self.asked, self.count = asked, count
        self.exist = (asked >= 0) & (asked < count)
        self.nearest = asked.clamp(0, count - 1)

    def check(self, op: str, out_of_range: str) -> None:
        if out_of_range == "error":
            explain = outside(op, "index", self.asked, self.count)
            require(self.exist, f"{op}: index is outside [0, slots)", explain)

    def along(self, per_place: Tensor) -> Tensor:
        """A tensor of the index's shape, viewed to broadcast against the values."""
        shape = [1] * self.rank
        shape[0], shape[self.dim] = per_place.shape[0] if self.per_row else 1, per_place.shape[-1]
        return per_place.reshape(shape)

    def take(self, tensor: Tensor, positions: Tensor) -> Tensor:
        found = slots.take(tensor, self._indices(positions))
        return found.movedim(1, self.dim) if self.per_row else found

    def put(self, array: Tensor, positions: Tensor, values: Tensor) -> None:
        moved = values.movedim(self.dim, 1) if self.per_row else values
        slots.put(array, self._indices(positions), moved)

    def last_writers(self) -> tuple[Tensor, Tensor]:
        """The nearest slots in order, and for each the last place that names it, or -1."""
        ordered, places = self.nearest.sort(-1)
        groups = (ordered != ordered.roll(1, -1)).cumsum(-1).clamp(min=1) - 1
        writers = torch.where(self.exist.gather(-1, places), places, -1)
        last = torch.full_like(writers, -1).scatter_reduce(-1, groups, writers, "amax")
        return ordered, last.gather(-1, groups)

    def _indices(self, positions: Tensor) -> list[Tensor | None]:
        indices: list[Tensor | None] = [*[None] * self.dim, positions]
        if self.per_row:
            indices[0] = torch.arange(positions.shape[0], device=positions.device)[:, None]
        return indices


def _decompose_gather(
    array: Tensor, index: Tensor, dim: int = 0, *, out_of_range: str = "error", **_: bool
) -> Tensor:
    places = _Places(array, index, dim, array.shape[dim])
    places.check(_GATHER, out_of_range)
    shape = _sizes_with(array, places.dim, index.shape[-1])
    if places.array_has_none:
        return array.new_zeros(shape)
    found = places.take(array, places.nearest)
    if out_of_range == "drop":
        found = select_bits(places.along(places.exist), found, array.new_zeros(shape))
    return dense(found)


def _decompose_scatter(
    array: Tensor,
    index: Tensor,
    values: Tensor,
    dim: int = 0,
    *,
    out_of_range: str = "error",
    **_: bool,
) -> None:
    places = _Places(array, index, dim, array.shape[dim])
    places.check(_SCATTER, out_of_range)
    if places.array_has_none:
        return
    # All writes to one slot carry the same bits, so their order does not matter: those of its last
    # writer or, if it is only near a dropped index, those that it holds.
    named, writers = places.last_writers()
    new, old = places.take(values, writers.clamp(min=0)), places.take(array, named)
    places.put(array, named, select_bits(places.along(writers >= 0), new, old))


def _decompose_backward(
    grad: Tensor, index: Tensor, count: int, dim: int, assume_unique: bool
) -> Tensor:
    places = _Places(grad, index, dim, count)
    shape = _sizes_with(grad, places.dim, count)
    if assume_unique or places.array_has_none:
        result = grad.new_zeros(shape)
        _decompose_scatter(result, index, grad, dim, out_of_range="drop")
        return result
    wide = torch.cfloat if grad.is_complex() else torch.float
    terms = grad.to(wide) if grad.element_size() < wide.itemsize else grad
    terms = torch.where(places.along(places.exist), terms, 0)
    positions = places.along(places.nearest).expand(grad.shape)
    return dense(terms.new_zeros(shape).scatter_add(places.dim, positions, terms).to(grad.dtype))


def _gather_gradient(
    result: Tensor,
    array: Tensor,
    index: Tensor,
    dim: int = 0,
    *,
    assume_unique: bool = False,
    **_: str,
) -> Linear:
    count = array.shape[dim]
    return Linear(
        index,
        lambda x: _gather(x, index, dim, out_of_range="drop", assume_unique=assume_unique),
        lambda grad, saved: _backward(grad, saved, count, dim, assume_unique),
    )


def _backward_gradient(
    result: Tensor, grad: Tensor, index: Tensor, count: int, dim: int, unique: bool
) -> Linear:
    return Linear(
        index,
        lambda x: _backward(x, index, count, dim, unique),
        lambda x, saved: _gather(x, saved, dim, out_of_range="drop", assume_unique=unique),
    )


# Rules for vmap


def _vmap_slots(
    op: Any, info: Any, in_dims: Any, *args: Any, writes: bool, **options: Any
) -> tuple[Any, int | None]:
    """Serves both operators. `values` holds a scatter's values, and nothing for a gather."""
    (array, index, *values), dims = args[: 2 + writes], args[2 + writes :]
    examples = list(map(slots.one_example, (array, index, *values), in_dims))
    check: Any = _check_scatter if writes else _check_gather
    dim, per_row = 1 + check(*examples, *dims, **options), examples[1].dim() == 2
    if writes:
        arrays = written_batch_first(op.name(), "array", array, in_dims[0])
    else:
        arrays = batch_first(info, array, in_dims[0])
    values = [batch_first(info, each, in_dims[2]) for each in values]

    if in_dims[1] is None:
        # One index serves the batch, which then goes behind the rows.
        arrays, *values = (x.movedim(0, int(per_row)) for x in (arrays, *values))
        return op(arrays, index, *values, dim, **options), None if writes else int(per_row)
    indices = index.movedim(in_dims[1], 0)
    if not per_row:
        result = op(arrays, indices, *values, dim, **options)
    elif in_dims[0] is None:
        # One array serves the batch, so each row gathers for all examples at once.
        options["assume_unique"] = False  # two examples may name one slot
        joined = op(array, indices.movedim(0, 1).flatten(1), dim - 1, **options)
        return joined.unflatten(dim - 1, (info.batch_size, indices.shape[2])), dim - 1
    else:
        refuse = partial(_refuse_bad_slots, op, writes)
        result = slots.by_batched_rows(op, [arrays, indices, *values], dim, options, refuse)
    return result, None if writes else 0


def _refuse_bad_slots(op: Any, writes: bool, index: Tensor, count: int) -> None:
    """Has `op` check a 2-D index, on an array that holds no data."""
    values = [index.new_empty((*index.shape, 0))] * writes
    op(index.new_empty((len(index), count, 0)), index, *values, 1)


def _vmap_backward(
    info: Any, in_dims: Any, grad: Tensor, index: Tensor, count: int, dim: int, unique: bool
) -> tuple[Tensor, int]:
    op = torch.ops.ext._array_gather_backward
    examples = list(map(slots.one_example, (grad, index), in_dims))
    dim = _check_backward(examples[0], examples[1], count, dim, unique)
    grads, indices = batch_first(info, grad, in_dims[0]), batch_first(info, index, in_dims[1])
    if indices.dim() == 2:
        return op(grads, indices, count, dim + 1, unique), 0
    sums = op(grads.flatten(0, 1), indices.flatten(0, 1), count, dim, unique)
    return sums.unflatten(0, indices.shape[:2]), 0


# Rules for DTensor. Each rank gets every slot, and keeps its share of the other dims.


def _map_dtensor(
    op: Any, check: Any, source: Tensor, index: Tensor, *args: Any, **options: Any
) -> Tensor:
    """For a gather and its gradient, whose results differ from `source` only along the dim."""
    from torch_ext._core.rules import sharding

    dim = check(source, index, *args, **options)
    spread = sharding.check_is_distributed(op.name(), op._schema.arguments[0].name, source)
    kept, _ = sharding.without_sharded_dim(spread.placements, dim)
    local_index = slots.local_index(index, spread, kept, per_row=index.dim() == 2)
    part = op(sharding.local_part(spread, spread, kept), local_index, *args, **options)
    return sharding.from_slices(part, spread, kept, _sizes_with(spread, dim, part.shape[dim]))


def _scatter_dtensor(*args: Any, **options: Any) -> None:
    from torch_ext._core.rules import sharding

    dim = _check_scatter(*args, **options)
    array = slots.check_written_dtensor(_SCATTER, args[0], dim)
    index = slots.local_index(args[1], array, array.placements, per_row=args[1].dim() == 2)
    values = sharding.local_part(args[2], array, array.placements)
    torch.ops.ext.array_scatter(array.to_local(), index, values, dim, **options)


_gather, _scatter = torch.ops.ext.array_gather.default, torch.ops.ext.array_scatter.default
_backward = torch.ops.ext._array_gather_backward.default
register(
    _gather,
    check=_check_gather,
    meta=_gather_meta,
    decomposition=_decompose_gather,
    gradient=_gather_gradient,
    vmap=partial(_vmap_slots, _gather, writes=False),
    on_dtensor=partial(_map_dtensor, _gather, _check_gather),
)
register(
    _scatter,
    check=_check_scatter,
    decomposition=_decompose_scatter,
    vmap=partial(_vmap_slots, _scatter, writes=True),
    on_dtensor=_scatter_dtensor,
)
register(
    _backward,
    check=_check_backward,
    meta=_backward_meta,
    decomposition=_decompose_backward,
    gradient=_backward_gradient,
    vmap=_vmap_backward,
    on_dtensor=partial(_map_dtensor, _backward, _check_backward),
)
