"""Times a draw, and holds it to the targets."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from benchmarks import harness as h
from benchmarks import measure
from benchmarks.sweep.draws import CAT, STACK, Draw

MEAN_TARGETS = {STACK: 2.5, CAT: 2.0}
SPEEDUP_FLOOR = 0.95
COPY_SHARE_FLOOR = 0.6

# A first look has to be quick. A case that it puts under a floor is measured again, for longer.
FIRST_ROUNDS, SECOND_ROUNDS = 3, 15

_MADE_CONTIGUOUS = "torch, made contiguous"


@dataclass(frozen=True)
class Point:
    draw: Draw
    threads: int
    seconds: float
    speedup: float  # over stock
    copy_share: float  # of the speed of a copy into a fresh tensor
    # Over stock and then `contiguous()`. None unless stock keeps its inputs' layout, and so only
    # copies where we transpose.
    like_for_like: float | None

    @property
    def is_held_to_the_copy(self) -> bool:
        draw = self.draw
        is_large = draw.nbytes >= 1 << 20 and draw.smallest_input_bytes >= 64 << 10
        return draw.op == STACK and not draw.layout and is_large

    @property
    def is_slower(self) -> bool:
        return self.speedup < SPEEDUP_FLOOR

    @property
    def is_far_from_the_copy(self) -> bool:
        return self.is_held_to_the_copy and self.copy_share < COPY_SHARE_FLOOR


def measure_draw(draw: Draw, thread_counts: Sequence[int]) -> list[Point]:
    contest = draw.contest()
    stock = contest.calls[h.EAGER]()
    h.check_equal(contest, {h.DIRECT: contest.calls[h.DIRECT], h.EAGER: lambda: stock})
    calls = dict(contest.calls)
    if draw.op == STACK and not stock.is_contiguous():
        calls[_MADE_CONTIGUOUS] = lambda: contest.calls[h.EAGER]().contiguous()
    stock = None

    def measure_point(rounds: int) -> Point:
        seconds = measure.time_interleaved(calls, rounds, "cpu")
        ours = seconds[h.DIRECT]
        ratios = {peer: h.compare(ours, theirs).median for peer, theirs in seconds.items()}
        figures = ratios[h.EAGER], ratios[h.LIMIT], ratios.get(_MADE_CONTIGUOUS)
        return Point(draw, torch.get_num_threads(), statistics.median(ours), *figures)

    points = []
    for threads in thread_counts:
        torch.set_num_threads(threads)
        point = measure_point(FIRST_ROUNDS)
        if point.is_slower or point.is_far_from_the_copy:
            point = measure_point(SECOND_ROUNDS)
        points.append(point)
    return points
