"""Builds for the GPU at hand, tests and times the CUDA kernels, and ends with a verdict."""

import argparse
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.gpu_check import plan, report
from benchmarks.gpu_check.processes import Outcome, Status, run_side_by_side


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


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_check",
        description=__doc__,
        epilog="Arguments after -- go to the benchmarks. Files go to $OUT, or to results/cuda.",
    )
    parser.add_argument("parts", nargs="+", choices=plan.PARTS, help="a half, or one of its steps")
    parser.add_argument("--seconds", type=float, default=plan.HALF_SECONDS, help="for each half")
    parser.add_argument("--sanitizer", default="compute-sanitizer", help="its command")
    split = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:split])
    if not args.seconds > 0:
        parser.error("--seconds must be above 0")
    folder = Path(os.environ.get("OUT") or "results/cuda").absolute()
    folder.mkdir(parents=True, exist_ok=True)

    stages = plan.stages_for(args.parts, args.seconds, args.sanitizer, argv[split + 1 :], folder)
    outcomes = {x.name: Outcome(x.name, Status.NO_RESULT) for stage in stages for x in stage.steps}
    with contextlib.suppress(KeyboardInterrupt):
        for outcome in run_stages(stages, folder):
            outcomes[outcome.name] = outcome
    verdict = report.verdict(list(outcomes.values()))
    (folder / "verdict.txt").write_text(verdict)
    print(f"The logs are in {folder}\n\n{verdict}", end="")
    return int(any(outcome.status is not Status.PASSED for outcome in outcomes.values()))


if __name__ == "__main__":
    # A signal to this process reaches no step, so it must live to stop them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
