"""The gradients of `to_padded` and `to_packed`, for use without the native library.

They mirror `csrc/autograd/padding.cpp`. Padding and packing are each other's gradient, except with
`"keep_last"` or a mask. There the call is run on the positions of its input's items, which tells
where each item of the result came from.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from torch_ext._core.registry import Linear


def of_to_padded(results: Any, values: Tensor, offsets: Tensor, *_: Any, **options: Any) -> Linear:
    length, side = results[0].shape[1], options.get("side", "right")
    if options.get("on_overflow") == "keep_last":
        return _by_positions(partial(_pad, length, side, "keep_last"), values.shape[:1], offsets)
    pad = partial(_pad, length, side, "drop", offsets=offsets)
    return Linear(offsets, pad, partial(_pack, values.shape[0], side))


def of_from_padded(_: Any, padded: Tensor, offsets: Tensor, size: int, side: str) -> Linear:
    pack = partial(_pack, size, side, offsets=offsets)
    return Linear(offsets, pack, partial(_pad, padded.shape[1], side, "drop"))


def of_to_packed(
    results: Any, padded: Tensor, lengths: Tensor, *, side: str = "right", **_: Any
) -> Linear:
    values, offsets = results
    if lengths.dtype == torch.bool:
        return _by_positions(partial(_pack_by_mask, values.shape[0]), lengths.shape, lengths)
    return of_from_padded(values, padded, offsets, values.shape[0], side)


def _pad(length: int, side: str, on_overflow: str, values: Tensor, offsets: Tensor) -> Tensor:
    options = {"length": length, "side": side, "on_overflow": on_overflow}
    return torch.ops.ext.to_padded(values, offsets, **options)[0]


def _pack(size: int, side: str, padded: Tensor, offsets: Tensor) -> Tensor:
    return torch.ops.ext._from_padded(padded, offsets, size, side)


def _pack_by_mask(size: int, padded: Tensor, mask: Tensor) -> Tensor:
    return torch.ops.ext.to_packed(padded, mask, output_size=size)[0]


def _by_positions(
    move: Callable[[Tensor, Tensor], Tensor], sizes: Sequence[int], rows: Tensor
) -> Linear:
    """`move(data, rows)` copies each item at most once. `sizes` are the dims that count items."""
    count = prod(sizes)

    def vjp(grad: Tensor, saved: Tensor) -> Tensor:
        # Positions count from 1, so that a fill of 0 stands for none.
        sources = move(torch.arange(1, count + 1, device=grad.device).view(sizes), saved) - 1
        found = torch.ops.ext._array_gather_backward(grad, sources, count, 0, True)
        return found.view([*sizes, *grad.shape[sources.dim() :]])

    return Linear(rows, lambda tangent: move(tangent, rows), vjp)
