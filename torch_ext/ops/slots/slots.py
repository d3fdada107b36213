"""Gathers and scatters slots with ATen operators, for the decompositions of this package.

ATen wraps a negative index and fails on one that is too large, whereas our operators can drop both.
So every index is clamped to the nearest slot, and a mask then undoes the effect of those that were
out of range: a read selects zeros, and a write stores what the slot already holds.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from torch_ext._core.rules.decomposing import outside, require, select_bits
from torch_ext._core.rules.primitives import replaceable
from torch_ext._core.symbols import guard_or_false, has_static_value, statically_known_true

# `index_put_` does not support these dtypes, so they are written through a view of another. No
# other dtype is, because Inductor would convert the viewed bits as if they were values.
_WRITTEN_AS = {
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
    torch.float8_e8m0fnu: torch.int8,
}


class ClampedIndex:
    """An index of shape `[n]` or `[rows, n]` into `count` slots along `dim` of `array`."""

    def __init__(self, array: Tensor, index: Tensor, dim: int, count: int) -> None:
        self.dim, self.rank, self.count = dim % array.dim(), array.dim(), count
        self.per_row = index.dim() == 2
        self.has_no_slots = guard_or_false(count == 0)
        self.given = index.to(array.device, torch.int64)
        self.in_range = (self.given >= 0) & (self.given < count)
        self.clamped = self.given.clamp(0, count - 1)

    def require_in_range(self, op: str, shape: Sequence[int]) -> None:
        """The error gives a bad index's position in `shape`, that of the caller's index."""
        given, in_range = (x.reshape(shape) for x in (self.given, self.in_range))
        explain = outside(op, "index", given, self.count)
        require(in_range, f"{op}: index is outside [0, slots)", explain)

    def gather(self, array: Tensor, *, may_drop: bool) -> Tensor:
        shape = with_size(array.shape, self.dim, self.given.shape[-1])
        if self.has_no_slots:
            return array.new_zeros(shape)
        found = self._take(array, self.clamped)
        if not may_drop:
            return found
        return select_bits(self.broadcastable(self.in_range), found, array.new_zeros(shape))

    def scatter(self, array: Tensor, values: Tensor) -> None:
        """`index_put_` leaves the order of writes open, so all writes to a slot get equal values.

        Those are the values of the last index that names the slot. If only clamping led to the
        slot, they are its present contents.
        """
        if self.has_no_slots:
            return
        if statically_known_true(self.given.shape[-1] == 1):  # no slot can be named twice
            targets, is_written = self.clamped, self.in_range
        else:
            targets, writers = self._last_writers()
            values, is_written = self._take(values, writers.clamp(min=0)), writers >= 0
        values = select_bits(self.broadcastable(is_written), values, self._take(array, targets))
        put(array, self._indices(targets), values.movedim(self.dim, 1) if self.per_row else values)

    def broadcastable(self, tensor: Tensor) -> Tensor:
        """Reshapes a tensor of the index's shape, so that it broadcasts against the values."""
        shape = [1] * self.rank
        shape[0], shape[self.dim] = tensor.shape[0] if self.per_row else 1, tensor.shape[-1]
        return tensor.reshape(shape)

    def _take(self, tensor: Tensor, positions: Tensor) -> Tensor:
        found = _take(tensor, self._indices(positions))
        return found.movedim(1, self.dim) if self.per_row else found

    def _last_writers(self) -> tuple[Tensor, Tensor]:
        """Sorts the clamped slots, and gives each the position of its last valid index, or -1."""
        ordered, positions = self.clamped.sort(-1)
        groups = (ordered != ordered.roll(1, -1)).cumsum(-1).clamp(min=1) - 1
        writers = torch.where(self.in_range.gather(-1, positions), positions, -1)
        last = torch.full_like(writers, -1).scatter_reduce(-1, groups, writers, "amax")
        return ordered, last.gather(-1, groups)

    def _indices(self, positions: Tensor) -> list[Tensor | None]:
        indices: list[Tensor | None] = [*[None] * self.dim, positions]
        if self.per_row:
            indices[0] = torch.arange(positions.shape[0], device=positions.device)[:, None]
        return indices


def with_size(shape: Sequence[int], dim: int, size: int) -> list[int]:
    return [*shape[:dim], size, *shape[dim + 1 :]]


def _take(array: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """`array[indices]`, where the last index names the slots. An array with none gives zeros."""
    if not _may_lack_slots(array, indices):
        return torch.ops.aten.index(array, indices)
    usable, dim = _usable_indices(array, indices)
    found = torch.ops.aten.index(array, usable)
    extended = torch.cat([found, array.new_zeros(found.shape)], dim)
    return torch.ops.aten.slice(extended, dim, 0, cast(Tensor, indices[-1]).shape[-1])


@replaceable
def put(array: Tensor, indices: Sequence[Tensor | None], values: Tensor) -> None:
    """`index_put_`, for every dense dtype. An array without slots is left unchanged."""
    if _may_lack_slots(array, indices):
        count = array.shape[len(indices) - 1]
        indices, dim = _usable_indices(array, indices)
        values = _empty_if_no_slots(values, dim, count)
    if dtype := _WRITTEN_AS.get(array.dtype):
        array, values = array.view(dtype), values.view(dtype)
    torch.ops.aten.index_put_(array, indices, values)


def _may_lack_slots(array: Tensor, indices: Sequence[Tensor | None]) -> bool:
    """Only an exported graph can meet a dynamic size of 0. `torch.compile` recompiles for one."""
    return torch.compiler.is_exporting() and not has_static_value(array.shape[len(indices) - 1])


def _usable_indices(
    array: Tensor, indices: Sequence[Tensor | None]
) -> tuple[list[Tensor | None], int]:
    """Empties the indices if there are no slots. Also returns which dim of the values empties."""
    count, last = array.shape[len(indices) - 1], cast(Tensor, indices[-1])
    usable = [None if x is None else _empty_if_no_slots(x, -1, count) for x in indices]
    # If the rows are indexed too, advanced indexing puts the dims of the indices first.
    return usable, (len(indices) - 1 if indices[0] is None else 0) + last.dim() - 1


def _empty_if_no_slots(tensor: Tensor, dim: int, count: int) -> Tensor:
    """Returns all of `tensor`, or an empty slice along `dim` if `count` is 0 at run time.

    Export assumes that a dynamic size is positive, but does not check it. It would therefore remove
    a condition on `count`, whereas it keeps the bounds of a slice.
    """
    return torch.ops.aten.slice(tensor, dim, 0, tensor.shape[dim] * count)
