"""The random cases."""

import math
import random
from dataclasses import dataclass

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import make
from torch_ext.ops.support.checks import dtype_name

STACK, UNBIND_COPY = "stack", "unbind_copy"
LEAST_BYTES, MOST_BYTES = 64, 256 << 20
MOST_PARTS = 4096
MOST_RANK = 5
MIXED_SHARE = 0.15

# One of each width, and the two kinds of number that are common in 8 bytes.
DTYPES = (torch.uint8, torch.bfloat16, torch.float, torch.int64, torch.double, torch.cdouble)
MIXED_DTYPES = (*DTYPES, torch.bool, torch.int32, torch.half)

# Each family is as likely as the next, and needs this rank. Contiguous counts twice.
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
    shape: tuple[int, ...]  # of one part
    dim: int
    dtypes: tuple[torch.dtype, ...]  # which the parts take in turn
    family: str
    layout: str

    @property
    def width(self) -> int:
        return torch.promote_types(self.dtypes[0], self.dtypes[-1]).itemsize

    @property
    def nbytes(self) -> int:
        return self.count * math.prod(self.shape) * self.width

    @property
    def run(self) -> int:
        """The adjacent bytes that one part has in the whole."""
        return math.prod(self.shape[self.dim :]) * self.width

    @property
    def smallest_input_bytes(self) -> int:
        return math.prod(self.shape) * min(dtype.itemsize for dtype in self.dtypes)

    def __str__(self) -> str:
        sizes, dtypes = ",".join(map(str, self.shape)), "+".join(map(dtype_name, self.dtypes))
        what = " ".join(filter(None, [f"{self.count}x({sizes})", dtypes, self.layout]))
        return f"{self.op} {what}, dim {self.dim}"

    def contest(self) -> h.Contest:
        dim, dtypes = self.dim, self.dtypes
        shape = self.shape
        if self.op == STACK:
            parts = [make(shape, dtypes[i % len(dtypes)], self.layout) for i in range(self.count)]
            calls: dict[str, h.Call] = {
                h.DIRECT: lambda: torch_ext.stack(parts, dim),
                h.EAGER: lambda: torch.stack(parts, dim),
            }
        else:
            whole = make((*shape[:dim], self.count, *shape[dim:]), dtypes[0], self.layout)
            calls = {
                h.DIRECT: lambda: torch_ext.unbind_copy(whole, dim),
                h.EAGER: lambda: torch.unbind_copy(whole, dim),
            }
        return h.Contest({**calls, h.LIMIT: torch.ones(self.nbytes, dtype=torch.uint8).clone})


def draw_cases(seed: int, cases: int, most_bytes: int = MOST_BYTES) -> list[Draw]:
    """Two of stack for each of unbind_copy."""
    rng = random.Random(seed)
    return [_draw(rng, UNBIND_COPY if i % 3 == 2 else STACK, most_bytes) for i in range(cases)]


def _draw(rng: random.Random, op: str, most_bytes: int) -> Draw:
    while True:
        is_mixed = op == STACK and rng.random() < MIXED_SHARE
        dtypes = tuple(rng.sample(MIXED_DTYPES, 2)) if is_mixed else (rng.choice(DTYPES),)
        width = torch.promote_types(dtypes[0], dtypes[-1]).itemsize
        elements = _log_uniform(rng, LEAST_BYTES, most_bytes) / width
        count = round(_log_uniform(rng, len(dtypes), min(MOST_PARTS, elements)))
        family = rng.choice(["contiguous", *LAYOUTS])
        least_rank, layouts = LAYOUTS[family]
        shape = _split(rng, elements / count, rng.randint(least_rank, MOST_RANK))
        dim = rng.randint(0, len(shape))
        draw = Draw(op, count, shape, dim, dtypes, family, rng.choice(layouts))
        if LEAST_BYTES <= draw.nbytes <= most_bytes:
            return draw


def _split(rng: random.Random, elements: float, rank: int) -> tuple[int, ...]:
    """Half the sizes are powers of two, which upset caches; the rest upset vector loops."""
    shares = [rng.expovariate(1) for _ in range(rank)]
    sizes = []
    while shares:
        exact = max(elements, 1) ** (shares[-1] / sum(shares))
        shares.pop()
        sizes.append(2 ** round(math.log2(exact)) if rng.random() < 0.5 else round(exact))
        elements /= sizes[-1]
    return tuple(sizes)


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
