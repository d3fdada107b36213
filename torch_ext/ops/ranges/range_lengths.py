"""Computes the lengths of many ranges, with the same results as `csrc/common/range_length.h`.

With floating-point bounds the length is `ceil((end - start) / step)`, except that a quotient within
the bounds' rounding error of an integer counts as that integer. The kernel uses exact arithmetic
only at the edge of that tolerance. A graph cannot branch, so this module uses it for every row.
Every product here is exact, so a compiler that contracts one into an FMA changes no result.
"""

import math

import torch
from torch import Tensor

from torch_ext._core.rules.decomposing import broadcast
from torch_ext.ops.ranges.exact_floats import exact_product, exact_sum

MAX_LENGTH = 2**53

# Once the step is scaled into [1, 2), every other term that decides a length is a multiple of
# 2^-165. A bound below this constant can therefore only break a tie, and only its sign matters.
_NEGLIGIBLE = 2.0**-170

# `_is_sum_positive` splits each term into digits. They cover 2^68 down to 2^-300, which is the last
# bit of a product with a bound of `_NEGLIGIBLE`.
_DIGIT_BASE, _FIRST_DIGIT_UNIT, _DIGITS = 2.0**46, 2.0**22, 8
_MAX_TERMS = 32


def integer_lengths(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """Takes int64 bounds and nonzero steps. A length above the limit is `MAX_LENGTH + 1`."""
    # `end - start` may overflow int64, so each bound is divided by the step separately.
    backwards = step == -1  # dividing by -1 can overflow
    divisor = step.masked_fill(backwards, 1)
    start_rest, end_rest = start.remainder(divisor), end.remainder(divisor)
    whole = end.div(divisor, rounding_mode="floor") - start.div(divisor, rounding_mode="floor")
    whole = torch.where(backwards, -whole, whole)

    def is_before(first: Tensor, second: Tensor) -> Tensor:
        """Compares in the step's direction, without `where`, which ONNX Runtime lacks for bool."""
        return ((step > 0) & (first < second)) | ((step < 0) & (first > second))

    length = whole.clamp(max=MAX_LENGTH + 1) + is_before(start_rest, end_rest)
    runs = is_before(start, end)
    return length.clamp(max=MAX_LENGTH + 1).masked_fill(whole < 0, MAX_LENGTH + 1) * runs


def float_lengths(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """Takes finite floating-point or int64 bounds of one shape, and nonzero steps."""
    # The shape is [3, 3, rows]: the parts from `_split_bound`, then start, end and step.
    bounds = torch.stack([_split_bound(bound) for bound in (start, end, step)], 1)
    sign = bounds[0, 2].sign()
    high, low = bounds[0] * sign, bounds[1] * sign  # makes every step positive
    runs = (high[0] < high[1]) | ((high[0] == high[1]) & (low[0] < low[1]))

    # Scale the step into [1, 2). After that, only a length far above the limit can overflow.
    scaled = _ldexp(torch.stack([high, low, bounds[2]]), -_ilogb(high[2]))
    is_negligible = scaled[0].abs() < _NEGLIGIBLE
    high = torch.where(is_negligible, high.sign() * _NEGLIGIBLE, scaled[0])
    low, ulp = scaled[1:].masked_fill(is_negligible, 0)

    distance = list(exact_sum(high[1], -high[0]))
    if not (start.is_floating_point() and end.is_floating_point()):
        distance += [low[1], -low[0]]
    step_parts = [high[2]] if step.is_floating_point() else [high[2], low[2]]

    def excess_over(whole: Tensor) -> list[Tensor]:
        return [*distance, *(x for part in step_parts for x in exact_product(-whole, part))]

    # The tolerance is at most 1/4, so the quotient can only count as its nearest integer. Above
    # 2^50 the rounded quotient may miss that integer, so the remainder corrects it.
    rough, rest = exact_sum(distance[0], distance[1] + (low[1] - low[0]))
    quotient = rough / high[2]
    possible = quotient < 2.0 * MAX_LENGTH
    nearest = quotient.where(possible, 1).round()
    product, product_error = exact_product(nearest, high[2])
    missed = ((rough - product) - product_error) + (rest - nearest * low[2])
    nearest = nearest + (missed / high[2]).where(possible, 0).round()

    # The length is `nearest + 1` if the quotient exceeds `nearest` by more than 1/4, or by more
    # than the rounding errors. Both tests run at once along a new dim, with both sides multiplied
    # by step * high[2] to avoid a division.
    two_ulps = _power_of_two(_ilogb(nearest) - 51)
    fraction = torch.stack([torch.full_like(two_ulps, 0.25), two_ulps])
    # Errors are capped at 2, which already exceeds the largest tolerance, 1/4.
    errors = torch.stack([torch.zeros_like(ulp), (ulp / 2).clamp(max=2)], 1)
    margin = [*excess_over(nearest), *(-fraction * x for x in step_parts), -errors[0], -errors[1]]
    terms = exact_product(torch.stack(broadcast(*margin)), high[2])
    step_error = torch.stack(distance).unsqueeze(1) * -errors[2]
    is_past = _is_sum_positive(torch.cat([*terms, step_error])).any(0)

    length = (nearest.clamp(0, 2.0 * MAX_LENGTH).long() + is_past).clamp(1, MAX_LENGTH + 1)
    return length.where(possible, MAX_LENGTH + 1) * runs


def _split_bound(bound: Tensor) -> Tensor:
    """Stacks the nearest float64, an integer's remainder, and the ulp (0 for a whole number)."""
    if not bound.is_floating_point():
        low_bits = bound & 0xFFFFFFFF
        high, low = exact_sum((bound - low_bits).double(), low_bits.double())
        return torch.stack([high, low, torch.zeros_like(high)])
    limits, value = torch.finfo(bound.dtype), bound.double()
    eps = 0.25 if bound.dtype == torch.float8_e5m2fnuz else limits.eps  # finfo reports 0.125
    binade = _ilogb(value).clamp(min=round(math.log2(limits.smallest_normal)))
    ulp = (_power_of_two(binade) * eps).masked_fill(value == value.floor(), 0)
    return torch.stack([value, torch.zeros_like(value), ulp])


def _is_sum_positive(terms: Tensor) -> Tensor:
    """Whether the exact sum along dim 0 is positive. It adds digit by digit, highest first."""
    rest, total = terms / _FIRST_DIGIT_UNIT, terms.new_zeros(())
    for _ in range(_DIGITS):
        digits = rest.trunc()
        # Later digits cannot change the sign of a total this large, and clamping keeps it exact.
        total = total.clamp(-2 * _MAX_TERMS, 2 * _MAX_TERMS) * _DIGIT_BASE + digits.sum(0)
        rest = (rest - digits) * _DIGIT_BASE
    return total > 0


def _ilogb(value: Tensor) -> Tensor:
    size = value.abs()
    is_small = size < 1  # it may be subnormal, so it is scaled up first
    return _exponent_of_normal(torch.where(is_small, size * 2.0**64, size)) - is_small * 64


def _exponent_of_normal(size: Tensor) -> Tensor:
    """Returns `floor(log2(size))` exactly, for a normal float64.

    Inductor cannot vectorise `frexp` of float64, and ONNX cannot view a float's bits. So this
    rounds the logarithm, and subtracts 1 if that power of two is above `size`.
    """
    nearest = (size.log() / math.log(2)).clamp(-1022, 1023).round().long()
    return nearest - (size < _power_of_two(nearest)).long()


def _power_of_two(exponent: Tensor) -> Tensor:
    return exponent.double().exp2()


def _ldexp(value: Tensor, exponent: Tensor) -> Tensor:
    """Returns `value * 2**exponent` in two steps, because the power alone may overflow."""
    half = exponent >> 1
    return value * _power_of_two(half) * _power_of_two(exponent - half)
