"""Random cases of `range` and of the shard operators. The stock recipes do not validate ids."""

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks.cases import route
from benchmarks.cases.inputs import label, make
from benchmarks.sweep import cases
from benchmarks.sweep.cases import Case, Dice

RANGE_DTYPES = (torch.int64, torch.int32, torch.float, torch.double, torch.bfloat16, torch.half)


def draw_range(dice: Dice) -> Case:
    dtype, as_tensors = dice.choice(RANGE_DTYPES), dice.random() < 0.5
    length, start, step = dice.elements(dtype), dice.randint(-99, 99), dice.choice((1, 1, 3, -2))
    if dtype == torch.half:
        length = min(length, 1 << 14)  # a longer range would not fit
    numbers = (start, start + length * step, step)

    def prepare() -> h.Contest:
        first, last, stride = map(torch.tensor, numbers) if as_tensors else numbers
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.range(first, last, stride, dtype=dtype),
                h.EAGER: lambda: torch.arange(*numbers, dtype=dtype),
                # Stock rounds the start of each vector, which changes the bits of large floats.
                cases.REFERENCE: lambda: torch.arange(*numbers).to(dtype),
            }
        )

    return dice.case(f"{label(numbers, dtype)}{', tensors' * as_tensors}", prepare)


def draw_shard(dice: Dice) -> Case:
    """shard_index, shard_range or shard_route."""
    dtype, pattern = dice.choice(cases.INDEX_DTYPES), dice.choice(cases.PATTERNS)
    # Routing writes two more int64 for each id.
    elements = dice.elements(dtype) / (4 if dice.op == "shard_route" else 1)
    shape = dice.shape(elements, dice.randint(1, 3))
    layout, index_num = dice.layout(len(shape), written=True), dice.size(8, 2**30)
    nshards = dice.size(2, min(index_num, 2**16))
    shard = dice.randrange(nshards)
    start, end = torch_ext.shard_bounds(index_num, nshards, shard)

    def masked(ids: Tensor, fill: int) -> tuple[Tensor, Tensor]:
        foreign = (ids < start) | (ids >= end)
        return (ids - start).masked_fill_(foreign, fill), foreign

    def routed(ids: Tensor) -> tuple[Tensor, ...]:
        *others, inverse = route.recipe(ids.reshape(-1), index_num, nshards)
        return *others, inverse.view(shape)

    def prepare() -> h.Contest:
        ids = make(shape, dtype, layout).copy_(cases.make_ids(shape, index_num, pattern))
        if dice.op == "shard_route":
            return h.versus(lambda x: torch_ext.shard_route(x, index_num, nshards), routed, ids)
        if dice.op == "shard_range":
            return h.versus(
                lambda x: torch_ext.shard_range(x, start, end), lambda x: masked(x, 0), ids
            )
        return h.versus(
            lambda x: torch_ext.shard_index(x, index_num, nshards, shard),
            lambda x: masked(x, -1)[0],
            ids,
        )

    details = f"{label(shape, dtype, layout)}, {pattern}, {index_num} ids in {nshards} shards"
    return dice.case(details, prepare)
