"""`cat` and its `out=` variant."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import checks
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules import fusing
from torch_ext._core.rules.batching import batch_first
from torch_ext._core.symbols import guard_or_false
from torch_ext.ops.joining import joining, out_variant

_OP = "ext::cat"


def cat(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int | None = None
) -> Tensor:
    """Joins tensors along an existing dim, with `torch.cat`'s values, promotion and strides.

    Types with a `__torch_function__` of their own, such as TensorDict, are handed to `torch.cat`.

    Args:
        tensors: One or more dense tensors on one device, with any strides, whose shapes differ
            only along `dim`. A tensor of shape `(0,)` affects only the result's dtype.
        dim: The dim to join along.
        out: Receives the result and is returned. It may be strided and may overlap an input.
            It is resized only if it is empty, and is not differentiable.
        axis: Another name for `dim`.

    Returns:
        `out`, or else a new tensor: channels-last if every input is, and otherwise contiguous.

    Raises:
        IndexError: The inputs have no such `dim`.
        RuntimeError: There are no tensors, one has no dims, they differ in device or along another
            dim, or `out` does not suit the result.

    Example:
        >>> torch_ext.cat([torch.tensor([[1, 2], [3, 4]]), torch.tensor([[5], [6]])], dim=1)
        tensor([[1, 2, 5],
                [3, 4, 6]])
    """
    if axis is None and not is_dynamo_compiling():
        result = direct.cat(tensors, dim) if out is None else direct.cat_out(tensors, dim, out)
        if result is not NotImplemented:
            return result
    return joining.call("cat", tensors, dim, out, axis)


# Checks and the meta kernel


def _is_legacy_empty(shape: Sequence[int]) -> bool:
    """For legacy reasons, `torch.cat` skips a tensor of shape `(0,)` whatever the others' shape."""
    return len(shape) == 1 and guard_or_false(shape[0] == 0)


def _check_like_reference(
    tensors: Sequence[Tensor], position: int, reference: int, dim: int
) -> None:
    shape, wanted = tensors[position].shape, tensors[reference].shape

    def message() -> str:
        return (
            f"{_OP}: tensors[{position}] has shape {list(shape)}; apart from dim {dim} it must "
            f"have shape {list(wanted)}, like tensors[{reference}]"
        )

    torch._check(len(shape) == len(wanted), message)
    for other in range(len(shape)):
        if other != dim:
            torch._check(shape[other] == wanted[other], message)


def _check_inputs(tensors: Sequence[Tensor], dim: int = 0) -> tuple[list[int], torch.dtype]:
    """Validates the inputs, and returns the result's shape and dtype."""
    joining.check_first_input(_OP, tensors)
    reference, lengths = None, []  # the reference is the first input that is not skipped
    for position, tensor in enumerate(tensors):
        joining.check_later_input(_OP, tensors, position)
        if _is_legacy_empty(tensor.shape):
            continue
        if tensor.dim() == 0:
            raise RuntimeError(f"{_OP}: tensors[{position}] has no dims; it must have at least one")
        if reference is None:
            reference, dim = position, checks.wrap_dim(_OP, dim, tensor.dim())
        _check_like_reference(tensors, position, reference, dim)
        lengths.append(tensor.shape[dim])
    dtype = joining.promote_inputs(_OP, tensors)
    if reference is None:
        return [0], dtype
    shape = list(tensors[reference].shape)
    shape[dim] = torch.sym_sum(lengths)
    if isinstance(shape[dim], int) and shape[dim] >= 2**63:
        raise RuntimeError(
            f"{_OP}: cannot join inputs whose sizes along dim {dim} add up to 2^63 or more"
        )
    return shape, dtype


def _cat_meta(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape, dtype = _check_inputs(tensors, dim)
    memory_format = joining.common_memory_format(tensors)
    return torch.empty(shape, dtype=dtype, device=tensors[0].device, memory_format=memory_format)


# Decompositions


def _cat_as(tensors: Sequence[Tensor], dim: int, dtype: torch.dtype) -> Tensor:
    parts = [tensor for tensor in tensors if not _is_legacy_empty(tensor.shape)]
    if not parts:
        return joining.join_as(dtype, torch.cat, tensors, 0)
    no_data = list(parts[0].shape)
    no_data[dim] = 0
    # An empty input that requires grad must stay in the autograd graph.
    parts += [x.view(no_data) for x in tensors if x.requires_grad and _is_legacy_empty(x.shape)]
    return joining.join_as(dtype, torch.cat, parts, dim)


def _decompose_cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    joined = _cat_as(tensors, dim, joining.common_dtype(tensors))
    return joining.in_format(joined, joining.common_memory_format(tensors))


# Rules for vmap and DTensor


def _batched_inputs(
    info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int
) -> tuple[list[Tensor], int]:
    parts = [batch_first(info, *each) for each in zip(tensors, in_dims[0], strict=True)]
    reference = next((part for part in parts if not _is_legacy_empty(part.shape[1:])), None)
    if reference is None:
        return parts, 1
    parts = [part.flatten() if _is_legacy_empty(part.shape[1:]) else part for part in parts]
    return parts, 1 + checks.wrap_dim(_OP, dim, reference.dim() - 1)


def _vmap_cat(info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    return torch.ops.ext.cat(*_batched_inputs(info, in_dims, tensors, dim)), 0


def _cat_sharding(tensors: Sequence[Any], dim: int = 0) -> list[Any]:
    """Lists, for one mesh dim, each placement of the result with the inputs' that produce it."""
    from torch.distributed.tensor import Replicate, Shard

    rank = max(spec.ndim for spec in tensors)
    return joining.unsharded_rules(tensors) + [
        ([Shard(d)], [Shard(d) if spec.ndim == rank else Replicate() for spec in tensors])
        for d in range(rank)
        if d != dim % rank
    ]


register(
    torch.ops.ext.cat.default,
    check=_check_inputs,
    meta=_cat_meta,
    decomposition=_decompose_cat,
    fuses=fusing.many_to_one_fuses,
    gradient="decomposition",
    vmap=_vmap_cat,
    sharding=_cat_sharding,
)
out_variant.register(
    "cat",
    check_inputs=_check_inputs,
    join_as=_cat_as,
    batched_inputs=_batched_inputs,
    resized_format=joining.common_memory_format,
)
