"""Operators that no call is traced into, and that programs saved by a release still name."""

import torch
from torch import Tensor

from torch_ext.ops.array import refuse_bad_slots


def _checked_index(index: Tensor, slots: int, per_row: bool) -> Tensor:
    """The index, once a write would accept it."""
    refuse_bad_slots("array_write_rows" if per_row else "array_write", index, slots)
    return index.clone()


# The library has it too, so that such a program can be compiled to run without Python.
if not hasattr(torch.ops.ext, "_checked_index"):
    torch.library.custom_op("ext::_checked_index", _checked_index, mutates_args=())
torch.library.register_fake("ext::_checked_index", lambda index, *_: torch.empty_like(index))
