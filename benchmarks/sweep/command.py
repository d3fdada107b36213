"""Times every operator and backward on random calls, beside the best stock recipe for each.

It checks that the results are equal, and saves tables, JSON, and heat maps of stack, unbind_copy
and cat. `--only array_gather "array_gather backward"` sweeps just those two.
"""

import sys
from argparse import ArgumentParser, Namespace

import torch

from benchmarks import options
from benchmarks.measure import describe_machine
from benchmarks.report import save
from benchmarks.sweep import draws, operators, report
from benchmarks.sweep.points import measure_draw


def add_arguments(parser: ArgumentParser) -> None:
    draws.add_arguments(parser, cases=60, most_bytes=16 << 20)
    names = list(operators.OPERATORS)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="OPERATOR")
    options.add_out(parser)


def run(args: Namespace) -> None:
    if args.most_bytes < 2 * draws.LEAST_BYTES:
        raise options.UsageError(f"--most-bytes must be at least {2 * draws.LEAST_BYTES}")
    drawn = operators.draw_cases(args.only, args.seed, args.cases, args.most_bytes)
    cases = list(options.matching(drawn, args.k))
    thread_counts = sorted({1, torch.get_num_threads()})
    machine = {**describe_machine(), "seed": f"seed {args.seed}"}
    machine["threads"] = f"{' and '.join(map(str, thread_counts))} threads"
    torch.manual_seed(args.seed)
    points = []
    for number, draw in enumerate(cases, start=1):
        print(f"[{number}/{len(cases)}] {draw}: ", end="", file=sys.stderr, flush=True)
        points += (measured := measure_draw(draw, thread_counts))
        print(", ".join(f"{point.speedup:.2f}x" for point in measured), file=sys.stderr)

    about, tables = ", ".join(machine.values()), report.markdown(points)
    print(f"\n{about}\n\n{tables}")
    save(args.out / "sweep", tables, machine=machine, cases=[point.record() for point in points])
    print(f"Wrote sweep.md and sweep.json in {args.out}")
    if not any(isinstance(case, draws.Draw) for case in cases):
        return
    for field, title in (
        ("speedup", "Speed over eager PyTorch"),
        ("copy_share", "Share of a copy"),
    ):
        title += f": geometric mean (lowest)\n{about}"
        report.write_heat_maps(args.out / f"sweep_{field}.png", title, points, field)
    print(f"Wrote two heat maps in {args.out}")
