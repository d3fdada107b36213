"""`stack` and its `out=` form."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import guard_or_false

from torch_ext._compat import writes
from torch_ext._compat.meta import readies_compiler
from torch_ext._native import direct
from torch_ext.ops import arguments, checks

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


def check_inputs(tensors: Sequence[Tensor], dim: int = 0) -> tuple[list[int], torch.dtype]:
    """The result's shape and dtype."""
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


def check_out(tensors: Sequence[Tensor], dim: int, out: Tensor) -> list[int]:
    """The result's shape."""
    shape, dtype = check_inputs(tensors, dim)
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


@torch.library.register_fake("ext::stack")
@readies_compiler
def _stack_meta(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape, dtype = check_inputs(tensors, dim)
    return tensors[0].new_empty(shape, dtype=dtype)


@torch.library.register_fake("ext::_stack_into")
@readies_compiler
def _stack_into_meta(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
    writes.check_traceable(out)
    check_out(tensors, dim, out)


def _stack_out_decomposition(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor) -> Tensor:
    """Serves meta tensors and tracers. Inductor then writes into `out` itself, with our kernel."""
    shape = check_out(tensors, dim, out)
    if guard_or_false(out.numel() == 0) and list(out.shape) != shape:
        out.resize_(shape)
    torch.ops.ext._stack_into(tensors, dim, out)
    return out


torch.library.impl("ext::stack.out", "CompositeImplicitAutograd", _stack_out_decomposition)
writes.decompose_under_transforms("stack.out", _stack_out_decomposition)
writes.functionalize(torch.ops.ext._stack_into.default, check_out)
