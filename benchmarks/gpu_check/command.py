"""Builds the CUDA kernels for the visible GPUs, tests and times them, and prints a verdict.

The check has two halves, `test` and `bench`, each with its own time limit.
"""

import contextlib
import os
import signal
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.gpu_check import plan, report
from benchmarks.gpu_check.processes import Outcome, Status, run_side_by_side
from benchmarks.options import UsageError


def run_stages(stages: Sequence[plan.Stage], folder: Path) -> Iterator[Outcome]:
    started = time.monotonic()
    settings: dict[str, str] = {}
    for log in {stage.log for stage in stages}:
        (folder / log).unlink(missing_ok=True)
    for stage in stages:
        for outcome in run_side_by_side(stage.steps, started + stage.ends_by, settings):
            report.record(outcome, folder / stage.log)
            yield outcome
            if stage.is_required and outcome.status is not Status.PASSED:
                return
            if outcome.name == plan.FIND_GPUS:
                settings = plan.build_settings(outcome.output)


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Arguments after -- go to `operators`. Files go to $OUT, or to results/cuda."
    parser.set_defaults(forwarded=[])
    parser.add_argument("parts", nargs="+", choices=plan.PARTS, help="a half, or one of its steps")
    parser.add_argument("--seconds", type=float, default=plan.HALF_SECONDS, help="for each half")
    parser.add_argument("--sanitizer", default="compute-sanitizer", help="its command")


def run(args: Namespace) -> int:
    if not args.seconds > 0:
        raise UsageError("--seconds must be above 0")
    folder = Path(os.environ.get("OUT") or "results/cuda").absolute()
    folder.mkdir(parents=True, exist_ok=True)

    stages = plan.stages_for(args.parts, args.seconds, args.sanitizer, args.forwarded, folder)
    outcomes = {x.name: Outcome(x.name, Status.NO_RESULT) for stage in stages for x in stage.steps}
    # The steps do not receive this process's signals, so it must survive SIGTERM to stop them.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        for outcome in run_stages(stages, folder):
            outcomes[outcome.name] = outcome
    signal.signal(signal.SIGTERM, previous_handler)
    verdict = report.verdict(list(outcomes.values()))
    (folder / "verdict.txt").write_text(verdict)
    print(f"The logs are in {folder}\n\n{verdict}", end="")
    return int(any(outcome.status is not Status.PASSED for outcome in outcomes.values()))
