"""`stack_padded`, which pads tensors of unequal sizes and stacks them into one batch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Node
from torch.types import IntLikeType

from torch_ext._core import arguments, checks, fills
from torch_ext._core.native import direct
from torch_ext._core.registry import OPERATORS, register
from torch_ext._core.rules.batching import batch_first
from torch_ext._core.rules.decomposing import dense, require
from torch_ext._core.symbols import guard_or_false, has_static_value, statically_known_true
from torch_ext.ops.joining import joining
from torch_ext.ops.padding import ragged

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
            along `dims`. The dtypes of those that have elements promote as in `stack`.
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
    recorded = arguments.record_in_fx(stack_padded, tensors, fill, **options)
    if recorded is not None:
        return recorded
    return arguments.call(
        torch.ops.ext.stack_padded.default,
        arguments.as_tensor_list(_OP, tensors),
        fills.as_number(_OP, fill),
        dims=[arguments.as_fixed_int(_OP, "dims", dim) for dim in _as_list(dims)],
        length=None if length is None else _as_lengths(length),
        multiple_of=arguments.as_int(_OP, "multiple_of", multiple_of),
        side=side,
    )


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple, range)) else [value]


def _as_lengths(length: Any) -> Any:
    """`jit.trace` traces a size as a tensor, and a list of sizes only if they are stacked."""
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
        # The maximum is taken relative to the first size. A plain maximum would get a guard for the
        # strides, and tracing the graph again would turn that into a guard on which input is the
        # longest.
        return sizes[0] + functools.reduce(torch.sym_max, [x - sizes[0] for x in sizes])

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


def _common_dtype(tensors: Sequence[Tensor]) -> torch.dtype:
    """Promotes the dtypes of the inputs that have elements, or of all if every one is empty.

    A graph has one dtype for the result, so an input of unknown size is assumed to have elements.
    """
    if all(tensor.dtype == tensors[0].dtype for tensor in tensors):
        return tensors[0].dtype
    counted = [not guard_or_false(tensor.numel() == 0) for tensor in tensors]
    return joining.promote_inputs(_OP, tensors, counted if any(counted) else None)


def _dtype_depends_on_sizes(tensors: Sequence[Tensor]) -> bool:
    is_mixed = any(tensor.dtype != tensors[0].dtype for tensor in tensors)
    return is_mixed and not all(has_static_value(tensor.numel()) for tensor in tensors)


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
    dtype = _common_dtype(tensors)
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


def _require_same_dtype(tensors: Sequence[Tensor], dtype: torch.dtype) -> None:
    """Asserts at run time that no input is empty where that would change eager's dtype."""

    def elements_of(*kinds: torch.dtype) -> Tensor:
        count = sum(tensor.numel() for tensor in tensors if tensor.dtype in kinds)
        return torch.scalar_tensor(count, dtype=torch.int64, device=tensors[0].device)

    counted = {x.dtype: None for x in tensors if not guard_or_false(x.numel() == 0)}
    if len(counted) > 1:
        # One non-empty input of the result's dtype is enough. If no input has that dtype, each of
        # the others may be needed for the promotion.
        needed = [dtype] if dtype in counted else counted
        are_all_empty = elements_of(*counted) == 0
        require(
            (torch.stack([elements_of(kind) for kind in needed]) > 0) | are_all_empty,
            f"{_OP}: an empty input would change the result's dtype; give all inputs one dtype",
        )


def _require_fixed_inputs_fit(tensors: Sequence[Tensor], dim: int, multiple: Any) -> None:
    """Asserts at run time that the inputs of static size fit in the padded size.

    Export assumes that a dynamic size is at least 2, so it drops a static 1 or 2 from the maximum.
    """
    sizes = [tensor.shape[dim] for tensor in tensors]
    fixed = max(filter(has_static_value, sizes), default=0)
    dynamic = [size for size in sizes if not has_static_value(size)]
    if fixed > 0 and any(statically_known_true(size >= fixed) for size in dynamic):
        actual = torch.stack([torch.scalar_tensor(x, dtype=torch.int64) for x in dynamic])
        fits = (actual.max() + multiple - 1) // multiple * multiple >= fixed
        require(fits, f"{_OP}: an input of fixed size is longer than the dynamic ones")


def _pad_dim(tensor: Tensor, dim: int, wanted: Any, element: Any, side: str) -> Tensor:
    missing, later_dims = wanted - tensor.shape[dim], [0, 0] * (tensor.dim() - 1 - dim)
    if has_static_value(missing):
        amounts = [missing, 0] if side == "left" else [0, missing]
        return torch.constant_pad_nd(tensor, later_dims + amounts, element) if missing else tensor
    # Padding by a symbolic amount would add a guard on which input is the longest. So this pads by
    # one element, and repeats that element with an index.
    positions = torch.arange(wanted, device=tensor.device)
    if side == "left":
        amounts, index = [1, 0], (positions - missing + 1).clamp(min=0)
    else:
        amounts, index = [0, 1], positions.clamp(max=tensor.shape[dim])
    extended = torch.constant_pad_nd(tensor, later_dims + amounts, element)
    return torch.ops.aten.index(extended, [*[None] * dim, index])


def _decompose_stack_padded(
    tensors: Sequence[Tensor],
    fill: complex = 0,
    dims: Sequence[int] = (0,),
    length: Sequence[IntLikeType] | None = None,
    multiple_of: IntLikeType = 1,
    *,
    side: str = "right",
) -> tuple[Tensor, Tensor]:
    sizes, dtype = _check_inputs(tensors, fill, dims, length, multiple_of, side=side)
    for dim in sizes if length is None else ():
        _require_fixed_inputs_fit(tensors, dim, multiple_of)
    stack = OPERATORS[torch.ops.ext.stack.default].decomposition
    if _dtype_depends_on_sizes(tensors):
        _require_same_dtype(tensors, dtype)
    # Only an empty input can have a dtype that cannot be cast to the result's.
    tensors = [
        x if torch.can_cast(x.dtype, dtype) else x.new_zeros(x.shape, dtype=dtype) for x in tensors
    ]

    def pad(tensor: Tensor, shape: Sequence[Any], element: Any) -> Tensor:
        for dim, wanted in enumerate(shape):
            tensor = _pad_dim(tensor, dim, wanted, element, side)
        return tensor

    def all_true(tensor: Tensor) -> Tensor:
        shape = [tensor.shape[dim] for dim in sizes]
        return torch.ones(shape, dtype=torch.bool, device=tensor.device)

    shape, element = _padded_shape(tensors, sizes)[1:], fills.as_element(fill, dtype)
    if isinstance(element, (int, float, complex)):
        padded = stack([pad(tensor.to(dtype), shape, element) for tensor in tensors])
    else:  # Inductor cannot pad with a symbol
        padded = stack([pad(tensor.to(dtype), shape, 0) for tensor in tensors])
        is_data = [pad(torch.ones_like(x, dtype=torch.bool), shape, 0) for x in tensors]
        padded = padded.masked_fill(~torch.stack(is_data), element)
    return padded, dense(torch.stack([pad(all_true(x), [*sizes.values()], 0) for x in tensors]))


def _fuses(node: Node, *, ask_consumers: bool) -> bool:
    """Decomposes only if the kernel could return another dtype than the graph expects.

    That takes inputs of mixed dtypes, one of which may be empty at run time. `torch.compile`
    recompiles for a size of 0, unless the size is unbacked. AOTInductor, which sets `cpp_wrapper`,
    has one graph for all sizes.
    """
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    parts: Any = node.args[0]
    tensors = [part.meta["val"] for part in parts]
    may_be_empty = torch._inductor.config.cpp_wrapper or bool(free_unbacked_symbols(tensors))
    return may_be_empty and _dtype_depends_on_sizes(tensors)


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
    """Not a sharding rule, as DTensor's cache of output shapes would ignore `dims` and `length`."""
    from torch.distributed.tensor import DTensor

    from torch_ext._core.rules import sharding

    sizes, dtype = _check_inputs(tensors, *args, **options)
    reference = next(tensor for tensor in tensors if isinstance(tensor, DTensor))
    others = {dim: dim + 1 for dim in range(reference.dim()) if dim not in sizes}
    kept, placements = ragged.renumbered(reference.placements, others)
    # Cast first: this rank's shards may all be empty, and would then promote differently.
    parts = [sharding.to_local(tensor, reference, kept).to(dtype) for tensor in tensors]
    padded, mask = torch.ops.ext.stack_padded.default(parts, *args, **options)
    shape = _padded_shape(tensors, sizes)
    return (
        sharding.from_local(padded, reference, placements, shape),
        DTensor.from_local(mask, reference.device_mesh),
    )


register(
    torch.ops.ext.stack_padded.default,
    check=_check_inputs,
    meta=_stack_padded_meta,
    decomposition=_decompose_stack_padded,
    fuses=_fuses,
    gradient="decomposition",
    vmap=_vmap_stack_padded,
    on_dtensor=_stack_padded_dtensor,
)
