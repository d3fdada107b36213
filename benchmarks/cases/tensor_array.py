"""TensorArray against assignment into a buffer, and against a list that is stacked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import harness as h
from benchmarks.cases.inputs import make
from torch_ext import TensorArray

GROUP = "TensorArray"

# A call fills this many slots of 2 KiB.
SLOTS, WIDTH = 1000, 512


def fill_case(member: str, kind: str) -> h.Case:
    """Fills an array with `member`, which is "append" or "write".

    `kind` is "capacity" for an array of fixed capacity, "grown" for a growable one that is already
    large enough, or "growing" for a new one. The time includes allocating a new array, or clearing
    an existing one before appends.
    """

    def prepare() -> h.Contest:
        value = make((WIDTH,), torch.float32)
        buffer = torch.zeros(SLOTS, WIDTH)
        kept = TensorArray.from_tensor(buffer, SLOTS if kind == "capacity" else None)

        def start() -> TensorArray:
            if kind == "growing":
                return TensorArray((WIDTH,))
            if member == "append":
                kept.clear()
            return kept

        def append() -> Tensor:
            array = start()
            for _ in range(SLOTS):
                array.append(value)
            return array.buffer[:SLOTS]

        def write() -> Tensor:
            array = start()
            for slot in range(SLOTS):
                array.write(slot, value)
            return array.buffer[:SLOTS]

        def assign() -> Tensor:
            for slot in range(SLOTS):
                buffer[slot] = value
            return buffer

        return h.Contest({h.DIRECT: append if member == "append" else write, h.EAGER: assign})

    name = f"{member} {SLOTS:,} of 2 KiB, {kind}"
    return h.Case(GROUP, name, prepare, [h.Target(h.DIRECT, h.EAGER, 1.5)])


def _array_versus_list(run: Callable[..., Any], shape: tuple[int, ...]) -> h.Contest:
    """`run` takes an empty container, and the function that stacks it."""
    return h.Contest(
        {
            h.DIRECT: lambda: run(TensorArray(shape), TensorArray.stack),
            h.EAGER: lambda: run([], torch.stack),
        }
    )


def gru(steps: int, batch: int = 32, hidden: int = 128) -> h.Contest:
    cell, inputs = torch.nn.GRUCell(hidden, hidden), torch.randn(steps, batch, hidden).unbind()

    def train(states: Any, stack: Callable[[Any], Tensor]) -> tuple[Tensor, ...]:
        state = torch.zeros(batch, hidden)
        for step in inputs:
            state = cell(step, state)
            states.append(state)
        loss = stack(states).square().mean()
        return torch.autograd.grad(loss, list(cell.parameters()))

    train([], torch.stack)  # stock's first run in a process can differ from its later ones
    return _array_versus_list(train, (batch, hidden))


def chain(steps: int) -> h.Contest:
    """A recurrence with so little work in each step that the container's overhead shows."""
    first = torch.ones(WIDTH, requires_grad=True)

    def train(states: Any, stack: Callable[[Any], Tensor]) -> Tensor:
        states.append(first)
        for _ in range(steps):
            states.append(states[-1] + 1)
        return torch.autograd.grad(stack(states).sum(), first)[0]

    return _array_versus_list(train, (WIDTH,))


def gru_case(batch: int, hidden: int) -> h.Case:
    name = f"GRU of 200 steps on ({batch},{hidden}), forward and backward"
    targets = [h.Target(h.DIRECT, h.EAGER, 0.95)]
    return h.Case(GROUP, name, partial(gru, 200, batch, hidden), targets)


CASES = [
    *(
        fill_case(member, kind)
        for member in ("append", "write")
        for kind in ("capacity", "grown", "growing")
    ),
    gru_case(32, 128),
    gru_case(4, 32),
]
