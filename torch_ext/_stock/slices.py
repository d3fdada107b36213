"""`stack` and `unbind` in stock operators."""

import contextlib
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext._stock.common import dense


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = functools.reduce(torch.promote_types, {tensor.dtype: None for tensor in tensors})
    return _stack_as(dtype, tensors, dim)


def stack_into(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
    out.copy_(_stack_as(out.dtype, tensors, dim))


def unbind(self: Tensor, dim: int = 0) -> list[Tensor]:
    return [self.select(dim, index) for index in range(self.shape[dim])]


def unbind_copy(self: Tensor, dim: int = 0) -> list[Tensor]:
    return [view.clone(memory_format=torch.contiguous_format) for view in unbind(self, dim)]


def _stack_as(dtype: torch.dtype, tensors: Sequence[Tensor], dim: int) -> Tensor:
    kind = tensors[0].device.type
    # Autocast would promote halves, or refuse them.
    is_casting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False) if is_casting else contextlib.nullcontext():
        return dense(torch.stack([tensor.to(dtype) for tensor in tensors], dim))
