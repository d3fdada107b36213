"""The lengths of many ranges, by the rule of `csrc/common/range_length.h`, and as exactly.

The kernel turns to exact arithmetic only near a tie. A graph cannot branch, so here it decides
every row. Each product in it is exact, so a compiler that fuses one with a sum changes nothing.
"""

import math

import torch
from torch import Tensor

from torch_ext._core.rules.decomposing import broadcast
from torch_ext.ops.ranges.exact_floats import exact_product, exact_sum

MAX_LENGTH = 2**53

# Beside a step in [1, 2), all else that decides a length is a multiple of 2^-165. So a bound that
# is smaller than this can only break a tie, and only its sign counts.
_NEGLIGIBLE = 2.0**-170

# The digits of an exact sum cover 2^68 down to 2^-300, the last bit of a product of such a bound.
_DIGIT_BASE, _FIRST_DIGIT_UNIT, _DIGITS = 2.0**46, 2.0**22, 8
_MAX_TERMS = 32


def integer_lengths(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """For int64 bounds and steps other than 0. Any length past the limit is `MAX_LENGTH + 1`."""
    # The distance may not fit int64, so the two bounds are divided instead.
    backwards = step == -1  # whose quotient can overflow
    divisor = step.masked_fill(backwards, 1)
    start_rest, end_rest = start.remainder(divisor), end.remainder(divisor)
    whole = end.div(divisor, rounding_mode="floor") - start.div(divisor, rounding_mode="floor")
    whole = torch.where(backwards, -whole, whole)

    def is_before(first: Tensor, second: Tensor) -> Tensor:
        """In the direction of the step. ONNX Runtime has no `where` for bools."""
        return ((step > 0) & (first < second)) | ((step < 0) & (first > second))

    length = whole.clamp(max=MAX_LENGTH + 1) + is_before(start_rest, end_rest)
    runs = is_before(start, end)
    return length.clamp(max=MAX_LENGTH + 1).masked_fill(whole < 0, MAX_LENGTH + 1) * runs


def real_lengths(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """For finite bounds of one shape, each real or int64, and steps other than 0."""
    # Dims: the three parts of `_as_real`, then the three bounds, then the rows.
    bounds = torch.stack([_as_real(bound) for bound in (start, end, step)], 1)
    sign = bounds[0, 2].sign()
    high, low = bounds[0] * sign, bounds[1] * sign  # every range now rises
    runs = (high[0] < high[1]) | ((high[0] == high[1]) & (low[0] < low[1]))

    # With the step in [1, 2), only an impossible length overflows.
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

    # The tolerance is at most 1/4, so only the nearest whole number can claim the quotient. Past
    # 2^50, the rounded quotient may have missed it.
    rough, rest = exact_sum(distance[0], distance[1] + (low[1] - low[0]))
    quotient = rough / high[2]
    possible = quotient < 2.0 * MAX_LENGTH
    nearest = quotient.where(possible, 1).round()
    product, product_error = exact_product(nearest, high[2])
    missed = ((rough - product) - product_error) + (rest - nearest * low[2])
    nearest = nearest + (missed / high[2]).where(possible, 0).round()

    # Is the quotient past `nearest` by more than 1/4, or by more than the rounding errors? Both
    # questions are asked at once, along a new dim, and multiplied by step * high[2].
    two_ulps = _power_of_two(_ilogb(nearest) - 51)
    fraction = torch.stack([torch.full_like(two_ulps, 0.25), two_ulps])
    # An error of 2 outweighs 1/4 as well as any larger one does.
    errors = torch.stack([torch.zeros_like(ulp), (ulp / 2).clamp(max=2)], 1)
    margin = [*excess_over(nearest), *(-fraction * x for x in step_parts), -errors[0], -errors[1]]
    terms = exact_product(torch.stack(broadcast(*margin)), high[2])
    step_error = torch.stack(distance).unsqueeze(1) * -errors[2]
    is_past = _is_sum_positive(torch.cat([*terms, step_error])).any(0)

    length = (nearest.clamp(0, 2.0 * MAX_LENGTH).long() + is_past).clamp(1, MAX_LENGTH + 1)
    return length.where(possible, MAX_LENGTH + 1) * runs


def _as_real(bound: Tensor) -> Tensor:
    """The nearest float64, the rest of an integer, and the ulp of a real that is not whole."""
    if not bound.is_floating_point():
        low_bits = bound & 0xFFFFFFFF
        high, low = exact_sum((bound - low_bits).double(), low_bits.double())
        return torch.stack([high, low, torch.zeros_like(high)])
    limits, value = torch.finfo(bound.dtype), bound.double()
    eps = 0.25 if bound.dtype == torch.float8_e5m2fnuz else limits.eps  # finfo has half of that
    binade = _ilogb(value).clamp(min=round(math.log2(limits.smallest_normal)))
    ulp = (_power_of_two(binade) * eps).masked_fill(value == value.floor(), 0)
    return torch.stack([value, torch.zeros_like(value), ulp])


def _is_sum_positive(terms: Tensor) -> Tensor:
    """Along dim 0, without rounding: adds one digit of every term at a time, highest first."""
    rest, total = terms / _FIRST_DIGIT_UNIT, terms.new_zeros(())
    for _ in range(_DIGITS):
        digits = rest.trunc()
        # Later digits cannot outweigh a total this large, so it need not grow out of exactness.
        total = total.clamp(-2 * _MAX_TERMS, 2 * _MAX_TERMS) * _DIGIT_BASE + digits.sum(0)
        rest = (rest - digits) * _DIGIT_BASE
    return total > 0


def _ilogb(value: Tensor) -> Tensor:
    size = value.abs()
    is_small = size < 1  # and perhaps subnormal, with no exponent in its bits
    return _exponent_of_normal(torch.where(is_small, size * 2.0**64, size)) - is_small * 64


def _exponent_of_normal(size: Tensor) -> Tensor:
    """Inductor cannot vectorise `frexp` of float64, and ONNX cannot view a float's bits.

    The nearest power of two is on one side or the other, however the logarithm rounds.
    """
    nearest = (size.log() / math.log(2)).clamp(-1022, 1023).round().long()
    return nearest - (size < _power_of_two(nearest)).long()


def _power_of_two(exponent: Tensor) -> Tensor:
    return exponent.double().exp2()


def _ldexp(value: Tensor, exponent: Tensor) -> Tensor:
    """In two steps, because the power of two may itself not fit."""
    half = exponent >> 1
    return value * _power_of_two(half) * _power_of_two(exponent - half)
