"""range, against arange. On the CPU the peers get Python numbers, and so read no tensors."""

from typing import Any

import numpy as np
import torch

import torch_ext
from benchmarks import harness as h
from torch_ext._core.checks import dtype_name


def case(log_length: int, dtype: torch.dtype) -> h.Case:
    def prepare() -> h.Contest:
        step = 0.5 if dtype.is_floating_point else 3  # exact, so that every peer agrees
        numbers = (0 * step, 2**log_length * step, step)
        start, end, stride = (torch.tensor(number, dtype=dtype) for number in numbers)
        numpy_dtype = start.numpy().dtype
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.range(start, end, stride),
                h.BOXED: lambda: torch.ops.ext.range(start, end, stride),
                h.EAGER: lambda: torch.arange(*numbers, dtype=dtype),
                h.ATEN: lambda: torch.ops.aten.arange.start_step(*numbers, dtype=dtype),
                h.COMPILED: h.compile_lazily(lambda: torch.arange(*numbers, dtype=dtype)),
                h.NUMPY: lambda: np.arange(*numbers, dtype=numpy_dtype),
                h.LIMIT: h.warm_fill(2**log_length * dtype.itemsize),
            }
        )

    targets = [h.Target(h.DIRECT, h.EAGER, 2.7)] if log_length >= 18 else []
    name = f"2^{log_length} {dtype_name(dtype)}"
    return h.Case("range", name, prepare, targets)


def number_case(end: int) -> h.Case:
    calls = {h.DIRECT: lambda: torch_ext.range(end), h.EAGER: lambda: torch.arange(end)}
    targets = [h.Target(h.DIRECT, h.EAGER, 2)]
    return h.Case("range", f"range({end})", lambda: h.Contest(calls), targets)


def gpu_case(log_length: int, dtype: torch.dtype, *, bounds_on_gpu: bool = False) -> h.Case:
    def prepare() -> h.Contest:
        step = 0.5 if dtype.is_floating_point else 3
        numbers = (0 * step, 2**log_length * step, step)
        device = torch.get_default_device()
        home = device if bounds_on_gpu else "cpu"
        tensors = [torch.tensor(number, dtype=dtype, device=home) for number in numbers]
        bounds: Any = tensors if bounds_on_gpu else numbers
        options: dict[str, Any] = {"dtype": dtype, "device": device}

        def with_aten() -> torch.Tensor:
            # torch.arange reads tensor bounds by itself; the operator takes only numbers.
            read = [bound.item() for bound in tensors] if bounds_on_gpu else numbers
            return torch.ops.aten.arange.start_step(*read, **options)

        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.range(*bounds, **options),
            h.BOXED: lambda: torch.ops.ext.range(*tensors, **options),
            h.EAGER: lambda: torch.arange(*bounds, **options),
            h.ATEN: with_aten,
            h.LIMIT: h.warm_fill(2**log_length * dtype.itemsize),
        }
        if not bounds_on_gpu:  # torch.arange of tensors does not compile
            calls[h.COMPILED] = h.compile_lazily(lambda: torch.arange(*numbers, **options))
        return h.Contest(calls)

    name = f"2^{log_length} {dtype_name(dtype)}" + ", bounds on the GPU" * bounds_on_gpu
    return h.Case("range", name, prepare, device="cuda")


CASES = [
    *(case(log, dtype) for dtype in (torch.int64, torch.float32) for log in (3, 18, 24)),
    number_case(128),
    gpu_case(10, torch.int64),
    gpu_case(24, torch.int64),
    gpu_case(24, torch.float32),
    gpu_case(10, torch.int64, bounds_on_gpu=True),
]
