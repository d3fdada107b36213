"""Checks generated calls and programs on every core. A failure names its seed, for `--first`."""

import argparse
import collections
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from tests.fuzz.check import check_seeds
from tests.fuzz.tracers import check_programs

CALLS, PROGRAMS = 1_050_000, 3000


def run(pool, check, seeds, chunk, noun):
    totals = collections.Counter()
    for counts in pool.map(check, [seeds[at : at + chunk] for at in range(0, len(seeds), chunk)]):
        totals += counts
        print(f"{totals.total():,} {noun}", flush=True)
    outcomes = sorted({outcome for _, outcome in totals})
    for name in sorted({name for name, _ in totals}):
        print(f"{name:<17}", *(f"{totals[name, outcome]:>9,} {outcome}" for outcome in outcomes))
    passed = sum(count for (_, outcome), count in totals.items() if outcome != "skipped")
    print(f"{passed:,} {noun} passed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=0, help="how many calls")
    parser.add_argument("--programs", type=int, default=0, help="how many programs")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    calls, programs = (
        (args.seeds, args.programs) if args.seeds or args.programs else (CALLS, PROGRAMS)
    )
    with ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn")) as pool:
        run(pool, check_seeds, range(args.first, args.first + calls), 10_000, "calls")
        run(pool, check_programs, range(args.first, args.first + programs), 25, "programs")
