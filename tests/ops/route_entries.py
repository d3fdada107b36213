"""`shard_route`: its oracle, samples, generated calls and bad inputs."""

import bisect
import functools
import math

import torch
from torch import tensor as t

from tests.fuzz.validity import is_possible
from tests.ops.shard_entries import IDS, SPLITS, TEN, draw_ids, shard_ends_oracle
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
from torch_ext import shard_route

ext = torch.ops.ext


def shard_route_oracle(ids, index_num, nshards, *, split="ceil", out_of_range="error"):
    ends = shard_ends_oracle(index_num, nshards, split)
    starts, flat = [0, *ends], ids.flatten().tolist()
    owners = [bisect.bisect_right(ends, id) if id >= 0 else nshards for id in flat]
    order = sorted(range(len(flat)), key=owners.__getitem__)
    local = [flat[at] - starts[owners[at]] if owners[at] < nshards else -1 for at in order]
    counts = [0] * (nshards + 1)
    for owner in owners:
        counts[owner] += 1
    inverse = sorted(range(len(flat)), key=order.__getitem__)
    as_int64 = functools.partial(t, dtype=torch.int64)
    return (
        t(local, dtype=ids.dtype),
        as_int64(counts[:-1]),
        as_int64(order),
        as_int64(inverse).view(ids.shape),
    )


def random_ids(shape, dtype, layout, low, high):
    return make(shape, dtype, layout, lambda sizes, _: torch.randint(low, high, sizes, dtype=dtype))


def shard_route_samples(dtype, layout, fill):
    def ids(shape, low=0, high=10):
        return random_ids(shape, dtype, layout, low, high)

    drop = {"out_of_range": "drop"}
    for (shape, _), split in zip(SHAPES, SPLITS * 2, strict=True):
        yield Sample((ids(shape), 10, 4), {"split": split})
    for split in SPLITS:
        yield Sample((ids((7, 9), -3, 14), 11, 3), {"split": split, **drop})
    yield Sample((ids((7, 9)), 10, 10))
    yield Sample((ids((7, 9)), 10, 13), {"split": "balanced"})
    yield Sample((ids((7, 9), -500, 5000), 4000, 1500), drop)
    yield Sample((make((7, 9), dtype, layout, random_bits), 2**62 + 1, 5), drop)
    yield Sample((ids(()), 10, 1))


def draw_shard_route(draw):
    count = max(draw.integer(), 1)
    shards = draw.randint(250, 300) if draw.rarely() else draw.randint(1, 9)
    out_of_range = draw.choice(("error", "drop"))
    chance = 0.5 if out_of_range == "drop" else 0.02
    edges = [count * draw.randint(0, shards) // shards + x for x in (-1, 0, 1) * 5]
    ids = [x for x in (*edges, draw.integer()) if 0 <= x < count or draw.rarely(chance)]
    return {
        "input": draw_ids(draw, [0, *ids]),
        "index_num": count,
        "nshards": shards,
        "split": draw.choice(SPLITS),
        "out_of_range": out_of_range,
    }


def is_valid_shard_route(ids, index_num, nshards, *, split, out_of_range):
    lowest, end = (-math.inf, math.inf) if out_of_range == "drop" else (0, index_num)
    return (
        ids.dtype in INDEX_DTYPES
        and index_num > 0
        and nshards > 0
        and is_possible(nshards)
        and (split in ("ceil", "balanced") or (split == "floor" and nshards <= index_num))
        and out_of_range in ("error", "drop")
        and all(lowest <= each < end for each in ids.flatten().tolist())
    )


def bad_without_data():
    return [
        call(shard_route, IDS.float(), 4, 2),
        call(shard_route, IDS, 0, 2),
        call(shard_route, IDS, 4, -1),
        call(shard_route, IDS, 4, 5, split="floor"),
        call(shard_route, IDS, 4, 2, split="even"),
        call(shard_route, IDS, 4, 2, out_of_range="wrap"),
    ]


def bad_values():
    return [
        call(shard_route, t([0, 6, 7, -1]), 7, 3, split="floor"),
        call(shard_route, t([[0, 9], [-1, 0]]).T, 7, 3),
        call(shard_route, t([1, 2**32 + 1]), 1000, 1000),
        call(shard_route, t(-1, dtype=torch.int32), 2**40, 3),
    ]


def too_large(n):
    return [
        (call(shard_route, expanded_zeros(n), 4, 2), "ext::shard_route: cannot allocate"),
        (call(shard_route, IDS, n, n), "ext::shard_route: cannot allocate"),
    ]


FAMILY = Family(
    name="route",
    ops=[
        OpInfo(
            op=ext.shard_route.default,
            function=shard_route,
            reference=shard_route_oracle,
            generate=shard_route_samples,
            draw=draw_shard_route,
            is_valid=is_valid_shard_route,
            dtypes=INDEX_DTYPES,
            typical_dtype=torch.int64,
            launches=3,
        ),
    ],
    schemas=[
        'ext::shard_route(Tensor input, SymInt index_num, SymInt nshards, *, str split="ceil", '
        'str out_of_range="error") -> (Tensor local, Tensor counts, Tensor order, Tensor inverse)',
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    device_assertions=[
        DeviceAssertion(
            "shard_route(t([0, 6, 7]), 7, 3)",
            "ext::shard_route: input.flatten()[2] is 7, outside [0, 6]",
            returns_first=False,
        ),
        DeviceAssertion(
            "shard_route((-ones(10**6).int())[::2], 5000, 5000)",
            "] is -1, outside [0, 4999]",
            returns_first=False,
        ),
    ],
    int_arguments={
        "shard_route: index_num": lambda n: shard_route(TEN[:1], n, 1),
        "shard_route: nshards": lambda n: shard_route(TEN, 10, n),
    },
    impossible_sizes=lambda vast: [call(shard_route, vast, 4, 2), call(shard_route, IDS, 4, 2**62)],
    too_large=too_large,
    long_calls=lambda n: [call(shard_route, int_ones(2, n), 4, 2)],
)
