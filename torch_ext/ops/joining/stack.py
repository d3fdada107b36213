"""`stack`, its `out=` variant, and the overload that takes a dtype and a memory format."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments, checks
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules import fusing
from torch_ext._core.rules.batching import batch_first
from torch_ext.ops.joining import joining, out_variant

_OP = "ext::stack"


def stack(
    tensors: Sequence[Tensor],
    dim: int = 0,
    *,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format | None = None,
    axis: int | None = None,
) -> Tensor:
    """Joins tensors of one shape along a new dim, with `torch.stack`'s values and promotion.

    Types with a `__torch_function__` of their own, such as TensorDict, are handed to `torch.stack`.

    Args:
        tensors: One or more dense tensors on one device, with any strides.
        dim: Where the new dim goes in the result.
        out: Receives the result and is returned. It may be strided and may overlap an input.
            It is resized only if it is empty, and is not differentiable. If `dtype` or
            `memory_format` is given, `out` must already have it.
        dtype: Each input is cast to it as by `Tensor.to`, in place of promotion.
        memory_format: Contiguous by default. `torch.preserve_format` gives the strides of
            `torch.stack`, and a channels-last format needs a result of its rank.
        axis: Another name for `dim`.

    Returns:
        `out`, or else a new tensor.

    Raises:
        IndexError: The result has no such `dim`.
        RuntimeError: There are no tensors, they differ in shape or device, or `out`, `dtype` or
            `memory_format` does not suit the result.

    Example:
        >>> torch_ext.stack([torch.tensor([1, 2]), torch.tensor([3, 4])], dim=1)
        tensor([[1, 3],
                [2, 4]])
    """
    if dtype is not None or memory_format is not None:
        return _stack_as(tensors, arguments.as_dim(_OP, dim, axis), out, dtype, memory_format)
    if axis is None and not is_dynamo_compiling():
        result = direct.stack(tensors, dim) if out is None else direct.stack_out(tensors, dim, out)
        if result is not NotImplemented:
            return result
    return joining.call("stack", tensors, dim, out, axis)


def _stack_as(
    tensors: Sequence[Tensor], dim: int, out: Tensor | None, dtype: Any, memory_format: Any
) -> Tensor:
    if out is None and not is_dynamo_compiling():
        result = direct.stack_dtype_format(tensors, dim, dtype, memory_format)
        if result is not NotImplemented:
            return result
    arguments.check_option(_OP, "dtype", dtype, torch.dtype)
    arguments.check_option(_OP, "memory_format", memory_format, torch.memory_format)
    tensors = arguments.as_tensor_list(_OP, tensors)
    if not joining.is_overridden(_OP, tensors, out) and out is None:
        op = torch.ops.ext.stack.dtype_format
        return op(tensors, dim, dtype=dtype, memory_format=memory_format)

    if out is not None:
        _check_out_has(out, dtype, memory_format)
    if dtype is not None and (out is None or not _out_can_cast(tensors, dtype)):
        tensors = [tensor.to(dtype) for tensor in tensors]
    result = stack(tensors, dim, out=out)
    if out is not None or memory_format in (None, torch.preserve_format):
        return result
    return result.contiguous(memory_format=memory_format)


def _out_can_cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> bool:
    """Whether the `out=` variant accepts these inputs for an `out` of `dtype`, and casts them."""
    return all(x.dtype == tensors[0].dtype and torch.can_cast(x.dtype, dtype) for x in tensors)


# Checks and the meta kernels


def _format_name(memory_format: torch.memory_format) -> str:
    return str(memory_format).removeprefix("torch.")


def _check_out_has(
    out: Tensor, dtype: torch.dtype | None, memory_format: torch.memory_format | None
) -> None:
    if dtype is not None and dtype != out.dtype:
        raise RuntimeError(
            f"{_OP}: dtype is {checks.dtype_name(dtype)}; with out it must be None or out's "
            f"{checks.dtype_name(out.dtype)}"
        )
    if memory_format is None or memory_format == torch.preserve_format:
        return
    if not out.is_contiguous(memory_format=memory_format):
        raise RuntimeError(
            f"{_OP}: memory_format is {_format_name(memory_format)}, but out has shape "
            f"{list(out.shape)} and strides {list(out.stride())}; out must be in that format"
        )


def _is_castable(dtype: torch.dtype) -> bool:
    """Whether `Tensor.to` supports the dtype. Quantized, packed and raw-bit dtypes fail."""
    return checks.holds_numbers(dtype) or dtype.is_complex or dtype == torch.bool


def _check_inputs(
    tensors: Sequence[Tensor],
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format | None = None,
) -> tuple[list[int], torch.dtype]:
    """Validates a call without `out`, and returns the result's shape and dtype."""
    joining.check_first_input(_OP, tensors)
    first = tensors[0]
    dim = checks.wrap_dim(_OP, dim, first.dim() + 1)
    for position, tensor in enumerate(tensors[1:], start=1):
        joining.check_later_input(_OP, tensors, position)
        wanted = "have shape {}, like tensors[0]"
        checks.check_shape(_OP, f"tensors[{position}]", tensor, first.shape, wanted)
    if dtype is None:
        dtype = joining.promote_inputs(_OP, tensors)
    for position, tensor in enumerate(tensors):
        if tensor.dtype != dtype and not (_is_castable(tensor.dtype) and _is_castable(dtype)):
            raise RuntimeError(
                f"{_OP}: dtype is {checks.dtype_name(dtype)}, which the "
                f"{checks.dtype_name(tensor.dtype)} of tensors[{position}] cannot be cast to"
            )
    _check_format(memory_format, first.dim() + 1)
    return [*first.shape[:dim], len(tensors), *first.shape[dim:]], dtype


def _check_format(memory_format: torch.memory_format | None, rank: int) -> None:
    if memory_format is not None and joining.RANK_OF_FORMAT.get(memory_format, rank) != rank:
        raise RuntimeError(
            f"{_OP}: memory_format is {_format_name(memory_format)}, which needs a result of "
            f"{joining.RANK_OF_FORMAT[memory_format]} dims, but it has {rank}"
        )


def _cat_inputs(tensors: Sequence[Tensor], dim: int) -> Sequence[Tensor]:
    """The tensors that `torch.stack` passes to `cat`, before it splits `dim` in two."""
    return tensors if dim < tensors[0].dim() else [tensor.unsqueeze(-1) for tensor in tensors]


def _stack_meta(tensors: Sequence[Tensor], dim: int = 0, **options: Any) -> Tensor:
    shape, dtype = _check_inputs(tensors, dim, **options)
    empty = partial(torch.empty, dtype=dtype, device=tensors[0].device)
    memory_format = options.get("memory_format")
    if memory_format != torch.preserve_format:
        return empty(shape, memory_format=memory_format)
    dim %= len(shape)
    parts = _cat_inputs(tensors, dim)
    memory_format = joining.common_memory_format(parts)
    if memory_format == torch.contiguous_format or dim == len(shape) - 1:
        return empty(shape, memory_format=memory_format)
    joined = list(parts[0].shape)
    joined[dim] *= len(parts)
    strides = empty(joined, memory_format=memory_format).view(shape).stride()
    return tensors[0].new_empty_strided(shape, strides, dtype=dtype)


# Decompositions


def _decompose_stack(
    tensors: Sequence[Tensor],
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    stacked = joining.join_as(dtype or joining.common_dtype(tensors), torch.stack, tensors, dim)
    if memory_format != torch.preserve_format:
        return joining.in_format(stacked, memory_format or torch.contiguous_format)
    dim %= stacked.dim()
    memory_format = joining.common_memory_format(_cat_inputs(tensors, dim))
    if memory_format == torch.contiguous_format or dim == stacked.dim() - 1:
        return joining.in_format(stacked, memory_format)
    return joining.in_format(stacked.flatten(dim, dim + 1), memory_format).view(stacked.shape)


# Rules for vmap and DTensor


def _batched_inputs(
    info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int
) -> tuple[list[Tensor], int]:
    parts = [batch_first(info, *each) for each in zip(tensors, in_dims[0], strict=True)]
    return parts, 1 + checks.wrap_dim(_OP, dim, parts[0].dim())


def _vmap_stack(info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    return torch.ops.ext.stack.default(*_batched_inputs(info, in_dims, tensors, dim)), 0


def _vmap_stack_as(
    info: Any,
    in_dims: Any,
    tensors: Sequence[Tensor],
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format | None = None,
) -> Any:
    op, inputs = torch.ops.ext.stack.dtype_format, _batched_inputs(info, in_dims, tensors, dim)
    if memory_format not in joining.RANK_OF_FORMAT:
        return op(*inputs, dtype=dtype, memory_format=memory_format), 0
    stacked = op(*inputs, dtype=dtype)
    _check_format(memory_format, stacked.dim() - 1)
    return joining.in_format(stacked, memory_format), 0


def _stack_sharding(tensors: Sequence[Any], dim: int = 0, **options: Any) -> list[Any]:
    """Lists, for one mesh dim, each placement of the result with the inputs' that produce it."""
    from torch.distributed.tensor import Shard

    rank, count = tensors[0].ndim, len(tensors)
    dim = checks.wrap_dim(_OP, dim, rank + 1)
    sharded = [([Shard(d + (d >= dim))], [Shard(d)] * count) for d in range(rank)]
    return joining.unsharded_rules(tensors, options.get("dtype")) + sharded


for _op, _vmap in (
    (torch.ops.ext.stack.default, _vmap_stack),
    (torch.ops.ext.stack.dtype_format, _vmap_stack_as),
):
    register(
        _op,
        check=_check_inputs,
        meta=_stack_meta,
        decomposition=_decompose_stack,
        fuses=fusing.many_to_one_fuses,
        gradient="decomposition",
        vmap=_vmap,
        sharding=_stack_sharding,
    )
out_variant.register(
    "stack",
    check_inputs=_check_inputs,
    join_as=lambda tensors, dim, dtype: _decompose_stack(tensors, dim, dtype=dtype),
    batched_inputs=_batched_inputs,
    resized_format=lambda tensors: torch.contiguous_format,
)
