"""unbind and unbind_copy."""

import numpy as np
import torch
from torch import bfloat16, float32, uint8

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import MOST_COMPILED_OPERANDS, label, make


def views_case(count: int, *, requires_grad: bool = False) -> h.Case:
    def prepare() -> h.Contest:
        tensor = make((count, 32), float32)
        array = tensor.numpy()
        tensor.requires_grad_(requires_grad)
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.unbind(tensor),
            h.BOXED: lambda: torch.ops.ext.unbind(tensor),
            h.EAGER: lambda: torch.unbind(tensor),
            h.ATEN: lambda: torch.ops.aten.unbind(tensor),
            h.NUMPY: lambda: list(array),
        }
        if count <= MOST_COMPILED_OPERANDS:
            calls[h.COMPILED] = h.compile_lazily(lambda whole: torch.unbind(whole), tensor)
        return h.Contest(calls)

    name = f"{count} views" + ", requires grad" * requires_grad
    targets = [h.Target(h.DIRECT, h.EAGER, 1.3)] if count >= 64 else []
    return h.Case("unbind", name, prepare, (h.NEVER_SLOWER, *targets))


def copy_case(
    dim: int, shape: tuple[int, ...], dtype: torch.dtype = float32, layout: str = ""
) -> h.Case:
    def prepare() -> h.Contest:
        tensor = make(shape, dtype, layout)
        slices_first = np.moveaxis(h.to_numpy(tensor), dim, 0)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.unbind_copy(tensor, dim),
                h.BOXED: lambda: torch.ops.ext.unbind_copy(tensor, dim),
                h.EAGER: lambda: torch.unbind_copy(tensor, dim),
                h.ATEN: lambda: torch.ops.aten.unbind_copy(tensor, dim),
                h.COMPILED: h.compile_lazily(lambda whole: torch.unbind_copy(whole, dim), tensor),
                h.NUMPY: lambda: [piece.copy() for piece in slices_first],
                h.LIMIT: h.warm_copy(tensor.nbytes),
            }
        )

    targets = [h.Target(h.DIRECT, h.EAGER, 3)] if dim == -1 and shape[-1] <= 4 else []
    name = f"{label(shape, dtype, layout)}, dim {dim}"
    return h.Case("unbind_copy", name, prepare, (h.NEVER_SLOWER, *targets))


CASES = [
    views_case(2),
    views_case(64),
    views_case(4096),
    views_case(64, requires_grad=True),
    views_case(4096, requires_grad=True),
    copy_case(-1, (8, 32, 128, 64, 2), bfloat16),
    copy_case(-1, (2**18, 2)),
    copy_case(-1, (1080, 1920, 3), uint8),
    copy_case(-1, (100_000, 3)),
    copy_case(-1, (100_000, 4)),
    copy_case(-1, (2**17, 2), torch.float64),
    copy_case(-1, (2**23, 2)),
    copy_case(-1, (128, 128, 64)),
    copy_case(0, (2, 8)),
    copy_case(0, (32, 3, 64, 64)),
    copy_case(1, (8, 3, 224, 224), float32, "channels-last"),
]
