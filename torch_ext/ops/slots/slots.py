"""What the operators on an array's slots share. `per_row` says that each row has its own index."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from torch_ext._core import checks
from torch_ext._core.rules.primitives import replaceable
from torch_ext._core.symbols import has_static_value

# Checks, worded as in `csrc/ops/support/slots.h`


def wrap_slot_dim(op: str, dim: int, rank: int, *, per_row: bool) -> int:
    slot_dim = checks.wrap_dim(op, dim, rank)
    if per_row and slot_dim == 0:
        raise IndexError(f"{op}: dim is {dim}, which holds the rows; it must be a later dim")
    return slot_dim


def check_index_readable(op: str, index: Tensor, array_name: str, array: Tensor) -> None:
    checks.check_dense(op, "index", index)
    if index.device.type != "cpu":
        checks.check_same_device(op, "index", index, array_name, array)


def check_like_array(op: str, name: str, value: Tensor, array: Tensor) -> None:
    checks.check_dense(op, name, value)
    checks.check_same_device(op, name, value, "array", array)
    if value.dtype != array.dtype:
        raise RuntimeError(
            f"{op}: {name} is {checks.dtype_name(value.dtype)}; "
            f"it must be {checks.dtype_name(array.dtype)}, like array"
        )


# Decompositions

# index_put_ lacks these. No other dtype is written through a view: Inductor would convert the bits
# as if they were values.
_WRITTEN_AS = {
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
    torch.float8_e8m0fnu: torch.int8,
}


def _unless_no_slots(tensor: Tensor, dim: int, count: int) -> Tensor:
    """All of `tensor` along `dim`, or none of it if the array has no slots when the program runs.

    Export takes a dynamic size to be positive, but does not check that. It would fold a condition
    on the size away, and it keeps the bounds of a slice.
    """
    return torch.ops.aten.slice(tensor, dim, 0, tensor.shape[dim] * count)


def _may_lack_slots(array: Tensor, indices: Sequence[Tensor | None]) -> bool:
    """`torch.compile` has a graph of its own for a size of 0."""
    return torch.compiler.is_exporting() and not has_static_value(array.shape[len(indices) - 1])


def _usable(array: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[Tensor | None], int]:
    """The indices, emptied if there are no slots, and the dim of the values that this empties."""
    count, last = array.shape[len(indices) - 1], cast(Tensor, indices[-1])
    usable = [None if x is None else _unless_no_slots(x, -1, count) for x in indices]
    # With an index for the rows, the dims of the indices come first.
    return usable, (len(indices) - 1 if indices[0] is None else 0) + last.dim() - 1


def take(array: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """`array[indices]`, whose last index names the slots. An array without slots gives zeros."""
    if not _may_lack_slots(array, indices):
        return torch.ops.aten.index(array, indices)
    usable, dim = _usable(array, indices)
    found = torch.ops.aten.index(array, usable)
    places = cast(Tensor, indices[-1]).shape[-1]
    extended = torch.cat([found, array.new_zeros(found.shape)], dim)
    return torch.ops.aten.slice(extended, dim, 0, places)


@replaceable
def put(array: Tensor, indices: Sequence[Tensor | None], values: Tensor) -> None:
    """`index_put_`, for every dense dtype. An array without slots is left alone."""
    if _may_lack_slots(array, indices):
        count = array.shape[len(indices) - 1]
        indices, dim = _usable(array, indices)
        values = _unless_no_slots(values, dim, count)
    if stand_in := _WRITTEN_AS.get(array.dtype):
        array, values = array.view(stand_in), values.view(stand_in)
    torch.ops.aten.index_put_(array, indices, values)


# Rules for vmap


def one_example(tensor: Tensor, batch_dim: int | None) -> Tensor:
    """The shape and dtype of one example, for the checks, even if the batch is empty."""
    shape = tensor.shape if batch_dim is None else checks.without_dim(tensor.shape, batch_dim)
    return torch.empty(shape, dtype=tensor.dtype, device="meta")


def by_batched_rows(
    op: Any,
    operands: Sequence[Tensor],
    dim: int,
    options: Any,
    refuse_bad_slots: Callable[[Tensor, int], None],
) -> Tensor | None:
    """One call if the batch and the rows flatten into one dim, and else one for each example.

    `operands` are the arrays, the indices and a write's values, each with the batch first.
    `refuse_bad_slots` takes the indices of all rows, and the number of slots.
    """
    arrays, indices, *values = operands
    batch, rows = indices.shape[:2]
    if batch * rows == 0 or 1 in (batch, rows) or arrays.stride(0) == rows * arrays.stride(1):
        result = op(*(x.flatten(0, 1) for x in operands), dim - 1, **options)
        return None if values else result.unflatten(0, (batch, rows))
    if options.get("out_of_range") != "drop":
        refuse_bad_slots(indices.flatten(0, 1), arrays.shape[dim])
    # An earlier example's write must not change a later one's arguments.
    examples = zip(arrays, *(x.clone() for x in (indices, *values)), strict=True)
    results = [op(*each, dim - 1, **options) for each in examples]
    return None if values else torch.ops.ext.stack(results)


# Rules for DTensor. The array keeps its placements, and the other arguments are moved to suit.


def local_index(index: Tensor, array: Any, placements: Sequence[Any], *, per_row: bool) -> Tensor:
    from torch.distributed.tensor import Replicate

    from torch_ext._core.rules import sharding

    wanted = [each if per_row and each.is_shard(0) else Replicate() for each in placements]
    return sharding.local_part(index, array, wanted)


def check_written_dtensor(op: str, tensor: Tensor, dim: int) -> Any:
    """The array as a DTensor, of which each rank holds every slot."""
    from torch.distributed.tensor import Shard

    from torch_ext._core.rules import sharding

    array = sharding.check_is_distributed(op, "array", tensor)
    if not all(x.is_replicate() or (type(x) is Shard and x.dim != dim) for x in array.placements):
        raise RuntimeError(
            f"{op}: array has placements {array.placements}; it is written, so each must be "
            f"replicated, or sharded on another dim than {dim}"
        )
    return array
