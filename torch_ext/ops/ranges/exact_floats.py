"""Error-free float64 arithmetic from ATen operators, which include no fused multiply-add."""

import torch
from torch import Tensor

# A step above `_HUGE_STEP` could overflow a product, so the operands are divided by `_SCALE`.
# Beside such a product, a start below `_TINY_START` only breaks ties. It is not scaled, because it
# could underflow to zero.
_HUGE_STEP, _SCALE, _TINY_START = 2.0**900, 2.0**128, 2.0**-800


def exact_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The TwoSum algorithm: returns the rounded `a + b` and its rounding error."""
    total = a + b
    b_kept = total - a
    return total, (a - (total - b_kept)) + (b - b_kept)


def exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Dekker's product: returns the rounded `a * b` and its error, from halves of 26 bits."""

    def halves(value: Tensor) -> tuple[Tensor, Tensor]:
        spread = value * 2**27 + value
        high = spread - (spread - value)
        return high, value - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    top, middle = a_high * b_high, a_high * b_low + a_low * b_high
    product = top + middle
    return product, (top - product) + middle + a_low * b_low


def multiply_add(count: Tensor, step: Tensor, start: Tensor) -> Tensor:
    """`fma(count, step, start)`, for whole counts of up to 2^53."""
    is_huge = step.abs() > _HUGE_STEP
    product, product_rest = exact_product(count, torch.where(is_huge, step / _SCALE, step))
    is_scaled = is_huge & (start.abs() > _TINY_START)
    total, total_rest = exact_sum(torch.where(is_scaled, start / _SCALE, start), product)
    rests, lost = exact_sum(total_rest, product_rest)
    nearest, error = exact_sum(total, rests)

    # `lost` changes the result only if `total + rests` lies halfway between two floats.
    other = nearest + 2 * error
    is_past_half = (other - nearest == 2 * error) & (error.sign() * lost.sign() > 0)
    result = torch.where(is_past_half, other, nearest)
    result = torch.where(is_huge, result * _SCALE, result)
    return torch.where(count == 0, count * step + start, result)
