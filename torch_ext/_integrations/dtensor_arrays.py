"""The array operators and `stack`'s `out` on DTensors. A written argument keeps its placements."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from torch_ext._integrations.dtensor import from_slices, without_sharded_dim
from torch_ext.ops import checks
from torch_ext.ops.array import check_read, check_write
from torch_ext.ops.stack import check_out

_ext = torch.ops.ext


def _local(tensor: Tensor, like: DTensor, placements: Sequence[Placement]) -> Tensor:
    """This rank's part of `tensor` under `placements`. A plain tensor counts as replicated."""
    if not isinstance(tensor, DTensor):
        if all(each.is_replicate() for each in placements):
            return tensor
        tensor = DTensor.from_local(tensor, like.device_mesh)
    return tensor.redistribute(like.device_mesh, placements).to_local()


def _local_index(index: Tensor, array: DTensor, kept: Sequence[Placement], per_row: bool) -> Tensor:
    return _local(index, array, [x if per_row and x.is_shard(0) else Replicate() for x in kept])


def _check_is_distributed(op: str, name: str, tensor: Tensor) -> DTensor:
    if not isinstance(tensor, DTensor):
        raise RuntimeError(f"{op}: {name} is a plain tensor; it must be a DTensor, like the others")
    return tensor


def _write(
    cls: type, func: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    op, per_row = func.name(), func is _ext.array_write_rows.default
    dim = check_write(*args, **kwargs, per_row=per_row)
    array, index, value = _check_is_distributed(op, "array", args[0]), args[1], args[2]
    placements = array.placements
    if not all(x.is_replicate() or (type(x) is Shard and x.dim != dim) for x in placements):
        raise RuntimeError(
            f"{op}: array has placements {placements}; it is written, so each must be replicated, "
            f"or sharded on another dim than {dim}"
        )
    part = _local(value, array, without_sharded_dim(placements, dim)[1])
    func(array.to_local(), _local_index(index, array, placements, per_row), part, dim, **kwargs)


def _read(
    cls: type, func: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> DTensor:
    per_row = func is _ext.array_read_rows.default
    dim = check_read(*args, **kwargs, per_row=per_row)
    array = _check_is_distributed(func.name(), "array", args[0])
    kept, renumbered = without_sharded_dim(array.placements, dim)
    part = func(
        _local(array, array, kept), _local_index(args[1], array, kept, per_row), dim, **kwargs
    )
    return from_slices(part, array, renumbered, checks.without_dim(array.shape, dim))


def _stack_into(cls: type, func: Any, types: Any, args: Sequence[Any], kwargs: Any) -> None:
    tensors, dim, out = args
    check_out(tensors, dim, _check_is_distributed("ext::stack", "out", out))
    out.copy_(_ext.stack([tensor.to(out.dtype) for tensor in tensors], dim))


def _stack_out(cls: type, func: Any, types: Any, args: Sequence[Any], kwargs: Any) -> DTensor:
    _stack_into(cls, func, types, (args[0], args[1] if len(args) > 1 else 0, kwargs["out"]), {})
    return kwargs["out"]


for _op, _rule in {
    _ext.array_write.default: _write,
    _ext.array_write_rows.default: _write,
    _ext.array_read.default: _read,
    _ext.array_read_rows.default: _read,
    _ext._stack_into.default: _stack_into,
    _ext.stack.out: _stack_out,
}.items():
    torch.library.register_torch_dispatch(_op, DTensor, _rule)
