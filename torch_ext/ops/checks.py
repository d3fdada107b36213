"""Checks that several meta kernels share, worded as in `csrc/ops/checks.h`."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.types import IntLikeType


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_dense(op: str, name: str, tensor: Tensor) -> None:
    if tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
        kind = (
            "quantized" if tensor.is_quantized else "nested" if tensor.is_nested else "not strided"
        )
        raise RuntimeError(f"{op}: {name} is {kind}; it must be a dense tensor")


def check_same_device(op: str, name: str, tensor: Tensor, leader_name: str, leader: Tensor) -> None:
    if tensor.device != leader.device:
        raise RuntimeError(
            f"{op}: {name} is on {tensor.device}; it must be on {leader.device}, like {leader_name}"
        )


def check_shape(
    op: str, name: str, tensor: Tensor, shape: Sequence[IntLikeType], wanted: str
) -> None:
    """`wanted` ends the message, with {} for the shape. Sizes may depend on data."""

    def message() -> str:
        return f"{op}: {name} has shape {list(tensor.shape)}; it must {wanted.format(list(shape))}"

    torch._check(tensor.dim() == len(shape), message)
    for size, expected in zip(tensor.shape, shape, strict=True):
        torch._check(size == expected, message)


def check_writable(op: str, name: str, tensor: Tensor) -> None:
    check_dense(op, name, tensor)
    if _overlaps_itself(tensor):
        raise RuntimeError(
            f"{op}: {name} has shape {list(tensor.shape)} and strides {list(tensor.stride())}; "
            "it is written, so it must not overlap itself"
        )


def wrap_dim(op: str, dim: int, rank: int) -> int:
    if rank == 0:
        raise IndexError(f"{op}: dim is {dim}, but a 0-dim tensor has no dims")
    if not -rank <= dim < rank:
        raise IndexError(f"{op}: dim is {dim}, outside [{-rank}, {rank})")
    return dim % rank


def without_dim(shape: Sequence[int], dim: int) -> list[int]:
    return [*shape[:dim], *shape[dim + 1 :]]


def may_overlap_itself(tensor: Tensor) -> bool:
    """Whether `check_writable` left the question to the kernel."""
    sizes, strides = tensor.shape, tensor.stride()
    reaches = [*(size * stride for size, stride in zip(sizes[1:], strides[1:], strict=True)), 1]
    return _has_symbolic_layout(tensor) and not all(
        statically_known_true(stride >= reach)
        for stride, reach in zip(strides, reaches, strict=True)
    )


def _has_symbolic_layout(tensor: Tensor) -> bool:
    return any(isinstance(number, torch.SymInt) for number in (*tensor.shape, *tensor.stride()))


def _overlaps_itself(tensor: Tensor) -> bool:
    """Exact for known sizes. Symbolic ones are left to the kernel, which costs no guard."""
    if _has_symbolic_layout(tensor) or tensor.numel() == 0:
        return False
    layout = zip(tensor.stride(), tensor.shape, strict=True)
    steps = sorted(((stride, size - 1) for stride, size in layout if size > 1), reverse=True)
    return any(stride == 0 for stride, _ in steps) or _can_cancel(steps, 0, moved=False)


def _can_cancel(steps: list[tuple[int, int]], offset: int, *, moved: bool) -> bool:
    """Whether index changes along `steps`, each a stride and its most, can cancel `offset`."""
    if not steps:
        return moved and offset == 0
    (stride, most), *rest = steps
    reach = sum(stride * most for stride, most in rest)
    lowest = max(-most if moved else 0, -((reach + offset) // stride))
    return any(
        _can_cancel(rest, offset + change * stride, moved=moved or change != 0)
        for change in range(lowest, min(most, (reach - offset) // stride) + 1)
    )
