"""Time and memory at the usual size and at ten times it: `python -m benchmarks.scaling`."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks import measure
from benchmarks.cases import padding, route, tensor_array
from benchmarks.cases.inputs import make
from benchmarks.cases.ranges import recipe
from benchmarks.report import table

ROUNDS, GROWTH = 7, 10


@dataclass(frozen=True)
class Job:
    name: str
    usual: int
    prepare: Callable[[int], h.Contest]


def _versus(ours: Callable[..., Any], stock: Callable[..., Any], *args: Any) -> h.Contest:
    return h.Contest({h.DIRECT: lambda: ours(*args), h.EAGER: lambda: stock(*args)})


def _stack(
    count: int, dim: int = 0, layout: str = "", other: torch.dtype = torch.float
) -> h.Contest:
    parts = [make((4, 16), other if i % 2 else torch.float, layout) for i in range(count)]
    return _versus(torch_ext.stack, torch.stack, parts, dim)


def _round_trip(count: int) -> h.Contest:
    def gradient(library: Any, leaf: Tensor) -> Tensor:
        return torch.autograd.grad(library.stack(library.unbind(leaf)), leaf, leaf)[0]

    leaf = make((count, 16), torch.float).requires_grad_()
    return _versus(partial(gradient, torch_ext), partial(gradient, torch), leaf)


def _unbind(name: str, count: int) -> h.Contest:
    whole = make((64, count), torch.float)
    return _versus(getattr(torch_ext, name), getattr(torch, name), whole, 1)


def _ranges(rows: int) -> h.Contest:
    starts = torch.randint(1000, (rows,))
    return _versus(
        torch_ext.ranges, partial(recipe, size=None), starts, starts + torch.randint(9, (rows,))
    )


def _read_rows(rows: int) -> h.Contest:
    array, every_row = make((rows, 4, 8), torch.float), torch.arange(rows)
    index = torch.randint(4, (rows,))
    return _versus(torch_ext.array_read_rows, lambda x, i: x[every_row, i], array, index)


def _cat(count: int) -> h.Contest:
    parts = [make((1 + i % 7, 16), torch.float) for i in range(count)]
    return _versus(torch_ext.cat, torch.cat, parts)


def _stack_padded(count: int) -> h.Contest:
    parts = [make((4 + i % 61,), torch.int64) for i in range(count)]
    return _versus(torch_ext.stack_padded, padding.pad_with_mask, parts)


def _to_padded(rows: int) -> h.Contest:
    offsets = padding.offsets_of(padding.draw_lengths(rows, 0, 8))
    values = make((int(offsets[-1]), 4), torch.float)
    return _versus(
        torch_ext.to_padded, lambda x, y: padding.pad_by_mask(x, y, None), values, offsets
    )


def _to_packed(rows: int) -> h.Contest:
    padded, lengths = make((rows, 8, 4), torch.float), padding.draw_lengths(rows, 0, 8)
    return _versus(
        torch_ext.to_packed, lambda x, y: padding.pack_by_mask(x, y, None), padded, lengths
    )


def _row_ids(rows: int) -> h.Contest:
    offsets = padding.offsets_of(padding.draw_lengths(rows, 0, 8))
    return _versus(torch_ext.row_ids, lambda x: torch.repeat_interleave(x.diff()), offsets)


def _gather(count: int) -> h.Contest:
    array, index = make((count, 16), torch.float), torch.randint(count, (count,))
    return _versus(torch_ext.array_gather, lambda x, i: x.index_select(0, i), array, index)


def _scatter(count: int) -> h.Contest:
    values, index = make((count, 16), torch.float), torch.randperm(count)

    def ours() -> Tensor:
        array = torch.empty_like(values)
        torch_ext.array_scatter(array, index, values)
        return array

    return _versus(ours, lambda: torch.empty_like(values).index_copy_(0, index, values))


def _route(count: int, nshards: int) -> h.Contest:
    index_num = max(route.VOCABULARY, nshards)
    ids = route.uniform(count, index_num)
    return _versus(torch_ext.shard_route, route.recipe, ids, index_num, nshards)


JOBS = [
    Job("stack: inputs", 10**4, _stack),
    Job(
        "stack on the last dim: transposed inputs",
        10**4,
        partial(_stack, dim=-1, layout="transposed"),
    ),
    Job("stack: inputs of two dtypes", 10**4, partial(_stack, other=torch.int32)),
    Job("unbind: views", 10**4, partial(_unbind, "unbind")),
    Job("unbind_copy: outputs", 10**4, partial(_unbind, "unbind_copy")),
    Job("unbind, stack and backward: views", 10**4, _round_trip),
    Job("ranges: rows", 10**6, _ranges),
    Job("array_read_rows: rows", 10**6, _read_rows),
    Job("cat: inputs", 10**4, _cat),
    Job("stack_padded: inputs", 10**4, _stack_padded),
    Job("to_padded: rows", 10**5, _to_padded),
    Job("to_packed: rows", 10**5, _to_packed),
    Job("row_ids: rows", 10**6, _row_ids),
    Job("array_gather: slots", 10**5, _gather),
    Job("array_scatter into a new array: slots", 10**5, _scatter),
    Job("shard_route: ids", 10**5, partial(_route, nshards=64)),
    Job("shard_route: ids, and as many shards", 10**5, lambda size: _route(size, size)),
    Job("TensorArray: steps of a GRU, forward and backward", 200, tensor_array.gru),
    Job("TensorArray: steps that only read and append, and backward", 2000, tensor_array.chain),
]


def _measure(job: Job, size: int) -> list[float]:
    """Our seconds, stock's seconds, and our peak bytes."""
    contest = job.prepare(size)
    h.check_equal(contest, contest.calls)
    seconds = measure.time_interleaved(contest.calls, ROUNDS, "cpu")
    medians = [statistics.median(seconds[name]) for name in (h.DIRECT, h.EAGER)]
    return [*medians, measure.peak_bytes(contest.calls[h.DIRECT])]


def main() -> None:
    rows = []
    for job in JOBS:
        usual, large = _measure(job, job.usual), _measure(job, GROWTH * job.usual)
        ours, stock, memory = (f"{b / a:.1f}" for a, b in zip(usual, large, strict=True))
        figures = f"{large[0] * 1e3:.0f}", f"{large[1] / large[0]:.1f}", f"{large[2] / 2**20:.0f}"
        rows.append([job.name, f"{GROWTH * job.usual:,}", *figures, ours, stock, memory])
    header = ["Job", "Size", "ms", "vs torch", "Peak MiB"]
    print(table([*header, "Our time grew", "Stock's grew", "Our memory grew"], rows))


if __name__ == "__main__":
    main()
