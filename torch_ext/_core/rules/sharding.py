"""Helpers that the DTensor rules share.

A build of torch may lack DTensor, so each rule imports this module and DTensor's only when called.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard


def check_is_distributed(op: str, name: str, tensor: Tensor) -> DTensor:
    if not isinstance(tensor, DTensor):
        raise RuntimeError(f"{op}: {name} is a plain tensor; it must be a DTensor, like the others")
    return tensor


def to_local(tensor: Tensor, like: DTensor, placements: Sequence[Placement]) -> Tensor:
    """Redistributes `tensor` and returns this rank's shard. A plain tensor counts as replicated."""
    if not isinstance(tensor, DTensor):
        if all(each.is_replicate() for each in placements):
            return tensor
        tensor = DTensor.from_local(tensor, like.device_mesh)
    return tensor.redistribute(like.device_mesh, placements).to_local()


def without_sharded_dims(placements: Sequence[Placement], dims: Sequence[int]) -> list[Placement]:
    # A subclass of Shard cannot be rebuilt for another dim, so it is replicated too.
    return [
        each if each.is_partial() or (type(each) is Shard and each.dim not in dims) else Replicate()
        for each in placements
    ]


def without_sharded_dim(
    placements: Sequence[Placement], dim: int
) -> tuple[list[Placement], list[Placement]]:
    """Returns `placements` with `dim` unsharded, and the same for a tensor with `dim` removed."""
    kept = without_sharded_dims(placements, [dim])
    return kept, [Shard(x.dim - (x.dim > dim)) if isinstance(x, Shard) else x for x in kept]


def from_local(
    part: Tensor, like: DTensor, placements: Sequence[Placement], shape: Sequence[int]
) -> DTensor:
    """Wraps this rank's `part` as a contiguous DTensor of `shape`, on the mesh of `like`."""
    strides = torch.empty(shape, device="meta").stride()
    mesh = like.device_mesh
    return DTensor.from_local(part, mesh, placements, shape=torch.Size(shape), stride=strides)
