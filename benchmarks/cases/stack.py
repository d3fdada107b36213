"""stack: the suite that the headline comes from, other layouts, and other kinds of shape."""

import numpy as np
import torch
from torch import bfloat16, float32, float64, uint8

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import MOST_COMPILED_OPERANDS, label, make

SUITE = "stack suite"
SUITE_MEAN_TARGET = 3.2
LAYOUTS = "stack, strided inputs"
OTHERS = "stack, other shapes"


def case(
    group: str,
    dim: int,
    count: int,
    shape: tuple[int, ...],
    dtype: torch.dtype = float32,
    layout: str = "",
) -> h.Case:
    def prepare() -> h.Contest:
        tensors = [make(shape, dtype, layout) for _ in range(count)]
        arrays = [h.to_numpy(tensor) for tensor in tensors]
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.stack(tensors, dim),
            h.BOXED: lambda: torch.ops.ext.stack(tensors, dim),
            h.EAGER: lambda: torch.stack(tensors, dim),
            h.ATEN: lambda: torch.ops.aten.stack(tensors, dim),
            h.NUMPY: lambda: np.stack(arrays, dim),
            h.LIMIT: h.warm_copy(count * tensors[0].nbytes),
        }
        if count <= MOST_COMPILED_OPERANDS:
            calls[h.COMPILED] = h.compile_lazily(lambda inputs: torch.stack(inputs, dim), tensors)
        return h.Contest(calls)

    targets = [h.NEVER_SLOWER]
    if group == SUITE:
        targets.append(h.Target(h.DIRECT, h.EAGER, 1.1))
    if not layout and dim == -1 and count <= 4:
        targets.append(h.Target(h.BOXED, h.EAGER, 3))
    return h.Case(group, f"{count}x{label(shape, dtype, layout)}, dim {dim}", prepare, (*targets,))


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
]
