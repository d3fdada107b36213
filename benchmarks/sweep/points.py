"""Times a random case, and checks it against the sweep's targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks import harness as h
from benchmarks import measure, report
from benchmarks.sweep.draws import CAT, STACK, Draw
from benchmarks.timings import Timings

MEAN_TARGETS = {STACK: 2.5, CAT: 2.0}
SPEEDUP_FLOOR = 0.95
COPY_SHARE_FLOOR = 0.6

# The first measurement is short. A case that it puts under a floor is measured again, for longer.
FIRST_ROUNDS, SECOND_ROUNDS = 3, 15

_MADE_CONTIGUOUS = "torch, made contiguous"


@dataclass(frozen=True)
class Point:
    """One case, timed on one number of threads."""

    draw: Draw
    threads: int
    timings: Timings

    @property
    def speedup(self) -> float:
        return self.timings.speedup()

    @property
    def copy_share(self) -> float:
        """Our speed as a fraction of the speed of a plain copy into a new tensor."""
        return self.timings.speedup(h.LIMIT)

    @property
    def like_for_like(self) -> float | None:
        """The speed-up over stock followed by `contiguous()`, if stock's result is not contiguous.

        Stock then keeps its inputs' layout and only copies, while we have to transpose.
        """
        is_timed = _MADE_CONTIGUOUS in self.timings.seconds
        return self.timings.speedup(_MADE_CONTIGUOUS) if is_timed else None

    @property
    def has_copy_floor(self) -> bool:
        draw = self.draw
        is_large = draw.nbytes >= 1 << 20 and draw.smallest_input_bytes >= 64 << 10
        return draw.op == STACK and not draw.layout and is_large

    @property
    def is_slower(self) -> bool:
        return self.speedup < SPEEDUP_FLOOR

    @property
    def is_far_from_the_copy(self) -> bool:
        return self.has_copy_floor and self.copy_share < COPY_SHARE_FLOOR

    @property
    def is_under_a_floor(self) -> bool:
        return self.is_slower or self.is_far_from_the_copy

    def record(self) -> dict[str, Any]:
        group = f"{self.draw.op}, {self.threads} thread(s)"
        figures = {name: getattr(self, name) for name in ("speedup", "copy_share", "like_for_like")}
        return report.record(group, str(self.draw), self.timings, threads=self.threads, **figures)


def time_with_retry(calls: Mapping[str, h.Call], is_slow: Callable[[Timings], bool]) -> Timings:
    timings = measure.time_interleaved(calls, FIRST_ROUNDS)
    return measure.time_interleaved(calls, SECOND_ROUNDS) if is_slow(timings) else timings


def measure_draw(draw: Draw, thread_counts: Sequence[int]) -> list[Point]:
    contest = draw.contest()
    h.check_equal(contest)
    calls, stock = dict(contest.calls), contest.calls[h.EAGER]
    if draw.op == STACK and not stock().is_contiguous():
        calls[_MADE_CONTIGUOUS] = lambda: stock().contiguous()

    def measure_point(threads: int) -> Point:
        torch.set_num_threads(threads)
        timings = time_with_retry(calls, lambda first: Point(draw, threads, first).is_under_a_floor)
        return Point(draw, threads, timings)

    return [measure_point(threads) for threads in thread_counts]
