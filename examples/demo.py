"""A small batching pipeline on our operators, checked and timed against stock PyTorch."""

import timeit
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config as inductor_config

import torch_ext

VOCABULARY, SHARDS, SHARD = 50_257, 4, 1
START, END = torch_ext.shard_bounds(VOCABULARY, SHARDS, SHARD)
SEQUENCES, LENGTH = 32, 4096

ext = torch.ops.ext


def our_pipeline(
    sequences: list[Tensor], bounds: list[Tensor], history: Tensor, cursor: Tensor
) -> list[Tensor]:
    """Makes a time-major batch of (local id, position) pairs, logs it, and takes it apart again."""
    ids = ext.stack(sequences, 1)
    local = ext.shard_index(ids, VOCABULARY, SHARDS, SHARD)
    positions = ext.range(*bounds).view(LENGTH, SEQUENCES)
    ext.array_write(history, cursor, ext.stack([local, positions], -1))
    local, positions = ext.unbind_copy(ext.array_read(history, cursor), -1)
    return [positions, *ext.unbind(local, 1)]


def stock_pipeline(
    sequences: list[Tensor], bounds: list[Tensor], history: Tensor, cursor: Tensor
) -> list[Tensor]:
    ids = torch.stack(sequences, 1)
    local = stock_shard_index(ids)
    # A compiled `arange` cannot take a tensor as its step, so this uses the known length.
    positions = (bounds[0] + bounds[2] * torch.arange(ids.numel())).view(LENGTH, SEQUENCES)
    history.index_copy_(0, cursor, torch.stack([local, positions], -1)[None])
    local, positions = torch.ops.aten.unbind_copy(history.index_select(0, cursor)[0], -1)
    return [positions, *torch.unbind(local, 1)]


def stock_shard_index(ids: Tensor) -> Tensor:
    return (ids - START).masked_fill_((ids < START) | (ids >= END), -1)


def race(name: str, ours: Callable[[], Any], stock: Callable[[], Any]) -> None:
    """Raises if the two results differ, and otherwise prints each side's best time."""
    torch.testing.assert_close(ours(), stock(), rtol=0, atol=0)
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(15):
        for call, samples in zip((ours, stock), times, strict=True):
            samples += timeit.repeat(call, number=1, repeat=10)
    our_time, stock_time = (min(samples) * 1e6 for samples in times)
    print(
        f"{name:<46}{stock_time:>10,.1f}{our_time:>10,.1f}{stock_time / our_time:>9.1f}x",
        flush=True,
    )


def race_operators(sequences: Sequence[Tensor], cursor: Tensor) -> None:
    ids = torch.stack(list(sequences), 1)
    pairs = torch.stack([ids, ids], -1)
    ours, stock = (pairs.new_zeros(4, *pairs.shape) for _ in range(2))

    def write() -> Tensor:
        ext.array_write(ours, cursor, pairs)
        return ours

    race(
        f"stack: {SEQUENCES} sequences, time-major",
        lambda: ext.stack(sequences, 1),
        lambda: torch.stack(list(sequences), 1),
    )
    race(
        f"shard_index: {ids.numel():,} ids",
        lambda: ext.shard_index(ids, VOCABULARY, SHARDS, SHARD),
        lambda: stock_shard_index(ids),
    )
    race(
        f"range: {ids.numel():,} positions",
        lambda: torch_ext.range(ids.numel()),
        lambda: torch.arange(ids.numel()),
    )
    race("array_write: one batch", write, lambda: stock.index_copy_(0, cursor, pairs[None]))
    race(
        "array_read: one batch",
        lambda: ext.array_read(ours, cursor),
        lambda: stock.index_select(0, cursor)[0],
    )
    race(
        "unbind_copy: pairs into two planes",
        lambda: ext.unbind_copy(pairs, -1),
        lambda: torch.unbind_copy(pairs, -1),
    )
    race(f"unbind: {SEQUENCES} views", lambda: torch_ext.unbind(ids, 1), lambda: ids.unbind(1))


def main() -> None:
    # One thread keeps the comparison fair on a busy machine, where only parallel calls would stall.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sequences = [torch.randint(VOCABULARY, (LENGTH,)) for _ in range(SEQUENCES)]
    bounds = [torch.tensor(bound) for bound in (0, 2 * SEQUENCES * LENGTH, 2)]
    cursor = torch.tensor([2])

    def bind(pipeline: Callable[..., list[Tensor]]) -> Callable[[], Any]:
        history = torch.zeros(4, LENGTH, SEQUENCES, 2, dtype=torch.int64)
        return lambda: (pipeline(sequences, bounds, history, cursor), history)

    print(f"torch {torch.__version__}, one thread, the quickest of 150 calls\n")
    print(f"{'':<46}{'stock µs':>10}{'ours µs':>10}{'speed-up':>10}")
    race_operators(sequences, cursor)
    race("whole pipeline, eager", bind(our_pipeline), bind(stock_pipeline))
    print("(compiling both pipelines)", flush=True)
    # Probing the compiler and precompiling headers would take as long as all the rest of the demo.
    inductor_config.cpp.vec_isa_ok = True
    inductor_config.cpp_cache_precompile_headers = False
    ours, stock = (torch.compile(each, fullgraph=True) for each in (our_pipeline, stock_pipeline))
    race("whole pipeline, both compiled", bind(ours), bind(stock))
    print("\nEvery result is identical to stock PyTorch's.")


if __name__ == "__main__":
    main()
