"""Registers the `out=` variant of `stack` or `cat`.

An operator that returns an alias of its argument cannot stay in a compiled graph. So each `out=`
overload decomposes into a private operator, `_stack_into` or `_cat_into`, that writes `out` and
returns nothing. Inductor then calls our kernel on `out` itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext._core import checks, registry
from torch_ext._core.rules.batching import written_batch_first
from torch_ext._core.symbols import guard_or_false


def register(
    name: str,
    *,
    check_inputs: Callable[[Sequence[Tensor], int], tuple[list[int], torch.dtype]],
    join_as: Callable[[Sequence[Tensor], int, torch.dtype], Tensor],
    batched_inputs: Callable[..., tuple[list[Tensor], int]],
    resized_format: Callable[[Sequence[Tensor]], torch.memory_format],
) -> None:
    """Registers `ext::<name>.out` and `ext::_<name>_into`.

    Args:
        name: `"stack"` or `"cat"`.
        check_inputs: Validates the tensors and the dim, and returns the result's shape and dtype.
        join_as: Joins the tensors with ATen operators, after casting each to the given dtype.
        batched_inputs: Turns the arguments of a vmap rule into tensors and a dim for one call.
        resized_format: Gives the memory format of an empty `out` that has to be resized.
    """
    op = f"ext::{name}"
    join, join_into = getattr(torch.ops.ext, name), getattr(torch.ops.ext, f"_{name}_into").default

    def check(tensors: Sequence[Tensor], dim: int, out: Tensor) -> list[int]:
        shape, dtype = check_inputs(tensors, dim)
        _check_out(op, tensors[0], shape, dtype, out)
        return shape

    def decompose_out(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor) -> Tensor:
        shape = check(tensors, dim, out)
        if guard_or_false(out.numel() == 0) and list(out.shape) != shape:
            tensors = [tensor.clone() if tensor is out else tensor for tensor in tensors]
            out.resize_(shape, memory_format=resized_format(tensors))
        join_into(tensors, dim, out)
        return out

    def decompose_into(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
        out.copy_(join_as(tensors, dim, out.dtype))

    def vmap_into(
        info: Any, in_dims: Any, tensors: Sequence[Tensor], dim: int, out: Tensor
    ) -> tuple[None, None]:
        batched_out = written_batch_first(op, "out", out, in_dims[2])
        join_into(*batched_inputs(info, in_dims, tensors, dim), batched_out)
        return None, None

    def dtensor_into(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
        """`out` keeps its placements."""
        from torch_ext._core.rules import sharding

        check(tensors, dim, sharding.check_is_distributed(op, "out", out))
        out.copy_(join([tensor.to(out.dtype) for tensor in tensors], dim))

    def dtensor_out(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor) -> Tensor:
        dtensor_into(tensors, dim, out)
        return out

    registry.register(
        join_into,
        check=check,
        decomposition=decompose_into,
        reported_as=op,
        vmap=vmap_into,
        on_dtensor=dtensor_into,
    )
    registry.register(
        join.out,
        check=lambda tensors, dim=0, *, out: check(tensors, dim, out),
        decomposition=decompose_out,
        on_dtensor=dtensor_out,
    )


def _check_out(
    op: str, first: Tensor, shape: Sequence[int], dtype: torch.dtype, out: Tensor
) -> None:
    checks.check_dense(op, "out", out)
    checks.check_same_device(op, "out", out, "tensors[0]", first)
    if not torch.can_cast(dtype, out.dtype):
        raise RuntimeError(
            f"{op}: out is {checks.dtype_name(out.dtype)}, "
            f"which the result's {checks.dtype_name(dtype)} cannot be cast to"
        )
    if not guard_or_false(out.numel() == 0):
        checks.check_shape(op, "out", out, shape, "have shape {} or be empty")
    checks.check_writable(op, "out", out)
