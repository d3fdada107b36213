"""Measures how time and memory grow from a job's usual size to ten times that size."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks import measure, options
from benchmarks.cases import cat, gather, padding, route, stack, tensor_array, unbind
from benchmarks.cases.inputs import make
from benchmarks.cases.ranges import recipe
from benchmarks.report import table

ROUNDS, GROWTH = 7, 10


@dataclass(frozen=True)
class Job:
    name: str
    usual: int
    prepare: Callable[[int], h.Contest]


def _job(name: str, usual: int, case_of: Callable[[int], h.Case]) -> Job:
    """A job that resizes a case of the `operators` command, and keeps only its stock peer."""

    def prepare(size: int) -> h.Contest:
        calls = case_of(size).prepare().calls
        return h.Contest({side: calls[side] for side in (h.DIRECT, h.EAGER)})

    return Job(name, usual, prepare)


def _mixed_stack(count: int) -> h.Contest:
    parts = [make((4, 16), torch.int32 if i % 2 else torch.float) for i in range(count)]
    return h.versus(torch_ext.stack, torch.stack, parts, 0)


def _round_trip(count: int) -> h.Contest:
    def gradient(library: Any, leaf: Tensor) -> Tensor:
        return torch.autograd.grad(library.stack(library.unbind(leaf)), leaf, leaf)[0]

    leaf = make((count, 16), torch.float).requires_grad_()
    return h.versus(partial(gradient, torch_ext), partial(gradient, torch), leaf)


def _unbind(count: int) -> h.Contest:
    return h.versus(torch_ext.unbind, torch.unbind, make((64, count), torch.float), 1)


def _ranges(rows: int) -> h.Contest:
    starts = torch.randint(1000, (rows,))
    return h.versus(
        torch_ext.ranges, partial(recipe, size=None), starts, starts + torch.randint(9, (rows,))
    )


def _read_rows(rows: int) -> h.Contest:
    array, every_row = make((rows, 4, 8), torch.float), torch.arange(rows)
    index = torch.randint(4, (rows,))
    return h.versus(torch_ext.array_read_rows, lambda x, i: x[every_row, i], array, index)


def _row_ids(rows: int) -> h.Contest:
    offsets = padding.offsets_of(padding.draw_lengths(rows, 0, 8))
    return h.versus(torch_ext.row_ids, lambda x: torch.repeat_interleave(x.diff()), offsets)


def _scatter(count: int) -> h.Contest:
    values, index = make((count, 16), torch.float), torch.randperm(count)

    def ours() -> Tensor:
        array = torch.empty_like(values)
        torch_ext.array_scatter(array, index, values)
        return array

    return h.versus(ours, lambda: torch.empty_like(values).index_copy_(0, index, values))


JOBS = [
    _job("stack: inputs", 10**4, lambda n: stack.case("", 0, n, (4, 16))),
    _job(
        "stack on the last dim: transposed inputs",
        10**4,
        lambda n: stack.case("", -1, n, (4, 16), layout="transposed"),
    ),
    Job("stack: inputs of two dtypes", 10**4, _mixed_stack),
    Job("unbind: views", 10**4, _unbind),
    _job("unbind_copy: outputs", 10**4, lambda n: unbind.copy_case(1, (64, n))),
    Job("unbind, stack and backward: views", 10**4, _round_trip),
    Job("ranges: rows", 10**6, _ranges),
    Job("array_read_rows: rows", 10**6, _read_rows),
    _job("cat: inputs", 10**4, lambda n: cat.case((-1, 16), [1 + i % 7 for i in range(n)])),
    _job("stack_padded: inputs", 10**4, lambda n: padding.stack_case(n, [(4, 64)], torch.int64)),
    _job("to_padded: rows", 10**5, lambda n: padding.conversion_case("to_padded", (n, 0, 8), [4])),
    _job("to_packed: rows", 10**5, lambda n: padding.conversion_case("to_packed", (n, 0, 8), [4])),
    Job("row_ids: rows", 10**6, _row_ids),
    # The next four outgrow the caches at their usual size already.
    _job("array_gather: slots", 10**6, lambda n: gather.gather_case("", (n, 16), 0, n)),
    Job("array_scatter into a new array: slots", 10**6, _scatter),
    _job("shard_route: ids", 2 * 10**6, lambda n: route.case(n, 64)),
    _job("shard_route: ids, and as many shards", 2 * 10**6, lambda n: route.case(n, n)),
    Job("TensorArray: steps of a GRU, forward and backward", 200, tensor_array.gru),
    Job("TensorArray: steps that only read and append, and backward", 2000, tensor_array.chain),
]


def _measure(job: Job, size: int) -> list[float]:
    """Our seconds, stock's seconds, and our peak bytes."""
    contest = job.prepare(size)
    timings = h.compare(contest, ROUNDS)
    return [timings.median(), timings.median(h.EAGER), measure.peak_bytes(contest.calls[h.DIRECT])]


def add_arguments(parser: ArgumentParser) -> None:
    options.add_filter(parser)


def run(args: Namespace) -> None:
    rows = []
    for job in options.matching(JOBS, args.k, lambda job: job.name):
        usual, large = _measure(job, job.usual), _measure(job, GROWTH * job.usual)
        ours, stock, memory = (f"{b / a:.1f}" for a, b in zip(usual, large, strict=True))
        figures = f"{large[0] * 1e3:.0f}", f"{large[1] / large[0]:.1f}", f"{large[2] / 2**20:.0f}"
        rows.append([job.name, f"{GROWTH * job.usual:,}", *figures, ours, stock, memory])
    header = ["Job", "Size", "ms", "vs torch", "Peak MiB"]
    print(table([*header, "Our time grew", "Stock's grew", "Our memory grew"], rows))
