"""Compiled graphs that use our operators, against the same graphs compiled from stock ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import make
from benchmarks.cases.shard import END, START, VOCABULARY, masked_recipe

Graph = Callable[..., Any]


def rotary(ops: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = ops.unbind(x.unflatten(-1, (-1, 2)), -1)
    return ops.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def box_corners(ops: Any, boxes: Tensor) -> Tensor:
    x, y, width, height = ops.unbind(boxes, -1)
    return ops.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], -1)


def sharded_embedding(ops: Any, ids: Tensor, table: Tensor) -> Tensor:
    local, foreign = masked_recipe(ids) if ops is torch else ops.shard_range(ids, START, END)
    return embedding(local, table).masked_fill(foreign[:, None], 0)


def decode_step(ops: Any, cache: Tensor, cursors: Tensor, key: Tensor, *, drop: bool) -> Tensor:
    """Writes a scaled key at each row's cursor. For -1, stock wraps where we raise or drop."""
    key, rows = key * 2, torch.arange(len(cache))
    if ops is not torch:
        ops.array_write_rows(cache, cursors, key, 2, out_of_range="drop" if drop else "error")
    elif drop:
        slots = cursors.clamp(0, cache.shape[2] - 1)
        cache[rows, :, slots] = key.where((slots == cursors)[:, None, None], cache[rows, :, slots])
    else:
        cache[rows, :, cursors] = key
    return cursors + 1


def decode_inputs(first_cursor: int, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    cursors = torch.arange(32) * 31 + first_cursor
    return [make((32, 12, 1024, 64), dtype), cursors, make((32, 12, 64), dtype)]


def stack_on(dim: int, ops: Any, *parts: Tensor) -> Tensor:
    return ops.stack(parts, dim)


def many_inputs() -> list[Tensor]:
    return [make((128,), torch.float32) for _ in range(256)]


def case(name: str, graph: Graph, inputs: Callable[[], list[Tensor]], target: float) -> h.Case:
    def prepare() -> h.Contest:
        args = inputs()
        calls = {
            h.DIRECT: h.compile_lazily(lambda *given: graph(torch_ext, *given), *args),
            h.EAGER: h.compile_lazily(lambda *given: graph(torch, *given), *args),
        }
        if getattr(graph, "func", None) is decode_step:
            return h.Contest(calls, args[0].zero_, lambda: args[0])
        return h.Contest(calls)

    return h.Case("compiled graphs", name, prepare, [h.Target(h.DIRECT, h.EAGER, target)])


CASES = [
    case(
        "rotary embedding (8,32,128,128)",
        rotary,
        lambda: [make(shape, torch.float32) for shape in [(8, 32, 128, 128), (128, 64), (128, 64)]],
        0.97,
    ),
    case(
        "box conversion (100000,4)", box_corners, lambda: [make((100_000, 4), torch.float32)], 0.97
    ),
    case(
        "shard_range into an embedding",
        sharded_embedding,
        lambda: [torch.randint(VOCABULARY, (8192,)), make((END - START, 128), torch.float32)],
        0.97,
    ),
    case(
        "decode step that drops", partial(decode_step, drop=True), lambda: decode_inputs(-1), 0.95
    ),
    case(
        "decode step that drops, bfloat16",
        partial(decode_step, drop=True),
        lambda: decode_inputs(-1, torch.bfloat16),
        0.95,
    ),
    case(
        "decode step that refuses", partial(decode_step, drop=False), lambda: decode_inputs(0), 0.95
    ),
    case(
        "decode step that refuses, bfloat16",
        partial(decode_step, drop=False),
        lambda: decode_inputs(0, torch.bfloat16),
        0.95,
    ),
    case(
        "3x(1080,1920) uint8 to HWC",
        partial(stack_on, -1),
        lambda: [make((1080, 1920), torch.uint8) for _ in range(3)],
        8,
    ),
    case("256 ready inputs of (128)", partial(stack_on, 0), many_inputs, 1.7),
]
