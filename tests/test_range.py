import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext
from tests import oracles
from tests.helpers import assert_same_bits

pytestmark = pytest.mark.usefixtures("implementation")

REALS = (torch.half, torch.bfloat16, torch.float, torch.double)
INT64 = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), 2**63 - 1, 2**53 + 1, 0, -1])
FINITE = st.floats(allow_nan=False, allow_infinity=False)


def range_of(bounds_dtype, *values, **options):
    return torch.ops.ext.range(*(t(value, dtype=bounds_dtype) for value in values), **options)


def assert_length_follows_the_rule(*bounds):
    """On the meta device, where any length costs nothing."""
    expected = oracles.range_length(*bounds)
    if expected > 2**53:
        with pytest.raises(RuntimeError, match=r"elements (than are )?allowed"):
            torch.ops.ext.range(*bounds, dtype=torch.double, device="meta")
    else:
        assert len(torch.ops.ext.range(*bounds, dtype=torch.double, device="meta")) == expected


@pytest.mark.parametrize(
    ("dtype", "bounds", "length"),
    [
        (torch.float, (0, 1, 0.01), 100),
        (torch.float, (0, 0.3, 0.1), 3),
        (torch.double, (1, 1.3, 0.1), 3),
        (torch.double, (0, 1.0001, 0.1), 11),
        (torch.double, (0, 1e-300, 1e300), 1),
        (torch.double, (-1.5e308, 1.5e308, 1e308), 3),
        (torch.double, (0, 2e-323, 5e-324), 4),
        (torch.double, (1, 0, 0.5), 0),
        (torch.float, (0, 2**24 + 2, 2**24), 2),
        (torch.double, (0, 6 * 2**53 + 16, 2**53), 6),
        (torch.double, (-2.63e-154, 6 * 2**53 + 16, 2**53), 7),
        (torch.double, (-5e-324, 6 * 2**53 + 16, 2**53), 7),
        (torch.double, (5e-324, 6 * 2**53 + 16, 2**53), 6),
    ],
)
def test_length(dtype, bounds, length):
    assert len(range_of(dtype, *bounds)) == length


def test_decimal_ranges_that_end_on_their_grid(implementation):
    for dtype, first, step in itertools.product(REALS[2:], (0, 7, -130), (1, 3, 10, -7)):
        for length in range(1, 200, 1 if implementation == "kernel" else 7):
            bounds = (first / 100, (first + length * step) / 100, step / 100)
            assert len(range_of(dtype, *bounds)) == length, bounds


def test_elements_fit_though_a_product_overflows():
    assert range_of(torch.double, -1.5e308, 1.5e308, 1e308).tolist() == [-1.5e308, -5e307, 5e307]


def test_elements_are_rounded_once():
    assert range_of(torch.int64, 257, 289, 1, dtype=torch.bfloat16)[1] == 258


def test_elements_never_decrease():
    assert (range_of(torch.double, 216, 222.35, 0.1, dtype=torch.bfloat16).diff() >= 0).all()


def test_integers_neither_overflow_nor_round():
    assert range_of(torch.int64, 0, 5, 2**63 - 1).tolist() == [0]
    assert range_of(torch.int64, 0, 2**53 + 2, 2**53 + 1).tolist() == [0, 2**53 + 1]


def test_only_elements_must_fit_not_the_end():
    assert range_of(torch.int64, 2**31 - 1, 2**31, 1, dtype=torch.int32).tolist() == [2**31 - 1]
    assert range_of(torch.int64, 65519, 65520, 1, dtype=torch.half).tolist() == [65504]


@given(INT64, INT64, st.integers(1, 70), st.integers(-2, 2), st.sampled_from([None, *REALS[1:]]))
def test_integer_bounds_give_pythons_range(start, end, parts, nudge, dtype):
    step = (end - start) // parts + nudge
    assume(step != 0 and -(2**63) <= step < 2**63 and abs((end - start) // step) < 500)
    expected = t(list(range(start, end, step)), dtype=torch.int64).to(dtype)
    assert_same_bits(range_of(torch.int64, start, end, step, dtype=dtype), expected)


@given(
    st.floats(-100, 100),
    st.floats(-3, 3),
    st.integers(0, 80),
    st.lists(st.sampled_from(REALS), min_size=3, max_size=3),
    st.sampled_from([None, *REALS]),
)
@pytest.mark.kernel_only  # stock operators have no fma
def test_real_bounds_give_the_rounded_exact_values(start, step, length, dtypes, dtype):
    values = (start + 0.0, start + length * step, step)
    bounds = [t(value, dtype=each) for value, each in zip(values, dtypes, strict=True)]
    assume(bounds[2] != 0 and oracles.range_length(*bounds) < 500)
    assume(bounds[0] != 0 or not bounds[0].signbit())  # fractions have no negative zero
    assert_same_bits(torch_ext.range(*bounds, dtype=dtype), oracles.range_(*bounds, dtype=dtype))


@given(FINITE, FINITE, FINITE.filter(bool))
def test_length_at_any_magnitude(start, end, step):
    assert_length_follows_the_rule(*(t(value, dtype=torch.double) for value in (start, end, step)))


@given(FINITE, st.floats(1e-3, 1e3), st.integers(1, 2**53), st.sampled_from(REALS))
def test_length_at_the_edge_of_the_tolerance(start, ratio, length, dtype):
    first, step = t(start, dtype=dtype), t(start * ratio or ratio, dtype=dtype)
    end = t(first.item() + length % (2 << length % 53) * step.item(), dtype=dtype)
    for _ in range(8):
        if end.isfinite() and first.isfinite() and step.isfinite() and step != 0:
            assert_length_follows_the_rule(first, end, step)
        end = torch.nextafter(end, step * math.inf)


@given(
    st.floats(1e-3, 1e4) | st.integers(1, 2**63 - 1),
    st.sampled_from(REALS[1:]),
    st.integers(1, 2**53),
    st.sampled_from([1, -1]),
)
def test_the_last_bit_of_a_faint_start_can_decide_the_length(step, dtype, length, sign):
    step = t(sign * step, dtype=dtype if isinstance(step, float) else torch.int64)
    length, exact_step = length % (2 << length % 53) + 1, Fraction(step.item())
    zero, edge = t(0.0, dtype=torch.double), Fraction(length)
    end = t(float(length * exact_step), dtype=torch.double)
    for _ in range(6):  # the tolerance depends a little on where it ends
        edge = length + oracles.range_tolerance(zero, end, step, edge)
        end = t(float(edge * exact_step), dtype=torch.double)
    start = float(Fraction(end.item()) - edge * exact_step)
    for ulps in range(-3, 4):
        faint = t(start + ulps * math.ulp(start), dtype=torch.double)
        assert_length_follows_the_rule(faint, end, step)


@given(INT64, st.integers(0, 5000), st.sampled_from([1.0, 0.5, 0.1, 3.0, 1e3]))
def test_large_integer_bounds_count_exactly_beside_a_real_step(start, distance, step):
    assume(start + distance < 2**63)
    assert_length_follows_the_rule(t(start), t(start + distance), t(step, dtype=torch.double))


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((0, 3, 1), torch.int64),
        ((0, 3, 1.0), torch.float),
        ((t(0, dtype=torch.int8), t(3, dtype=torch.uint16), t(1, dtype=torch.uint8)), torch.int64),
        ((0, t(3, dtype=torch.half), 1), torch.half),
        ((0, t(3, dtype=torch.half), 1.0), torch.float),
        ((t(0, dtype=torch.bfloat16), t(3, dtype=torch.half), 1), torch.float),
        ((0.0, t([3.0], dtype=torch.double), 1), torch.double),
        ((np.int32(0), np.int64(3), 1), torch.int64),
        ((0, np.float32(3), np.float64(1)), torch.float),
    ],
)
def test_default_dtype(bounds, dtype):
    expected = t([0, 1, 2], dtype=dtype)
    assert_same_bits(torch_ext.range(*bounds), expected)
    with torch.device("cpu"):  # a function mode, so the call goes through torch.ops
        assert_same_bits(torch_ext.range(*bounds), expected)


def test_python_floats_are_float64_bounds_of_the_default_dtype():
    assert_same_bits(torch_ext.range(0, 1, 0.1), (torch.arange(10).double() * 0.1).float())
    torch.set_default_dtype(torch.double)
    try:
        assert torch_ext.range(0, 1, 0.1)[1].item() == 0.1
    finally:
        torch.set_default_dtype(torch.float)


def test_one_bound_is_the_end():
    assert torch_ext.range(3).tolist() == torch_ext.range(t(3), device="cpu").tolist() == [0, 1, 2]


def test_float8_bounds_with_a_dtype():
    assert range_of(torch.float8_e4m3fn, 0, 2, 0.5, dtype=torch.float).tolist() == [0, 0.5, 1, 1.5]
