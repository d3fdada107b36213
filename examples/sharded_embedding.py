"""Trains an embedding whose rows are split among ranks, each of which has a batch of its own.

A rank sends each id to the rank that owns it, and gets the row back. Run it with
`torchrun --standalone --nproc-per-node 3 examples/sharded_embedding.py`. Each rank checks its loss
and gradients, at every step, against the same model on all the batches in one process.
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
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

import torch_ext

PADDING = -1

Route = tuple[Tensor, Tensor, Tensor, Tensor]


class Operators:
    """The local steps of a lookup, between the all-to-all exchanges."""

    def route(self, ids: Tensor, index_num: int, nshards: int) -> Route:
        return torch_ext.shard_route(ids, index_num, nshards, out_of_range="drop")

    def select(self, rows: Tensor, local: Tensor) -> Tensor:
        return torch_ext.array_gather(rows, local)

    def restore(self, found: Tensor, inverse: Tensor) -> Tensor:
        """Puts the rows back in the order of the ids. Padding is out of range, and gets zeros."""
        return torch_ext.array_gather(found, inverse, out_of_range="drop", assume_unique=True)


class StockOperators(Operators):
    def route(self, ids: Tensor, index_num: int, nshards: int) -> Route:
        flat, size = ids.flatten(), -(-index_num // nshards)
        owners = flat.div(size, rounding_mode="trunc").masked_fill_(flat == PADDING, nshards)
        order = owners.argsort(stable=True)
        places = torch.arange(len(flat), device=ids.device)
        inverse = torch.empty_like(order).scatter_(0, order, places)
        local = flat.sub(owners, alpha=size).index_select(0, order)
        return local, owners.bincount(minlength=nshards)[:nshards], order, inverse.view_as(ids)

    def select(self, rows: Tensor, local: Tensor) -> Tensor:
        return rows.index_select(0, local)

    def restore(self, found: Tensor, inverse: Tensor) -> Tensor:
        with_zeros = torch.cat([found, found.new_zeros(1, found.shape[1])])
        return with_zeros.index_select(0, inverse.clamp(max=len(found)))


def exchange(tensor: Tensor, sent: list[int], received: list[int]) -> Tensor:
    """Sends `sent[r]` slices to rank `r`, and returns the `received[r]` that come from each."""
    result = tensor.new_empty(sum(received), *tensor.shape[1:])
    dist.all_to_all_single(result, tensor.contiguous(), received, sent)
    return result


class Exchange(torch.autograd.Function):
    """A differentiable `exchange`. Its backward is the exchange in the opposite direction."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        ctx.way_back = received, sent
        return exchange(rows, sent, received)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return exchange(grads[0], *ctx.way_back), None, None


def look_up(rows: Tensor, index_num: int, ids: Tensor, ops: Operators) -> Tensor:
    """The embedding of `ids`, with zeros for padding. `rows` is this rank's part of the table."""
    ranks = dist.get_world_size()
    local, counts, _, inverse = ops.route(ids, index_num, ranks)
    asked = exchange(counts, [1] * ranks, [1] * ranks).tolist()
    wanted = counts.tolist()
    # Padding has no owner, so it comes last, and is not sent.
    answers = ops.select(rows, exchange(local[: sum(wanted)], wanted, asked))
    found = Exchange.apply(answers, asked, wanted)
    return ops.restore(found, inverse.flatten()).unflatten(0, ids.shape)


def summed_loss(embedded: Tensor, head: Tensor, clicks: Tensor) -> Tensor:
    """Predicts a click from each sample's bag of ids."""
    return binary_cross_entropy_with_logits(embedded.sum(-2).tanh() @ head, clicks, reduction="sum")


def time_steps(step: Callable[[Operators], Tensor], rounds: int) -> list[float]:
    """The median seconds of a step with our operators, and with the stock recipe."""
    times: dict[Operators, list[float]] = {Operators(): [], StockOperators(): []}
    shuffler = random.Random(0)  # the same order on every rank; a fixed one favours a side
    for _ in range(rounds):
        for ops, samples in shuffler.sample(list(times.items()), 2):
            dist.barrier()
            began = time.perf_counter()
            step(ops).item()
            samples.append(time.perf_counter() - began)
    return [statistics.median(samples) for samples in times.values()]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rows", type=int, default=100_003, help="of the whole table")
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--samples", type=int, default=4096, help="on each rank")
    parser.add_argument("--bag", type=int, default=26, help="the most ids in a sample")
    parser.add_argument("--timed-rounds", type=int, default=0, help="also time the step")
    args = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun")
    if min(args.steps, args.rows, args.width, args.samples, args.bag) < 1:
        parser.error("--steps, --rows, --width, --samples and --bag must be positive")
    return args


def main() -> None:
    args = parse_arguments()
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu")
    dist.init_process_group("nccl" if has_gpus else "gloo", device_id=device if has_gpus else None)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    start, end = torch_ext.shard_bounds(args.rows, ranks, rank)

    torch.manual_seed(0)  # every rank draws the same model, and all the batches
    table = (torch.randn(args.rows, args.width) / 8).to(device).requires_grad_()
    whole_head = (torch.randn(args.width) / 4).to(device).requires_grad_()
    rows, head = (x.detach().clone().requires_grad_() for x in (table[start:end], whole_head))
    ids = torch.randint(args.rows, (ranks, args.samples, args.bag)).to(device)
    ids[:, ::3, args.bag // 2 :] = PADDING
    clicks = torch.randint(2, ids.shape[:2]).to(table)

    def sharded_step(ops: Operators) -> Tensor:
        """Sets the gradients of `rows` and `head`, and returns the loss of all ranks."""
        embedded = look_up(rows, args.rows, ids[rank], ops)
        loss = summed_loss(embedded, head, clicks[rank]) / clicks.numel()
        rows.grad, head.grad = torch.autograd.grad(loss, [rows, head])
        dist.all_reduce(head.grad)  # every rank has a copy of the head
        dist.all_reduce(loss := loss.detach())
        return loss

    def whole_step() -> Tensor:
        embedded = embedding(ids.clamp(min=0), table) * (ids != PADDING)[..., None]
        loss = summed_loss(embedded, whole_head, clicks) / clicks.numel()
        table.grad, whole_head.grad = torch.autograd.grad(loss, [table, whole_head])
        return loss

    # A row's gradient comes from a few samples of a mean loss, so it shrinks as the batch grows,
    # until samples start to share rows. The learning rate compensates.
    row_rate = min(clicks.numel(), args.rows / 4) / 20
    groups: Any = [
        {"params": [rows, table], "lr": row_rate},
        {"params": [head, whole_head]},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.5)
    for step in range(args.steps):
        loss, expected = sharded_step(Operators()), whole_step()
        assert table.grad is not None
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(head.grad, whole_head.grad, rtol=1e-4, atol=1e-6)
        tolerance = 1e-4 * table.grad.abs().max().item()
        torch.testing.assert_close(rows.grad, table.grad[start:end], rtol=0, atol=tolerance)
        optimizer.step()
        if rank == 0:
            print(f"step {step}: loss {loss.item():.5f}, in one process {expected.item():.5f}")

    seconds = time_steps(sharded_step, args.timed_rounds) if args.timed_rounds > 0 else []
    dist.barrier()
    if rank == 0:
        print(f"Losses and gradients match on {ranks} ranks ({dist.get_backend()}).")
        if seconds:
            ours, stock = (f"{each * 1e3:.1f} ms" for each in seconds)
            print(f"A step takes {ours}, and {stock} with stock operators.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
