"""Times the sweep's cases with and without each special route of the CPU copy engine.

Needs a build with TORCH_EXT_CXXFLAGS=-DEXT_ROUTE_SWITCH. The routes are the `is_on` calls in
csrc/cpu/copy/strategy.cpp. A gain is the time without a route over the time with it.
"""

import argparse
import ctypes
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from benchmarks import harness as h
from benchmarks import measure
from benchmarks.report import table
from benchmarks.sweep import draws
from torch_ext._core.native import direct

ROUNDS = 5

# As the address of the route that is off: no route's, and not null, which would record them.
NO_ROUTE = 1


class RouteSwitch(ctypes.Structure):
    """The struct in csrc/cpu/copy/route_switch.h. A route is the address of its name."""

    _fields_ = (("off", ctypes.c_void_p), ("taken", ctypes.c_void_p * 32))

    def find_routes(self, call: h.Call) -> dict[str, int]:
        """The routes that `call` takes on one thread, by name."""
        ctypes.memset(ctypes.byref(self), 0, ctypes.sizeof(self))
        torch.set_num_threads(1)
        call()
        self.off = NO_ROUTE
        return {ctypes.string_at(route).decode(): route for route in self.taken if route}

    def measure_gain(self, call: h.Call, route: int, threads: int) -> float:
        def without(off: int) -> h.Call:
            def switched() -> object:
                self.off = off
                return call()

            return switched

        torch.set_num_threads(threads)
        calls = {"on": without(NO_ROUTE), "off": without(route)}
        seconds = measure.time_interleaved(calls, ROUNDS, "cpu")
        return h.compare(seconds["on"], seconds["off"]).median


@dataclass(frozen=True)
class Timing:
    draw: draws.Draw
    gains: list[float]  # one for each thread count


def markdown(
    reached: Counter[str], timings: dict[str, list[Timing]], thread_counts: Sequence[int]
) -> str:
    def cell(gains: Sequence[float]) -> str:
        return f"{statistics.geometric_mean(gains):.2f} ({min(gains):.2f}-{max(gains):.2f})"

    header = ["Route", "Cases", "Timed", *(f"Gain, threads: {n}" for n in thread_counts)]
    rows = []
    for name, timed in sorted(timings.items()):
        by_threads = zip(*(timing.gains for timing in timed), strict=True)
        rows.append([name, str(reached[name]), str(len(timed)), *map(cell, by_threads)])
    return table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep.routes", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1920)
    parser.add_argument("--most-timed", type=int, default=20, help="cases for each route")
    parser.add_argument("-k", default="", metavar="TEXT", help="only routes with TEXT in the name")
    args = parser.parse_args()
    try:
        switch = RouteSwitch.in_dll(ctypes.CDLL(direct.__file__), "ext_route_switch")
    except ValueError:
        parser.error("this build has no switch; set TORCH_EXT_CXXFLAGS=-DEXT_ROUTE_SWITCH")

    thread_counts = sorted({1, torch.get_num_threads()})
    reached: Counter[str] = Counter()
    timings: dict[str, list[Timing]] = defaultdict(list)
    for draw in draws.draw_cases(args.seed, args.cases)[: args.cases]:  # all but cat
        call = draw.contest().calls[h.DIRECT]
        for name, route in switch.find_routes(call).items():
            reached[name] += 1
            if args.k in name and reached[name] <= args.most_timed:
                gains = [switch.measure_gain(call, route, threads) for threads in thread_counts]
                timings[name].append(Timing(draw, gains))
                print(f"{name}: {draw}:", *(f"{gain:.2f}x" for gain in gains), file=sys.stderr)
    print(markdown(reached, timings, thread_counts))


if __name__ == "__main__":
    main()
