"""Operators that no traced call produces, but that programs saved by 0.1.0 still name."""

import torch
from torch import Tensor


def _checked_index(index: Tensor, slots: int, per_row: bool) -> Tensor:
    """Returns a copy of `index`, or raises what a write raises if it is out of range.

    Each index is written into its own slot of a row of zeros, and the sum reads it back. So the
    result depends on the write, and no compiler can drop the check or move it later.
    """
    flat = index.reshape(-1)
    rows = flat.new_zeros(flat.shape[0], slots)
    write = torch.ops.ext.array_write_rows if per_row else torch.ops.ext.array_write
    write(rows, flat if per_row else index, flat, 1)
    return rows.sum(1, dtype=index.dtype).view(index.shape)


# A composite is traced away, so a package that is compiled from such a program needs no Python.
_library = torch.library.Library("ext", "FRAGMENT")
_library.define(
    "_checked_index(Tensor index, SymInt slots, bool per_row) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.impl("_checked_index", _checked_index, "CompositeImplicitAutograd")
