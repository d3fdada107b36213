"""The bounds of `range` and `ranges`: Python numbers as tensors, and the checks that both share."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext._core import arguments, checks
from torch_ext._core.symbols import has_static_value

Bound = Tensor | int | float

_DTYPES = (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double)


class ParsedBound(NamedTuple):
    """A bound as the caller gave it."""

    value: Any  # a tensor, an int, a float, or a symbol for one
    counts_as: torch.dtype  # the dtype that it contributes to type promotion

    def to_tensor(self, device: torch.device | str = "cpu") -> Tensor:
        if isinstance(self.value, Tensor):
            return self.value
        dtype = torch.double if self.counts_as.is_floating_point else torch.int64
        return torch.scalar_tensor(self.value, dtype=dtype, device=device)


def parse(op: str, name: str, bound: Any) -> ParsedBound:
    if isinstance(bound, Tensor):
        return ParsedBound(bound, bound.dtype)
    if arguments.is_numpy(bound):
        return _parse_numpy(op, name, bound)
    if isinstance(bound, bool) or not isinstance(
        bound, (numbers.Real, torch.SymInt, torch.SymFloat)
    ):
        raise _not_a_bound(op, name, bound)
    if not isinstance(bound, (numbers.Integral, torch.SymInt)):
        number = bound if isinstance(bound, (float, torch.SymFloat)) else float(bound)
        return ParsedBound(number, torch.get_default_dtype())
    # Dynamo presents a `SymInt` as an int. It may be unbacked, so only static values are compared.
    integer = arguments.as_int(op, name, bound)
    if has_static_value(integer) and not -(2**63) <= integer < 2**63:
        raise RuntimeError(f"{op}: {name} is {bound}, which does not fit int64")
    return ParsedBound(integer, torch.int64)


def _parse_numpy(op: str, name: str, bound: Any) -> ParsedBound:
    """A float16 or float32 keeps its dtype, which sets the rounding tolerance of the length."""
    if isinstance(bound, numbers.Integral):
        return parse(op, name, int(bound))
    if isinstance(bound, numbers.Real) and bound.itemsize >= 8:  # type: ignore[attr-defined]
        return parse(op, name, float(bound))
    if isinstance(bound, (str, bytes)) or bound.ndim != 0:
        raise _not_a_bound(op, name, bound)
    tensor = torch.as_tensor(bound, device="cpu")
    return ParsedBound(
        tensor, torch.get_default_dtype() if tensor.is_floating_point() else torch.int64
    )


def _not_a_bound(op: str, name: str, bound: object) -> RuntimeError:
    wanted = "it must be an int, a float or a tensor"
    return RuntimeError(f"{op}: {name} is {arguments.describe(bound)}; {wanted}")


def default_dtype(bounds: Sequence[torch.dtype]) -> torch.dtype:
    dtype = torch.int64
    for bound in bounds:
        if bound.is_floating_point:
            if bound.itemsize == 1:
                return bound  # float8 promotes with nothing, and `result_dtype` raises for it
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


def check_bound(op: str, name: str, bound: Tensor, *, per_row: bool) -> None:
    """With `per_row`, the bound may be 1-D. Otherwise it must have one element."""
    checks.check_dense(op, name, bound)

    def message() -> str:
        start = f"{op}: {name} is {arguments.describe(bound)}; it must"
        if per_row:
            return f"{start} be integer or real, and 1-D or of one element"
        return f"{start} hold one integer or real element"

    torch._check(checks.holds_numbers(bound.dtype), message)
    torch._check((per_row and bound.dim() == 1) or bound.numel() == 1, message)


def common_device(op: str, name: str, bound: Tensor, device: torch.device) -> torch.device:
    """Returns the device for `bound` and the earlier bounds, which are on `device` or the CPU."""
    if device.type == "cpu":
        return bound.device
    if bound.device.type != "cpu" and bound.device != device:
        raise RuntimeError(f"{op}: {name} is on {bound.device}; it must be on cpu or {device}")
    return device
