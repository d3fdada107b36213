"""`shard_route`: ids grouped by the shard that owns them."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments, checks
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules.decomposing import dense
from torch_ext.ops.shards import splits
from torch_ext.ops.shards.splits import Split

Route = tuple[Tensor, Tensor, Tensor, Tensor]

_OP = "ext::shard_route"


def shard_route(
    input: Tensor,
    index_num: int,
    nshards: int,
    *,
    split: Split = "ceil",
    out_of_range: checks.OutOfRange = "error",
) -> Route:
    """Groups the flattened ids by the shard that owns them, stably, for `all_to_all_single`.

    Ids with no owner come last, in order and uncounted. With `nshards == index_num` it routes
    tokens to experts.

    Args:
        input: int32 or int64 ids of any shape.
        index_num: How many ids there are.
        nshards: How many shards they are split among.
        split: How the ids are split; see `shard_bounds`. What `"floor"` leaves over has no owner.
        out_of_range: With `"drop"`, an id outside `[0, index_num)` has no owner.

    Returns:
        `(local, counts, order, inverse)`. The id that comes `k`th has the flat position
        `order[k]`, and the offset `local[k]` in its shard, or -1 if it has no owner. `counts[s]`
        is how many ids shard `s` has. `inverse` has the shape of `input`, and holds each id's `k`.
        `local` has the dtype of `input`, and the others are int64.

    Raises:
        IndexError: An id is outside `[0, index_num)`, and `out_of_range` is `"error"`.
        RuntimeError: A count is not positive, or `"floor"` is given more shards than ids.
        ValueError: `split` or `out_of_range` is none of its strings.

    Example:
        >>> torch_ext.shard_route(torch.tensor([7, 1, 9, 4]), index_num=10, nshards=2)
        (tensor([1, 4, 2, 4]), tensor([2, 2]), tensor([1, 3, 0, 2]), tensor([2, 0, 3, 1]))
    """
    if not is_dynamo_compiling():
        result = direct.shard_route(input, index_num, nshards, split, out_of_range)
        if result is not NotImplemented:
            return result
    arguments.check_tensor(_OP, "input", input)
    numbers = splits.as_ints(_OP, index_num=index_num, nshards=nshards)
    op = torch.ops.ext.shard_route.default
    return arguments.call(op, input, *numbers, split=split, out_of_range=out_of_range)


# Check and meta kernel


def _check(
    input: Tensor, index_num: int, nshards: int, *, split: str = "ceil", out_of_range: str = "error"
) -> None:
    splits.check_ids(_OP, input)
    splits.check_split(_OP, index_num, nshards, split)
    checks.check_choice(_OP, "out_of_range", out_of_range)


def _meta(input: Tensor, index_num: int, nshards: int, **options: str) -> Route:
    _check(input, index_num, nshards, **options)
    shapes = (nshards,), (input.numel(),), input.shape
    counts, order, inverse = (input.new_empty(shape, dtype=torch.int64) for shape in shapes)
    return input.new_empty(input.numel()), counts, order, inverse


# Decomposition


def _owners(ids: Tensor, index_num: int, nshards: int, split: Split) -> Tensor:
    """Returns the shard that owns each id. Every id must have an owner."""
    size, left_over = index_num // nshards, index_num % nshards
    if split == "floor":
        return ids // size
    owners = ids // splits.largest_shard(index_num, nshards)
    if split == "ceil":
        return owners
    # With "balanced", the first `left_over` shards have one more id. `owners` is right for ids in
    # those shards, and the second quotient is right for the rest. Neither is ever too high.
    return owners.maximum((ids - left_over) // torch.sym_max(size, 1))


def _decompose(
    input: Tensor,
    index_num: int,
    nshards: int,
    *,
    split: Split = "ceil",
    out_of_range: str = "error",
) -> Route:
    splits.check_counts(index_num, nshards, split)
    if out_of_range == "error":
        splits.require_in_range(_OP, input, index_num)
    ids = input.reshape(-1).long()
    owned = index_num - index_num % nshards if split == "floor" else index_num
    has_owner = (ids >= 0) & (ids < owned)
    ids = ids.where(has_owner, 0)
    owners = _owners(ids, index_num, nshards, split)
    local = (ids - splits.shard_start(index_num, nshards, owners, split)).where(has_owner, -1)

    counts = owners.new_zeros(nshards).scatter_add(0, owners, has_owner.long())
    positions = torch.arange(input.numel(), device=input.device)
    # The ONNX exporter does not support `stable=True`, so distinct keys make the sort stable.
    order = (owners.where(has_owner, nshards) * input.numel() + positions).sort().indices
    inverse = torch.zeros_like(positions).scatter(0, order, positions)
    return local.gather(0, order).to(input.dtype), counts, dense(order), inverse.view(input.shape)


# Rules for vmap and DTensor


def _vmap(info: Any, in_dims: Any, input: Tensor, *args: int, **options: str) -> Any:
    """Sorts the whole batch by shard, and then stably by example, with two calls."""
    route = torch.ops.ext.shard_route.default
    batch = input.movedim(in_dims[0], 0)
    examples, each = info.batch_size, batch.shape[1:].numel()
    local, counts, order, inverse = route(batch, *args, **options)
    total, owners = (torch.sym_max(x, 1) for x in (examples * each, examples))
    order, _, regrouped, positions = route(order, total, owners)

    regrouped = regrouped.view(examples, each)
    ends = torch.searchsorted(regrouped, counts.cumsum(0).repeat(examples, 1))
    counts = ends.diff(prepend=ends.new_zeros(examples, 1))
    inverse = positions[inverse] % torch.sym_max(each, 1)
    return (local[regrouped], counts, order.view(examples, each), inverse), (0,) * 4


def _sharding(*args: Any, **kwargs: Any) -> list[Any]:
    """Everything is replicated, because an id's position depends on all the other ids."""
    from torch.distributed.tensor import Replicate

    return [([Replicate()] * 4, [Replicate()])]


register(
    torch.ops.ext.shard_route.default,
    check=_check,
    meta=_meta,
    decomposition=_decompose,
    vmap=_vmap,
    sharding=_sharding,
)
