"""Runs the benchmarks, prints their tables, and writes them with JSON and a plot."""

import argparse
import sys
from pathlib import Path

import torch
from torch._functorch import config as functorch_config

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.harness import DIRECT, EAGER, run_case


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "-k", default="", metavar="TEXT", help="only cases with TEXT in 'group name'"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=31, help="timed batches per contender")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--no-compile", action="store_true", help="leave out the compiled peer")
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch sees no GPU")
    cases = [x for x in CASES if x.device == args.device and args.k in f"{x.group} {x.name}"]
    if not cases:
        parser.error(f"no case matches {args.k!r}")
    if args.rounds < 2 or args.threads < 1:
        parser.error("--rounds must be at least 2, and --threads at least 1")
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(args.threads)
    # That cache does not know when one of our decompositions has changed.
    functorch_config.enable_autograd_cache = False

    results = []
    for number, case in enumerate(cases, start=1):
        print(
            f"[{number}/{len(cases)}] {case.group}, {case.name}: ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        results.append(run_case(case, args.rounds, compiled=not args.no_compile))
        print(f"{results[-1].speedup(DIRECT, EAGER).median:.2f}x", file=sys.stderr)

    machine, tables = report.describe_machine(args.device), report.markdown(results)
    print(f"\n{', '.join(machine.values())}\n\n{tables}")
    (args.out / "results.md").write_text(tables)
    report.write_json(args.out / "results.json", machine, results)
    report.write_plot(args.out / "speedup.png", machine, results)
    print(f"Wrote results.md, results.json and speedup.png in {args.out}")


if __name__ == "__main__":
    main()
