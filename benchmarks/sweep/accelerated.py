"""Times stock PyTorch calls on the sweep's random shapes, with `accelerate` on and off.

Each case of stack and cat is timed as it is. The input of each case of unbind_copy is used for an
`index_select` and for a contiguous `clone`. `served_calls.py` draws the other operators' calls.
"""

import statistics
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks import options
from benchmarks.cases.inputs import label, make
from benchmarks.report import table
from benchmarks.sweep import draws
from benchmarks.sweep.points import time_with_retry
from benchmarks.sweep.served_calls import StockCall, draw_calls

# The least speed-up of a call that our kernel serves, and of one that is left to stock's kernel.
FLOORS = {"served": 0.95, "declined": 0.9}


def calls_of(draw: draws.Draw) -> Iterator[StockCall]:
    if draw.op != draws.UNBIND_COPY:
        yield StockCall(draw.op, str(draw), draw.contest().calls[h.EAGER])
        return
    shape = draw.whole_shape()
    whole = make(shape, draw.dtypes[0], draw.layout)
    what = label(shape, draw.dtypes[0], draw.layout)
    select = partial(whole.index_select, draw.dim, torch.randint(draw.count, (draw.count,)))
    yield StockCall("index_select", f"{what}, dim {draw.dim}", select)
    yield StockCall("clone", what, partial(whole.clone, memory_format=torch.contiguous_format))


def measure_call(stock: StockCall) -> tuple[str, float]:
    """Whether the call was "served" or "declined", and its speed-up."""
    op, contest = stock.op, h.on_and_off(stock.call, stock.written)
    before = torch_ext.accelerate.counts()[op]
    contest.calls[h.DIRECT]()
    is_served = torch_ext.accelerate.counts()[op].served_calls > before.served_calls
    kind = "served" if is_served else "declined"
    h.check_equal(contest)
    timings = time_with_retry(contest.calls, lambda first: first.speedup() < FLOORS[kind])
    return kind, timings.speedup()


def add_arguments(parser: ArgumentParser) -> None:
    draws.add_arguments(parser, cases=240, most_bytes=64 << 20)


def run(args: Namespace) -> None:
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    slower = []
    joins = [calls_of(draw) for draw in draws.draw_cases(args.seed, args.cases, args.most_bytes)]
    others = [draw_calls(args.seed * 10**6 + x, args.most_bytes) for x in range(args.cases // 3)]
    for stock in options.matching(chain(*joins, *others), args.k, lambda x: f"{x.op} {x.name}"):
        kind, speedup = measure_call(stock)
        speedups[stock.op, kind].append(speedup)
        if speedup < FLOORS[kind]:
            slower.append((f"{stock.op} {stock.name}", kind, speedup))
    rows = [
        (*key, len(each), statistics.geometric_mean(each), min(each))
        for key, each in sorted(speedups.items())
    ]
    print(table(["Operator", "Calls", "Cases", "Geometric mean", "Lowest"], rows), end="\n\n")
    print(table(["Case under its floor", "Calls", "On over off"], slower))
