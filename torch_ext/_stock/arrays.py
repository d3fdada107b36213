"""The array operators in stock operators."""

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from torch_ext._stock.common import dense, require, select_bits
from torch_ext.ops.checks import without_dim

# index_put_ lacks these. No other dtype is written through a view: Inductor would convert the bits
# as if they were values.
_WRITTEN_AS = {
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
    torch.float8_e8m0fnu: torch.int8,
}


class _Slots:
    """The slots that `index` names, clamped so that no stock operator wraps or overruns."""

    def __init__(self, array: Tensor, index: Tensor, dim: int | None, *, per_row: bool) -> None:
        self.dim = (int(per_row) if dim is None else dim) % array.dim()
        self.per_row = per_row
        count = array.shape[self.dim]
        self.are_none = guard_or_false(count == 0)
        asked = index.reshape(-1).to(array.device, torch.int64)
        self.exist = (asked >= 0) & (asked < count)
        self.indices: list[Tensor | None] = [*[None] * self.dim, asked.clamp(0, count - 1)]
        if per_row:
            self.indices[0] = torch.arange(array.shape[0], device=array.device)

    def check(self, op: str) -> None:
        require(self.exist, f"{op}{'_rows' * self.per_row}: index is outside [0, slots)")

    def gather(self, array: Tensor) -> Tensor:
        found = torch.ops.aten.index(array, self.indices)
        return found if self.per_row else found.squeeze(self.dim)

    def choose(self, if_exists: Tensor, otherwise: Tensor) -> Tensor:
        shape = [-1] + [1] * (if_exists.dim() - 1) if self.per_row else []
        return select_bits(self.exist.view(shape), if_exists, otherwise)


def read(
    array: Tensor,
    index: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> Tensor:
    slots = _Slots(array, index, dim, per_row=per_row)
    if out_of_range == "error":
        slots.check("ext::array_read")
    shape = without_dim(array.shape, slots.dim)
    if slots.are_none:
        return array.new_zeros(shape)
    found = slots.gather(array)
    return dense(slots.choose(found, array.new_zeros(shape)) if out_of_range == "drop" else found)


def write(
    array: Tensor,
    index: Tensor,
    value: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> None:
    slots = _Slots(array, index, dim, per_row=per_row)
    if out_of_range == "error":
        slots.check("ext::array_write")
    if slots.are_none:
        return
    # A write that has no slot puts back what the nearest one holds.
    value = slots.choose(value, slots.gather(array))
    if stand_in := _WRITTEN_AS.get(array.dtype):
        array, value = array.view(stand_in), value.view(stand_in)
    torch.ops.aten.index_put_(
        array, slots.indices, value if per_row else value.unsqueeze(slots.dim)
    )


def record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    end = index.reshape(()).to(length.device, torch.int64) + 1  # the index may be in the slot
    write(array, index, value, per_row=False)
    length.copy_(torch.maximum(length, end))
