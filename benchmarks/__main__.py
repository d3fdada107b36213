"""Runs the benchmarks, prints their tables, and writes them with JSON and a plot."""

import argparse
import contextlib
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.harness import DIRECT, EAGER, Failure, Run, run_case


def run_next_case(run: Run, rounds: int, *, compiled: bool) -> None:
    """Records its result, or its error: one bad case must not cost the figures of the rest."""
    case = run.pending()[0]
    number = len(run.cases) - len(run.pending()) + 1
    print(f"[{number}/{len(run.cases)}] {case}: ", end="", file=sys.stderr, flush=True)
    try:
        result = run_case(case, rounds, compiled=compiled)
        print(f"{result.speedup(DIRECT, EAGER).median:.2f}x", file=sys.stderr)
    except Exception as error:
        headline = f"{type(error).__name__}: {error}".splitlines()[0]
        print(f"\nFAILED {case}: {headline}\n{traceback.format_exc()}", file=sys.stderr)
        run.failures.append(Failure(case, headline))
    else:
        run.results.append(result)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "-k", default="", metavar="TEXT", help="only cases with TEXT in 'group name'"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=31, help="timed batches per contender")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether to time the compiled peer",
    )
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
    args = parser.parse_args(argv)
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch sees no GPU")
    cases = [x for x in CASES if x.device == args.device and args.k in f"{x.group} {x.name}"]
    if not cases:
        parser.error(f"no case matches {args.k!r}")
    if args.rounds < 2 or args.threads < 1:
        parser.error("--rounds must be at least 2, and --threads at least 1")
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(args.threads)

    run, machine = Run(cases), report.describe_machine(args.device)
    plot = args.out / "speedup.png"
    plot.unlink(missing_ok=True)  # an earlier run's must not pass for this one's
    report.save(args.out, machine, run)
    with contextlib.suppress(KeyboardInterrupt):  # an interrupted run still reports
        while run.pending():
            run_next_case(run, args.rounds, compiled=args.compile)
            report.save(args.out, machine, run)

    print(f"\n{', '.join(machine.values())}\n\n{report.page(run)}", flush=True)
    if run.results:
        report.write_plot(plot, machine, run.results)
    print(f"The results are in {args.out}\n{report.summary(run)}")
    return int(len(run.results) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
