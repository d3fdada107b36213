"""The three ways to use torch_ext, each checked and timed against stock PyTorch."""

import os
import shutil
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config as inductor_config
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import torch_ext

ROUNDS = 20


def compare(title: str, ours: Callable[[], Any], stock: Callable[[], Any]) -> None:
    """Raises if the two results differ, and otherwise prints each side's best time."""
    print(f"\n{title}", flush=True)
    torch.testing.assert_close(ours(), stock(), rtol=0, atol=0)
    rounds = [[timeit.timeit(call, number=1) for call in (ours, stock)] for _ in range(ROUNDS)]
    our_ms, stock_ms = (min(times) * 1e3 for times in zip(*rounds, strict=True))
    print(f"   stock {stock_ms:.2f} ms, torch_ext {our_ms:.2f} ms: {stock_ms / our_ms:.1f}x")


def call_an_operator() -> None:
    def ours(planes: list[Tensor]) -> Tensor:
        return 255 - torch.ops.ext.stack(planes, -1)

    def stock(planes: list[Tensor]) -> Tensor:
        return 255 - torch.stack(planes, -1)

    # Inductor needs a C++ compiler, which a machine that installed a binary wheel may not have.
    backend = "inductor" if shutil.which(os.environ.get("CXX", "g++")) else "aot_eager"
    # Probing the compiler and precompiling headers would take as long as all the rest of the demo.
    inductor_config.cpp.vec_isa_ok = True
    inductor_config.cpp_cache_precompile_headers = False
    planes = [torch.randint(256, (1080, 1920), dtype=torch.uint8) for _ in range(3)]
    compare(
        f"1. torch.ops.ext.stack in a compiled graph ({backend}): three planes into an HWC image",
        partial(torch.compile(ours, fullgraph=True, backend=backend), planes),
        partial(torch.compile(stock, fullgraph=True, backend=backend), planes),
    )


def accelerate_stock_code() -> None:
    features = torch.rand(20_000, 32)
    source, target = torch.randint(len(features), (2, 200_000))

    def sum_neighbours() -> Tensor:
        return torch.zeros_like(features).index_add_(0, target, features[source])

    def accelerated() -> Tensor:
        with torch_ext.accelerate():
            return sum_neighbours()

    compare(
        "2. accelerate() around unchanged code: message passing over 200,000 edges",
        accelerated,
        sum_neighbours,
    )


def collate_batches() -> None:
    lengths = torch.randint(16, 512, (1024,)).tolist()
    samples: Any = [{"ids": torch.randint(50_000, (n,)), "label": n % 2} for n in lengths]

    def pad_by_hand(batch: list[dict[str, Any]]) -> dict[str, Tensor]:
        return {
            "ids": pad_sequence([sample["ids"] for sample in batch], batch_first=True),
            "label": torch.tensor([sample["label"] for sample in batch]),
        }

    def epoch(collate_fn: Callable[[list[Any]], Any]) -> list[Any]:
        return list(DataLoader(samples, batch_size=64, collate_fn=collate_fn))

    compare(
        "3. collate in a DataLoader: an epoch of 1,024 padded token sequences",
        partial(epoch, partial(torch_ext.collate, pad={"ids": 0})),
        partial(epoch, pad_by_hand),
    )


def main() -> None:
    # One thread keeps the comparison fair on a busy machine, where only parallel calls would stall.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, one thread, the best of {ROUNDS} runs")
    call_an_operator()
    accelerate_stock_code()
    collate_batches()
    print("\nEvery result is identical to stock PyTorch's.")


if __name__ == "__main__":
    main()
