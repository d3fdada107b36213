"""Array writes in stock operators, for `torch.while_loop`, whose body can hold no custom write."""

import torch
from torch import Tensor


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
    if drop:
        # A dropped write puts back what a slot holds. Compiled `where` would change NaN payloads.
        read = torch.ops.ext.array_read_rows if per_row else torch.ops.ext.array_read
        asked, index = index, index.clamp(0, slots - 1)
        choices = torch.ops.ext.stack([read(array, index, dim), value], int(per_row))
        value = read(choices, (index == asked).long())
    # Not through a view of another dtype: Inductor would convert the bits as if they were values.
    chosen: list[Tensor | None] = [*[None] * dim, index.to(array.device)]
    if per_row:
        chosen[0] = torch.arange(array.shape[0], device=array.device)
    torch.ops.aten.index_put_(array, chosen, value if per_row else value.unsqueeze(dim))
