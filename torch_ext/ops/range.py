"""`range`: evenly spaced values whose bounds may be tensors."""

import numbers
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.types import IntLikeType

from torch_ext._native import direct
from torch_ext.ops import checks
from torch_ext.ops.compiler_workarounds import evaluate_on_constants

Bound = Tensor | int | float

_OP = "ext::range"
_NAMES = ("start", "end", "step")
_DTYPES = (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double)
_INTEGERS = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def range(
    start: Bound,
    end: Bound | None = None,
    step: Bound = 1,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
) -> Tensor:
    """The values from `start` up to, and not including, `end`. `range(n)` starts at 0.

    Integer bounds give exactly Python's `range`. Otherwise element `i` is the float64
    `fma(i, step, start)`, and the length forgives the rounding of the bounds, so float32
    `(0, 0.3, 0.1)` has three elements. A range that runs the wrong way is empty.

    Args:
        start, end, step: Python numbers, or tensors of one integer or real element.
        dtype: int32, int64, float16, bfloat16, float32 or float64. By default int64, or the
            promotion of the real bounds, where a Python float counts as torch's default dtype.
        device: Where the result goes. By default the bounds' device.
    """
    if end is None:
        start, end = 0, start
    if device is not None:
        device = torch.device(device)
    if not is_dynamo_compiling():
        result = direct.range(start, end, step, dtype, device)
        if result is not NotImplemented:
            return result

    first, first_dtype = _as_tensor("start", start)
    last, last_dtype = _as_tensor("end", end)
    stride, stride_dtype = _as_tensor("step", step)
    if dtype is None:
        dtype = _default_dtype([first_dtype, last_dtype, stride_dtype])
    return torch.ops.ext.range.default(first, last, stride, dtype=dtype, device=device)


def _as_tensor(name: str, bound: Bound) -> tuple[Tensor, torch.dtype]:
    """The bound as a tensor, and what it counts as in choosing the dtype."""
    if isinstance(bound, Tensor):
        return bound, bound.dtype
    if isinstance(bound, bool) or not isinstance(
        bound, (numbers.Real, torch.SymInt, torch.SymFloat)
    ):
        raise RuntimeError(f"{_OP}: {name} is {bound!r}; it must be an int, a float or a tensor")
    if not isinstance(bound, (numbers.Integral, torch.SymInt)):
        return torch.scalar_tensor(
            bound, dtype=torch.double, device="cpu"
        ), torch.get_default_dtype()
    # Tracing must not guard on a bound that may depend on data.
    if not torch.compiler.is_compiling() and not -(2**63) <= bound < 2**63:
        raise RuntimeError(f"{_OP}: {name} is {bound}, which does not fit int64")
    return torch.scalar_tensor(bound, dtype=torch.int64, device="cpu"), torch.int64


def _default_dtype(bounds: Sequence[torch.dtype]) -> torch.dtype:
    dtype = torch.int64
    for bound in bounds:
        if bound.is_floating_point:
            if bound.itemsize == 1:
                return bound  # float8 promotes with nothing, and is refused later
            dtype = torch.promote_types(dtype, bound)
    return dtype


def _check_bound(name: str, bound: Tensor) -> None:
    checks.check_dense(_OP, name, bound)

    def message() -> str:
        return (
            f"{_OP}: {name} is {checks.dtype_name(bound.dtype)} with shape {list(bound.shape)}; "
            "it must hold one integer or real element"
        )

    is_real = bound.is_floating_point() and bound.dtype != torch.float4_e2m1fn_x2
    torch._check(is_real or bound.dtype in _INTEGERS, message)
    torch._check(bound.numel() == 1, message)


@torch.library.register_fake("ext::range")
def _range_meta(
    start: Tensor,
    end: Tensor,
    step: Tensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> Tensor:
    bounds = (start, end, step)
    home = start.device
    for name, bound in zip(_NAMES, bounds, strict=True):
        _check_bound(name, bound)
        if home.type == "cpu":
            home = bound.device
        elif bound.device.type != "cpu" and bound.device != home:
            raise RuntimeError(f"{_OP}: {name} is on {bound.device}; it must be on cpu or {home}")
    dtype = dtype or _default_dtype([bound.dtype for bound in bounds])
    if dtype not in _DTYPES:
        raise RuntimeError(
            f"{_OP}: dtype is {checks.dtype_name(dtype)}; "
            "it must be int32, int64, float16, bfloat16, float32 or float64"
        )
    length: IntLikeType | None = evaluate_on_constants(
        lambda *real: len(torch.ops.ext.range(*real, dtype=dtype, device="meta")), bounds
    )
    if length is None:
        length = torch.library.get_ctx().new_dynamic_size()
    return start.new_empty((length,), dtype=dtype, device=device or home)
