"""Code that `stack` and `cat` share. The errors must equal `csrc/ops/support/joining.cpp`'s."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments, checks
from torch_ext._core.rules.decomposing import dense
from torch_ext._core.symbols import guard_or_false

# The rank that each channels-last format requires.
RANK_OF_FORMAT = {torch.channels_last: 4, torch.channels_last_3d: 5}


# Calls that the direct entry has declined


def call(name: str, tensors: Sequence[Tensor], dim: int, out: Tensor | None, axis: Any) -> Tensor:
    """Calls `stack` or `cat` through `torch.ops`, or PyTorch's own if an argument overrides it."""
    op = f"ext::{name}"
    tensors, dim = arguments.as_tensor_list(op, tensors), arguments.as_dim(op, dim, axis)
    if is_overridden(op, tensors, out):
        join = getattr(torch, name)
        # A `__torch_function__` handler may not accept the `out` keyword.
        return join(tensors, dim) if out is None else join(tensors, dim, out=out)
    if out is None:
        return getattr(torch.ops.ext, name).default(tensors, dim)
    if is_dynamo_compiling() and not out.is_contiguous():
        # Dynamo rejects a non-contiguous `out=` for every operator. Such a tensor is not empty, so
        # it needs no resizing and can be written directly.
        getattr(torch.ops.ext, f"_{name}_into").default(tensors, dim, out)
        return out
    return getattr(torch.ops.ext, name).out(tensors, dim, out=out)


def is_overridden(op: str, tensors: Sequence[Tensor], out: Tensor | None) -> bool:
    """Whether an argument has its own `__torch_function__`. Raises if `out` is not a tensor."""
    parts = tensors if isinstance(tensors, (list, tuple)) else ()
    if out is not None:
        arguments.check_tensor(op, "out", out)
    return any(arguments.overrides_torch_function(part) for part in (*parts, out))


# Checks


def check_first_input(op: str, tensors: Sequence[Tensor]) -> None:
    if not tensors:
        raise RuntimeError(f"{op}: tensors is empty; it must hold at least one tensor")
    checks.check_dense(op, "tensors[0]", tensors[0])


def check_later_input(op: str, tensors: Sequence[Tensor], position: int) -> None:
    name = f"tensors[{position}]"
    checks.check_dense(op, name, tensors[position])
    checks.check_same_device(op, name, tensors[position], "tensors[0]", tensors[0])


def promote_inputs(
    op: str, tensors: Sequence[Tensor], counted: Sequence[bool] | None = None
) -> torch.dtype:
    """Returns the promoted dtype of the inputs that `counted` marks, or by default of all."""
    inputs = [each for each in enumerate(tensors) if counted is None or counted[each[0]]]
    dtype = inputs[0][1].dtype
    for position, tensor in inputs:
        try:
            dtype = torch.promote_types(dtype, tensor.dtype) if tensor.dtype != dtype else dtype
        except RuntimeError:
            raise RuntimeError(
                f"{op}: tensors[{position}] is {checks.dtype_name(tensor.dtype)}, "
                f"which has no common dtype with {checks.dtype_name(dtype)}"
            ) from None
    return dtype


# Layouts


def common_memory_format(tensors: Sequence[Tensor]) -> torch.memory_format:
    """The format of `torch.cat`'s result, which is channels-last only if every input is."""
    for memory_format, rank in RANK_OF_FORMAT.items():
        if all(tensor.dim() == rank and _suggests_channels_last(tensor) for tensor in tensors):
            return memory_format
    return torch.contiguous_format


def _suggests_channels_last(tensor: Tensor) -> bool:
    """ATen's `suggest_memory_format`, which Python cannot call. Unbacked sizes add no guard."""
    sizes, strides = tensor.shape, tensor.stride()
    if guard_or_false(strides[1] == 0):
        return False
    least = 0
    for dim in (1, *reversed(range(2, tensor.dim())), 0):  # innermost first
        if guard_or_false(sizes[dim] == 0) or not guard_or_false(strides[dim] >= least):
            return False
        if dim == 0 and guard_or_false(least == strides[1]):
            return False  # each image has one element, which fits either format
        least = strides[dim] * sizes[dim]
    return True


def in_format(tensor: Tensor, memory_format: torch.memory_format) -> Tensor:
    """`dense` for any format but `preserve_format`. Extra leading dims stay outermost."""
    if memory_format not in RANK_OF_FORMAT:
        return dense(tensor)
    channels = 1 - RANK_OF_FORMAT[memory_format]
    return dense(tensor.movedim(channels, -1)).movedim(-1, channels)


# Decompositions and rules


def common_dtype(tensors: Sequence[Tensor]) -> torch.dtype:
    return functools.reduce(torch.promote_types, {tensor.dtype: None for tensor in tensors})


def join_as(dtype: torch.dtype, join: Any, tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Calls `torch.stack` or `torch.cat` on inputs that are cast straight to `dtype`."""
    kind = tensors[0].device.type
    # Autocast would promote half-precision inputs, or raise on them.
    is_casting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False) if is_casting else contextlib.nullcontext():
        return join([tensor.to(dtype) for tensor in tensors], dim)


def unsharded_rules(specs: Sequence[Any], dtype: torch.dtype | None = None) -> list[Any]:
    """The sharding rules in which the result and all inputs are replicated, or all partial."""
    from torch.distributed.tensor import Partial, Replicate

    placements: list[Any] = [Replicate()]
    dtypes = {spec.tensor_meta.dtype for spec in specs}
    if len(dtypes) == 1 and dtype in (None, *dtypes):  # a cast does not commute with a sum
        placements += [Partial("sum"), Partial("avg")]
    return [([each], [each] * len(specs)) for each in placements]
