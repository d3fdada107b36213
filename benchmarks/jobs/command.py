"""Times whole jobs against stock PyTorch. Using torch_ext changes one line of each job.

Each job first checks that both sides give the same result.
"""

import os
import re
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torch_ext
from benchmarks import harness as h
from benchmarks import measure, options, report
from benchmarks.cases.inputs import make
from benchmarks.jobs import generation, loaders, programs
from benchmarks.jobs.row import Row
from benchmarks.programs import PROGRAMS
from benchmarks.timings import Timings

ROUNDS = 101


def accelerated(name: str, job: h.Call, target: float) -> Row:
    return Row(name, h.compare(h.on_and_off(job), ROUNDS), target)


def generation_with_huge_pages() -> Iterator[Row]:
    """torch reads THP_MEM_ALLOC_ENABLE only once, so these jobs run in a process of their own."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks", "jobs", "--only=generate", f"--out={folder}"]
        subprocess.check_output(command, env={**os.environ, "THP_MEM_ALLOC_ENABLE": "1"})
        cases = report.load(Path(folder, "jobs.json"))
    for (_, name), timings in cases.items():
        yield Row(f"{name}, stock with huge pages", timings)


def training() -> Iterator[Row]:
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0, batch_first=True)
    model, ids = nn.Sequential(nn.Embedding(1000, 128), layer), torch.randint(1000, (16, 64))

    def gradients() -> Sequence[Tensor]:
        return torch.autograd.grad(model(ids).square().mean(), list(model.parameters()))

    yield accelerated("Training step of a small transformer", gradients, 0.98)


def tensordicts() -> Iterator[Row]:
    from tensordict import TensorDict

    shapes = {"observation": (17,), "action": (6,), "reward": (1,), "next": (17,), "value": ()}
    steps: Any = [
        TensorDict({key: torch.rand(x) for key, x in shapes.items()}) for _ in range(1000)
    ]

    def stack() -> list[Tensor]:
        stacked: Any = torch.stack(steps)
        return list(stacked.values())

    yield accelerated("`torch.stack` of 1,000 TensorDicts", stack, 1.25)


def layouts() -> Iterator[Row]:
    image = make((3, 1080, 1920), torch.uint8, "channels-last")
    yield accelerated("`contiguous`: (1080,1920,3) uint8 to CHW", image.contiguous, 6)
    batch = make((32, 64, 56, 56), torch.float)
    yield accelerated(
        "`contiguous`: (32,64,56,56) to channels-last",
        lambda: batch.contiguous(memory_format=torch.channels_last),
        2.5,
    )


def sharded_embedding() -> Iterator[Row]:
    launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    example = [str(Path(__file__).parents[2] / "examples/sharded_embedding.py"), "--steps=1"]
    command = [sys.executable, *launch, "--local-addr=127.0.0.1", *example, "--timed-rounds=61"]
    printed = subprocess.check_output(command, text=True)
    ours, stock = (float(ms) / 1e3 for ms in re.findall(r"([\d.]+) ms", printed))
    timings = Timings({h.DIRECT: [ours], h.EAGER: [stock]})
    yield Row("Step of a sharded embedding of width 16, 2 ranks", timings, 1.5)


GROUPS = {
    "generate": generation.rows,
    "huge-pages": generation_with_huge_pages,
    "training": training,
    "tensordict": tensordicts,
    "layouts": layouts,
    "loaders": loaders.rows,
    "embedding": sharded_embedding,
}


def markdown(rows: Iterable[Row]) -> str:
    cells = []
    for name, timings, target in rows:
        ours, speedup = timings.median() * 1e3, timings.speedup()
        verdict = "" if target is None else f"{target}" + ", missed" * (speedup < target)
        # Stock's time is derived from the speed-up, so that the three figures agree.
        cells.append([name, f"{ours * speedup:.3g}", f"{ours:.3g}", f"{speedup:.2f}", verdict])
    return report.table(["Job", "Stock, ms", "Ours, ms", "Speed-up", "Target"], cells)


def add_arguments(parser: ArgumentParser) -> None:
    groups = ["programs", *GROUPS]
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="for the programs")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each program")
    options.add_filter(parser)
    options.add_out(parser)


def run(args: Namespace) -> None:
    if "programs" in args.only:
        programs.run(list(options.matching(PROGRAMS, args.k)), args.threads, args.rounds, args.out)
    if groups := [group for group in args.only if group in GROUPS]:
        time_groups(groups, args)


def time_groups(groups: Sequence[str], args: Namespace) -> None:
    machine = measure.describe_machine()
    rows: list[tuple[str, Row]] = []
    for group in groups:
        print(f"Timing {group}", file=sys.stderr)
        torch.manual_seed(0)
        with torch_ext.accelerate(False):  # a group may leave it on
            rows += [(group, row) for row in GROUPS[group]()]
        table = markdown(row for _, row in rows)
        cases = [report.record(x, row.name, row.timings) for x, row in rows]
        report.save(args.out / "jobs", f"{table}\n", machine=machine, cases=cases)
    print(f"\n{', '.join(machine.values())}\n\n{table}")
    # Only the jobs with a target are drawn, to keep the plot small.
    if drawn := [(group, row.name, row.timings) for group, row in rows if row.target]:
        report.write_plot(args.out / "jobs.png", machine, drawn)
