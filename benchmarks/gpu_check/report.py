"""Logs each step as it ends, and summarizes all steps in a verdict that fits one screen."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu_check.processes import Outcome, Status

SCREEN_LINES, SCREEN_COLUMNS = 24, 100

# Limits on one step's output, which keep the logs small and the terminal readable.
LOGGED_CHARACTERS, ECHOED_CHARACTERS = 1 << 20, 2000

# Matches the error lines of pytest, the benchmarks, ninja, the compilers and compute-sanitizer.
_FAULT = re.compile(r"^(?:FAILED|ERROR)\b.*|^\S+: error: .*|^=+ (?:Invalid|Error:|Barrier).*", re.M)


def record(outcome: Outcome, log: Path) -> None:
    output, half = outcome.output, LOGGED_CHARACTERS // 2
    if len(output) > LOGGED_CHARACTERS:
        output = f"{output[:half]}\n[the middle is left out]\n{output[-half:]}"
    with log.open("a") as file:
        print(f"== {_step_line(outcome)}\n{output}", file=file)
    print(_step_line(outcome), flush=True)
    if outcome.status is not Status.PASSED:
        print(output[-ECHOED_CHARACTERS:], flush=True)


def verdict(outcomes: Sequence[Outcome]) -> str:
    bad = [outcome for outcome in outcomes if outcome.status is not Status.PASSED]
    conclusion = (
        f"FAILED: {len(bad)} of {len(outcomes)} steps did not pass"
        if bad
        else f"PASSED: all {len(outcomes)} steps"
    )
    # One fault of each step in turn, so that a step with hundreds cannot hide the others.
    by_step = [[f"  {x.name}: {fault}" for fault in _FAULT.findall(x.output)] for x in bad]
    faults = [line for turn in itertools.zip_longest(*by_step) for line in turn if line]
    lines = ["== Verdict ==", *map(_step_line, outcomes), *faults][: SCREEN_LINES - 1]
    return "".join(f"{line[:SCREEN_COLUMNS]}\n" for line in [*lines, conclusion])


def _step_line(outcome: Outcome) -> str:
    """A step's status, name, time and last line of output: its summary, error or progress."""
    last = outcome.output.strip().rpartition("\n")[2][:SCREEN_COLUMNS]
    seconds = "" if outcome.status is Status.NO_RESULT else f"{outcome.seconds:.0f} s"
    return f"{outcome.status.value:<9} {outcome.name:<15} {seconds:>5}  {last}".rstrip()
