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


def fill_case(member: str, kind: str, slots: int = SLOTS) -> h.Case:
    """Fills an array with `member`, which is "append" or "write".

    `kind` is "capacity" for an array of fixed capacity, "grown" for a growable one that is already
    large enough, or "growing" for a new one. The time includes allocating a new array, or clearing
    an existing one before appends.
    """

    def prepare() -> h.Contest:
        value = make((WIDTH,), torch.float32)
        buffer = torch.zeros(slots, WIDTH)
        kept = TensorArray.from_tensor(buffer, slots if kind == "capacity" else None)

        def start() -> TensorArray:
            if kind == "growing":
                return TensorArray((WIDTH,))
            if member == "append":
                kept.clear()
            return kept

        def append() -> Tensor:
            array = start()
            for _ in range(slots):
                array.append(value)
            return array.buffer[:slots]

        def write() -> Tensor:
            array = start()
            for slot in range(slots):
                array.write(slot, value)
            return array.buffer[:slots]

        def assign() -> Tensor:
            for slot in range(slots):
                buffer[slot] = value
            return buffer

        return h.Contest({h.DIRECT: append if member == "append" else write, h.EAGER: assign})

    name = f"{member} {slots:,} of 2 KiB, {kind}"
    return h.Case(GROUP, name, prepare, [h.Target(h.DIRECT, h.EAGER, 1.5)])


def iterate_case(capacity: int | None, count: int = 128) -> h.Case:
    """The list copies each value once. The array copies it on the way in and on the way out."""

    def prepare() -> h.Contest:
        value = make((WIDTH,), torch.float32)

        def ours() -> list[Tensor]:
            array = TensorArray((WIDTH,), capacity)
            for _ in range(count):
                array.append(value)
            return list(iter(array))

        def clones() -> list[Tensor]:
            listed = []
            for _ in range(count):
                listed.append(value.clone())
            return list(iter(listed))

        return h.Contest({h.DIRECT: ours, h.EAGER: clones})

    name = f"append {count} of 2 KiB and iterate, {'capacity' if capacity else 'growing'}"
    return h.Case(GROUP, name, prepare, [h.Target(h.DIRECT, h.EAGER, 0.9)])


def many_slots_case(member: str, count: int = 256) -> h.Case:
    """`member` is "gather" or "scatter". The peers index a plain buffer, and keep no length."""

    def prepare() -> h.Contest:
        buffer, values = (make((n, WIDTH), torch.float32) for n in (SLOTS, count))
        array, index = TensorArray.from_tensor(buffer, SLOTS), torch.randperm(SLOTS)[:count]
        if member == "gather":
            return h.Contest(
                {h.DIRECT: lambda: array.gather(index), h.EAGER: lambda: buffer[index]}
            )

        def scatter() -> Tensor:
            array.scatter(index, values)
            return array.buffer

        return h.Contest({h.DIRECT: scatter, h.EAGER: lambda: buffer.index_copy_(0, index, values)})

    return h.Case(GROUP, f"{member} {count} of 2 KiB, capacity", prepare, [])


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
    fill_case("append", "growing", 128),
    iterate_case(None),
    iterate_case(128),
    many_slots_case("gather"),
    many_slots_case("scatter"),
    gru_case(32, 128),
    gru_case(4, 32),
]
