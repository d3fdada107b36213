"""`stack_padded`, of the padding family: tensors of unequal sizes as one batch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.types import IntLikeType

from torch_ext._native import direct
from torch_ext.ops.support import arguments, checks, fills, joining, ragged
from torch_ext.ops.support.batching import batch_first
from torch_ext.ops.support.decomposing import dense
from torch_ext.ops.support.registry import OPERATORS, register

_OP = "ext::stack_padded"


def stack_padded(
    tensors: Sequence[Tensor],
    fill: complex = 0,
    *,
    dims: int | Sequence[int] = (0,),
    length: int | Sequence[int] | None = None,
    multiple_of: int = 1,
    side: ragged.Side = "right",
) -> tuple[Tensor, Tensor]:
    """Pads tensors to one shape, and stacks them on a new dim 0.

    Args:
        tensors: One or more dense tensors of one rank on one device, which differ in size only
            along `dims`. Their dtypes promote as in `stack`.
        fill: What the padding holds. It must fit the result's dtype, exactly for an integer one.
        dims: The dims of the inputs that are padded.
        length: The size to pad to: one for all of `dims`, or one for each. By default, the largest.
        multiple_of: Each padded size is then rounded up to a multiple of this.
        side: Where the padding goes.

    Returns:
        `(padded, mask)`. `mask` is true on data, and has shape `[inputs, *sizes along dims]`.

    Raises:
        IndexError: The inputs lack one of `dims`.
        RuntimeError: There are no tensors, they differ in device, rank or along another dim, one is
            longer than `length`, or `fill` does not fit the dtype.
        ValueError: `side` is neither of its two strings.

    Example:
        >>> padded, mask = torch_ext.stack_padded([torch.tensor([1, 2]), torch.tensor([3])], -1)
        >>> padded.tolist(), mask.tolist()
        ([[1, 2], [3, -1]], [[True, True], [True, False]])
    """
    if not is_dynamo_compiling():
        listed_dims = (dims,) if type(dims) is int else dims
        listed_length = (length,) if type(length) is int else length
        result = direct.stack_padded(tensors, fill, listed_dims, listed_length, multiple_of, side)
        if result is not NotImplemented:
            return result

    options = {"dims": dims, "length": length, "multiple_of": multiple_of, "side": side}
    parts = tensors if isinstance(tensors, (list, tuple)) else ()
    recorded = arguments.record_in_fx(stack_padded, tensors, fill, **options)
    if recorded is not None:
        return recorded
    for position, part in enumerate(parts):
        arguments.check_tensor(_OP, f"tensors[{position}]", part)
    return arguments.call(
        torch.ops.ext.stack_padded.default,
        tensors,
        fills.as_number(_OP, fill),
        dims=[arguments.as_fixed_int(_OP, "dims", dim) for dim in _as_list(dims)],
        length=None if length is None else _as_lengths(length),
        multiple_of=arguments.as_int(_OP, "multiple_of", multiple_of),
        side=side,
    )


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple, range)) else [value]


def _as_lengths(length: Any) -> Any:
    """`jit.trace` holds a size as a tensor, and can follow a list of them only as one tensor."""
    lengths = [arguments.as_int(_OP, "length", each) for each in _as_list(length)]
    if any(isinstance(each, Tensor) for each in lengths):
        return torch.stack(
            [x.reshape(()).cpu() if isinstance(x, Tensor) else torch.full((), x) for x in lengths]
        )
    return lengths


# Checks and the meta kernel


def _wrap_dims(dims: Sequence[int], rank: int) -> list[int]:
    wrapped: list[int] = []
    for dim in dims:
        if checks.wrap_dim(_OP, dim, rank) in wrapped:
            raise RuntimeError(f"{_OP}: dims is {list(dims)}; it must not name a dim twice")
        wrapped.append(dim % rank)
    return wrapped


def _check_like_first(tensors: Sequence[Tensor], position: int, dims: Sequence[int]) -> None:
    first, tensor = tensors[0], tensors[position]

    def message() -> str:
        return (
            f"{_OP}: tensors[{position}] has shape {list(tensor.shape)}; it must have shape "
            f"{list(first.shape)}, like tensors[0], except along dims {list(dims)}"
        )

    joining.check_later_input(_OP, tensors, position)
    torch._check(tensor.dim() == first.dim(), message)
    for dim in set(range(first.dim())).difference(_wrap_dims(dims, first.dim())):
        torch._check(tensor.shape[dim] == first.shape[dim], message)


def _padded_size(
    tensors: Sequence[Tensor], dim: int, length: IntLikeType | None, multiple: IntLikeType
) -> IntLikeType:
    sizes = [tensor.shape[dim] for tensor in tensors]

    def largest() -> IntLikeType:
        return functools.reduce(torch.sym_max, sizes)

    def too_short() -> str:
        return (
            f"{_OP}: length is {length}; it must be at least {largest()}, "
            f"the largest size along dim {dim}"
        )

    for size in () if length is None else sizes:
        torch._check(size <= length, too_short)  # type: ignore[operator]
    wanted = largest() if length is None else length
    rounded = (wanted + multiple - 1) // multiple * multiple
    if isinstance(rounded, int) and rounded >= 2**63:
        raise RuntimeError(
            f"{_OP}: cannot round a length of {wanted} up to a multiple of {multiple}"
        )
    return rounded


def _check_inputs(
    tensors: Sequence[Tensor],
    fill: complex = 0,
    dims: Sequence[int] = (0,),
    length: Sequence[IntLikeType] | None = None,
    multiple_of: IntLikeType = 1,
    *,
    side: str = "right",
) -> tuple[dict[int, IntLikeType], torch.dtype]:
    """Validates the arguments, and returns the size of each padded dim and the result's dtype."""
    ragged.check_side(_OP, side)
    joining.check_first_input(_OP, tensors)
    wrapped = _wrap_dims(dims, tensors[0].dim())
    for position in range(1, len(tensors)):
        _check_like_first(tensors, position, dims)
    dtype = joining.promote_inputs(_OP, tensors)
    lengths = [None] if length is None else length
    if len(lengths) not in (1, len(dims)):
        raise RuntimeError(
            f"{_OP}: length has {len(lengths)} elements; it must have 1, or {len(dims)} like dims"
        )
    torch._check(
        multiple_of > 0, lambda: f"{_OP}: multiple_of is {multiple_of}; it must be positive"
    )
    sizes = {
        dim: _padded_size(tensors, dim, lengths[position % len(lengths)], multiple_of)
        for position, dim in enumerate(wrapped)
    }
    fills.check_fill(_OP, fill, dtype)
    return sizes, dtype


def _padded_shape(tensors: Sequence[Tensor], sizes: dict[int, IntLikeType]) -> list[Any]:
    return [len(tensors), *(sizes.get(dim, size) for dim, size in enumerate(tensors[0].shape))]


def _stack_padded_meta(tensors: Sequence[Tensor], *args: Any, **options: Any) -> Any:
    sizes, dtype = _check_inputs(tensors, *args, **options)
    return (
        tensors[0].new_empty(_padded_shape(tensors, sizes), dtype=dtype),
        tensors[0].new_empty([len(tensors), *sizes.values()], dtype=torch.bool),
    )


# The decomposition, and rules for vmap and DTensor


def _decompose_stack_padded(
    tensors: Sequence[Tensor], fill: complex = 0, *args: Any, side: str = "right", **options: Any
) -> tuple[Tensor, Tensor]:
    sizes, dtype = _check_inputs(tensors, fill, *args, side=side, **options)
    stack = OPERATORS[torch.ops.ext.stack.default].decomposition

    def pad(tensor: Tensor, shape: Sequence[Any], element: Any) -> Tensor:
        amounts: list[Any] = []
        for size, wanted in reversed(list(zip(tensor.shape, shape, strict=True))):
            amounts += [wanted - size, 0] if side == "left" else [0, wanted - size]
        return torch.constant_pad_nd(tensor, amounts, element) if amounts else tensor

    def marks(tensor: Tensor) -> Tensor:
        shape = [tensor.shape[dim] for dim in sizes]
        return torch.ones(shape, dtype=torch.bool, device=tensor.device)

    shape, element = _padded_shape(tensors, sizes)[1:], fills.as_element(fill, dtype)
    padded = stack([pad(tensor.to(dtype), shape, element) for tensor in tensors])
    return padded, dense(torch.stack([pad(marks(x), [*sizes.values()], 0) for x in tensors]))


def _vmap_stack_padded(
    info: Any,
    in_dims: Any,
    tensors: Sequence[Tensor],
    fill: complex = 0,
    dims: Sequence[int] = (0,),
    *args: Any,
    **options: Any,
) -> Any:
    parts = [batch_first(info, *each) for each in zip(tensors, in_dims[0], strict=True)]
    moved = [1 + dim for dim in _wrap_dims(dims, parts[0].dim() - 1)]
    return torch.ops.ext.stack_padded(parts, fill, moved, *args, **options), (1, None)


def _stack_padded_dtensor(tensors: Sequence[Any], *args: Any, **options: Any) -> Any:
    """By hand, since DTensor would cache a sharding rule's shapes whatever `dims` and `length`."""
    from torch.distributed.tensor import DTensor

    from torch_ext.ops.support import sharding

    sizes, _ = _check_inputs(tensors, *args, **options)
    leader = next(tensor for tensor in tensors if isinstance(tensor, DTensor))
    others = {dim: dim + 1 for dim in range(leader.dim()) if dim not in sizes}
    kept, placements = ragged.renumbered(leader.placements, others)
    parts = [sharding.local_part(tensor, leader, kept) for tensor in tensors]
    padded, mask = torch.ops.ext.stack_padded.default(parts, *args, **options)
    shape = _padded_shape(tensors, sizes)
    return (
        sharding.from_slices(padded, leader, placements, shape),
        DTensor.from_local(mask, leader.device_mesh),
    )


register(
    torch.ops.ext.stack_padded.default,
    check=_check_inputs,
    meta=_stack_padded_meta,
    decomposition=_decompose_stack_padded,
    gradient="decomposition",
    vmap=_vmap_stack_padded,
    on_dtensor=_stack_padded_dtensor,
)
