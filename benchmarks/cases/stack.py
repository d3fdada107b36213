"""stack: the main suite, whose mean has a target, and further layouts, shapes and options."""

import math
from typing import Any

import numpy as np
import torch
from torch import bfloat16, float32, float64, uint8

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import MOST_COMPILED_OPERANDS, label, make
from benchmarks.measure import STOCK_HAS_HUGE_PAGES
from torch_ext._core.checks import dtype_name

SUITE = "stack suite"
SUITE_MEAN_TARGET = 4.5 if STOCK_HAS_HUGE_PAGES else 6
BOXED_TARGETS: dict[Any, float] = {(2, (8,)): 1.2, (8, (64,)): 1.5, (256, (128,)): 2.5}
LAYOUTS = "stack, strided inputs"
OTHERS = "stack, other shapes"
OPTIONS = "stack with dtype or memory_format"
GPU_LAST = "stack on the last dim"
GPU_LARGE = "stack on other dims"
GPU_SMALL = "stack of small inputs"
GPU_LAYOUTS = "stack of strided inputs"
GPU_GROUPS = (GPU_LAST, GPU_LARGE, GPU_SMALL, GPU_LAYOUTS)


def case(
    group: str,
    dim: int,
    count: int,
    shape: tuple[int, ...],
    dtype: torch.dtype = float32,
    layout: str = "",
) -> h.Case:
    device = "cuda" if group in GPU_GROUPS else "cpu"

    def prepare() -> h.Contest:
        tensors = [make(shape, dtype, layout) for _ in range(count)]
        arrays = [h.to_numpy(tensor) for tensor in tensors]
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.stack(tensors, dim),
            h.BOXED: lambda: torch.ops.ext.stack(tensors, dim),
            h.EAGER: lambda: torch.stack(tensors, dim),
            h.ATEN: lambda: torch.ops.aten.stack(tensors, dim),
            h.NUMPY: lambda: np.stack(arrays, dim),
            h.LIMIT: h.warm_copy(count * h.equivalent_copy_bytes(tensors[0])),
        }
        if count <= MOST_COMPILED_OPERANDS[device]:
            calls[h.COMPILED] = h.compile_lazily(lambda inputs: torch.stack(inputs, dim), tensors)
        return h.Contest(calls)

    targets = []
    if group == SUITE:
        targets.append(h.Target(h.DIRECT, h.EAGER, 1.1))
    if group == SUITE and (count, shape) in BOXED_TARGETS:
        targets.append(h.Target(h.BOXED, h.EAGER, BOXED_TARGETS[count, shape]))
    if device == "cpu" and not layout and dim == -1 and count <= 4:
        targets.append(h.Target(h.BOXED, h.EAGER, 3))
    if device == "cuda":
        targets += h.near_the_copy(count * math.prod(shape) * dtype.itemsize)
        if (dim == -1 and count <= 8) or count == 1024:
            targets.append(h.Target(h.DIRECT, h.EAGER, 2))
    name = f"{count}x{label(shape, dtype, layout)}, dim {dim}"
    return h.Case(group, name, prepare, targets, device)


def preserving_case(dim: int, count: int, shape: tuple[int, ...]) -> h.Case:
    def prepare() -> h.Contest:
        tensors = [make(shape, float32, "channels-last") for _ in range(count)]
        preserve = torch.preserve_format
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.stack(tensors, dim, memory_format=preserve),
                h.EAGER: lambda: torch.stack(tensors, dim),
                h.LIMIT: h.warm_copy(count * tensors[0].nbytes),
            }
        )

    name = f"{count}x{label(shape, float32, 'channels-last')}, dim {dim}, preserved"
    return h.Case(OPTIONS, name, prepare, [h.Target(h.DIRECT, h.EAGER, 0.95)])


def casting_case(
    count: int,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    to: torch.dtype,
    layout: str = "",
    speedup: float = 0.95,
) -> h.Case:
    def prepare() -> h.Contest:
        tensors = [make(shape, dtype, layout) for _ in range(count)]
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.stack(tensors, dtype=to),
                h.EAGER: lambda: torch.stack(tensors).to(to),
                h.COMPILED: h.compile_lazily(lambda inputs: torch.stack(inputs).to(to), tensors),
                h.LIMIT: h.warm_fill(count * math.prod(shape) * to.itemsize),
            }
        )

    name = f"{count}x{label(shape, dtype, layout)} to {dtype_name(to)}"
    return h.Case(OPTIONS, name, prepare, [h.Target(h.DIRECT, h.EAGER, speedup)])


CASES = [
    case(SUITE, 0, 2, (8,)),
    case(SUITE, 0, 8, (64,)),
    case(SUITE, 0, 1024, ()),
    case(SUITE, 0, 256, (128,)),
    case(SUITE, 0, 4096, (16,)),
    case(SUITE, 0, 32, (3, 64, 64)),
    case(SUITE, 0, 64, (3, 224, 224), uint8),
    case(SUITE, 0, 64, (3, 224, 224)),
    case(SUITE, 1, 128, (32, 256)),
    case(SUITE, 1, 128, (256, 4)),
    case(SUITE, -1, 2, (8, 32, 128, 64), bfloat16),
    case(SUITE, -1, 2, (2**18,)),
    case(SUITE, -1, 3, (1080, 1920), uint8),
    case(SUITE, -1, 4, (100_000,)),
    case(SUITE, -1, 64, (128, 128)),
    case(SUITE, -1, 2, (2**23,)),
    case(LAYOUTS, 0, 32, (3, 224, 224), uint8, "channels-last"),
    case(LAYOUTS, 1, 8, (4, 64, 56, 56), float32, "channels-last"),
    # Here torch.stack and NumPy keep the inputs' layout, and so only copy, while we transpose.
    case(LAYOUTS, 0, 8, (4, 64, 56, 56), float32, "channels-last"),
    case(LAYOUTS, 0, 8, (512, 512), float32, "transposed"),
    case(LAYOUTS, 0, 64, (3, 100, 100), float32, "cropped"),
    case(LAYOUTS, 1, 16, (256, 256), float32, "expanded"),
    case(LAYOUTS, -1, 2, (8, 32, 128, 64), bfloat16, "every other"),
    case(LAYOUTS, -1, 2, (1024, 1024), float32, "transposed"),
    case(OTHERS, 0, 2, (2**20,)),
    case(OTHERS, 1, 5, (20_000, 3)),
    case(OTHERS, 1, 40, (500, 25)),
    case(OTHERS, -1, 2, (2**17,), float64),
    case(OTHERS, -1, 7, (300_000,), uint8),
    case(OTHERS, -1, 6, (100_000,), float64),
    case(OTHERS, -1, 1000, (1000,), bfloat16),
    preserving_case(0, 8, (4, 64, 56, 56)),
    preserving_case(1, 4, (4, 16, 28, 28)),
    preserving_case(0, 64, (1, 3, 32, 32)),
    casting_case(64, (3, 224, 224), uint8, float32, "channels-last", speedup=3),
    casting_case(64, (3, 32, 32), uint8, float32, "channels-last", speedup=3),
    casting_case(32, (3, 224, 224), float32, bfloat16),
    casting_case(256, (128,), float64, float32),
    case(GPU_LAST, -1, 2, (2**24,)),
    case(GPU_LAST, -1, 2, (8192, 8192), uint8),
    case(GPU_LAST, -1, 2, (32, 32, 512, 64), bfloat16),
    case(GPU_LAST, -1, 2, (4096, 2048), float64),
    case(GPU_LAST, -1, 3, (4, 2160, 3840), uint8),
    case(GPU_LAST, -1, 4, (8, 4, 64, 64, 64)),
    case(GPU_LAST, -1, 5, (64, 300, 500), bfloat16),
    case(GPU_LAST, -1, 7, (4001, 4001), uint8),
    case(GPU_LAST, -1, 8, (2048, 2048)),
    case(GPU_LAST, -1, 64, (1024, 512)),
    case(GPU_LAST, -1, 1000, (65536,), bfloat16),
    case(GPU_LAST, -1, 2, (8, 32, 128, 64), bfloat16),
    case(GPU_LAST, -1, 3, (1080, 1920), uint8),
    case(GPU_LARGE, 0, 64, (3, 448, 448)),
    case(GPU_LARGE, 0, 8, (2**22 + 1,)),
    case(GPU_LARGE, 0, 8, (2**24 + 1,), uint8),
    case(GPU_LARGE, 1, 16, (1024, 2048)),
    case(GPU_LARGE, 1, 128, (65536, 4)),
    case(GPU_LARGE, 1, 5, (2**21, 3)),
    case(GPU_LARGE, 1, 40, (32768, 25)),
    case(GPU_LARGE, 1, 4, (2**23, 3), uint8),
    case(GPU_SMALL, 0, 2, (8,)),
    case(GPU_SMALL, 0, 100, (256,)),
    case(GPU_SMALL, 0, 32, (3, 64, 64)),
    case(GPU_SMALL, 0, 1024, ()),
    case(GPU_SMALL, 0, 1024, (128,)),
    case(GPU_SMALL, -1, 1024, (128,)),
    case(GPU_SMALL, 0, 4096, (16,)),
    case(GPU_LAYOUTS, 0, 256, (3, 448, 448), uint8, "channels-last"),
    case(GPU_LAYOUTS, 0, 8, (16, 64, 56, 56), float32, "channels-last"),
    case(GPU_LAYOUTS, 0, 8, (2048, 2048), float32, "transposed"),
    case(GPU_LAYOUTS, 0, 64, (3, 400, 400), float32, "cropped"),
    case(GPU_LAYOUTS, 1, 16, (1024, 2048), float32, "expanded"),
    case(GPU_LAYOUTS, -1, 2, (32, 32, 512, 64), bfloat16, "every other"),
    case(GPU_LAYOUTS, -1, 2, (4096, 4096), float32, "transposed"),
]
