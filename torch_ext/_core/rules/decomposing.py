"""Helpers that the decompositions share."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_ext._core.rules.primitives import replaceable

_INTEGER_OF_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# The devices that have `_assert_async`. On any other, the host reads the condition.
_ASSERTING_DEVICES = ("cpu", "cuda", "xpu")


def require(
    condition: Tensor, message: str, explain: Callable[..., Exception] | None = None
) -> None:
    """Fails with `message` unless every element of `condition` is true.

    The assertion is asynchronous on a GPU, so the code after it must be safe even if it fails. If
    the failure raises at once, `explain` is called with the index of the first false element, and
    returns the same exception as the C++ kernel.
    """
    holds = condition.all()
    try:
        if holds.device.type in _ASSERTING_DEVICES or torch.compiler.is_compiling():
            torch._assert_async(holds, message)
        elif not holds:
            raise RuntimeError(message)
    except RuntimeError as error:
        if explain is None or type(holds) is not Tensor or message not in str(error):
            raise
        raise explain(*(~condition).nonzero()[0].tolist()) from None


def require_room(op: str, total: Tensor, output_size: int) -> None:
    require(
        total <= output_size,
        f"{op}: the rows need more than output_size",
        lambda: RuntimeError(
            f"{op}: output_size is {output_size}; it must be at least {int(total)}"
        ),
    )


def element_is(op: str, name: str, tensor: Tensor, *at: int) -> str:
    """The start of an error about one element, such as `ext::f: index[1, 0] is 3`."""
    return f"{op}: {name}{list(at) if at else ''} is {number_text(tensor[at])}"


def number_text(element: Tensor) -> str:
    return str(element.item()).removesuffix(".0")


def outside(op: str, name: str, indices: Tensor, count: int) -> Callable[..., IndexError]:
    """Returns an `explain` function for `require`, for an index that is not in `[0, count)`."""
    return lambda *at: IndexError(f"{element_is(op, name, indices, *at)}, outside [0, {count})")


@replaceable
def select_bits(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where`, on integer views where it would lose a NaN's payload or lacks the dtype."""
    is_narrow_float = chosen.is_floating_point() and chosen.element_size() <= 2
    if not is_narrow_float and chosen.dtype not in (torch.uint16, torch.uint32, torch.uint64):
        return torch.where(condition, chosen, other)
    bits = _INTEGER_OF_WIDTH[chosen.element_size()]
    first, second = (tensor.resolve_neg().view(bits) for tensor in (chosen, other))
    return torch.where(condition, first, second).view(chosen.dtype)


def broadcast(*tensors: Tensor) -> list[Tensor]:
    """On torch 2.11, `broadcast_tensors` cannot take a size that depends on data."""
    shape = torch.broadcast_shapes(*(x.shape for x in tensors))
    return [x.expand(shape) for x in tensors]


def dense(tensor: Tensor) -> Tensor:
    """Like `contiguous()`, but even dims of size 1 get the strides of a new tensor."""
    return tensor.reshape(-1).contiguous().view(tensor.shape)


def read_size(count: Tensor) -> int:
    """Reads a count, which synchronizes, and tells a tracer that the result is a valid size."""
    size = count.item()
    torch._check(size >= 0)
    return size  # type: ignore[return-value]


def offsets_reached(offsets: Tensor, size: int) -> Tensor:
    """For each position below `size`, counts the int64 offsets at or before it, in linear time."""
    starting = offsets.new_zeros(size + 1)
    return starting.scatter_add(0, offsets.clamp(0, size), torch.ones_like(offsets))[:-1].cumsum(0)
