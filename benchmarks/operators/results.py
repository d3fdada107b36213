"""Measures the time and the memory of a case's contenders, and checks them against its targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks import measure
from benchmarks.timings import Timings

# On a GPU most contenders are timed by CUDA events, which leave out the host's time. These two,
# and the two that go through `torch.ops`, are called back to back instead, which includes it.
DIRECT_LOOP = "torch_ext in a loop"
EAGER_LOOP = "torch in a loop"

# The targets that every case has, by device.
NEVER_SLOWER = {
    "cpu": [h.Target(h.BOXED, h.ATEN, 1.0)],
    "cuda": [
        h.Target(h.DIRECT, h.EAGER, 0.95),
        h.Target(DIRECT_LOOP, EAGER_LOOP, 0.95),
        h.Target(h.BOXED, h.ATEN, 0.95),
    ],
}


@dataclass
class Result:
    case: h.Case
    timings: Timings
    extra_bytes: dict[str, int]

    def missed_targets(self) -> list[h.Target]:
        return [
            target
            for target in (*NEVER_SLOWER[self.case.device], *self.case.targets)
            if {target.ours, target.peer} <= set(self.timings.seconds)
            and self.timings.speedup(target.peer, target.ours) < target.speedup
        ]


@dataclass(frozen=True)
class Failure:
    case: h.Case
    error: str  # one line


@dataclass
class Run:
    """The outcomes so far of `cases`, which run in order."""

    cases: Sequence[h.Case]
    results: list[Result] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def pending(self) -> Sequence[h.Case]:
        return self.cases[len(self.results) + len(self.failures) :]


def run_case(case: h.Case, rounds: int, *, compiled: bool) -> Result:
    with torch_ext.accelerate(False):  # a case may leave it on
        return _measure_case(case, rounds, compiled)


def _measure_case(case: h.Case, rounds: int, compiled: bool) -> Result:
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device(case.device):
        contest = case.prepare()
    on_cpu = case.device == "cpu"
    left_out = {h.COMPILED: not compiled, h.NUMPY: not on_cpu}
    calls = {name: call for name, call in contest.calls.items() if not left_out.get(name)}
    h.check_equal(replace(contest, calls=calls))
    timings = measure.time_interleaved(calls, rounds) if on_cpu else _time_gpu_case(calls, rounds)
    peak = measure.peak_extra_bytes if on_cpu else measure.peak_extra_gpu_bytes
    return Result(case, timings, {name: peak(calls[name]) for name in calls if name != h.LIMIT})


def _time_gpu_case(calls: dict[str, h.Call], rounds: int) -> Timings:
    looped = {name: calls[name] for name in (h.BOXED, h.ATEN)}
    looped |= {DIRECT_LOOP: calls[h.DIRECT], EAGER_LOOP: calls[h.EAGER]}
    by_events = measure.time_on_gpu({x: calls[x] for x in calls if x not in looped}, rounds)
    in_loops = measure.time_interleaved(looped, rounds, partial(measure.batch_timer, device="cuda"))
    return Timings(by_events.seconds | in_loops.seconds)
