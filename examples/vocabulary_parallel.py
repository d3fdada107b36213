"""Trains an embedding and a cross entropy whose vocabulary is split among ranks.

Run it with `torchrun --standalone --nproc-per-node 3 examples/vocabulary_parallel.py`. Each rank
checks its loss and gradient, at every step, against the same model in one process.
"""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding

import torch_ext

VOCABULARY, IGNORED = 50_257, -100

ShardRange = Callable[[Tensor, int, int], tuple[Tensor, Tensor]]


def all_reduce(tensor: Tensor, op: Any = dist.ReduceOp.SUM) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, op)
    return total


class SumOverRanks(torch.autograd.Function):
    """A differentiable all-reduce.

    Set `feeds_shards` if each rank applies its own shard to the sum. The gradients then differ
    between ranks, so backward must all-reduce them too.
    """

    @staticmethod
    def forward(ctx: Any, partial: Tensor, feeds_shards: bool) -> Tensor:
        ctx.feeds_shards = feeds_shards
        return all_reduce(partial)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return all_reduce(grads[0]) if ctx.feeds_shards else grads[0], None


def stock_shard_range(ids: Tensor, start: int, end: int) -> tuple[Tensor, Tensor]:
    foreign = (ids < start) | (ids >= end)
    return (ids - start).masked_fill(foreign, 0), foreign


def sharded_loss(
    rows: Tensor, start: int, ids: Tensor, labels: Tensor, shard: ShardRange
) -> Tensor:
    """`rows` is this rank's part of the table, which both embeds and scores."""
    local, foreign = shard(ids, start, start + len(rows))
    hidden = SumOverRanks.apply(embedding(local, rows).masked_fill(foreign[:, None], 0), True)
    logits = hidden.tanh() @ rows.T
    logits = logits - all_reduce(logits.detach().amax(1, keepdim=True), dist.ReduceOp.MAX)

    local, foreign = shard(labels, start, start + len(rows))  # IGNORED is foreign to every rank
    wanted = logits.gather(1, local[:, None])[:, 0].masked_fill(foreign, 0)
    partials = torch.stack([logits.exp().sum(1), wanted])
    total, wanted = SumOverRanks.apply(partials, False)
    counted = labels != IGNORED
    return ((total.log() - wanted) * counted).sum() / counted.sum()


def whole_loss(table: Tensor, ids: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(embedding(ids, table).tanh() @ table.T, labels, ignore_index=IGNORED)


def time_steps(rows: Tensor, start: int, ids: Tensor, labels: Tensor, rounds: int) -> list[float]:
    """The median seconds of a step with our operator, and with the stock recipe."""
    times: dict[ShardRange, list[float]] = {torch_ext.shard_range: [], stock_shard_range: []}
    shuffler = random.Random(0)  # the same order on every rank; a fixed one favours a side
    for _ in range(rounds):
        for shard, samples in shuffler.sample(list(times.items()), 2):
            dist.barrier()
            began = time.perf_counter()
            torch.autograd.grad(sharded_loss(rows, start, ids, labels, shard), rows)[0][0, 0].item()
            samples.append(time.perf_counter() - began)
    return [statistics.median(samples) for samples in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--timed-rounds", type=int, default=0, help="also time the step")
    args = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun")
    if args.steps < 1 or args.tokens < 2 or args.width < 1:
        parser.error("--steps and --width must be at least 1, and --tokens at least 2")

    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu")
    dist.init_process_group("nccl" if has_gpus else "gloo", device_id=device if has_gpus else None)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    start, end = torch_ext.shard_bounds(VOCABULARY, ranks, rank, "balanced")

    torch.manual_seed(0)  # every rank draws the same table and batch
    table = (torch.randn(VOCABULARY, args.width) / 4).to(device).requires_grad_()
    rows = table.detach()[start:end].clone().requires_grad_()
    ids, labels = torch.randint(VOCABULARY, (2, args.tokens)).to(device)
    labels[1::5] = IGNORED
    optimizer = torch.optim.SGD([rows, table], lr=50)
    for step in range(args.steps):
        optimizer.zero_grad()
        loss = sharded_loss(rows, start, ids, labels, torch_ext.shard_range)
        expected = whole_loss(table, ids, labels)
        torch.autograd.backward([loss, expected])
        assert table.grad is not None
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(rows.grad, table.grad[start:end], rtol=1e-4, atol=1e-6)
        optimizer.step()
        if rank == 0:
            print(f"step {step}: loss {loss.item():.5f}, in one process {expected.item():.5f}")

    seconds = (
        time_steps(rows, start, ids, labels, args.timed_rounds) if args.timed_rounds > 0 else []
    )
    dist.barrier()
    if rank == 0:
        print(f"Losses and gradients match on {ranks} ranks ({dist.get_backend()}).")
        if seconds:
            print(
                f"A step takes {seconds[0] * 1e3:.1f} ms, and {seconds[1] * 1e3:.1f} ms with stock."
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
