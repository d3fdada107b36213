"""Converts and checks a `fill`. The errors must equal those of `csrc/ops/support/fills.cpp`."""

import ctypes
import math
from typing import Any

import torch

from torch_ext._core import arguments, checks


def as_number(op: str, fill: Any) -> Any:
    """Converts a number, a NumPy scalar or a tensor of one element to a `Scalar` argument."""
    if isinstance(fill, torch.Tensor) and fill.numel() == 1:
        if fill.requires_grad:
            raise RuntimeError(f"{op}: fill requires grad, but it is not differentiable; detach it")
        if torch.jit.is_tracing():
            return fill.reshape(())  # stays a tensor, so that every run of the trace reads it
        # Inductor cannot pass a symbolic bool.
        fill = (fill.long() if fill.dtype == torch.bool else fill).item()
    elif arguments.is_numpy(fill) and fill.size == 1:
        fill = fill.item()
    if isinstance(fill, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return fill
    if not isinstance(fill, (int, float, complex)):
        raise RuntimeError(f"{op}: fill is {arguments.describe(fill)}; it must be a number")
    # Dynamo presents a `SymInt` as an int, and comparing it would add a guard.
    is_eager = not torch.compiler.is_dynamo_compiling()
    if is_eager and isinstance(fill, int) and not -(2**63) <= fill < 2**64:
        raise RuntimeError(f"{op}: fill is {arguments.describe(fill)}, which does not fit 64 bits")
    return fill


def _fits_float(number: float, dtype: torch.dtype) -> bool:
    if math.isnan(number):
        return True
    limits = torch.finfo(dtype)
    if number < 0 < limits.min:
        return False
    if math.isinf(number):
        return "fn" not in checks.dtype_name(dtype)  # an "fn" dtype is finite, with no infinity
    # A number up to half an ulp above the maximum still rounds to it. finfo reports the wrong eps
    # for float8_e5m2fnuz.
    eps = 0.25 if dtype == torch.float8_e5m2fnuz else limits.eps
    return abs(number) < limits.max + math.ldexp(eps, math.frexp(limits.max)[1] - 2)


def _fits(number: float, dtype: torch.dtype) -> bool:
    if dtype == torch.bool:
        return number in (0, 1)
    if not dtype.is_complex and not checks.holds_numbers(dtype):
        return number == 0  # the elements are raw or packed bits
    if dtype.is_floating_point or dtype.is_complex:
        return _fits_float(number, dtype)
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max and number == int(number)


def check_fill(op: str, fill: Any, dtype: torch.dtype) -> None:
    """Raises unless `fill` fits `dtype`. A symbolic fill is left for the kernel to check."""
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
    """Rounds `fill` as our kernels do. ATen raises on a value that only rounds to the maximum."""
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
        # Our kernels round to float32 first. torch 2.16 would round straight to `dtype`.
        return ctypes.c_float(fill).value
    return float(fill) if fill >= 2**63 else fill
