"""Draws the sweep's random cases of stack, unbind_copy and cat.

The *whole* is the joined tensor: the output of stack and cat, or the input of unbind_copy. The
*parts* are the separate tensors on the other side of the call.
"""

import itertools
import math
import random
from argparse import ArgumentParser
from dataclasses import dataclass

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks import options
from benchmarks.cases.inputs import make
from torch_ext._core.checks import dtype_name

STACK, UNBIND_COPY, CAT = "stack", "unbind_copy", "cat"
LEAST_BYTES, MOST_BYTES = 64, 256 << 20
MOST_PARTS = 4096
MOST_RANK = 5
MIXED_CHANCE = 0.15  # that the inputs of a stack or cat have two dtypes
EQUAL_CHANCE = 0.25  # that all inputs of a cat have the same length

# One dtype of each element size, and both of the common 8-byte dtypes.
DTYPES = (torch.uint8, torch.bfloat16, torch.float, torch.int64, torch.double, torch.cdouble)
MIXED_DTYPES = (*DTYPES, torch.bool, torch.int32, torch.half)

# Each family of layouts, with the least rank that it needs and its layouts for `make`. The families
# are equally likely, except that "contiguous" is drawn twice as often.
LAYOUTS = {
    "contiguous": (0, [""]),
    "sliced": (1, ["cropped", "every other"]),
    "transposed": (2, ["transposed"]),
    "channels-last": (3, ["channels-last"]),
    "expanded": (1, ["expanded", "repeated"]),
}


@dataclass(frozen=True)
class Draw:
    op: str
    count: int
    shape: tuple[int, ...]  # of one part; for cat, with their mean length on `dim`
    dim: int
    dtypes: tuple[torch.dtype, ...]  # the parts alternate between these
    family: str
    layout: str
    lengths: tuple[int, ...] = ()  # of cat's parts, along `dim`

    @property
    def width(self) -> int:
        return torch.promote_types(self.dtypes[0], self.dtypes[-1]).itemsize

    @property
    def nbytes(self) -> int:
        return self.count * math.prod(self.shape) * self.width

    @property
    def run(self) -> int:
        """How many consecutive bytes of the whole come from one part."""
        return math.prod(self.shape[self.dim :]) * self.width

    @property
    def smallest_input_bytes(self) -> int:
        return min(map(math.prod, self.part_shapes())) * min(x.itemsize for x in self.dtypes)

    def whole_shape(self) -> tuple[int, ...]:
        """Of stack's output, or of unbind_copy's input."""
        return (*self.shape[: self.dim], self.count, *self.shape[self.dim :])

    def part_shapes(self) -> list[tuple[int, ...]]:
        before, after = self.shape[: self.dim], self.shape[self.dim + 1 :]
        return [(*before, length, *after) for length in self.lengths] or [self.shape] * self.count

    def __str__(self) -> str:
        sizes, dtypes = ",".join(map(str, self.shape)), "+".join(map(dtype_name, self.dtypes))
        spread = f"{min(self.lengths)} to {max(self.lengths)} long" if self.lengths else ""
        what = " ".join(filter(None, [f"{self.count}x({sizes})", spread, dtypes, self.layout]))
        return f"{self.op} {what}, dim {self.dim}"

    def contest(self) -> h.Contest:
        dim, dtypes = self.dim, self.dtypes
        operand: torch.Tensor | list[torch.Tensor]
        if self.op == UNBIND_COPY:
            operand = make(self.whole_shape(), dtypes[0], self.layout)
        else:
            shapes = enumerate(self.part_shapes())
            operand = [make(each, dtypes[i % len(dtypes)], self.layout) for i, each in shapes]
        ours, stock = getattr(torch_ext, self.op), getattr(torch, self.op)
        return h.Contest(
            {
                h.DIRECT: lambda: ours(operand, dim),
                h.EAGER: lambda: stock(operand, dim),
                h.LIMIT: torch.ones(self.nbytes, dtype=torch.uint8).clone,
            }
        )


def add_arguments(parser: ArgumentParser, cases: int, most_bytes: int) -> None:
    """Adds the options that say which cases are drawn, with these defaults."""
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=cases)
    parser.add_argument("--most-bytes", type=int, default=most_bytes, help="of an output")
    options.add_filter(parser)


def draw_cases(seed: int, cases: int, most_bytes: int = MOST_BYTES) -> list[Draw]:
    """Draws `cases` cases, two of stack to each of unbind_copy, and then a cat for each stack."""
    rng = random.Random(seed)
    ops = [UNBIND_COPY if i % 3 == 2 else STACK for i in range(cases)]
    return [draw_one(rng, op, most_bytes) for op in (*ops, *[CAT] * ops.count(STACK))]


def draw_one(
    rng: random.Random, op: str, most_bytes: int, given_dtypes: tuple[torch.dtype, ...] = ()
) -> Draw:
    while True:
        is_mixed = op != UNBIND_COPY and rng.random() < MIXED_CHANCE
        drawn = tuple(rng.sample(MIXED_DTYPES, 2)) if is_mixed else (rng.choice(DTYPES),)
        dtypes = given_dtypes or drawn
        width = torch.promote_types(dtypes[0], dtypes[-1]).itemsize
        elements = log_uniform(rng, LEAST_BYTES, most_bytes) / width
        count = round(log_uniform(rng, len(dtypes), min(MOST_PARTS, elements)))
        family = rng.choice(["contiguous", *LAYOUTS])
        least_rank, layouts = LAYOUTS[family]
        has_dim = op == CAT  # whether the parts have the dim that they are joined along
        shape = split(rng, elements / count, rng.randint(max(least_rank, has_dim), MOST_RANK))
        dim = rng.randint(0, len(shape) - has_dim)
        lengths = _spread(rng, shape[dim], count) if has_dim else ()
        draw = Draw(op, count, shape, dim, dtypes, family, rng.choice(layouts), lengths)
        if LEAST_BYTES <= draw.nbytes <= most_bytes:
            return draw


def split(rng: random.Random, elements: float, rank: int) -> tuple[int, ...]:
    """A random shape with about this many elements.

    Half of the sizes are powers of two, which cause cache conflicts. The others leave a tail after
    a vectorized loop.
    """
    weights = [rng.expovariate(1) for _ in range(rank)]
    sizes = []
    while weights:
        exact = max(elements, 1) ** (weights[-1] / sum(weights))
        weights.pop()
        sizes.append(2 ** round(math.log2(exact)) if rng.random() < 0.5 else round(exact))
        elements /= sizes[-1]
    return tuple(sizes)


def _spread(rng: random.Random, mean: int, count: int) -> tuple[int, ...]:
    """`count` lengths of at least 1, with that mean."""
    if rng.random() < EQUAL_CHANCE:
        return (mean,) * count
    cuts = sorted(rng.sample(range(1, mean * count), count - 1))
    return tuple(end - start for start, end in itertools.pairwise([0, *cuts, mean * count]))


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
