"""Runs the functional variant of an in-place operator without views, which ONNX lacks.

The viewed elements are copied out of the base, mutated, and copied back into a new base.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_ext._compiler.writes.variants import FunctionalVariant, ViewMetadata
from torch_ext._integrations.onnx.stand_ins import element_offsets
from torch_ext.ops.slots import slots


def run_variant(
    variant: FunctionalVariant, write: Callable[..., None], *args: Any, **kwargs: Any
) -> Any:
    views, operands = variant.split(args)
    write_backs = []
    for position, numbers in views.items():
        base = operands[position]
        operands[position], write_back = (
            _copy_view(base, numbers) if numbers else (base, lambda x: x)
        )
        write_backs.append(write_back)
    write(*operands, **kwargs)
    return variant.results([f(operands[at]) for at, f in zip(views, write_backs, strict=True)])


def _copy_view(base: Tensor, numbers: Sequence[Any]) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Returns a copy of a view, and a function that builds the new base from the mutated copy.

    `numbers` is the view's packed `ViewMetadata`.
    """
    offset, base_strides, sizes, strides = ViewMetadata.unpack(numbers, base)
    for size in sizes:
        torch._check(size >= 0)
    if _is_contiguous(base.shape, base_strides):
        memory, offsets = base.reshape(base.numel()), None
    else:
        extent = 1 + sum(x * y for x, y in zip(base.shape, base_strides, strict=True))
        memory, offsets = base.new_zeros(extent), element_offsets(base.shape, base_strides)
        slots.put(memory, [offsets], base)

    def as_base(written: Tensor) -> Tensor:
        return written.view(base.shape) if offsets is None else written[offsets]

    if _is_contiguous(sizes, strides):
        end = offset + math.prod(sizes)
        before, viewed, after = memory[:offset], memory[offset:end], memory[end:]
        return viewed.view(sizes).clone(), lambda x: as_base(torch.cat([before, x.view(-1), after]))

    def scatter(written: Tensor) -> Tensor:
        result = memory.clone()
        slots.put(result, [index], written)
        return as_base(result)

    index = element_offsets(sizes, strides) + offset
    return memory[index].clone(), scatter


def _is_contiguous(sizes: Sequence[Any], strides: Sequence[Any]) -> bool:
    return all(
        statically_known_true((size == 1) | (strides[dim] == math.prod(sizes[dim + 1 :])))
        for dim, size in enumerate(sizes)
    )
