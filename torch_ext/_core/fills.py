"""A `fill` argument. Its check is worded as in `csrc/ops/support/fills.cpp`."""

import ctypes
import math
from typing import Any

import torch

from torch_ext._core import arguments, checks


def as_number(op: str, fill: Any) -> Any:
    """What `torch.ops` takes for a `Scalar`, from a NumPy scalar or a tensor of one element too."""
    if isinstance(fill, torch.Tensor) and fill.numel() == 1:
        if fill.requires_grad:
            raise RuntimeError(f"{op}: fill requires grad, but it is not differentiable; detach it")
        if torch.jit.is_tracing():
            return fill.reshape(())  # which the trace reads each time that it runs
        # Inductor cannot pass a symbolic bool.
        fill = (fill.long() if fill.dtype == torch.bool else fill).item()
    elif arguments.is_numpy(fill) and fill.size == 1:
        fill = fill.item()
    if isinstance(fill, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return fill
    if not isinstance(fill, (int, float, complex)):
        raise RuntimeError(f"{op}: fill is {arguments.describe(fill)}; it must be a number")
    # Tracing must not guard on a symbol, which Dynamo shows as an int.
    is_eager = not torch.compiler.is_dynamo_compiling()
    if is_eager and isinstance(fill, int) and not -(2**63) <= fill < 2**64:
        raise RuntimeError(f"{op}: fill is {arguments.describe(fill)}, which does not fit 64 bits")
    return fill


def _fits_real(number: float, dtype: torch.dtype) -> bool:
    if math.isnan(number):
        return True
    limits = torch.finfo(dtype)
    if number < 0 < limits.min:
        return False
    if math.isinf(number):
        return "fn" not in checks.dtype_name(dtype)  # which stands for finite
    # Up to half a step past the largest value still rounds to it. finfo has this one's eps wrong.
    eps = 0.25 if dtype == torch.float8_e5m2fnuz else limits.eps
    return abs(number) < limits.max + math.ldexp(eps, math.frexp(limits.max)[1] - 2)


def _fits(number: float, dtype: torch.dtype) -> bool:
    if dtype == torch.bool:
        return number in (0, 1)
    if not dtype.is_complex and not checks.holds_numbers(dtype):
        return number == 0  # its elements are no numbers
    if dtype.is_floating_point or dtype.is_complex:
        return _fits_real(number, dtype)
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max and number == int(number)


def check_fill(op: str, fill: Any, dtype: torch.dtype) -> None:
    """A symbolic fill is left to the kernel."""
    parts = {"fill": fill}
    if isinstance(fill, complex):
        if not dtype.is_complex:
            raise RuntimeError(f"{op}: fill is complex; it must be an integer or real")
        parts = {"fill.real": fill.real, "fill.imag": fill.imag}
    for name, number in parts.items():
        if isinstance(number, (int, float)) and not _fits(number, dtype):
            text = str(+number).removesuffix(".0")
            raise RuntimeError(
                f"{op}: {name} is {text}, which does not fit {checks.dtype_name(dtype)}"
            )


def as_element(fill: Any, dtype: torch.dtype) -> Any:
    """For stock operators, which refuse a value that only rounds to the dtype's largest."""
    if isinstance(fill, complex):
        return complex(as_element(fill.real, dtype), as_element(fill.imag, dtype))
    if not isinstance(fill, (int, float)):
        return fill
    if not (dtype.is_floating_point or dtype.is_complex):
        return int(fill)
    largest = torch.finfo(dtype).max
    if largest < abs(fill) < math.inf:
        return math.copysign(largest, fill)
    if isinstance(fill, float) and dtype.to_real().itemsize < 4:
        return ctypes.c_float(fill).value  # as the kernels round; torch 2.16 would round just once
    return float(fill) if fill >= 2**63 else fill
