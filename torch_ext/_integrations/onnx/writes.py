"""A write's variant. ONNX has no views, so the window is copied out, written, and copied back."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_ext._compiler.writes.variants import FunctionalVariant, ViewMetadata
from torch_ext._integrations.onnx.stand_ins import addresses
from torch_ext.ops.slots import slots


def run_variant(
    variant: FunctionalVariant, write: Callable[..., None], *args: Any, **kwargs: Any
) -> Any:
    views, operands = variant.split(args)
    finishers = []
    for position, numbers in views.items():
        base = operands[position]
        operands[position], finish = _open(base, numbers) if numbers else (base, lambda x: x)
        finishers.append(finish)
    write(*operands, **kwargs)
    return variant.results([f(operands[at]) for at, f in zip(views, finishers, strict=True)])


def _open(base: Tensor, numbers: Sequence[Any]) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A copy of the window, and what makes the written base from that copy."""
    offset, base_strides, sizes, strides = ViewMetadata.unpack(numbers, base)
    for size in sizes:
        torch._check(size >= 0)
    if _is_contiguous(base.shape, base_strides):
        memory, places = base.reshape(base.numel()), None
    else:
        extent = 1 + sum(x * y for x, y in zip(base.shape, base_strides, strict=True))
        memory, places = base.new_zeros(extent), addresses(base.shape, base_strides)
        slots.put(memory, [places], base)

    def as_base(written: Tensor) -> Tensor:
        return written.view(base.shape) if places is None else written[places]

    if _is_contiguous(sizes, strides):
        end = offset + math.prod(sizes)
        before, window, after = memory[:offset], memory[offset:end], memory[end:]
        return window.view(sizes).clone(), lambda x: as_base(torch.cat([before, x.view(-1), after]))

    def scatter(written: Tensor) -> Tensor:
        result = memory.clone()
        slots.put(result, [index], written)
        return as_base(result)

    index = addresses(sizes, strides) + offset
    return memory[index].clone(), scatter


def _is_contiguous(sizes: Sequence[Any], strides: Sequence[Any]) -> bool:
    return all(
        statically_known_true((size == 1) | (strides[dim] == math.prod(sizes[dim + 1 :])))
        for dim, size in enumerate(sizes)
    )
