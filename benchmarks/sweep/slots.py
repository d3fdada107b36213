"""Random cases of the six operators that read and write slots, and of the reads' backwards."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import label, make
from benchmarks.sweep import cases
from benchmarks.sweep.cases import Case, Dice

READS = ("array_read", "array_read_rows", "array_gather")
WRITES = ("array_write", "array_write_rows", "array_scatter")

# An array may be this many times as large as the largest output.
ARRAY_FACTOR = 4


@dataclass(frozen=True)
class SlotCall:
    function: str
    shape: tuple[int, ...]  # of the array
    dim: int
    places: int  # in each row of the index
    per_row: bool
    dtype: torch.dtype
    index_dtype: torch.dtype
    pattern: str
    array_layout: str
    values_layout: str  # of what is written, or of the gradient of what is read
    is_backward: bool

    @property
    def is_one_slot(self) -> bool:
        return self.function not in ("array_gather", "array_scatter")

    def __str__(self) -> str:
        text = f"{self.places}{' a row' * self.per_row} of "
        text += f"{label(self.shape, self.dtype, self.array_layout)} on dim {self.dim}"
        text += f", {self.pattern}" * (self.per_row or self.places > 1)
        text += ", int32 index" * (self.index_dtype == torch.int32)
        return text + f", values {self.values_layout}" * bool(self.values_layout)

    def contest(self) -> h.Contest:
        """The stock recipes get their index ready made, as int64."""
        shape, dim, rows = self.shape, self.dim, self.shape[:1] * self.per_row
        array = make(shape, self.dtype, self.array_layout)
        ids_shape = (*rows, *[self.places] * (not self.is_one_slot)) or (1,)
        ids = cases.make_ids(ids_shape, shape[dim], self.pattern)
        along = [1] * len(shape)
        along[0], along[dim] = math.prod(rows), self.places
        spread = ids.view(along).expand(*shape[:dim], self.places, *shape[dim + 1 :])

        subscript: Any = (*[slice(None)] * dim, ids)
        if self.per_row:
            row_numbers = torch.arange(shape[0]).view(-1, *[1] * (ids.dim() - 1))
            subscript = (row_numbers, *subscript[1:])
        elif self.is_one_slot:
            subscript = (*subscript[:-1], ids[0])
        build = self._reads if self.function in READS else self._writes
        return build(array, ids, spread, subscript)

    def _reads(self, array: Tensor, ids: Tensor, spread: Tensor, subscript: Any) -> h.Contest:
        ours, dim, index = getattr(torch_ext, self.function), self.dim, ids.to(self.index_dtype)
        calls: dict[str, h.Call] = {h.DIRECT: lambda: ours(array, index, dim)}
        if self.is_one_slot:
            calls[h.EAGER] = lambda: array.gather(dim, spread).squeeze(dim)
        else:
            calls[h.EAGER] = lambda: array.gather(dim, spread)
        if self.function == "array_read":
            calls["index_select"] = lambda: array.index_select(dim, ids).squeeze(dim)
            calls["index"] = lambda: array[subscript].clone()
        elif self.per_row and not self.is_one_slot and dim > 1:
            calls["index"] = lambda: array[subscript].movedim(1, dim)
        else:
            calls["index"] = lambda: array[subscript]
        if self.function == "array_gather" and not self.per_row:
            calls["index_select"] = lambda: array.index_select(dim, ids)
        if not self.is_backward:
            return h.Contest(calls)

        # Stock's backwards round after every term, or add in another order, so their bits differ.
        calls, (grad,) = cases.backward_of(calls, [array], self.values_layout)
        terms = grad.reshape(spread.shape).to(torch.promote_types(self.dtype, torch.float))
        calls[cases.REFERENCE] = lambda: (
            terms.new_zeros(self.shape).scatter_add_(dim, spread, terms).to(self.dtype)
        )
        return h.Contest(calls)

    def _writes(self, array: Tensor, ids: Tensor, spread: Tensor, subscript: Any) -> h.Contest:
        ours, dim, index = getattr(torch_ext, self.function), self.dim, ids.to(self.index_dtype)
        shape = spread.select(dim, 0).shape if self.is_one_slot else spread.shape
        values = make(shape, self.dtype, self.values_layout)
        slots = values.unsqueeze(dim) if self.is_one_slot else values
        assigned = values.movedim(dim, 1) if self.per_row and not self.is_one_slot else values
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: ours(array, index, values, dim),
            h.EAGER: lambda: array.scatter_(dim, spread, slots),
            "assignment": lambda: array.__setitem__(subscript, assigned),
        }
        if not self.per_row:
            calls["index_copy_"] = lambda: array.index_copy_(dim, ids, slots)
        return h.Contest(calls, array.zero_, lambda: array)


def draw(dice: Dice) -> Case:
    function = dice.op.split()[0]
    is_many, writes = function in ("array_gather", "array_scatter"), function in WRITES
    per_row = function.endswith("_rows") or (is_many and dice.random() < 0.3)
    dtype, rank = dice.dtype(), dice.randint(1 + per_row, 4)
    dim = dice.randrange(per_row, rank)
    while True:
        if is_many:
            shape = list(dice.shape(dice.elements(dtype), rank))
            places = shape[dim]
            shape[dim] = dice.size(places / (2 if writes else 16), places * 32)
        else:
            shape, places = list(dice.shape(dice.elements(dtype), rank - 1)), 1
            shape.insert(dim, dice.size(2, 512))
        if math.prod(shape) * dtype.itemsize <= ARRAY_FACTOR * dice.most_bytes:
            break
    call = SlotCall(
        function,
        tuple(shape),
        dim,
        places,
        per_row,
        dtype,
        dice.choice(cases.INDEX_DTYPES),
        dice.choice(cases.PATTERNS),
        "" if dice.is_backward else dice.layout(rank, written=writes),
        dice.layout(rank - (not is_many)) if writes or dice.is_backward else "",
        dice.is_backward,
    )
    return dice.case(str(call), call.contest)
