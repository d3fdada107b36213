"""cat: many ragged inputs, short rows, growing caches and other layouts."""

import math
import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import bfloat16, float32, int64, uint8

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import MOST_COMPILED_OPERANDS, label, make

GROUP, GPU_GROUP = "cat", "cat on a GPU"


def ragged(count: int, least: int, most: int) -> list[int]:
    rng = random.Random(count)
    return [rng.randint(least, most) for _ in range(count)]


def case(
    shape: tuple[int, ...],
    lengths: Sequence[int],
    dtype: torch.dtype = float32,
    layout: str = "",
    *,
    speedup: float = 0.95,
    group: str = GROUP,
) -> h.Case:
    """The -1 in `shape` marks the joined dim, on which input `i` has the size `lengths[i]`."""
    device, dim = "cuda" if group == GPU_GROUP else "cpu", shape.index(-1)
    nbytes = -math.prod(shape) * sum(lengths) * dtype.itemsize

    def prepare() -> h.Contest:
        tensors = [make((*shape[:dim], n, *shape[dim + 1 :]), dtype, layout) for n in lengths]
        arrays = [h.to_numpy(tensor) for tensor in tensors]
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.cat(tensors, dim),
            h.BOXED: lambda: torch.ops.ext.cat(tensors, dim),
            h.EAGER: lambda: torch.cat(tensors, dim),
            h.ATEN: lambda: torch.ops.aten.cat(tensors, dim),
            h.NUMPY: lambda: np.concatenate(arrays, dim),
            h.LIMIT: h.warm_copy(sum(map(h.equivalent_copy_bytes, tensors))),
        }
        if len(lengths) <= MOST_COMPILED_OPERANDS[device]:
            calls[h.COMPILED] = h.compile_lazily(lambda inputs: torch.cat(inputs, dim), tensors)
        return h.Contest(calls)

    targets = [h.Target(h.DIRECT, h.EAGER, speedup)] if device == "cpu" else h.near_the_copy(nbytes)
    few = "+".join(map(str, lengths))
    sizes = few if len(lengths) <= 4 else f"{min(lengths)} to {max(lengths)}"
    name = f"{len(lengths)}x{label(shape, dtype, layout).replace('-1', 'n')}, n = {sizes}"
    return h.Case(group, name, prepare, targets, device)


# 245 MiB of float32, and 199 parts of 3 KiB.
ONE_LARGE_PART = [245 << 18, *[768] * 199]

CASES = [
    case((-1, 16), ragged(512, 10, 40), speedup=4),
    case((2, -1), ragged(512, 20, 80), int64, speedup=4),
    case((100_000, -1), (3, 1), speedup=2),
    case((1080, 1920, -1), (3, 1), uint8, speedup=2),
    case((-1,), (5, 3)),
    case((-1,), ragged(4096, 1, 8), int64),
    case((50_000, -1), (13, 2, 7)),
    case((4096, -1), ragged(26, 1, 32)),
    case((8, 12, -1, 64), (512, 1)),
    case((8, 32, -1, 128), (1024, 1), bfloat16),
    case((8, -1, 56, 56), (128, 32)),
    case((8, -1, 56, 56), (128, 32), layout="channels-last"),
    case((1024, -1), (700, 300), layout="transposed"),
    case((-1, 1024), (20_000, 5000), group=GPU_GROUP),
    case((8, 32, -1, 128), (2048, 1), bfloat16, group=GPU_GROUP),
    case((2**23, -1), (3, 1), group=GPU_GROUP),
    case((4, 2160, 3840, -1), (3, 1), uint8, group=GPU_GROUP),
    case((64, -1, 56, 56), (128, 32), layout="channels-last", group=GPU_GROUP),
    case((-1, 16), ragged(512, 10, 40), group=GPU_GROUP),
    case((2, -1), ragged(512, 20, 80), int64, group=GPU_GROUP),
    case((-1,), ONE_LARGE_PART, group=GPU_GROUP),
    case((-1,), [1, *ONE_LARGE_PART], group=GPU_GROUP),
    case((-1,), ragged(100, 2**18, 2**19), group=GPU_GROUP),
    case((2**20, -1), (13, 2, 7), group=GPU_GROUP),
    case((2**16, -1), ragged(26, 1, 32), group=GPU_GROUP),
]
