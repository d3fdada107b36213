"""What the decompositions share."""

import torch
from torch import Tensor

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


def select_bits(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where`, on integers for floats that would be widened and lose a NaN's payload."""
    if not chosen.is_floating_point() or chosen.element_size() > 2:
        return torch.where(condition, chosen, other)
    bits = torch.int16 if chosen.element_size() == 2 else torch.int8
    views = (tensor.resolve_neg().view(bits) for tensor in (chosen, other))
    return torch.where(condition, *views).view(chosen.dtype)


def dense(tensor: Tensor) -> Tensor:
    """With the strides that a meta kernel gives, also along dims of size 1."""
    return tensor.reshape(-1).contiguous().view(tensor.shape)
