"""Times each operator against its peers, prints the tables, and saves them with JSON and a plot.

For -k, the name of a case is its group, a space, and its name within the group.
"""

import contextlib
import sys
import traceback
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import torch

from benchmarks import measure, options
from benchmarks.cases import CASES
from benchmarks.operators import report
from benchmarks.operators.results import Failure, Run, run_case
from benchmarks.report import write_plot


def add_arguments(parser: ArgumentParser) -> None:
    options.add_filter(parser)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=31, help="timed batches per contender")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--compile", action=BooleanOptionalAction, default=True, help="time the compiled peer"
    )
    options.add_out(parser)


def run_next_case(progress: Run, rounds: int, *, compiled: bool) -> None:
    """Records the case's result or its error, so that one failure does not end the run."""
    case = progress.pending()[0]
    number = len(progress.cases) - len(progress.pending()) + 1
    print(f"[{number}/{len(progress.cases)}] {case}: ", end="", file=sys.stderr, flush=True)
    try:
        result = run_case(case, rounds, compiled=compiled)
        print(f"{result.timings.speedup():.2f}x", file=sys.stderr)
    except Exception as error:
        headline = f"{type(error).__name__}: {error}".splitlines()[0]
        print(f"\nFAILED {case}: {headline}\n{traceback.format_exc()}", file=sys.stderr)
        progress.failures.append(Failure(case, headline))
    else:
        progress.results.append(result)


def run(args: Namespace) -> int:
    if args.device == "cuda" and not torch.cuda.is_available():
        raise options.UsageError("--device is cuda, but torch sees no GPU")
    on_device = [case for case in CASES if case.device == args.device]
    cases = list(options.matching(on_device, args.k, lambda case: f"{case.group} {case.name}"))
    if args.rounds < 2 or args.threads < 1:
        raise options.UsageError("--rounds must be at least 2, and --threads at least 1")
    torch.set_num_threads(args.threads)

    progress, machine = Run(cases), measure.describe_machine(args.device)
    report.save_run(args.out, machine, progress)
    plot = args.out / "speedup.png"
    plot.unlink(missing_ok=True)  # an earlier run's plot would be mistaken for this run's
    with contextlib.suppress(KeyboardInterrupt):  # an interrupted run still reports
        while progress.pending():
            run_next_case(progress, args.rounds, compiled=args.compile)
            report.save_run(args.out, machine, progress)

    print(f"\n{', '.join(machine.values())}\n\n{report.page(progress)}", flush=True)
    if progress.results:
        write_plot(
            plot, machine, [(x.case.group, x.case.name, x.timings) for x in progress.results]
        )
    print(f"The results are in {args.out}\n{report.summary(progress)}")
    return int(len(progress.results) < len(cases))
