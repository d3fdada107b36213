"""Whether two elements of one tensor share memory, as `csrc/ops/overlap.cpp` finds it."""

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true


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


def overlaps_itself(tensor: Tensor) -> bool:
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
