"""Runs the random sweep, prints its tables, and writes them with JSON and heat maps."""

import argparse
import json
import sys
from pathlib import Path

import torch

from benchmarks.report import describe_machine
from benchmarks.sweep import draws, report
from benchmarks.sweep.points import measure_draw


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=480)
    parser.add_argument("--most-bytes", type=int, default=draws.MOST_BYTES, help="of an output")
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with TEXT in their name")
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
    args = parser.parse_args()
    if args.most_bytes < 2 * draws.LEAST_BYTES:
        parser.error(f"--most-bytes must be at least {2 * draws.LEAST_BYTES}")
    drawn = draws.draw_cases(args.seed, args.cases, args.most_bytes)
    if not (cases := [draw for draw in drawn if args.k in str(draw)]):
        parser.error(f"none of {len(drawn)} cases matches {args.k!r}")
    args.out.mkdir(parents=True, exist_ok=True)

    thread_counts = sorted({1, torch.get_num_threads()})
    machine = {**describe_machine("cpu"), "seed": f"seed {args.seed}"}
    machine["threads"] = f"{' and '.join(map(str, thread_counts))} threads"
    torch.manual_seed(args.seed)
    points = []
    for number, draw in enumerate(cases, start=1):
        print(f"[{number}/{len(cases)}] {draw}: ", end="", file=sys.stderr, flush=True)
        points += (measured := measure_draw(draw, thread_counts))
        print(", ".join(f"{point.speedup:.2f}x" for point in measured), file=sys.stderr)

    about, tables = ", ".join(machine.values()), report.markdown(points)
    print(f"\n{about}\n\n{tables}")
    (args.out / "sweep.md").write_text(tables)
    rows = [{**vars(point), "draw": str(point.draw)} for point in points]
    (args.out / "sweep.json").write_text(json.dumps({"machine": machine, "points": rows}, indent=1))
    for field, title in (
        ("speedup", "Speed over eager PyTorch"),
        ("copy_share", "Share of a copy"),
    ):
        title += f": geometric mean (lowest)\n{about}"
        report.write_heat_maps(args.out / f"sweep_{field}.png", title, points, field)
    print(f"Wrote sweep.md, sweep.json and two heat maps in {args.out}")


if __name__ == "__main__":
    main()
