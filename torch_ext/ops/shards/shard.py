"""`shard_index`, `shard_range` and `shard_bounds`: a vocabulary split among shards."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Node

from torch_ext._core import arguments
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules import fusing
from torch_ext._core.rules.decomposing import dense
from torch_ext._core.symbols import guard_or_false
from torch_ext.ops.shards.splits import (
    Split,
    as_ints,
    check_counts,
    check_ids,
    check_split,
    require_in_range,
    shard_start,
)

_INDEX_OP, _RANGE_OP = "ext::shard_index", "ext::shard_range"


def shard_index(
    input: Tensor,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    *,
    split: Split = "ceil",
) -> Tensor:
    """Maps global ids to one shard's local ids, and every other shard's to `ignore_value`.

    Args:
        input: int32 or int64 ids of any shape.
        index_num: How many ids there are.
        nshards: How many shards they are split among.
        shard_id: The shard whose ids are kept, in `[0, nshards)`.
        ignore_value: What the others become. It must fit the dtype of `input`.
        split: How the ids are split; see `shard_bounds`.

    Returns:
        A new tensor with the shape and dtype of `input`.

    Raises:
        IndexError: An id is outside `[0, index_num)`.
        RuntimeError: `shard_bounds` would raise, or `ignore_value` does not fit.
        ValueError: `split` is none of its three strings.

    Example:
        >>> torch_ext.shard_index(torch.tensor([1, 7, 9]), index_num=10, nshards=2, shard_id=1)
        tensor([-1,  2,  4])
    """
    if not is_dynamo_compiling():
        result = direct.shard_index(input, index_num, nshards, shard_id, ignore_value, split)
        if result is not NotImplemented:
            return result
    arguments.check_tensor(_INDEX_OP, "input", input)
    numbers = as_ints(_INDEX_OP, index_num=index_num, nshards=nshards, shard_id=shard_id)
    numbers.append(arguments.as_fixed_int(_INDEX_OP, "ignore_value", ignore_value))
    return arguments.call(torch.ops.ext.shard_index.default, input, *numbers, split=split)


def shard_range(input: Tensor, start: int, end: int, fill: int = 0) -> tuple[Tensor, Tensor]:
    """Maps ids to offsets into the shard `[start, end)`, and marks those outside it.

    Args:
        input: int32 or int64 ids of any shape. Any id outside the shard is called foreign and
            raises no error, so padding such as -100 is allowed.
        start, end: The shard, as `shard_bounds` gives it. `0 <= start <= end`.
        fill: What `local` holds for a foreign id. It must fit the dtype of `input`.

    Returns:
        `(local, foreign)`: the offsets, in the dtype of `input`, and a mask of the foreign ids.

    Raises:
        RuntimeError: The bounds are negative or out of order, or `fill` does not fit.

    Example:
        >>> torch_ext.shard_range(torch.tensor([-100, 4, 5]), 3, 6)
        (tensor([0, 1, 2]), tensor([ True, False, False]))
    """
    if not is_dynamo_compiling():
        result = direct.shard_range(input, start, end, fill)
        if result is not NotImplemented:
            return result
    arguments.check_tensor(_RANGE_OP, "input", input)
    numbers = as_ints(_RANGE_OP, start=start, end=end)
    numbers.append(arguments.as_fixed_int(_RANGE_OP, "fill", fill))
    return arguments.call(torch.ops.ext.shard_range.default, input, *numbers)


def shard_bounds(
    index_num: int, nshards: int, shard_id: int, split: Split = "ceil"
) -> tuple[int, int]:
    """The ids that a shard owns. The arguments are those of `shard_index`.

    Ten ids over four shards give sizes 3, 3, 3, 1 with `"ceil"`; 3, 3, 2, 2 with `"balanced"`;
    and 2, 2, 2, 2 with `"floor"`, where ids 8 and 9 belong to no shard.

    Returns:
        The half-open `(start, end)`.

    Raises:
        RuntimeError: A count is not positive, `shard_id` is outside `[0, nshards)`, or `"floor"`
            is given more shards than ids.
        ValueError: `split` is none of its three strings.

    Example:
        >>> torch_ext.shard_bounds(10, 4, 1)
        (3, 6)
    """
    op = "ext::shard_bounds"
    recorded = arguments.record_in_fx(shard_bounds, index_num, nshards, shard_id, split)
    if recorded is not None:
        return recorded
    given = as_ints(op, index_num=index_num, nshards=nshards, shard_id=shard_id)
    index_num, nshards, shard_id = given
    traced = [int(x) if isinstance(x, Tensor) else x for x in given]
    _check_sharding(op, traced[0], traced[1], traced[2], split)
    start, end = (shard_start(index_num, nshards, x, split) for x in (shard_id, shard_id + 1))
    return start, end


# Checks and meta kernels


def _check_sharding(op: str, index_num: int, nshards: int, shard_id: int, split: str) -> None:
    check_split(op, index_num, nshards, split)
    if guard_or_false(shard_id < 0) or guard_or_false(shard_id >= nshards):
        raise RuntimeError(f"{op}: shard_id is {shard_id}, outside [0, {nshards})")


def _check_fill(op: str, name: str, fill: int, input: Tensor) -> None:
    if input.dtype == torch.int32 and not -(2**31) <= fill < 2**31:
        raise RuntimeError(f"{op}: {name} is {fill}, which does not fit int32")


def _check_shard_index(
    input: Tensor,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    *,
    split: str = "ceil",
) -> None:
    check_ids(_INDEX_OP, input)
    _check_sharding(_INDEX_OP, index_num, nshards, shard_id, split)
    _check_fill(_INDEX_OP, "ignore_value", ignore_value, input)


def _check_shard_range(input: Tensor, start: int, end: int, fill: int = 0) -> None:
    check_ids(_RANGE_OP, input)
    if guard_or_false(start < 0):
        raise RuntimeError(f"{_RANGE_OP}: start is {start}; it must not be negative")
    if guard_or_false(end < start):
        raise RuntimeError(f"{_RANGE_OP}: end is {end}; it must be at least start, {start}")
    _check_fill(_RANGE_OP, "fill", fill, input)


def _shard_index_meta(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    _check_shard_index(input, *args, **kwargs)
    return input.new_empty(input.shape)


def _shard_range_meta(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    _check_shard_range(input, *args)
    return input.new_empty(input.shape), input.new_empty(input.shape, dtype=torch.bool)


# Decompositions


def _decompose_shard_index(
    input: Tensor,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    *,
    split: Split = "ceil",
) -> Tensor:
    check_counts(index_num, nshards, split)
    torch._check(shard_id >= 0)
    torch._check(shard_id < nshards)
    require_in_range(_INDEX_OP, input, index_num)
    return _map_ids(input, *shard_bounds(index_num, nshards, shard_id, split), ignore_value)[0]


def _decompose_shard_range(
    input: Tensor, start: int, end: int, fill: int = 0
) -> tuple[Tensor, Tensor]:
    torch._check(start >= 0)  # the meta kernel cannot check bounds that depend on data
    torch._check(end >= start)
    return _map_ids(input, start, end, fill)


def _map_ids(input: Tensor, start: int, end: int, fill: int) -> tuple[Tensor, Tensor]:
    ids = input.long()  # compared with int32 ids, a large bound would wrap
    foreign = (ids < start) | (ids >= end)
    return dense((ids - start).masked_fill(foreign, fill).to(input.dtype)), dense(foreign)


# Rules for Inductor, vmap and DTensor


def _shard_range_fuses(node: Node, *, ask_consumers: bool) -> bool:
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    bounds = [arg.meta["val"] for arg in node.args[1:] if isinstance(arg, Node)]
    if any(map(free_unbacked_symbols, bounds)):
        return False  # only the kernel can check bounds that depend on data
    return fusing.one_to_many_fuses(node, ask_consumers=ask_consumers)


def _vmap_elementwise(op: Any, info: Any, in_dims: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs), in_dims[0]


def _elementwise_sharding(outputs: int, ids: Any, *args: Any, **kwargs: Any) -> list[Any]:
    from torch.distributed.tensor import Replicate, Shard

    placements = [Replicate(), *map(Shard, range(ids.ndim))]
    return [([placement] * outputs, [placement]) for placement in placements]


register(
    torch.ops.ext.shard_index.default,
    check=_check_shard_index,
    meta=_shard_index_meta,
    decomposition=_decompose_shard_index,
    vmap=partial(_vmap_elementwise, torch.ops.ext.shard_index.default),
    sharding=partial(_elementwise_sharding, 1),
    on_jagged="map_rows",
)
register(
    torch.ops.ext.shard_range.default,
    check=_check_shard_range,
    meta=_shard_range_meta,
    decomposition=_decompose_shard_range,
    fuses=_shard_range_fuses,
    vmap=partial(_vmap_elementwise, torch.ops.ext.shard_range.default),
    sharding=partial(_elementwise_sharding, 2),
    on_jagged="map",
)
