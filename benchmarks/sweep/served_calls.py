"""Random calls of the stock operators that `accelerate` serves, apart from stack and cat."""

import math
import random
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import harness as h
from benchmarks.cases.inputs import label, make
from benchmarks.sweep.draws import log_uniform

DTYPES = (torch.float32, torch.float32, torch.uint8, torch.bfloat16, torch.int64)
LAYOUTS = ("", "", "", "", "transposed", "channels-last", "cropped", "every other")


class StockCall(NamedTuple):
    op: str  # its name in `accelerate.counts()`
    name: str
    call: h.Call
    written: Tensor | None = None


def _shape(rng: random.Random, elements: float, rank: int) -> list[int]:
    cuts = sorted(rng.random() for _ in range(rank - 1))
    return [round(elements ** (b - a)) for a, b in zip([0, *cuts], [*cuts, 1], strict=True)]


def draw_calls(seed: int, most_bytes: int) -> Iterator[StockCall]:
    """One call of each operator, on tensors of about one size and one layout."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype, layout = rng.choice(DTYPES), rng.choice(LAYOUTS)
    elements = log_uniform(rng, 16, most_bytes // 8)
    shape = _shape(rng, elements, rng.randint(3 if layout else 1, 4))
    x, what = make(shape, dtype, layout), label(shape, dtype, layout)

    dim = rng.choice([0, rng.randrange(len(shape))])
    count = math.ceil(shape[dim] * rng.choice((0.1, 0.5, 1)))
    index = torch.randperm(shape[dim])[:count] - shape[dim] * (rng.random() < 0.2)
    indices: list[Tensor | slice] = [*[slice(None)] * dim, index]
    if dim + 1 < len(shape) and rng.random() < 0.3:
        indices.append(torch.randint(shape[dim + 1], (count,)))
    name = f"{what}, {count} on dim {dim}" + " and the next" * (len(indices) > dim + 1)
    name += ", from the end" * bool(index[0] < 0)
    subscript, written = tuple(indices), make(shape, dtype, layout)
    values = x[subscript].contiguous() + 1

    def write() -> Tensor:
        written[subscript] = values
        return written

    yield StockCall("index", name, lambda: x[subscript])
    yield StockCall("index_put", name, write, written)

    terms, targets = make(shape, torch.float32, layout), torch.randint(count, (shape[dim],))
    sums = torch.zeros(*shape[:dim], count, *shape[dim + 1 :])
    expanded = targets.view(-1, *[1] * (len(shape) - dim - 1)).expand(shape)
    name = f"{label(shape, torch.float32, layout)} into {count} on dim {dim}"
    yield StockCall("index_add", name, partial(sums.index_add_, dim, targets, terms), sums)
    yield StockCall("scatter_add", name, partial(sums.scatter_add_, dim, expanded, terms), sums)

    along = rng.choice((dim, dim, len(shape) - 1))
    stored = [size if d == along or rng.random() < 0.2 else 1 for d, size in enumerate(shape)]
    positions = torch.randint(shape[along], stored).expand(shape)
    yield StockCall(
        "gather", f"{what} by {stored} on dim {along}", partial(x.gather, along, positions)
    )

    order = rng.sample(range(len(shape)), len(shape))
    permuted = torch.empty_permuted(shape, order, dtype=dtype).zero_()
    yield StockCall("copy_", f"{what} to order {order}", partial(permuted.copy_, x), permuted)

    share = rng.choice((0.001, 0.05, 0.5, 0.99))
    yield StockCall("nonzero", f"{shape}, {share} true", (torch.rand(shape) < share).nonzero)
    mask = torch.rand([1 if rng.random() < 0.2 else size for size in shape]) < share
    name = f"{what} by {list(mask.shape)}, {share} true"
    yield StockCall("masked_fill", name, partial(written.masked_fill_, mask, 1), written)

    factor, layout = rng.randint(2, 4), rng.choice(("", "", "channels-last"))
    batch, channels, height, width = _shape(rng, max(1, elements / factor**2), 4)
    for function, sizes in (
        (torch.pixel_shuffle, (batch, channels * factor**2, height, width)),
        (torch.pixel_unshuffle, (batch, channels, height * factor, width * factor)),
    ):
        call = partial(function, make(sizes, dtype, layout), factor)
        yield StockCall(function.__name__, f"{label(sizes, dtype, layout)} by {factor}", call)
