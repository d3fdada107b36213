"""Defines a benchmark, and compares its contenders.

A *contest* is one piece of work with several ways to do it, its *contenders*: ours, and the
*peers* that we measure ours against. `compare` checks that they agree, and then times them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import measure, timings
from torch_ext._core.native import direct

Call = measure.Call

# The contenders that most cases have.
DIRECT = timings.DIRECT  # the function in `torch_ext`
BOXED = "ops.ext"  # the same operator through `torch.ops.ext`
EAGER = timings.EAGER  # eager PyTorch, whose result every other contender must reproduce
ATEN = "ops.aten"  # the stock code through `torch.ops.aten`
COMPILED = "compiled"  # the stock code under `torch.compile`
NUMPY = "numpy"
LIMIT = "limit"  # a plain copy or fill of as many bytes; its result is not checked

# No device reads less than this from its memory at a time.
SECTOR_BYTES = 32


@dataclass(frozen=True)
class Target:
    """`ours` should be at least `speedup` times as fast as `peer`."""

    ours: str
    peer: str
    speedup: float


def near_the_copy(nbytes: int) -> list[Target]:
    """The target of a GPU case that moves `nbytes`, if that is enough to be bandwidth-bound."""
    return [Target(DIRECT, LIMIT, 0.85)] if nbytes >= 64 << 20 else []


@dataclass(frozen=True)
class Contest:
    calls: Mapping[str, Call]  # by the name of the contender
    # For in-place work: `reset` runs before each checked call, and `state` returns what it wrote.
    reset: Call | None = None
    state: Call | None = None


@dataclass(frozen=True)
class Case:
    """One row in the tables of the `operators` command."""

    group: str
    name: str
    prepare: Callable[[], Contest]  # runs with `device` as the default device
    targets: Sequence[Target] = ()  # besides never being slower than stock
    device: str = "cpu"

    def __str__(self) -> str:
        return f"{self.group}, {self.name}"


def versus(ours: Callable[..., Any], stock: Callable[..., Any], *args: Any) -> Contest:
    """The contest of two functions that take the same arguments."""
    return Contest({DIRECT: lambda: ours(*args), EAGER: lambda: stock(*args)})


def on_and_off(call: Call, written: Tensor | None = None) -> Contest:
    """The contest of `call` with `accelerate` on and off. The setting is not restored.

    `written` is the tensor that `call` changes and returns, if it is in place.
    """

    def switched(enabled: bool) -> Call:
        def contender() -> Any:
            direct.set_accelerated(enabled)  # the public class would cost more than a small call
            return call()

        return contender

    calls = {DIRECT: switched(True), EAGER: switched(False)}
    return Contest(calls, None if written is None else partial(written.copy_, written.clone()))


def compare(
    contest: Contest, rounds: int, make_timer: measure.MakeTimer = measure.batch_timer
) -> timings.Timings:
    check_equal(contest)
    return measure.time_interleaved(contest.calls, rounds, make_timer)


def check_equal(contest: Contest) -> None:
    """Raises unless each contender's result has the same shapes and bits as eager PyTorch's.

    A result is a tensor, an array, a string, or nested lists and tuples of those.
    """

    def outcome(name: str) -> list[Tensor | str]:
        if contest.reset:
            contest.reset()
        returned = contest.calls[name]()
        return _copy_leaves(contest.state() if contest.state else returned)

    expected = outcome(EAGER)
    for name in contest.calls.keys() - {EAGER, LIMIT}:
        actual = outcome(name)
        if len(actual) != len(expected) or not all(map(_same_bytes, actual, expected)):
            raise AssertionError(f"{name} and {EAGER} give different results")


def to_numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    """An array that shares the tensor's memory. NumPy has no bfloat16, so that becomes int16."""
    if not tensor.is_cpu:
        return np.empty(0)  # NumPy is not timed in a GPU case
    tensor = tensor.detach()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def equivalent_copy_bytes(source: Tensor) -> int:
    """The size of a plain copy that reads and writes as much memory as copying `source` does.

    Gaps between neighbouring elements are read too, so "every other" reads twice what it writes.
    """
    steps = [step for size, step in zip(source.shape, source.stride(), strict=True) if size > 1]
    spacing = min(filter(None, steps), default=1) * source.element_size()
    return (source.numel() * min(spacing, SECTOR_BYTES) + source.nbytes) // 2


def warm_copy(nbytes: int) -> Call:
    """The LIMIT of an operator that moves data: a copy with no allocation or page fault."""
    source, destination = (
        torch.ones(nbytes, dtype=torch.uint8),
        torch.ones(nbytes, dtype=torch.uint8),
    )
    return lambda: destination.copy_(source)


def warm_fill(nbytes: int) -> Call:
    """The LIMIT of an operator that generates data: a fill with no allocation or page fault."""
    destination = torch.ones(nbytes, dtype=torch.uint8)
    return lambda: destination.fill_(1)


def compile_lazily(function: Callable[..., Any], *args: Any) -> Call:
    """Compiles at the first call, which is the check of results and so is not timed."""
    compiled = torch.compile(function, fullgraph=True, dynamic=False)
    return lambda: compiled(*args)


def _copy_leaves(value: Any) -> list[Tensor | str]:
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in _copy_leaves(item)]
    if isinstance(value, str):
        return [value]
    return [torch.as_tensor(value).detach().clone(memory_format=torch.contiguous_format)]


def _same_bytes(a: Tensor | str, b: Tensor | str) -> bool:
    """Compares tensors as integers, because NumPy has no bfloat16 and -0.0 equals 0.0."""
    if isinstance(a, str) or isinstance(b, str):
        return a == b
    word = {1: torch.int8, 2: torch.int16, 4: torch.int32}.get(a.element_size(), torch.int64)
    same_shape = (a.shape, a.element_size()) == (b.shape, b.element_size())
    return same_shape and torch.equal(a.view(-1).view(word), b.view(-1).view(word))
