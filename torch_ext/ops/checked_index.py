"""`_checked_index`: an index, once a write would accept it. Saved programs with a loop name it."""

import torch
from torch import Tensor


@torch.library.custom_op("ext::_checked_index", mutates_args=())
def _checked_index(index: Tensor, slots: int, per_row: bool) -> Tensor:
    refuse_bad_slots("array_write_rows" if per_row else "array_write", index, slots)
    return index.clone()


_checked_index.register_fake(lambda index, slots, per_row: torch.empty_like(index))


def refuse_bad_slots(name: str, index: Tensor, slots: int) -> None:
    """Has the array operator `name` check a 1-D index, on an array that holds no data."""
    array = index.new_empty((len(index), slots, 0))
    value = [index.new_empty((len(index), 0))] if "write" in name else []
    getattr(torch.ops.ext, name)(array, index, *value, 1)
