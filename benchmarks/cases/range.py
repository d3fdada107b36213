"""range. The peers get Python numbers, which spares them reading tensors."""

import numpy as np
import torch

import torch_ext
from benchmarks import harness as h
from torch_ext.ops.checks import dtype_name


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
    return h.Case("range", name, prepare, (h.NEVER_SLOWER, *targets))


CASES = [case(log, dtype) for dtype in (torch.int64, torch.float32) for log in (3, 18, 24)]
