"""The shard operators in stock operators."""

import torch
from torch import Tensor

from torch_ext._stock.common import dense, require
from torch_ext.ops.shard import Split, shard_bounds


def shard_index(
    input: Tensor,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    *,
    split: Split = "ceil",
) -> Tensor:
    ids = input.long()
    require((ids >= 0) & (ids < index_num), "ext::shard_index: an id is outside [0, index_num)")
    return _map_ids(input, *shard_bounds(index_num, nshards, shard_id, split), ignore_value)[0]


def shard_range(input: Tensor, start: int, end: int, fill: int = 0) -> tuple[Tensor, Tensor]:
    torch._check(start >= 0)  # the meta kernel cannot check bounds that depend on data
    torch._check(end >= start)
    return _map_ids(input, start, end, fill)


def _map_ids(input: Tensor, start: int, end: int, fill: int) -> tuple[Tensor, Tensor]:
    ids = input.long()  # beside int32, a bound would wrap
    foreign = (ids < start) | (ids >= end)
    return dense((ids - start).masked_fill(foreign, fill).to(input.dtype)), dense(foreign)
