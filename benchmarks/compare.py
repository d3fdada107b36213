"""Compares two JSON files that `operators`, `jobs` or `sweep` wrote, before and after a change.

A figure above 1 means that the second run is faster.
"""

import statistics
from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks import report
from benchmarks.options import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)


def run(args: Namespace) -> None:
    try:
        before, after = report.load(args.before), report.load(args.after)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"each file must be the JSON of a run: {error}") from None
    shared = [case for case in before if case in after]
    if not shared:
        raise UsageError("the files have no case in common")

    changes = {
        "Our speed": [before[x].median() / after[x].median() for x in shared],
        # Both runs also timed stock PyTorch, so this ratio cancels a change in the machine's speed.
        "Our speed-up over torch": [after[x].speedup() / before[x].speedup() for x in shared],
    }
    for title, ratios in changes.items():
        overview = report.overview(zip((group for group, _ in shared), ratios, strict=True))
        mean = statistics.geometric_mean(ratios)
        print(f"### {title}, after over before\n\n{overview}\n\nGeometric mean: {mean:.3f}\n")
    print(f"Cases in both files: {len(shared)}. In only one: {len(before.keys() ^ after.keys())}.")
