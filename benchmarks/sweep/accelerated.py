"""Stock's own calls with `accelerate` on and off: `python -m benchmarks.sweep.accelerated`.

Each of the sweep's stacks and cats is timed as it is. Its result's shape, in the layout that was
drawn, also serves for an `index_select` and a `contiguous`.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks import measure
from benchmarks.cases.inputs import label, make
from benchmarks.report import table
from benchmarks.sweep import draws
from benchmarks.sweep.points import FIRST_ROUNDS, SECOND_ROUNDS
from torch_ext._core.native import direct

FLOORS = {"served": 0.95, "declined": 0.9}


def calls_of(draw: draws.Draw) -> Iterator[tuple[str, str, h.Call]]:
    """Triples of an operator, a description and a call."""
    if draw.op != draws.UNBIND_COPY:
        yield draw.op, str(draw), draw.contest().calls[h.EAGER]
        return
    shape = (*draw.shape[: draw.dim], draw.count, *draw.shape[draw.dim :])
    whole, what = (
        make(shape, draw.dtypes[0], draw.layout),
        label(shape, draw.dtypes[0], draw.layout),
    )
    select = partial(whole.index_select, draw.dim, torch.randint(draw.count, (draw.count,)))
    yield "index_select", f"index_select {what}, dim {draw.dim}", select
    yield "clone", f"clone {what}", partial(whole.clone, memory_format=torch.contiguous_format)


def switched(enabled: bool, call: h.Call) -> Any:
    direct.set_accelerated(enabled)  # the public class would cost more than a small call
    return call()


def measure_call(op: str, call: h.Call) -> tuple[str, float]:
    contest = h.Contest(
        {h.DIRECT: partial(switched, True, call), h.EAGER: partial(switched, False, call)}
    )
    before = torch_ext.accelerate.counts()[op]
    switched(True, call)
    is_served = torch_ext.accelerate.counts()[op].served_calls > before.served_calls
    kind = "served" if is_served else "declined"
    h.check_equal(contest, contest.calls)
    for rounds in (FIRST_ROUNDS, SECOND_ROUNDS):
        seconds = measure.time_interleaved(contest.calls, rounds, "cpu")
        speedup = h.compare(seconds[h.DIRECT], seconds[h.EAGER]).median
        if speedup >= FLOORS[kind]:
            break
    return kind, speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=240)
    parser.add_argument("--most-bytes", type=int, default=64 << 20, help="of an output")
    args = parser.parse_args()
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    slower = []
    for draw in draws.draw_cases(args.seed, args.cases, args.most_bytes):
        for op, name, call in calls_of(draw):
            kind, speedup = measure_call(op, call)
            speedups[op, kind].append(speedup)
            if speedup < FLOORS[kind]:
                slower.append([name, kind, f"{speedup:.2f}"])
    rows = [
        [*key, str(len(each)), f"{statistics.geometric_mean(each):.2f}", f"{min(each):.2f}"]
        for key, each in sorted(speedups.items())
    ]
    print(table(["Operator", "Calls", "Cases", "Geometric mean", "Lowest"], rows), end="\n\n")
    print(table(["Case under its floor", "Calls", "On over off"], slower))


if __name__ == "__main__":
    main()
