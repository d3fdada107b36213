"""`stack` and its `out=` form."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from torch_ext._native import direct
from torch_ext.ops.support import arguments, checks, fusing
from torch_ext.ops.support.batching import batch_first, written_batch_first
from torch_ext.ops.support.decomposing import dense
from torch_ext.ops.support.registry import register

_OP = "ext::stack"


def stack(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int | None = None
) -> Tensor:
    """Joins tensors of one shape along a new dim, with `torch.stack`'s values and promotion.

    Types with a `__torch_function__` of their own, such as TensorDict, are handed to `torch.stack`.

    Args:
        tensors: One or more dense tensors on one device, with any strides.
        dim: Where the new dim goes in the result.
        out: Receives the result and is returned. It may be strided and may overlap an input.
            It is resized only if it is empty, and gives no gradient.
        axis: Another name for `dim`.

    Returns:
        `out`, or else a new contiguous tensor.

    Raises:
        IndexError: The result has no such `dim`.
        RuntimeError: There are no tensors, they differ in shape or device, or `out` does not
            suit the result.

    Example:
        >>> torch_ext.stack([torch.tensor([1, 2]), torch.tensor([3, 4])], dim=1)
        tensor([[1, 3],
                [2, 4]])
    """
    if axis is None and not is_dynamo_compiling():
        result = direct.stack(tensors, dim) if out is None else direct.stack_out(tensors, dim, out)
        if result is not NotImplemented:
            return result
    dim = arguments.as_dim(_OP, dim, axis)
    parts = tensors if isinstance(tensors, (list, tuple)) else ()
    for position, part in enumerate(parts):
        arguments.check_tensor(_OP, f"tensors[{position}]", part)
    if out is not None:
        arguments.check_tensor(_OP, "out", out)
    if any(arguments.is_foreign(part) for part in (*parts, out)):
        stock_out = {} if out is None else {"out": out}  # a handler need not know the keyword
        return torch.stack(parts, dim, **stock_out)
    if out is None:
        return torch.ops.ext.stack.default(tensors, dim)
    if is_dynamo_compiling() and not out.is_contiguous():
        # Dynamo refuses a strided `out=` for any operator. It is not empty, so needs no resizing.
        torch.ops.ext._stack_into.default(tensors, dim, out)
        return out
    return torch.ops.ext.stack.out(tensors, dim, out=out)


# Checks and the meta kernel


def _check_inputs(tensors: Sequence[Tensor], dim: int = 0) -> tuple[list[int], torch.dtype]:
    """Validates the inputs, and returns the result's shape and dtype."""
    if not tensors:
        raise RuntimeError(f"{_OP}: tensors is empty; it must hold at least one tensor")
    first = tensors[0]
    checks.check_dense(_OP, "tensors[0]", first)
    dim = checks.wrap_dim(_OP, dim, first.dim() + 1)
    dtype = first.dtype
    for position, tensor in enumerate(tensors[1:], start=1):
        name = f"tensors[{position}]"
        checks.check_dense(_OP, name, tensor)
        checks.check_same_device(_OP, name, tensor, "tensors[0]", first)
        checks.check_shape(_OP, name, tensor, first.shape, "have shape {}, like tensors[0]")
        try:
            dtype = torch.promote_types(dtype, tensor.dtype) if tensor.dtype != dtype else dtype
        except RuntimeError:
            raise RuntimeError(
                f"{_OP}: {name} is {checks.dtype_name(tensor.dtype)}, "
                f"which has no common dtype with {checks.dtype_name(dtype)}"
            ) from None
    return [*first.shape[:dim], len(tensors), *first.shape[dim:]], dtype


def _check_out(tensors: Sequence[Tensor], dim: int, out: Tensor) -> list[int]:
    """Validates the inputs and `out`, and returns the result's shape."""
    shape, dtype = _check_inputs(tensors, dim)
    checks.check_dense(_OP, "out", out)
    checks.check_same_device(_OP, "out", out, "tensors[0]", tensors[0])
    if not torch.can_cast(dtype, out.dtype):
        raise RuntimeError(
            f"{_OP}: out is {checks.dtype_name(out.dtype)}, "
            f"which the result's {checks.dtype_name(dtype)} cannot be cast to"
        )
    if not guard_or_false(out.numel() == 0):
        checks.check_shape(_OP, "out", out, shape, "have shape {} or be empty")
    checks.check_writable(_OP, "out", out)
    return shape


def _stack_meta(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape, dtype = _check_inputs(tensors, dim)
    return tensors[0].new_empty(shape, dtype=dtype)


# Decompositions


def _decompose_stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = functools.reduce(torch.promote_types, {tensor.dtype: None for tensor in tensors})
    return _stack_as(dtype, tensors, dim)


def _decompose_stack_into(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
    out.copy_(_stack_as(out.dtype, tensors, dim))


def _decompose_stack_out(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor) -> Tensor:
    """Serves meta tensors and tracers. Inductor then writes into `out` itself, with our kernel."""
    shape = _check_out(tensors, dim, out)
    if guard_or_false(out.numel() == 0) and list(out.shape) != shape:
        out.resize_(shape)
    torch.ops.ext._stack_into(tensors, dim, out)
    return out


def _stack_as(dtype: torch.dtype, tensors: Sequence[Tensor], dim: int) -> Tensor:
    kind = tensors[0].device.type
    # Autocast would promote halves, or refuse them.
    is_casting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False) if is_casting else contextlib.nullcontext():
        return dense(torch.stack([tensor.to(dtype) for tensor in tensors], dim))


# Rules for Inductor, vmap and DTensor


def _stack_fuses(node: Node, *, ask_consumers: bool) -> bool:
    parts: Any = node.args[0]
    result = node.meta["val"]
    if len(parts) == 1:
        return False  # Inductor would drop the copy, and return a view of the input
    if result.is_cpu and result.dtype in (torch.int8, torch.uint8):
        return False  # Inductor would only call ATen's cat
    if 2 * sum(map(fusing.is_computed, parts)) >= len(parts):
        return True
    into_consumers = ask_consumers and not result.is_cpu and fusing.feeds_only_generated_code(node)
    return len(parts) <= fusing.FEW_PARTS and (fusing.is_small(result) or into_consumers)


def _batched_inputs(
    info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int
) -> tuple[list[Tensor], int]:
    parts = [batch_first(info, *each) for each in zip(tensors, in_dims[0], strict=True)]
    return parts, 1 + checks.wrap_dim(_OP, dim, parts[0].dim())


def _vmap_stack(info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    return torch.ops.ext.stack(*_batched_inputs(info, in_dims, tensors, dim)), 0


def _vmap_stack_into(
    info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int, out: Tensor
) -> tuple[None, None]:
    whole = written_batch_first(_OP, "out", out, in_dims[2])
    torch.ops.ext._stack_into(*_batched_inputs(info, in_dims, tensors, dim), whole)
    return None, None


def _stack_sharding(tensors: Sequence[Any], dim: int = 0) -> list[Any]:
    """For one dim of the mesh: each placement of the result, and the inputs' that give it."""
    from torch.distributed.tensor import Partial, Replicate, Shard

    rank, count = tensors[0].ndim, len(tensors)
    dim = checks.wrap_dim(_OP, dim, rank + 1)
    rules: list[Any] = [([Replicate()], [Replicate()] * count)]
    rules += [([Shard(d + (d >= dim))], [Shard(d)] * count) for d in range(rank)]
    if len({spec.tensor_meta.dtype for spec in tensors}) == 1:  # a cast does not commute with a sum
        rules += [([Partial(kind)], [Partial(kind)] * count) for kind in ("sum", "avg")]
    return rules


def _stack_into_dtensor(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
    """`out` keeps its placements."""
    from torch_ext.ops.support import sharding

    _check_out(tensors, dim, sharding.check_is_distributed(_OP, "out", out))
    out.copy_(torch.ops.ext.stack([tensor.to(out.dtype) for tensor in tensors], dim))


def _stack_out_dtensor(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor) -> Tensor:
    _stack_into_dtensor(tensors, dim, out)
    return out


register(
    torch.ops.ext.stack.default,
    check=_check_inputs,
    meta=_stack_meta,
    decomposition=_decompose_stack,
    fuses=_stack_fuses,
    vmap=_vmap_stack,
    sharding=_stack_sharding,
)
register(
    torch.ops.ext._stack_into.default,
    check=_check_out,
    decomposition=_decompose_stack_into,
    vmap=_vmap_stack_into,
    on_dtensor=_stack_into_dtensor,
)
register(
    torch.ops.ext.stack.out,
    check=lambda tensors, dim=0, *, out: _check_out(tensors, dim, out),
    decomposition=_decompose_stack_out,
    on_dtensor=_stack_out_dtensor,
)
