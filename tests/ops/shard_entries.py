"""The shard operators and `shard_bounds`: oracles, samples, generated calls and bad inputs."""

import itertools
import math
from fractions import Fraction

import torch
from torch import tensor as t

from tests.fuzz.validity import MOST_CHECKED, TooLargeToCheckError, fits
from tests.support.entries import (
    SHAPES,
    DeviceAssertion,
    Family,
    OpInfo,
    Sample,
    call,
    expanded_zeros,
    int_ones,
)
from tests.support.helpers import INDEX_DTYPES, make, random_bits
from torch_ext import shard_bounds, shard_index, shard_range

ext = torch.ops.ext

IDS = t([[0, 1], [2, 3]])
TEN = torch.arange(10)
SPLITS = ("ceil", "floor", "balanced")


def shard_ends_oracle(index_num, nshards, split):
    if split == "balanced":
        sizes = [(index_num - shard + nshards - 1) // nshards for shard in range(nshards)]
    else:
        rounding = math.ceil if split == "ceil" else math.floor
        sizes = [rounding(Fraction(index_num, nshards))] * nshards
    return [min(end, index_num) for end in itertools.accumulate(sizes)]


def shard_bounds_oracle(index_num, nshards, shard_id, split="ceil"):
    edges = [0, *shard_ends_oracle(index_num, nshards, split)]
    return edges[shard_id], edges[shard_id + 1]


def shard_index_oracle(ids, index_num, nshards, shard_id, ignore_value=-1, *, split="ceil"):
    start, end = shard_bounds_oracle(index_num, nshards, shard_id, split)
    wide = ids.long()
    return torch.where((start <= wide) & (wide < end), wide - start, ignore_value).to(ids.dtype)


def shard_range_oracle(ids, start, end, fill=0):
    wide = ids.long()
    foreign = (wide < start) | (wide >= end)
    return torch.where(foreign, fill, wide - start).to(ids.dtype), foreign


def shard_index_samples(dtype, layout, fill):
    def ids(shape):
        return make(shape, dtype, layout, lambda sizes, _: torch.randint(10, sizes, dtype=dtype))

    for shard_id, (shape, _) in enumerate(SHAPES):
        yield Sample((ids(shape), 10, 4, (shard_id + 2) % 4))
    for split in SPLITS:
        yield Sample((ids((7, 9)), 10, 4, 3, -100), {"split": split})
    yield Sample((ids(()), 10, 1, 0))


def shard_range_samples(dtype, layout, fill):
    def ids(shape):
        return make(
            shape, dtype, layout, lambda sizes, _: torch.randint(-3, 12, sizes, dtype=dtype)
        )

    for start, (shape, _) in enumerate(SHAPES):
        yield Sample((ids(shape), start + 2, 8))
    yield Sample((ids((7, 9)), 4, 4, -100))
    yield Sample((make((7, 9), dtype, layout, random_bits), 2**30, 2**62, -1))
    yield Sample((ids(()), 0, 5))


def draw_ids(draw, choices):
    shape, dtype = draw.shape(), draw.choice(INDEX_DTYPES)
    fitting = [x for x in choices if torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max]
    return draw.holding(draw.choices(fitting, k=math.prod(shape)), shape, dtype)


def draw_shard_index(draw):
    count, shards = max(draw.integer(), 1), draw.randint(1, 5)
    edges = [count * shard // shards + near for shard in range(shards + 1) for near in (-1, 0, 1)]
    return {
        "input": draw_ids(draw, [x for x in edges if 0 <= x < count or draw.rarely(0.02)]),
        "index_num": count,
        "nshards": shards,
        "shard_id": draw.randrange(shards),
        "ignore_value": draw.integer(),
        "split": draw.choice(SPLITS),
    }


def draw_shard_range(draw):
    start, end = sorted(max(draw.integer(), 0) for _ in range(2))
    ids = draw_ids(draw, [0, -100, start - 1, start, end - 1, end, draw.integer()])
    return {"input": ids, "start": start, "end": end, "fill": draw.integer()}


def _takes_ids(ids, fill):
    return ids.dtype in INDEX_DTYPES and fits(fill, ids.dtype)


def is_valid_shard_index(ids, index_num, nshards, shard_id, ignore_value, *, split):
    if nshards > MOST_CHECKED:
        raise TooLargeToCheckError
    return (
        _takes_ids(ids, ignore_value)
        and index_num > 0
        and 0 <= shard_id < nshards
        and (split in ("ceil", "balanced") or (split == "floor" and nshards <= index_num))
        and all(0 <= each < index_num for each in ids.flatten().tolist())
    )


def is_valid_shard_range(ids, start, end, fill):
    return _takes_ids(ids, fill) and 0 <= start <= end


def bad_without_data():
    return [
        call(shard_index, IDS.float(), 4, 2, 0),
        call(shard_index, IDS, 0, 2, 0),
        call(shard_index, IDS, 4, 0, 0),
        call(shard_index, IDS, 4, 2, 2),
        call(shard_index, IDS, 4, 2, -1),
        call(shard_index, IDS, 4, 5, 0, split="floor"),
        call(shard_index, IDS, 4, 2, 0, split="even"),
        call(shard_index, IDS.int(), 4, 2, 0, 2**31),
        call(shard_range, IDS.short(), 0, 2),
        call(shard_range, IDS, -1, 2),
        call(shard_range, IDS, 3, 2),
        call(shard_range, IDS.int(), 0, 2, -(2**31) - 1),
    ]


def bad_values():
    return [
        call(shard_index, t([0, 6, 7, -1]), 7, 3, 2),
        call(shard_index, t([[0, 9], [-1, 0]]).T, 7, 3, 2),
        call(shard_index, t(-1, dtype=torch.int32), 2**40, 3, 2),
        call(shard_bounds, 7, 3, 3),
        call(shard_bounds, 7.5, 3, 0),
        call(shard_bounds, 7, 3, 0, "even"),
    ]


def impossible_sizes(vast):
    return [
        call(shard_index, vast, 4, 2, 0),
        call(shard_range, vast, 0, 2),
    ]


def too_large(n):
    return [
        (call(shard_index, expanded_zeros(n), 4, 2, 0), "ext::shard_index: cannot allocate"),
        (call(shard_range, expanded_zeros(n), 0, 2), "ext::shard_range: cannot allocate"),
    ]


def long_calls(n):
    return [call(shard_index, int_ones(2, n), 4, 2, 0), call(shard_range, int_ones(2, n), 0, 2)]


FAMILY = Family(
    name="shard",
    ops=[
        OpInfo(
            op=ext.shard_index.default,
            function=shard_index,
            reference=shard_index_oracle,
            generate=shard_index_samples,
            draw=draw_shard_index,
            is_valid=is_valid_shard_index,
            dtypes=INDEX_DTYPES,
            typical_dtype=torch.int64,
            takes_jagged=True,
        ),
        OpInfo(
            op=ext.shard_range.default,
            function=shard_range,
            reference=shard_range_oracle,
            generate=shard_range_samples,
            draw=draw_shard_range,
            is_valid=is_valid_shard_range,
            dtypes=INDEX_DTYPES,
            typical_dtype=torch.int64,
            takes_jagged=True,
        ),
    ],
    schemas=[
        "ext::shard_index(Tensor input, SymInt index_num, SymInt nshards, SymInt shard_id, "
        'int ignore_value=-1, *, str split="ceil") -> Tensor',
        "ext::shard_range(Tensor input, SymInt start, SymInt end, int fill=0) -> (Tensor local, "
        "Tensor foreign)",
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    device_assertions=[
        DeviceAssertion(
            "shard_index(t([0, 6, 7]), 7, 3, 2)",
            "ext::shard_index: input.flatten()[2] is 7, outside [0, 6]",
        ),
        DeviceAssertion(
            "shard_index((-ones(10**7).int())[::2], 7, 3, 2)", "] is -1, outside [0, 6]"
        ),
    ],
    int_arguments={
        "shard_index: index_num": lambda n: shard_index(TEN[:1], n, 1, 0),
        "shard_index: nshards": lambda n: shard_index(TEN, 10, n, 0),
        "shard_index: shard_id": lambda n: shard_index(TEN, 10, 2, n),
        "shard_index: ignore_value": lambda n: shard_index(TEN, 10, 2, 0, n),
        "shard_range: start": lambda n: shard_range(TEN, n, 5),
        "shard_range: end": lambda n: shard_range(TEN, 0, n),
        "shard_range: fill": lambda n: shard_range(TEN, 2, 5, n),
        "shard_bounds: shard_id": lambda n: shard_bounds(10, 3, n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
)
