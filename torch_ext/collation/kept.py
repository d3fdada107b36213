"""Builds a field under `Keep`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from torch_ext.collation import values
from torch_ext.collation.transport.arena import Arena

# A deeper tensor is left to PyTorch's transport, so that a list that contains itself ends the walk.
_MOST_DEPTH = 4


def plan(samples: Sequence[Any], arena: Arena | None) -> Callable[[], Any]:
    """In a worker, tensors move into the batch's segment. PyTorch would make a segment for each."""
    kept = list(samples)
    return (arena and _plan_copies(kept, arena, {}, _MOST_DEPTH)) or (lambda: kept)


def _plan_copies(
    value: Any, arena: Arena, planned: dict[int, Any], depth: int
) -> Callable[[], Any] | None:
    """Returns None if `value` holds no tensor to move."""
    if type(value) is Tensor:
        if id(value) not in planned:
            # A tensor that several samples share stays one tensor.
            planned[id(value)] = _can_move(value) and functools.cache(arena.reserve_copy(value))
        return planned[id(value)] or None
    if depth == 0 or type(value) not in (dict, list, tuple):
        return None
    items = list(value.values()) if type(value) is dict else value
    if not any(type(x) in (Tensor, dict, list, tuple) for x in values.one_of_each_type(items)):
        return None
    builds = [_plan_copies(item, arena, planned, depth - 1) for item in items]
    if not any(builds):
        return None

    def build() -> Any:
        moved = (each() if each else item for each, item in zip(builds, items, strict=True))
        return dict(zip(value, moved, strict=True)) if type(value) is dict else type(value)(moved)

    return build


def _can_move(tensor: Tensor) -> bool:
    if not (values.is_dense(tensor) and tensor.is_cpu) or tensor.requires_grad:
        return False
    # A shared tensor travels without a copy, and an expanded one would grow.
    return not tensor.is_shared() and 0 not in tensor.stride()
