"""Rules for `torch.vmap`. Each moves the batch to the front, and makes one call where it can."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.ops import checks
from torch_ext.ops.array import check_read, check_write
from torch_ext.ops.checked_index import refuse_bad_slots

_ext = torch.ops.ext


def _batch_first(info: Any, tensor: Tensor, batch_dim: int | None) -> Tensor:
    if batch_dim is None:
        return tensor.expand(info.batch_size, *tensor.shape)
    return tensor.movedim(batch_dim, 0)


def _stack(info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int = 0) -> tuple[Tensor, int]:
    parts = [_batch_first(info, *each) for each in zip(tensors, in_dims[0], strict=True)]
    return _ext.stack(parts, 1 + checks.wrap_dim("ext::stack", dim, parts[0].dim())), 0


def _unbind(op: Any, info: Any, in_dims: Any, self: Tensor, dim: int = 0) -> tuple[Any, int]:
    whole = self.movedim(in_dims[0], 0)
    return op(whole, 1 + checks.wrap_dim(op.name(), dim, whole.dim() - 1)), 0


def _shard(op: Any, info: Any, in_dims: Any, *args: Any, **kwargs: Any) -> tuple[Any, int]:
    return op(*args, **kwargs), in_dims[0]


def _written(op: str, name: str, tensor: Tensor, batch_dim: int | None) -> Tensor:
    if batch_dim is None:
        raise RuntimeError(
            f"{op}: {name} is not batched, but another argument is; it is written, so under vmap "
            "it must be batched too"
        )
    return tensor.movedim(batch_dim, 0)


def _stack_into(
    info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int, out: Tensor
) -> tuple[None, None]:
    whole = _written("ext::stack", "out", out, in_dims[2])
    parts = [_batch_first(info, *each) for each in zip(tensors, in_dims[0], strict=True)]
    _ext._stack_into(parts, 1 + checks.wrap_dim("ext::stack", dim, parts[0].dim()), whole)
    return None, None


def _array(op: Any, info: Any, in_dims: Any, *args: Any, **options: Any) -> tuple[Any, int | None]:
    """Serves all four array operators. `values` holds a write's value, and nothing for a read."""
    name = op._opname
    writes, per_row = "write" in name, name.endswith("_rows")
    (array, index, *values), dims = args[: 2 + writes], args[2 + writes :]
    examples = [_example(x, d) for x, d in zip((array, index, *values), in_dims, strict=False)]
    check: Any = check_write if writes else check_read
    dim = 1 + check(*examples, *dims, **options, per_row=per_row)
    if writes:
        arrays = _written(op.name(), "array", array, in_dims[0])
    else:
        arrays = _batch_first(info, array, in_dims[0])
    values = [_batch_first(info, value, in_dims[2]) for value in values]

    if in_dims[1] is None:
        # One index serves the batch, which then goes behind the rows.
        arrays, *values = (x.movedim(0, int(per_row)) for x in (arrays, *values))
        return op(arrays, index, *values, dim, **options), None if writes else int(per_row)
    indices = index.movedim(in_dims[1], 0)
    by_rows = _ext.array_write_rows if writes else _ext.array_read_rows
    if per_row:
        result = _by_batched_rows(by_rows.default, arrays, indices, values, dim, options)
    else:
        result = by_rows(arrays, indices.reshape(info.batch_size), *values, dim, **options)
    return result, None if writes else 0


def _example(tensor: Tensor, batch_dim: int | None) -> Tensor:
    """What the checks need of one example. There may be none."""
    shape = tensor.shape if batch_dim is None else checks.without_dim(tensor.shape, batch_dim)
    return torch.empty(shape, dtype=tensor.dtype, device="meta")


def _by_batched_rows(
    op: Any, arrays: Tensor, indices: Tensor, values: Sequence[Tensor], dim: int, options: Any
) -> Tensor | None:
    """One call if the batch and the rows flatten into one dim, and else one for each example."""
    batch, rows = indices.shape
    if batch * rows == 0 or 1 in (batch, rows) or arrays.stride(0) == rows * arrays.stride(1):
        result = op(*(x.flatten(0, 1) for x in (arrays, indices, *values)), dim - 1, **options)
        return None if values else result.unflatten(0, (batch, rows))
    if options.get("out_of_range") != "drop":
        refuse_bad_slots(op._opname, indices.flatten(), arrays.shape[dim])
    # An earlier example's write must not change a later one's arguments.
    operands = zip(arrays, *(x.clone() for x in (indices, *values)), strict=True)
    results = [op(*each, dim - 1, **options) for each in operands]
    return None if values else _ext.stack(results)


torch.library.register_vmap(_ext.stack.default, _stack)
torch.library.register_vmap(_ext._stack_into.default, _stack_into)
for _op in (_ext.unbind.default, _ext.unbind_copy.default):
    torch.library.register_vmap(_op, partial(_unbind, _op))
for _op in (_ext.shard_index.default, _ext.shard_range.default):
    torch.library.register_vmap(_op, partial(_shard, _op))
for _packet in (_ext.array_read, _ext.array_read_rows, _ext.array_write, _ext.array_write_rows):
    torch.library.register_vmap(_packet.default, partial(_array, _packet.default))
