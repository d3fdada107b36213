"""Checks that a case's contenders agree, then times them in turn and measures their memory."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import measure

Call = measure.Call

# Contenders that most cases have.
DIRECT = "torch_ext"
BOXED = "ops.ext"
EAGER = "torch"
ATEN = "ops.aten"
COMPILED = "compiled"
NUMPY = "numpy"
LIMIT = "limit"

# On a GPU the others are timed on the device, and these and the two of `torch.ops` in a loop.
DIRECT_LOOP = "torch_ext in a loop"
EAGER_LOOP = "torch in a loop"

# No device reads less than this from its memory at a time.
SECTOR_BYTES = 32


@dataclass(frozen=True)
class Target:
    """`ours` should be at least `speedup` times as fast as `peer`."""

    ours: str
    peer: str
    speedup: float


NEVER_SLOWER = Target(BOXED, ATEN, 1.0)
NEVER_SLOWER_ON_GPU = (
    Target(DIRECT, EAGER, 0.95),
    Target(DIRECT_LOOP, EAGER_LOOP, 0.95),
    Target(BOXED, ATEN, 0.95),
)


def near_the_copy(nbytes: int) -> list[Target]:
    """On a GPU, for a job long enough that bandwidth is all that counts."""
    return [Target(DIRECT, LIMIT, 0.85)] if nbytes >= 64 << 20 else []


@dataclass(frozen=True)
class Contest:
    """The ways to do one piece of work."""

    calls: Mapping[str, Call]
    # For work done in place: `reset` runs before a checked call, and `state` gives its result.
    reset: Call | None = None
    state: Call | None = None


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    prepare: Callable[[], Contest]  # runs with `device` as the default device
    targets: Sequence[Target] = ()  # besides never being slower
    device: str = "cpu"

    def __str__(self) -> str:
        return f"{self.group}, {self.name}"


@dataclass(frozen=True)
class Ratio:
    median: float
    low: float  # 10th percentile over the rounds
    high: float  # 90th


def compare(ours: Sequence[float], peer: Sequence[float]) -> Ratio:
    ratios = [b / a for a, b in zip(ours, peer, strict=True)]
    deciles = statistics.quantiles(ratios, n=10, method="inclusive")
    return Ratio(statistics.median(ratios), deciles[0], deciles[-1])


@dataclass
class Result:
    case: Case
    seconds: dict[str, list[float]]  # per call, one entry for each round
    extra_bytes: dict[str, int] = field(default_factory=dict)

    def speedup(self, ours: str, peer: str) -> Ratio:
        return compare(self.seconds[ours], self.seconds[peer])

    def missed_targets(self) -> list[Target]:
        floor = [NEVER_SLOWER] if self.case.device == "cpu" else NEVER_SLOWER_ON_GPU
        return [
            target
            for target in (*floor, *self.case.targets)
            if {target.ours, target.peer} <= set(self.seconds)
            and self.speedup(target.ours, target.peer).median < target.speedup
        ]


@dataclass(frozen=True)
class Failure:
    case: Case
    error: str  # one line


@dataclass
class Run:
    """What has come of `cases` so far. They are run in order."""

    cases: Sequence[Case]
    results: list[Result] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def pending(self) -> Sequence[Case]:
        return self.cases[len(self.results) + len(self.failures) :]


def run_case(case: Case, rounds: int, *, compiled: bool) -> Result:
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device(case.device):
        contest = case.prepare()
    on_cpu = case.device == "cpu"
    left_out = {COMPILED: not compiled, NUMPY: not on_cpu}
    calls = {name: call for name, call in contest.calls.items() if not left_out.get(name)}
    compared = {name: call for name, call in calls.items() if name != LIMIT}
    check_equal(contest, compared)
    if on_cpu:
        seconds = measure.time_interleaved(calls, rounds, case.device)
    else:
        looped = {name: calls.pop(name) for name in (BOXED, ATEN)}
        looped |= {DIRECT_LOOP: calls[DIRECT], EAGER_LOOP: calls[EAGER]}
        seconds = measure.time_on_gpu(calls, rounds)
        seconds |= measure.time_interleaved(looped, rounds, case.device)
    peak = measure.peak_extra_bytes if on_cpu else measure.peak_extra_gpu_bytes
    return Result(case, seconds, {name: peak(call) for name, call in compared.items()})


def check_equal(contest: Contest, calls: Mapping[str, Call]) -> None:
    def outcome(call: Call) -> list[Tensor]:
        if contest.reset:
            contest.reset()
        returned = call()
        return _copies(contest.state() if contest.state else returned)

    expected = outcome(calls[EAGER])
    for name in calls.keys() - {EAGER}:
        actual = outcome(calls[name])
        if len(actual) != len(expected) or not all(map(_same_bytes, actual, expected)):
            raise AssertionError(f"{name} and {EAGER} give different results")


def to_numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    """Shares memory. NumPy has no bfloat16, so those bits travel as int16."""
    if not tensor.is_cpu:
        return np.empty(0)  # NumPy is no peer there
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
    """The limit for moving data: no allocation, no page fault, no rearranging."""
    source, destination = (
        torch.ones(nbytes, dtype=torch.uint8),
        torch.ones(nbytes, dtype=torch.uint8),
    )
    return lambda: destination.copy_(source)


def warm_fill(nbytes: int) -> Call:
    """The limit for making data."""
    destination = torch.ones(nbytes, dtype=torch.uint8)
    return lambda: destination.fill_(1)


def compile_lazily(function: Callable[..., Any], *args: Any) -> Call:
    """Compiles at the first call, which is the check of results and so is not timed."""
    compiled = torch.compile(function, fullgraph=True, dynamic=False)
    return lambda: compiled(*args)


def _copies(value: Any) -> list[Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in _copies(item)]
    return [torch.as_tensor(value).detach().clone(memory_format=torch.contiguous_format)]


def _same_bytes(a: Tensor, b: Tensor) -> bool:
    """Integers stand in for the dtypes, since NumPy has no bfloat16 and -0.0 equals 0.0."""
    word = {1: torch.int8, 2: torch.int16, 4: torch.int32}.get(a.element_size(), torch.int64)
    same_shape = (a.shape, a.element_size()) == (b.shape, b.element_size())
    return same_shape and torch.equal(a.view(-1).view(word), b.view(-1).view(word))
