"""The lengths of many ranges, step for step as `csrc/common/range_length.h` finds one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

MOST = 2**53


class _Real(NamedTuple):
    """An exact value, `high + low`, and the spacing of its own type around it."""

    high: Tensor
    low: Tensor
    ulp: Tensor


def integer_lengths(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """For int64 bounds and steps other than 0. More than `MOST` comes back as `MOST + 1`."""
    # The distance may not fit int64, so the two bounds are divided instead.
    backwards = step == -1  # whose quotient can overflow
    divisor = step.masked_fill(backwards, 1)
    start_rest, end_rest = start.remainder(divisor), end.remainder(divisor)
    whole = end.div(divisor, rounding_mode="floor") - start.div(divisor, rounding_mode="floor")
    whole = torch.where(backwards, -whole, whole)
    length = whole.clamp(max=MOST + 1) + torch.where(
        step > 0, end_rest > start_rest, end_rest < start_rest
    )
    runs = torch.where(step > 0, start < end, start > end)
    return length.clamp(max=MOST + 1).masked_fill(whole < 0, MOST + 1) * runs


def real_lengths(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """For finite bounds, each real or int64, and steps other than 0."""
    first, last, stride = (_as_real(bound) for bound in (start, end, step))
    rising = stride.high > 0
    runs = torch.where(rising, _is_less(first, last), _is_less(last, first))

    sign, exponent = stride.high.sign(), -_ilogb(stride.high)
    first, last, stride = (
        _Real(*(_ldexp(part, exponent) for part in (sign * high, sign * low, ulp)))
        for high, low, ulp in (first, last, stride)
    )
    rough, rough_error = _exact_sum(last.high, -first.high)
    distance, distance_error = _exact_sum(rough, rough_error + (last.low - first.low))
    quotient = distance / stride.high
    possible = quotient < MOST
    nearest = quotient.where(possible, 1).round().clamp(min=0)

    product, product_error = _exact_product(nearest, stride.high)
    excess = ((distance - product) - product_error) + (distance_error - nearest * stride.low)
    rounding = (first.ulp + last.ulp + quotient * stride.ulp) / 2
    rounding = rounding + _ldexp(stride.high, _ilogb(nearest) - 51)
    length = nearest.long() + (excess > torch.fmin(stride.high / 4, rounding))
    return length.clamp(min=1).where(possible, MOST + 1) * runs


def _as_real(bound: Tensor) -> _Real:
    if not bound.is_floating_point():
        low_bits = bound & 0xFFFFFFFF
        high, low = _exact_sum((bound - low_bits).double(), low_bits.double())
        return _Real(high, low, torch.zeros_like(high))
    limits, value = torch.finfo(bound.dtype), bound.double()
    binade = _ilogb(value).clamp(min=round(math.log2(limits.smallest_normal)))
    ulp = _ldexp(torch.full_like(value, limits.eps), binade).masked_fill(value == value.floor(), 0)
    return _Real(value, torch.zeros_like(value), ulp)


def _is_less(a: _Real, b: _Real) -> Tensor:
    return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low))


def _exact_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    total = a + b
    b_kept = total - a
    return total, (a - (total - b_kept)) + (b - b_kept)


def _exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Dekker's product, since stock operators have no fma."""

    def halves(value: Tensor) -> tuple[Tensor, Tensor]:
        spread = value * (2**27 + 1)
        high = spread - (spread - value)
        return high, value - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _ilogb(value: Tensor) -> Tensor:
    return torch.frexp(value).exponent.long() - 1


def _ldexp(value: Tensor, exponent: Tensor) -> Tensor:
    """In two steps, because the power of two may itself not fit."""
    half = exponent >> 1
    for part in (half, exponent - half):
        value = value * ((part + 1023) << 52).view(torch.double)
    return value
