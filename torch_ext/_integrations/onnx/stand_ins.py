"""Rewrites operators that ONNX lacks, or runs inexactly, in terms of those in `rules.py`.

Such a rewrite is a *stand-in*. It is ordinary PyTorch code, whose calls are recorded in turn.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_ext._core.rules import decomposing
from torch_ext._integrations.onnx.rules import is_same_shape
from torch_ext.ops.slots import slots

aten = torch.ops.aten


def _where(condition: Tensor, chosen: Tensor, other: Tensor) -> Any:
    """Concatenates both inputs, and gathers the chosen elements from the result.

    ONNX Runtime's `Where` lacks most dtypes, and turns -0.0 into 0.
    """
    dtype = torch.result_type(chosen, other)
    if dtype in (torch.int32, torch.int64):
        return NotImplemented
    rank = max(x.dim() for x in (condition, chosen, other))
    condition, chosen, other = (
        x.reshape([1] * (rank - x.dim()) + [*x.shape]) for x in (condition, chosen, other)
    )
    # The condition is constant over the dims from `split` on, so those are gathered as blocks.
    split = next(
        dim
        for dim in range(rank + 1)
        if is_same_shape(condition.shape[dim:], [1] * (rank - dim))
        and is_same_shape(chosen.shape[dim:], other.shape[dim:])
    )
    first, second = (_as_blocks(x.to(dtype), split) for x in (chosen, other))
    positions = torch.where(
        condition.reshape(condition.shape[:split]),
        torch.arange(first.shape[0]).view(chosen.shape[:split]),
        torch.arange(second.shape[0]).view(other.shape[:split]) + first.shape[0],
    )
    found = torch.cat([first, second]).index_select(0, _as_blocks(positions, split))
    return found.view([*positions.shape, *first.shape[1:]])


def _masked_fill(tensor: Tensor, mask: Tensor, fill: Any) -> Tensor:
    return torch.where(mask, torch.scalar_tensor(fill, dtype=tensor.dtype), tensor)


def _pad(tensor: Tensor, amounts: Sequence[Any], fill: Any = 0) -> Tensor:
    """Pads by concatenation, since ONNX Runtime's `Pad` lacks the 16-bit dtypes."""

    def padding(dim: int, size: Any) -> Tensor:
        shape = [*tensor.shape]
        shape[dim] = size
        return torch.full(shape, fill, dtype=tensor.dtype)

    for at, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        dim = -1 - at
        tensor = torch.cat([padding(dim, before), tensor, padding(dim, after)], dim)
    return tensor


def _roll(tensor: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    (shift,), (dim,) = shifts, dims
    size = tensor.shape[dim]
    return tensor.index_select(dim, (torch.arange(size) - shift) % torch.sym_max(size, 1))


# Advanced indexing. The dims up to the last indexed one are flattened into one dim of blocks, so
# that a read is an `index_select` and a write is an `index_copy`.


def _as_blocks(tensor: Tensor, dims: int) -> Tensor:
    return tensor.reshape([math.prod(tensor.shape[:dims]), *tensor.shape[dims:]])


def _block_numbers(tensor: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """Returns the blocks that `tensor[indices]` reads, shaped like that result's leading dims."""
    given = [dim for dim, index in enumerate(indices) if index is not None]
    whole = [dim for dim, index in enumerate(indices) if index is None]
    strides = [math.prod(tensor.shape[dim + 1 : len(indices)]) for dim in range(len(indices))]
    numbers: Any = sum(x * y for x, y in zip(indices, strides, strict=True) if x is not None)
    steps = element_offsets([tensor.shape[dim] for dim in whole], [strides[dim] for dim in whole])
    if len(given) == given[-1] - given[0] + 1:  # adjacent indices are not moved to the front
        return steps.view([*steps.shape] + [1] * numbers.dim()) + numbers
    return numbers.view([*numbers.shape] + [1] * steps.dim()) + steps


def element_offsets(sizes: Sequence[Any], strides: Sequence[Any]) -> Tensor:
    """Returns the offset of each element of a tensor with these sizes and strides."""
    result = torch.zeros((), dtype=torch.int64)
    for size, stride in zip(sizes, strides, strict=True):
        result = result.unsqueeze(-1) + torch.arange(size) * stride
    return result


def _usable_count(tensor: Tensor, indices: Sequence[Tensor | None], count: Any) -> Any:
    """Returns `count`, or 0 if the last indexed dim turns out to be empty at run time.

    `slots.take` and `slots.put` handle that case only under `torch.export`, which has finished by
    the time of translation.
    """
    pairs = zip(tensor.shape, indices, strict=False)
    sizes = [size for size, index in pairs if index is indices[-1]]
    return count if statically_known_true(sizes[0] > 0) else count * torch.sym_min(sizes[0], 1)


def _index(tensor: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    numbers, blocks = _block_numbers(tensor, indices), _as_blocks(tensor, len(indices))
    count = numbers.numel()
    used = _usable_count(tensor, indices, count)
    found = blocks.index_select(0, _first(numbers.reshape(count), used))
    found = _pad(found, [0, 0] * (found.dim() - 1) + [0, count - used])
    return found.view([*numbers.shape, *blocks.shape[1:]])


def _put(tensor: Tensor, indices: Sequence[Tensor | None], values: Tensor) -> None:
    numbers, blocks = _block_numbers(tensor, indices), _as_blocks(tensor, len(indices))
    used = _usable_count(tensor, indices, numbers.numel())
    positions, new = (_first(_as_blocks(x, numbers.dim()), used) for x in (numbers, values))
    tensor.copy_(blocks.index_copy(0, positions, new).view(tensor.shape))


def _first(tensor: Tensor, count: Any) -> Tensor:
    return tensor if is_same_shape(tensor.shape[:1], [count]) else tensor[:count]


# A stand-in may return `NotImplemented`, which leaves the call to the operator's rule.
STAND_INS: dict[Any, Callable[..., Any]] = {
    aten.where.self: _where,
    aten.masked_fill.Scalar: _masked_fill,
    aten.constant_pad_nd.default: _pad,
    aten.roll.default: _roll,
    aten.index.Tensor: _index,
    aten.all.default: lambda x: (~x).sum() == 0,
    aten.any.dim: lambda x, dim: x.sum(dim) > 0,
    aten.__rshift__.Scalar: lambda x, bits: x // 2**bits,
    aten.div.Tensor_mode: lambda a, b, rounding_mode: {"floor": a // b}[rounding_mode],
    aten.unbind.int: lambda x, dim=0: [x.select(dim, at) for at in range(x.shape[dim])],
    decomposing.select_bits: torch.where,
    slots.put: _put,
}
