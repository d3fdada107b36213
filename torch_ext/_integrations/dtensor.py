"""Sharding rules for DTensor. `unbind` needs none: on a subclass it makes stock views."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from torch_ext.ops import checks

_ext = torch.ops.ext

# For one dim of the mesh: the outputs' placements, and the tensor arguments' that give them.
Rule = tuple[list[Placement], list[Placement]]


@register_sharding(_ext.stack.default)
def _stack_rules(tensors: Sequence[Any], dim: int = 0) -> list[Rule]:
    rank, count = tensors[0].ndim, len(tensors)
    dim = checks.wrap_dim("ext::stack", dim, rank + 1)
    rules: list[Rule] = [([Replicate()], [Replicate()] * count)]
    rules += [([Shard(d + (d >= dim))], [Shard(d)] * count) for d in range(rank)]
    if len({spec.tensor_meta.dtype for spec in tensors}) == 1:  # a cast does not commute with a sum
        rules += [([Partial(kind)], [Partial(kind)] * count) for kind in ("sum", "avg")]
    return rules


def _elementwise_rules(ids: Any, outputs: int) -> list[Rule]:
    placements = [Replicate(), *map(Shard, range(ids.ndim))]
    return [([placement] * outputs, [placement]) for placement in placements]


@register_sharding(_ext.shard_index.default)
def _shard_index_rules(input: Any, *args: Any, **kwargs: Any) -> list[Rule]:
    return _elementwise_rules(input, outputs=1)


@register_sharding(_ext.shard_range.default)
def _shard_range_rules(input: Any, *args: Any, **kwargs: Any) -> list[Rule]:
    return _elementwise_rules(input, outputs=2)


@torch.library.register_torch_dispatch(_ext.unbind_copy.default, DTensor)
def _unbind_copy(
    cls: type, func: Any, types: Sequence[type], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[DTensor]:
    """By hand, since a sharding rule has a fixed number of outputs."""
    whole, dim = args[0], args[1] if len(args) > 1 else 0
    dim = checks.wrap_dim("ext::unbind_copy", dim, whole.dim())
    kept, renumbered = without_sharded_dim(whole.placements, dim)
    shape = checks.without_dim(whole.shape, dim)
    parts = func(whole.redistribute(placements=kept).to_local(), dim)
    return [from_slices(part, whole, renumbered, shape) for part in parts]


def without_sharded_dim(
    placements: Sequence[Placement], dim: int
) -> tuple[list[Placement], list[Placement]]:
    """The nearest placements that give a rank every slice along `dim`, and those of a slice."""
    # Other kinds of sharding cannot be renumbered.
    kept = [
        each if each.is_partial() or (type(each) is Shard and each.dim != dim) else Replicate()
        for each in placements
    ]
    return kept, [Shard(x.dim - (x.dim > dim)) if isinstance(x, Shard) else x for x in kept]


def from_slices(
    part: torch.Tensor, whole: DTensor, placements: Sequence[Placement], shape: Sequence[int]
) -> DTensor:
    """The contiguous slice of `whole` of which this rank holds `part`."""
    strides = torch.empty(shape, device="meta").stride()
    mesh = whole.device_mesh
    return DTensor.from_local(part, mesh, placements, shape=torch.Size(shape), stride=strides)
