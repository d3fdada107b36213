"""Mid-sized jobs beside processes that keep the cores busy: `python -m benchmarks.busy`.

Figures are ratios of mean times, since the rare long wait is what matters here. Each side runs for
many of the scheduler's time slices at a turn.
"""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import make
from benchmarks.report import table

TURNS, TURN_SECONDS, FLOOR = 4, 0.15, 0.8
BUSY_PROCESSES = (0, 1, 2)


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(process.kill)
        yield


def calls_per_second(call: h.Call) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
        call()
        calls += 1
    return calls / elapsed


def speedup(contest: h.Contest) -> float:
    h.check_equal(contest, contest.calls)
    rates = dict.fromkeys(contest.calls, 0.0)
    for name in [*contest.calls] * TURNS:
        rates[name] += calls_per_second(contest.calls[name])
    return rates[h.DIRECT] / rates[h.EAGER]


def contests() -> Iterator[tuple[str, h.Contest]]:
    for kib in (256, 1024, 4096):
        for name, count, dim in (("stack", 64, 0), ("stack", 2, -1), ("cat", 4, 0)):
            parts = [make((kib * 256 // count,), torch.float) for _ in range(count)]
            sides = {h.DIRECT: torch_ext, h.EAGER: torch}
            calls = {side: partial(getattr(ops, name), parts, dim) for side, ops in sides.items()}
            yield f"{name} of {count} on dim {dim}, {kib:,} KiB", h.Contest(calls)


def main() -> None:
    rows, lowest = [], float("inf")
    for name, contest in contests():
        rows.append([name])
        for count in BUSY_PROCESSES:
            with busy_processes(count):
                ratio = speedup(contest)
            rows[-1].append(f"{ratio:.2f}")
            lowest = min(lowest, ratio) if count else lowest
    print(table(["Case", *(f"vs torch, {count} busy" for count in BUSY_PROCESSES)], rows))
    print(f"\nLowest beside a busy process: {lowest:.2f}x (floor {FLOOR}x).")


if __name__ == "__main__":
    main()
