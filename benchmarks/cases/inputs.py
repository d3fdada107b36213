"""Random tensors in named layouts."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext._core.checks import dtype_name

# Inductor takes minutes to compile a graph with more operands, so such a case has no compiled peer.
MOST_COMPILED_OPERANDS = {"cpu": 256, "cuda": 8}

# A large input repeats this many random values, which is faster than drawing them all. The number
# is prime, so that the repeats do not line up with the rows of any shape.
PERIOD = 65_521


def make(shape: Sequence[int], dtype: torch.dtype, layout: str = "") -> Tensor:
    def dense(*sizes: int) -> Tensor:
        tensor = torch.empty(sizes, dtype=dtype)
        periods, rest = divmod(math.prod(sizes), PERIOD)
        values = torch.randint(0, 100, (PERIOD if periods else rest,)).to(dtype)
        tensor.view(-1)[:rest] = values[:rest]
        if periods:
            tensor.view(-1)[rest:].view(periods, PERIOD)[:] = values
        return tensor

    if layout == "transposed":
        return dense(*shape[:-2], shape[-1], shape[-2]).mT
    if layout == "every other":
        return dense(*shape[:-1], 2 * shape[-1])[..., ::2]
    if layout == "cropped":
        margin = min(8, shape[-1])
        return dense(*shape[:-1], shape[-1] + 2 * margin)[..., margin:-margin]
    if layout == "channels-last":
        return dense(*shape[:-3], *shape[-2:], shape[-3]).movedim(-1, -3)
    if layout == "expanded":
        return dense(*shape[:-1], 1).expand(*shape)
    if layout == "repeated":
        return dense(1, *shape[1:]).expand(*shape)
    assert not layout, f"unknown layout {layout!r}"
    return dense(*shape)


def label(shape: Sequence[int], dtype: torch.dtype, layout: str = "") -> str:
    sizes = f"({','.join(map(str, shape))})"
    return " ".join(filter(None, [sizes, dtype_name(dtype) * (dtype != torch.float32), layout]))
