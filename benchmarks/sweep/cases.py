"""What the random cases of all operators share: their form, and how sizes and ids are drawn."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from benchmarks import harness as h
from benchmarks.cases.inputs import make
from benchmarks.sweep.draws import DTYPES, LAYOUTS, LEAST_BYTES, log_uniform, split

# A contender that is not timed. If a contest has one, it alone says what our result must be.
REFERENCE = "reference"

GRAD_DTYPES = (torch.float, torch.float, torch.bfloat16, torch.half, torch.double)
INDEX_DTYPES = (torch.int64, torch.int64, torch.int32)
PATTERNS = ("random", "random", "sorted", "consecutive", "repeated", "one hot id")


class Case(Protocol):
    """Every contender of its contest is a stock recipe, but for ours, LIMIT and REFERENCE."""

    @property
    def op(self) -> str: ...

    def contest(self) -> h.Contest: ...


@dataclass(frozen=True)
class Described:
    """A case that makes its tensors only when it is run."""

    op: str
    details: str
    prepare: Callable[[], h.Contest]

    def contest(self) -> h.Contest:
        return self.prepare()

    def __str__(self) -> str:
        return f"{self.op} {self.details}"


class Dice(random.Random):
    """Draws the parts of one operator's cases."""

    def __init__(self, seed: int, op: str, most_bytes: int) -> None:
        super().__init__(f"{seed} {op}")
        self.op, self.most_bytes, self.is_backward = op, most_bytes, op.endswith(" backward")

    def case(self, details: str, prepare: Callable[[], h.Contest]) -> Case:
        return Described(self.op, details, prepare)

    def size(self, low: float, high: float) -> int:
        return max(1, round(log_uniform(self, low, max(low, high))))

    def elements(self, dtype: torch.dtype) -> int:
        return self.size(LEAST_BYTES / dtype.itemsize, self.most_bytes / dtype.itemsize)

    def shape(self, elements: float, rank: int) -> tuple[int, ...]:
        return split(self, elements, rank)

    def dtype(self) -> torch.dtype:
        return self.choice(GRAD_DTYPES if self.is_backward else (torch.float, *DTYPES))

    def layout(self, rank: int, *, written: bool = False) -> str:
        """Half of the tensors are contiguous. One that is written is never expanded."""
        families = [
            layouts
            for family, (least_rank, layouts) in LAYOUTS.items()
            if 0 < least_rank <= rank and not (written and family == "expanded")
        ]
        return self.choice(self.choice(families)) if families and self.random() < 0.5 else ""


def make_ids(shape: Sequence[int], limit: int, pattern: str) -> Tensor:
    """int64 ids below `limit`, which follow one of PATTERNS along their last dim."""
    ids = torch.randint(limit, tuple(shape))
    if pattern == "sorted":
        return ids.sort().values
    if pattern == "consecutive":
        return (ids[..., :1] + torch.arange(shape[-1])) % limit
    if pattern == "repeated":
        few = torch.randint(limit, (math.isqrt(shape[-1]),))
        return few[torch.randint_like(ids, len(few))]
    if pattern == "one hot id":
        return ids.masked_fill(torch.rand(ids.shape) < 0.5, limit // 2)
    assert pattern == "random", f"unknown pattern {pattern!r}"
    return ids


def backward_of(
    calls: Mapping[str, h.Call], leaves: Sequence[Tensor], grad_layout: str
) -> tuple[dict[str, h.Call], list[Tensor]]:
    """Runs each call once. Returns calls of the backward passes alone, and the outputs' gradients.

    `leaves` are the inputs that get a gradient. A call returns a tensor, or a sequence of them.
    """

    def differentiable(result: Any) -> list[Tensor]:
        return [x for x in ([result] if isinstance(result, Tensor) else result) if x.requires_grad]

    for leaf in leaves:
        leaf.requires_grad_()
    outputs = {name: differentiable(call()) for name, call in calls.items()}
    grads = [make(x.shape, x.dtype, grad_layout) for x in outputs[h.DIRECT]]
    backward = partial(torch.autograd.grad, inputs=leaves, grad_outputs=grads, retain_graph=True)
    return {name: partial(backward, each) for name, each in outputs.items()}, grads
