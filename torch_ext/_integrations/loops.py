"""Array writes inside `torch.while_loop`, whose body can hold no custom write before 2.14."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext._stock import arrays
from torch_ext.ops.array import check_write
from torch_ext.ops.compiler_workarounds import write_in_loops_with


@torch.library.custom_op("ext::_checked_index", mutates_args=())
def _checked_index(index: Tensor, slots: int, per_row: bool) -> Tensor:
    """Refuses as a write would. A compiled assertion could abort the process instead."""
    write = torch.ops.ext.array_write_rows if per_row else torch.ops.ext.array_write
    write(index.new_empty((len(index), slots, 0)), index, index.new_empty((len(index), 0)), 1)
    return index.clone()


_checked_index.register_fake(lambda index, slots, per_row: torch.empty_like(index))


def _write(array: Tensor, index: Tensor, value: Tensor, *args: Any, **options: Any) -> None:
    dim = check_write(array, index, value, *args, **options)
    is_checked = options.get("out_of_range") != "drop"
    if is_checked:
        index = _checked_index(index.reshape(-1), array.shape[dim], options["per_row"])
    arrays.write(array, index, value, dim, **options, is_checked=is_checked)


write_in_loops_with(torch.ops.ext.array_write.default, partial(_write, per_row=False))
write_in_loops_with(torch.ops.ext.array_write_rows.default, partial(_write, per_row=True))
