"""Whole jobs beside stock PyTorch: `python -m benchmarks.jobs`."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._inductor.utils import fresh_cache
from torch.utils.data import DataLoader, default_collate

import torch_ext
from benchmarks.cases.graphs import many_inputs, stack_on
from benchmarks.cases.inputs import make

ROUNDS, BATCH, BATCHES = 15, 64, 40

SAMPLES: dict[str, Callable[[], Any]] = {
    "images (3,224,224) uint8": lambda: (make((3, 224, 224), torch.uint8), 1),
    "the same, channels-last": lambda: (make((3, 224, 224), torch.uint8, "channels-last"), 1),
    "ids and mask (512)": lambda: {key: make((512,), torch.int64) for key in ("ids", "mask")},
}


def medians(ours: Callable[[], float], stock: Callable[[], float], rounds: int) -> list[float]:
    pairs = [(ours(), stock()) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*pairs, strict=True)]


def batches_per_second(loader: DataLoader[Any]) -> float:
    began = time.perf_counter()
    return sum(1 for _ in loader) / (time.perf_counter() - began)


def compile_seconds(ops: Any, parts: list[torch.Tensor]) -> float:
    torch.compiler.reset()
    with fresh_cache():
        began = time.perf_counter()
        torch.compile(lambda *given: stack_on(0, ops, *given), fullgraph=True)(*parts)
        return time.perf_counter() - began


def main() -> None:
    print("| Job | Ours | Stock | Speed-up |\n| --- | --- | --- | --- |")
    for name, sample in SAMPLES.items():
        data: Any = [sample() for _ in range(4 * BATCH)] * (BATCHES // 4)
        for workers in (0, 1):
            options: Any = {"num_workers": workers, "persistent_workers": workers > 0}
            ours, stock = (
                partial(batches_per_second, DataLoader(data, BATCH, collate_fn=each, **options))
                for each in (torch_ext.collate, default_collate)
            )
            our_rate, stock_rate = medians(ours, stock, ROUNDS)
            job = f"Batches a second: {name}, {'one worker' if workers else 'no worker'}"
            print(f"| {job} | {our_rate:,.0f} | {stock_rate:,.0f} | {our_rate / stock_rate:.2f} |")

    compile_seconds(torch, [torch.ones(1)] * 2)  # what only a process's first compilation pays
    ours, stock = (partial(compile_seconds, ops, many_inputs()) for ops in (torch_ext, torch))
    our_time, stock_time = medians(ours, stock, rounds=3)
    job = "Seconds to compile a stack of 256 ready inputs"
    print(f"| {job} | {our_time:.1f} | {stock_time:.1f} | {stock_time / our_time:.1f} |")


if __name__ == "__main__":
    main()
