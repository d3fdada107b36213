"""Whether two elements of one tensor share memory. The search itself is in C++."""

import torch
from torch import Tensor

from torch_ext._core.native import direct
from torch_ext._core.symbols import statically_known_true


def may_overlap_itself(tensor: Tensor) -> bool:
    """Whether the tensor's layout is symbolic and may overlap, so only the kernel can tell."""
    sizes, strides = tensor.shape, tensor.stride()
    reaches = [*(size * stride for size, stride in zip(sizes[1:], strides[1:], strict=True)), 1]
    return _has_symbolic_layout(tensor) and not all(
        statically_known_true(stride >= reach)
        for stride, reach in zip(strides, reaches, strict=True)
    )


def _has_symbolic_layout(tensor: Tensor) -> bool:
    return any(isinstance(number, torch.SymInt) for number in (*tensor.shape, *tensor.stride()))


def overlap_error(tensor: Tensor) -> str | None:
    """Returns the end of the error if the tensor overlaps itself, and otherwise None.

    A symbolic layout is left for the kernel to check, so that tracing adds no guard.
    """
    if _has_symbolic_layout(tensor):
        return None
    return direct.overlap_error(tensor.shape, tensor.stride())
