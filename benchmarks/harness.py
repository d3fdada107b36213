"""Checks that a case's contenders agree, then times them in turn and measures their memory."""

import ctypes
import gc
import random
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

Call = Callable[[], Any]

# Contenders that most cases have.
DIRECT = "torch_ext"
BOXED = "ops.ext"
EAGER = "torch"
ATEN = "ops.aten"
COMPILED = "compiled"
NUMPY = "numpy"
LIMIT = "limit"

# A batch of calls lasts about this long: far above the clock's grain, and short enough that all
# contenders of a round meet the same state of the machine.
BATCH_SECONDS = 0.004


@dataclass(frozen=True)
class Target:
    """`ours` should be at least `speedup` times as fast as `peer`."""

    ours: str
    peer: str
    speedup: float


NEVER_SLOWER = Target(BOXED, ATEN, 1.0)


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
    prepare: Callable[[], Contest]
    targets: tuple[Target, ...] = (NEVER_SLOWER,)


@dataclass(frozen=True)
class Ratio:
    median: float
    low: float  # 10th percentile over the rounds
    high: float  # 90th


@dataclass
class Result:
    case: Case
    seconds: dict[str, list[float]]  # per call, one entry for each round
    extra_bytes: dict[str, int] = field(default_factory=dict)

    def speedup(self, ours: str, peer: str) -> Ratio:
        ratios = [b / a for a, b in zip(self.seconds[ours], self.seconds[peer], strict=True)]
        deciles = statistics.quantiles(ratios, n=10, method="inclusive")
        return Ratio(statistics.median(ratios), deciles[0], deciles[-1])

    def missed_targets(self) -> list[Target]:
        return [t for t in self.case.targets if self.speedup(t.ours, t.peer).median < t.speedup]


def run_case(case: Case, rounds: int, *, compiled: bool) -> Result:
    torch.manual_seed(0)
    torch.compiler.reset()
    contest = case.prepare()
    calls = {name: call for name, call in contest.calls.items() if compiled or name != COMPILED}
    compared = {name: call for name, call in calls.items() if name != LIMIT}
    check_equal(contest, compared)
    result = Result(case, time_interleaved(calls, rounds))
    result.extra_bytes = {name: peak_extra_bytes(call) for name, call in compared.items()}
    return result


def check_equal(contest: Contest, calls: Mapping[str, Call]) -> None:
    def outcome(call: Call) -> list[tuple[tuple[int, ...], bytes]]:
        if contest.reset:
            contest.reset()
        returned = call()
        arrays = _as_arrays(contest.state() if contest.state else returned)
        return [(array.shape, array.tobytes()) for array in arrays]

    expected = outcome(calls[EAGER])
    for name, call in calls.items():
        if outcome(call) != expected:
            raise AssertionError(f"{name} and {EAGER} give different results")


def time_interleaved(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """Seconds per call. The order changes each round, so no one always follows the same rival."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    order, shuffler = list(calls), random.Random(0)
    gc.collect()
    gc.disable()
    try:
        repeats = {name: _batch_size(call) for name, call in calls.items()}
        for _ in range(rounds):
            shuffler.shuffle(order)
            for name in order:
                calls[name]()  # takes the caches and the threads back from the last contender
                seconds[name].append(_time(calls[name], repeats[name]))
    finally:
        gc.enable()
    return seconds


def peak_extra_bytes(call: Call) -> int:
    """The peak of resident memory during a call, over what is resident while its result lives.

    This sees every allocator, and is accurate to about one huge page, 2 MiB.
    """
    trim_heap = ctypes.CDLL(None).malloc_trim
    trim_heap(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    kept = call()
    trim_heap(0)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    del kept
    return max(0, int(status["VmHWM"].split()[0]) - int(status["VmRSS"].split()[0])) * 1024


def to_numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    """Shares memory. NumPy has no bfloat16, so those bits travel as int16."""
    tensor = tensor.detach()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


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


def _as_arrays(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in _as_arrays(item)]
    return [to_numpy(value) if isinstance(value, Tensor) else np.asarray(value)]


def _time(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def _batch_size(call: Call) -> int:
    return max(1, round(BATCH_SECONDS / min(_time(call, 1) for _ in range(3))))
