"""Checks that operators share. The errors must equal those of `csrc/ops/support/checks.h`."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.types import IntLikeType

from torch_ext._core.overlap import overlap_error

OutOfRange = Literal["error", "drop"]

# The operators' string options, and the values that each accepts.
CHOICES = {
    "on_overflow": ("error", "drop"),
    "out_of_range": ("error", "drop"),
    "side": ("left", "right"),
    "split": ("ceil", "floor", "balanced"),
}
_FURTHER_CHOICES = {
    ("ext::to_padded", "on_overflow"): ("keep_last",),
    ("torch_ext.Pad", "on_overflow"): ("keep_last",),
}

_INTEGERS = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def holds_numbers(dtype: torch.dtype) -> bool:
    """Whether each element is one integer or one floating-point number."""
    return dtype in _INTEGERS or (dtype.is_floating_point and dtype != torch.float4_e2m1fn_x2)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_dense(op: str, name: str, tensor: Tensor) -> None:
    if tensor is None:  # torch.ops accepts None for a Tensor
        raise RuntimeError(f"{op}: {name} is None; it must be a tensor")
    if tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
        kind = (
            "quantized" if tensor.is_quantized else "nested" if tensor.is_nested else "not strided"
        )
        raise RuntimeError(f"{op}: {name} is {kind}; it must be a dense tensor")


def check_same_device(op: str, name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise RuntimeError(
            f"{op}: {name} is on {tensor.device}; it must be on {other.device}, like {other_name}"
        )


def check_index_tensor(op: str, name: str, index: Tensor, data_name: str, data: Tensor) -> None:
    """A tensor of indices, offsets or lengths must be dense, and on the CPU or with its data."""
    check_dense(op, name, index)
    if index.device.type != "cpu":
        check_same_device(op, name, index, data_name, data)


def check_shape(
    op: str, name: str, tensor: Tensor, shape: Sequence[IntLikeType], wanted: str
) -> None:
    """`wanted` ends the error, with {} in place of `shape`. The sizes may be unbacked symbols."""

    def message() -> str:
        return f"{op}: {name} has shape {list(tensor.shape)}; it must {wanted.format(list(shape))}"

    torch._check(tensor.dim() == len(shape), message)
    for size, expected in zip(tensor.shape, shape, strict=True):
        torch._check(size == expected, message)


def check_writable(op: str, name: str, tensor: Tensor) -> None:
    check_dense(op, name, tensor)
    if error := overlap_error(tensor):
        raise RuntimeError(f"{op}: {name} {error}")


def wrap_dim(op: str, dim: int, rank: int) -> int:
    if rank == 0:
        raise IndexError(f"{op}: dim is {dim}, but a 0-dim tensor has no dims")
    if not -rank <= dim < rank:
        raise IndexError(f"{op}: dim is {dim}, outside [{-rank}, {rank})")
    return dim % rank


def without_dim(shape: Sequence[int], dim: int) -> list[int]:
    return [*shape[:dim], *shape[dim + 1 :]]


def check_size(op: str, name: str, size: IntLikeType | None) -> None:
    if size is not None:
        torch._check(size >= 0, lambda: f"{op}: {name} is {size}; it must not be negative")


def check_choice(op: str, name: str, value: str) -> None:
    if value not in _choices(name, op):
        raise ValueError(f"{op}: {name} is '{value}'; it must be {list_choices(name, op)}")


def _choices(name: str, op: str) -> tuple[str, ...]:
    return CHOICES[name] + _FURTHER_CHOICES.get((op, name), ())


def list_choices(name: str, op: str = "") -> str:
    """The values of a string option, as in `'ceil', 'floor' or 'balanced'`."""
    *others, last = (f"'{choice}'" for choice in _choices(name, op))
    return f"{', '.join(others)} or {last}"
