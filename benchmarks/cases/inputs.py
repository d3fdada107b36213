"""Random tensors in named layouts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.ops.checks import dtype_name

# Inductor takes minutes over a graph with more operands, so it is no peer past this.
MOST_COMPILED_OPERANDS = {"cpu": 256, "cuda": 8}


def make(shape: Sequence[int], dtype: torch.dtype, layout: str = "") -> Tensor:
    def dense(*sizes: int) -> Tensor:
        return torch.randint(0, 100, sizes, dtype=dtype)

    if layout == "transposed":
        return dense(*shape[:-2], shape[-1], shape[-2]).mT
    if layout == "every other":
        return dense(*shape[:-1], 2 * shape[-1])[..., ::2]
    if layout == "cropped":
        return dense(*shape[:-1], shape[-1] + 16)[..., 8:-8]
    if layout == "channels-last":
        return dense(*shape[:-3], *shape[-2:], shape[-3]).movedim(-1, -3)
    if layout == "expanded":
        return dense(*shape[:-1], 1).expand(*shape)
    assert not layout, f"unknown layout {layout!r}"
    return dense(*shape)


def label(shape: Sequence[int], dtype: torch.dtype, layout: str = "") -> str:
    sizes = f"({','.join(map(str, shape))})"
    return " ".join(filter(None, [sizes, dtype_name(dtype) * (dtype != torch.float32), layout]))
