"""Rules for `torch.vmap`. Each moves the batch to dim 0 and makes one call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.ops import checks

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


def _array_read(
    info: Any, in_dims: Any, array: Tensor, index: Tensor, dim: int = 0, **options: Any
) -> tuple[Tensor, int]:
    arrays = _batch_first(info, array, in_dims[0])
    dim = 1 + checks.wrap_dim("ext::array_read", dim, arrays.dim() - 1)
    if in_dims[1] is None:
        return _ext.array_read(arrays, index, dim, **options), 0
    indices = index.movedim(in_dims[1], 0)
    if indices.shape[1:].numel() != 1:
        raise RuntimeError(
            f"ext::array_read: index has shape {list(indices.shape[1:])}; it must hold one element"
        )
    return _ext.array_read_rows(arrays, indices.reshape(info.batch_size), dim, **options), 0


torch.library.register_vmap(_ext.stack.default, _stack)
torch.library.register_vmap(_ext.array_read.default, _array_read)
for _op in (_ext.unbind.default, _ext.unbind_copy.default):
    torch.library.register_vmap(_op, partial(_unbind, _op))
for _op in (_ext.shard_index.default, _ext.shard_range.default):
    torch.library.register_vmap(_op, partial(_shard, _op))
