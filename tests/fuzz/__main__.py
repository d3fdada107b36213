"""Checks generated calls on every core. A failure names its seed; `--first` repeats it."""

import argparse
import collections
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from tests.fuzz.check import NAMES, check_seeds

CHUNK = 10_000
OUTCOMES = ("right", "refused", "skipped")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1_050_000)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.seeds)
    chunks = [seeds[at : at + CHUNK] for at in range(0, len(seeds), CHUNK)]
    totals = collections.Counter()
    with ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn")) as pool:
        for counts in pool.map(check_seeds, chunks):
            totals += counts
            print(f"{totals.total():,} seeds", flush=True)
    for name in NAMES:
        print(f"{name:<17}", *(f"{totals[name, outcome]:>9,} {outcome}" for outcome in OUTCOMES))
    print(f"{sum(n for (_, outcome), n in totals.items() if outcome != 'skipped'):,} calls passed")
