"""Times stack, unbind_copy and cat on random shapes, and saves tables, JSON and heat maps."""

import sys
from argparse import ArgumentParser, Namespace

import torch

from benchmarks import options
from benchmarks.measure import describe_machine
from benchmarks.report import save
from benchmarks.sweep import draws, report
from benchmarks.sweep.points import measure_draw


def add_arguments(parser: ArgumentParser) -> None:
    draws.add_arguments(parser, cases=480, most_bytes=draws.MOST_BYTES)
    options.add_out(parser)


def run(args: Namespace) -> None:
    cases = draws.select(args)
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
    for field, title in (
        ("speedup", "Speed over eager PyTorch"),
        ("copy_share", "Share of a copy"),
    ):
        title += f": geometric mean (lowest)\n{about}"
        report.write_heat_maps(args.out / f"sweep_{field}.png", title, points, field)
    print(f"Wrote sweep.md, sweep.json and two heat maps in {args.out}")
