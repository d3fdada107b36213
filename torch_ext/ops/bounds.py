"""The bounds of `range` and `ranges`: Python numbers as tensors, and the checks that both share."""

import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.ops import checks

Bound = Tensor | int | float

_DTYPES = (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double)
_INTEGERS = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def as_tensor(
    op: str, name: str, bound: Bound, device: torch.device | str = "cpu"
) -> tuple[Tensor, torch.dtype]:
    """The bound as a tensor, and what it counts as in choosing the dtype."""
    if isinstance(bound, Tensor):
        return bound, bound.dtype
    if isinstance(bound, bool) or not isinstance(
        bound, (numbers.Real, torch.SymInt, torch.SymFloat)
    ):
        raise RuntimeError(f"{op}: {name} is {bound!r}; it must be an int, a float or a tensor")
    if not isinstance(bound, (numbers.Integral, torch.SymInt)):
        real = torch.scalar_tensor(bound, dtype=torch.double, device=device)
        return real, torch.get_default_dtype()
    # Tracing must not guard on a bound that may depend on data.
    if not torch.compiler.is_compiling() and not -(2**63) <= bound < 2**63:
        raise RuntimeError(f"{op}: {name} is {bound}, which does not fit int64")
    return torch.scalar_tensor(bound, dtype=torch.int64, device=device), torch.int64


def default_dtype(bounds: Sequence[torch.dtype]) -> torch.dtype:
    dtype = torch.int64
    for bound in bounds:
        if bound.is_floating_point:
            if bound.itemsize == 1:
                return bound  # float8 promotes with nothing, and is refused later
            dtype = torch.promote_types(dtype, bound)
    return dtype


def result_dtype(op: str, asked: torch.dtype | None, bounds: Sequence[Tensor]) -> torch.dtype:
    dtype = asked or default_dtype([bound.dtype for bound in bounds])
    if dtype not in _DTYPES:
        raise RuntimeError(
            f"{op}: dtype is {checks.dtype_name(dtype)}; "
            "it must be int32, int64, float16, bfloat16, float32 or float64"
        )
    return dtype


def is_bound_dtype(dtype: torch.dtype) -> bool:
    return dtype in _INTEGERS or (dtype.is_floating_point and dtype != torch.float4_e2m1fn_x2)


def join_home(op: str, name: str, bound: Tensor, home: torch.device) -> torch.device:
    """The one device other than the CPU that the bounds so far are on, or else the CPU."""
    if home.type == "cpu":
        return bound.device
    if bound.device.type != "cpu" and bound.device != home:
        raise RuntimeError(f"{op}: {name} is on {bound.device}; it must be on cpu or {home}")
    return home
