"""`shard_route`, against a recipe of `argsort` and `bincount` that does not validate the ids."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h

VOCABULARY = 10**6

Ids = Callable[[int, int], Tensor]


def uniform(count: int, index_num: int) -> Tensor:
    return torch.randint(index_num, (count,))


def skewed(count: int, index_num: int) -> Tensor:
    """Zipf's law, as for words: most ids belong to the first shard."""
    return (index_num ** torch.rand(count, dtype=torch.double)).long() - 1


def ascending(count: int, index_num: int) -> Tensor:
    return uniform(count, index_num).sort().values


def int32(count: int, index_num: int) -> Tensor:
    return uniform(count, index_num).int()


def strided(count: int, index_num: int) -> Tensor:
    return uniform(2 * count, index_num)[::2]


def recipe(ids: Tensor, index_num: int, nshards: int, ops: Any = torch) -> tuple[Tensor, ...]:
    size = -(-index_num // nshards)
    owners = ids if size == 1 else ops.div(ids, size, rounding_mode="trunc")
    order = ops.argsort(owners, stable=True)
    # bincount would synchronize with the GPU, or break the compiled graph.
    if ids.is_cuda or torch.compiler.is_compiling():
        counts = order.new_zeros(nshards).index_add_(0, owners, torch.ones_like(order))
    else:
        counts = ops.bincount(owners, minlength=nshards)
    places = ops.arange(len(ids), device=ids.device)
    inverse = ops.empty_like(order).scatter_(0, order, places)
    if size == 1:
        return ops.zeros_like(ids), counts, order, inverse
    return ops.index_select(ops.sub(ids, owners, alpha=size), 0, order), counts, order, inverse


def numpy_recipe(ids: np.ndarray[Any, Any], index_num: int, nshards: int) -> tuple[Any, ...]:
    size = -(-index_num // nshards)
    owners = ids // size
    # NumPy's stable sort is a radix sort for integers of up to 16 bits.
    order = owners.astype(np.min_scalar_type(nshards)).argsort(stable=True)
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(ids))
    return (ids - owners * size)[order], np.bincount(owners, minlength=nshards), order, inverse


def case(
    count: int,
    nshards: int,
    draw: Ids = uniform,
    index_num: int = VOCABULARY,
    speedup: float = 1,
    device: str = "cpu",
) -> h.Case:
    def prepare() -> h.Contest:
        ids = draw(count, index_num)
        array, args = h.to_numpy(ids), (ids, index_num, nshards)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.shard_route(*args),
                h.BOXED: lambda: torch.ops.ext.shard_route(*args),
                h.EAGER: lambda: recipe(*args),
                h.ATEN: lambda: recipe(*args, torch.ops.aten),
                h.COMPILED: h.compile_lazily(recipe, *args),
                h.NUMPY: lambda: numpy_recipe(array, index_num, nshards),
                # A copy reads and writes each byte, so this is half of shard_route's traffic.
                h.LIMIT: h.warm_copy(ids.nbytes + 8 * count + 4 * nshards),
            }
        )

    kind = "" if draw is uniform else f"{draw.__name__} "
    name = f"{count:,} {kind}ids to {nshards:,} {'experts' if nshards == index_num else 'shards'}"
    if index_num > max(VOCABULARY, nshards):
        name += f", of 2^{index_num.bit_length() - 1}"
    targets = [h.Target(h.DIRECT, h.EAGER, speedup)] if device == "cpu" else []
    return h.Case("shard_route", name, prepare, targets, device)


CASES = [
    *(case(10**5, nshards, speedup=7) for nshards in (2, 8, 64)),
    *(case(10**5, 8, draw) for draw in (skewed, ascending, int32, strided)),
    case(10**5, 8, index_num=2**62),
    case(10**5, 1000),
    case(10**5, 10**5),
    case(1000, 10**6),
    case(64, 8, index_num=8),
    case(32_768, 256, index_num=256),
    case(4 * 10**6, 8),
    case(64, 8, index_num=8, device="cuda"),
    case(32_768, 256, index_num=256, device="cuda"),
    *(case(10**5, nshards, device="cuda") for nshards in (8, 10**5)),
    case(2**21, 64, device="cuda"),
]
