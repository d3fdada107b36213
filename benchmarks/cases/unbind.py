"""unbind and unbind_copy."""

import math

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
        if count <= MOST_COMPILED_OPERANDS["cpu"]:
            calls[h.COMPILED] = h.compile_lazily(lambda whole: torch.unbind(whole), tensor)
        return h.Contest(calls)

    name = f"{count} views" + ", requires grad" * requires_grad
    targets = [h.Target(h.DIRECT, h.EAGER, 1.3)] if count >= 64 else []
    return h.Case("unbind", name, prepare, targets)


def copy_case(
    dim: int,
    shape: tuple[int, ...],
    dtype: torch.dtype = float32,
    layout: str = "",
    device: str = "cpu",
) -> h.Case:
    def prepare() -> h.Contest:
        tensor = make(shape, dtype, layout)
        slices_first = h.to_numpy(tensor.movedim(dim, 0))
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.unbind_copy(tensor, dim),
            h.BOXED: lambda: torch.ops.ext.unbind_copy(tensor, dim),
            h.EAGER: lambda: torch.unbind_copy(tensor, dim),
            h.ATEN: lambda: torch.ops.aten.unbind_copy(tensor, dim),
            h.NUMPY: lambda: [piece.copy() for piece in slices_first],
            h.LIMIT: h.warm_copy(tensor.nbytes),
        }
        if shape[dim] <= MOST_COMPILED_OPERANDS[device]:
            calls[h.COMPILED] = h.compile_lazily(lambda x: torch.unbind_copy(x, dim), tensor)
        return h.Contest(calls)

    if device == "cuda":
        targets = h.near_the_copy(math.prod(shape) * dtype.itemsize)
    else:
        targets = [h.Target(h.DIRECT, h.EAGER, 3)] if dim == -1 and shape[-1] <= 4 else []
    name = f"{label(shape, dtype, layout)}, dim {dim}"
    return h.Case("unbind_copy", name, prepare, targets, device)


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
    copy_case(-1, (2**24, 2), device="cuda"),
    copy_case(-1, (32, 32, 512, 64, 2), bfloat16, device="cuda"),
    copy_case(-1, (4, 2160, 3840, 3), uint8, device="cuda"),
    copy_case(-1, (4001, 4001, 7), uint8, device="cuda"),
    copy_case(-1, (1024, 512, 64), device="cuda"),
    copy_case(1, (2**21, 5, 3), device="cuda"),
    copy_case(1, (1024, 16, 2048), device="cuda"),
    copy_case(0, (64, 3, 448, 448), device="cuda"),
    copy_case(0, (8, 2**24 + 1), uint8, device="cuda"),
    copy_case(0, (2, 8), device="cuda"),
]
