"""Checks a random case, times it beside the best stock recipe, and compares it with the floors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from benchmarks import harness as h
from benchmarks import measure, report
from benchmarks.sweep.cases import REFERENCE, Case
from benchmarks.sweep.draws import STACK, Draw
from benchmarks.timings import Timings

SPEEDUP_FLOOR = 0.9
COPY_SHARE_FLOOR = 0.6

# The first measurement is short. A case that it puts under a floor is measured again, for longer.
FIRST_ROUNDS, FIRST_BATCH_SECONDS, SECOND_ROUNDS = 3, 0.001, 9

# A recipe whose quickest call takes this many times as long as another's is not timed further.
HOPELESS = 1.5

_MADE_CONTIGUOUS = "torch, made contiguous"
_NOT_RECIPES = (h.DIRECT, h.LIMIT, REFERENCE, _MADE_CONTIGUOUS)


@dataclass(frozen=True)
class Point:
    """One case, timed on one number of threads."""

    draw: Case
    threads: int
    timings: Timings

    @property
    def best_recipe(self) -> str:
        recipes = [name for name in self.timings.seconds if name not in _NOT_RECIPES]
        return min(recipes, key=self.timings.speedup)

    @property
    def speedup(self) -> float:
        return self.timings.speedup(self.best_recipe)

    @property
    def copy_share(self) -> float | None:
        """Our speed as a fraction of the speed of a plain copy into a new tensor."""
        return self._speedup_if_timed(h.LIMIT)

    @property
    def like_for_like(self) -> float | None:
        """The speed-up over stock followed by `contiguous()`, if stock's result is not contiguous.

        Stock then keeps its inputs' layout and only copies, while we have to transpose.
        """
        return self._speedup_if_timed(_MADE_CONTIGUOUS)

    @property
    def has_copy_floor(self) -> bool:
        draw = self.draw
        if not isinstance(draw, Draw) or draw.op != STACK or draw.layout:
            return False
        return draw.nbytes >= 1 << 20 and draw.smallest_input_bytes >= 64 << 10

    @property
    def is_slower(self) -> bool:
        return self.speedup < SPEEDUP_FLOOR

    @property
    def is_far_from_the_copy(self) -> bool:
        return self.has_copy_floor and self.timings.speedup(h.LIMIT) < COPY_SHARE_FLOOR

    @property
    def is_under_a_floor(self) -> bool:
        return self.is_slower or self.is_far_from_the_copy

    def record(self) -> dict[str, Any]:
        group = f"{self.draw.op}, {self.threads} thread(s)"
        figures = {name: getattr(self, name) for name in ("speedup", "copy_share", "like_for_like")}
        # `compare` reads stock's times under one name.
        seconds = {**self.timings.seconds, h.EAGER: self.timings.seconds[self.best_recipe]}
        figures |= {"threads": self.threads, "best_recipe": self.best_recipe}
        return report.record(group, str(self.draw), Timings(seconds), **figures)

    def _speedup_if_timed(self, peer: str) -> float | None:
        return self.timings.speedup(peer) if peer in self.timings.seconds else None


def time_with_retry(calls: Mapping[str, h.Call], is_slow: Callable[[Timings], bool]) -> Timings:
    short_timer = partial(measure.batch_timer, seconds=FIRST_BATCH_SECONDS)
    timings = measure.time_interleaved(calls, FIRST_ROUNDS, short_timer)
    return measure.time_interleaved(calls, SECOND_ROUNDS) if is_slow(timings) else timings


def check(contest: h.Contest, thread_counts: Sequence[int]) -> None:
    """Raises unless our result on each number of threads is stock's.

    Stock runs on one thread, since only then does the last of two writes to a slot win.
    """

    def on_threads(threads: int, call: h.Call) -> Any:
        torch.set_num_threads(threads)
        return call()

    stock = {name: call for name, call in contest.calls.items() if name not in _NOT_RECIPES}
    if REFERENCE in contest.calls:
        stock = {h.EAGER: contest.calls[REFERENCE]}
    calls = {name: partial(on_threads, 1, call) for name, call in stock.items()}
    for threads in thread_counts:
        calls[f"{h.DIRECT} on {threads}"] = partial(on_threads, threads, contest.calls[h.DIRECT])
    h.check_equal(replace(contest, calls=calls))


def measure_draw(draw: Case, thread_counts: Sequence[int]) -> list[Point]:
    contest = draw.contest()
    check(contest, thread_counts)

    def measure_point(threads: int) -> Point:
        torch.set_num_threads(threads)
        calls = _worth_timing(contest.calls)
        timings = time_with_retry(calls, lambda first: Point(draw, threads, first).is_under_a_floor)
        return Point(draw, threads, timings)

    return [measure_point(threads) for threads in thread_counts]


def _worth_timing(calls: Mapping[str, h.Call]) -> dict[str, h.Call]:
    recipes = {name: call for name, call in calls.items() if name not in _NOT_RECIPES}
    quickest = {name: _quickest(call) for name, call in recipes.items()}
    best = min(quickest, key=quickest.__getitem__)
    kept = {name: calls[name] for name in recipes if quickest[name] <= HOPELESS * quickest[best]}
    if _is_reordered(calls[h.DIRECT](), calls[best]()):
        kept[_MADE_CONTIGUOUS] = lambda: calls[best]().contiguous()
    return kept | {name: calls[name] for name in (h.DIRECT, h.LIMIT) if name in calls}


def _quickest(call: h.Call) -> float:
    """A short call is tried again, because its first run is mostly cache misses."""
    first = measure.mean_seconds(call)
    retries = 0 if first >= measure.LONG_CALL_SECONDS else 1 if first >= FIRST_BATCH_SECONDS else 5
    return min([first, *(measure.mean_seconds(call) for _ in range(retries))])


def _is_reordered(ours: Any, stock: Any) -> bool:
    return isinstance(ours, torch.Tensor) and ours.is_contiguous() and not stock.is_contiguous()
