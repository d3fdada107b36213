"""Whole jobs beside stock PyTorch, each changed by one line: `python -m benchmarks.jobs`.

Each job first checks that both sides give the same result.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torch_ext
from benchmarks import generation, loaders, measure
from benchmarks import harness as h
from benchmarks.cases.inputs import make
from benchmarks.report import describe_machine, table

ROUNDS = 101

# A job's name, our seconds, stock's seconds, and the speed-up that it should reach, if any.
Row = tuple[str, float, float, float | None]


def on_and_off(name: str, job: h.Call, target: float) -> Row:
    def with_setting(enabled: bool) -> h.Call:
        def call() -> Any:
            with torch_ext.accelerate(enabled):
                return job()

        return call

    contest = h.Contest({h.DIRECT: with_setting(True), h.EAGER: with_setting(False)})
    h.check_equal(contest, contest.calls)
    seconds = measure.time_interleaved(contest.calls, ROUNDS, "cpu")
    # The ratio is taken round by round, which cancels the machine's drift.
    ours = statistics.median(seconds[h.DIRECT])
    return name, ours, ours * h.compare(seconds[h.DIRECT], seconds[h.EAGER]).median, target


def generation_with_huge_pages() -> Iterator[Row]:
    """torch reads this setting once, so it takes a process of its own."""
    command = [sys.executable, "-m", "benchmarks.generation"]
    printed = subprocess.check_output(command, env={**os.environ, "THP_MEM_ALLOC_ENABLE": "1"})
    for name, ours, stock, _ in json.loads(printed):
        yield f"{name}, stock with huge pages", ours, stock, None


def training() -> Iterator[Row]:
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0, batch_first=True)
    model, ids = nn.Sequential(nn.Embedding(1000, 128), layer), torch.randint(1000, (16, 64))

    def gradients() -> Sequence[Tensor]:
        return torch.autograd.grad(model(ids).square().mean(), list(model.parameters()))

    yield on_and_off("Training step of a small transformer", gradients, 0.98)


def tensordicts() -> Iterator[Row]:
    from tensordict import TensorDict

    shapes = {"observation": (17,), "action": (6,), "reward": (1,), "next": (17,), "value": ()}
    steps = [TensorDict({key: torch.rand(x) for key, x in shapes.items()}) for _ in range(1000)]

    def stack() -> list[Tensor]:
        stacked: Any = torch.stack(steps)
        return list(stacked.values())

    yield on_and_off("`torch.stack` of 1,000 TensorDicts", stack, 1.25)


def layouts() -> Iterator[Row]:
    image = make((3, 1080, 1920), torch.uint8, "channels-last")
    yield on_and_off("`contiguous`: (1080,1920,3) uint8 to CHW", image.contiguous, 6)
    batch = make((32, 64, 56, 56), torch.float)
    yield on_and_off(
        "`contiguous`: (32,64,56,56) to channels-last",
        lambda: batch.contiguous(memory_format=torch.channels_last),
        2.5,
    )


def sharded_embedding() -> Iterator[Row]:
    launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    example = [str(Path(__file__).parents[1] / "examples/sharded_embedding.py"), "--steps=1"]
    command = [sys.executable, *launch, "--local-addr=127.0.0.1", *example, "--timed-rounds=61"]
    printed = subprocess.check_output(command, text=True)
    ours, stock = (float(ms) / 1e3 for ms in re.findall(r"([\d.]+) ms", printed))
    yield "Step of a sharded embedding of width 16, 2 ranks", ours, stock, 1.5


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
    for name, ours, stock, target in rows:
        verdict = "" if target is None else f"{target}" + ", missed" * (stock / ours < target)
        cells.append(
            [name, f"{stock * 1e3:.3g}", f"{ours * 1e3:.3g}", f"{stock / ours:.2f}", verdict]
        )
    return table(["Job", "Stock, ms", "Ours, ms", "Speed-up", "Target"], cells)


def write_plot(path: Path, rows: Sequence[Row]) -> None:
    """Only the jobs that have a target, which keeps it small."""
    from matplotlib.figure import Figure

    speedups = {name.replace("`", ""): stock / ours for name, ours, stock, target in rows if target}
    figure = Figure(figsize=(8, 0.7 + 0.2 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(speedups), [x - 1 for x in speedups.values()], left=1)
    axes.bar_label(bars, [f"{x:.2f}x" for x in speedups.values()], padding=2, fontsize=7)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()
    axes.tick_params(labelsize=7)
    axes.set_xlabel("Speed over stock PyTorch", fontsize=8)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    for group in args.only:
        print(f"Timing {group}", file=sys.stderr)
        torch.manual_seed(0)
        rows += GROUPS[group]()
        (args.out / "jobs.md").write_text(markdown(rows) + "\n")
    print(f"\n{', '.join(describe_machine('cpu').values())}\n\n{markdown(rows)}")
    if any(target for *_, target in rows):
        write_plot(args.out / "jobs.png", rows)


if __name__ == "__main__":
    main()
