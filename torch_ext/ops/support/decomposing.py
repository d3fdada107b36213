"""What the decompositions share."""

import torch
from torch import Tensor

from torch_ext.ops.support.primitives import replaceable

_INTEGER_OF_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Other devices may lack the assertion, so there the host reads the answer.
_ASSERTING_DEVICES = ("cpu", "cuda", "xpu")


def require(condition: Tensor, message: str) -> None:
    """Stops the program unless `condition` holds everywhere.

    A device may go on for a while, so what follows must be safe either way.
    """
    holds = condition.all()
    if holds.device.type in _ASSERTING_DEVICES or torch.compiler.is_compiling():
        torch._assert_async(holds, message)
    elif not holds:
        raise RuntimeError(message)


@replaceable
def select_bits(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where`, on signed integers where it would lose a NaN's payload or lacks the dtype."""
    is_narrow_float = chosen.is_floating_point() and chosen.element_size() <= 2
    if not is_narrow_float and chosen.dtype not in (torch.uint16, torch.uint32, torch.uint64):
        return torch.where(condition, chosen, other)
    bits = _INTEGER_OF_WIDTH[chosen.element_size()]
    first, second = (tensor.resolve_neg().view(bits) for tensor in (chosen, other))
    return torch.where(condition, first, second).view(chosen.dtype)


def dense(tensor: Tensor) -> Tensor:
    """A contiguous form with the very strides of a new tensor, also along dims of size 1."""
    return tensor.reshape(-1).contiguous().view(tensor.shape)


def read_size(count: Tensor) -> int:
    """Waits for the device, and tells a tracer that the number can be a size."""
    size = count.item()
    torch._check(size >= 0)
    return size  # type: ignore[return-value]
