"""Array writes in stock operators, for `torch.while_loop`, whose body can hold no custom write."""

import torch
from torch import Tensor

_INTEGER_OF_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@torch.library.custom_op("ext::_checked_index", mutates_args=())
def _checked_index(index: Tensor, slots: int, per_row: bool) -> Tensor:
    """Refuses as a write would. Stock operators wrap -1, and their own check can abort."""
    write = torch.ops.ext.array_write_rows if per_row else torch.ops.ext.array_write
    write(index.new_empty((len(index), slots, 0)), index, index.new_empty((len(index), 0)), 1)
    return index.clone()


_checked_index.register_fake(lambda index, slots, per_row: torch.empty_like(index))


def write_with_stock_operators(
    array: Tensor, index: Tensor, value: Tensor, dim: int, *, per_row: bool, drop: bool
) -> None:
    """Needs arguments that the meta kernel accepts, and a `dim` that is not negative."""
    slots = array.shape[dim]
    index = index.reshape(-1).long()
    if not drop:
        index = _checked_index(index, slots, per_row)
    if slots == 0:
        return
    array, value = _as_integers(array), _as_integers(value)
    safe_index = index.clamp(0, slots - 1) if drop else index
    chosen: list[Tensor | None] = [*[None] * dim, safe_index.to(array.device)]
    if per_row:
        chosen[0] = torch.arange(array.shape[0], device=array.device)
    else:
        value = value.unsqueeze(dim)
    if drop:
        exists = (index == safe_index).to(array.device).view(-1, *[1] * (value.dim() - 1))
        value = torch.where(exists, value, torch.ops.aten.index(array, chosen))
    torch.ops.aten.index_put_(array, chosen, value)


def _as_integers(tensor: Tensor) -> Tensor:
    """Compiled code may change the payload of a NaN that it moves as a float."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return tensor.view(_INTEGER_OF_WIDTH[tensor.element_size()])
