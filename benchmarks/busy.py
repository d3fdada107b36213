"""Times mid-sized calls of stack and cat while other processes keep the cores busy.

The figures are ratios of mean times, because a median would hide the rare long stalls that matter
here. Each contender runs for many of the scheduler's time slices in each round.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks import options
from benchmarks.cases.inputs import make
from benchmarks.report import table

ROUNDS, ROUND_SECONDS, FLOOR = 4, 0.15, 0.8
BUSY_PROCESSES = (0, 1, 2)


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(process.kill)
        yield


def time_round(call: h.Call) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        call()
        calls += 1
    return elapsed / calls


def speedup(contest: h.Contest, processes: int) -> float:
    with busy_processes(processes):
        seconds = h.compare(contest, ROUNDS, lambda call: partial(time_round, call)).seconds
    # The rounds are equally long, so their harmonic mean is the mean over all calls.
    return statistics.harmonic_mean(seconds[h.EAGER]) / statistics.harmonic_mean(seconds[h.DIRECT])


def contests() -> Iterator[tuple[str, h.Contest]]:
    for kib in (256, 1024, 4096):
        for name, count, dim in (("stack", 64, 0), ("stack", 2, -1), ("cat", 4, 0)):
            parts = [make((kib * 256 // count,), torch.float) for _ in range(count)]
            contest = h.versus(getattr(torch_ext, name), getattr(torch, name), parts, dim)
            yield f"{name} of {count} on dim {dim}, {kib:,} KiB", contest


def add_arguments(parser: ArgumentParser) -> None:
    options.add_filter(parser)


def run(args: Namespace) -> None:
    speedups = {
        name: [speedup(contest, count) for count in BUSY_PROCESSES]
        for name, contest in options.matching(contests(), args.k, lambda case: case[0])
    }
    header = ["Case", *(f"vs torch, {count} busy" for count in BUSY_PROCESSES)]
    print(table(header, [[name, *row] for name, row in speedups.items()]))
    lowest = min(min(row[1:]) for row in speedups.values())
    print(f"\nLowest beside a busy process: {lowest:.2f}x (floor {FLOOR}x).")
