"""range's lengths, elements and dtypes."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext
from tests.ops.range_entries import (
    FAMILY,
    RANGE_DTYPES,
    range_length,
    range_oracle,
    range_tolerance,
)
from tests.support.helpers import assert_same_bits, name_of, refusal, stock_opinfo

pytestmark = pytest.mark.usefixtures("implementation")

REALS = (torch.half, torch.bfloat16, torch.float, torch.double)
INT64 = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), 2**63 - 1, 2**53 + 1, 0, -1])
FINITE = st.floats(allow_nan=False, allow_infinity=False)


def range_of(bounds_dtype, *values, **options):
    return torch.ops.ext.range(*(t(value, dtype=bounds_dtype) for value in values), **options)


def assert_length_follows_the_rule(*bounds):
    """On the meta device, where any length costs nothing."""
    expected = range_length(*bounds)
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
def test_length_of_real_bounds_forgives_their_rounding(dtype, bounds, length):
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
    assume(bounds[2] != 0 and range_length(*bounds) < 500)
    assume(bounds[0] != 0 or not bounds[0].signbit())  # fractions have no negative zero
    assert_same_bits(torch_ext.range(*bounds, dtype=dtype), range_oracle(*bounds, dtype=dtype))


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
        edge = length + range_tolerance(zero, end, step, edge)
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
def test_default_dtype_follows_the_real_bounds(bounds, dtype):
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


def test_float8_bounds_are_taken_with_a_dtype():
    assert range_of(torch.float8_e4m3fn, 0, 2, 0.5, dtype=torch.float).tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("dtype", RANGE_DTYPES)
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_long_ranges_match_the_oracle(dtype, set_threads):
    ranges = [(-30_000, 30_001, 1), (60_000.0, -7.0, -2.0)]
    if dtype.is_floating_point:
        ranges += [(-3.3, 4.1, 1e-4 * math.pi), (-1e-4, 1e-4, 2**-27)]
    if dtype not in (torch.int32, torch.half):
        ranges += [(-(2**63), 2**63 - 1, 2**49 + 2**25 + 1), (2**53 - 99, 2**53 + 99, 1)]
    for values in ranges:
        bounds = [torch.tensor(v, dtype=torch.double if type(v) is float else None) for v in values]
        expected = range_oracle(*bounds, dtype=dtype)
        for threads in (1, 3):
            set_threads(threads)
            assert_same_bits(torch_ext.range(*bounds, dtype=dtype), expected)


@pytest.mark.parametrize("dtype", RANGE_DTYPES, ids=name_of)
@pytest.mark.unsanitized
@pytest.mark.kernel_only
def test_stock_samples_give_aranges_values_rounded_once(dtype):
    compared = 0
    for sample in stock_opinfo("arange").sample_inputs("cpu", dtype):
        bounds = (sample.input, *sample.args)
        options = {key: value for key, value in sample.kwargs.items() if key != "requires_grad"}
        result = options.get("dtype")
        fractional = any(bound != int(bound) for bound in (*bounds, options.get("end", 0)))
        if any(isinstance(bound, bool) for bound in bounds):
            with pytest.raises(RuntimeError, match="must be an int, a float or a tensor"):
                torch_ext.range(*bounds, **options)
        elif fractional and result in (torch.int32, torch.int64):
            with pytest.raises(RuntimeError, match="must be a whole number"):  # arange truncates
                torch_ext.range(*bounds, **options)
        else:
            # arange computes in the result's precision; we round a float64 once.
            stock = torch.arange(*bounds, **options)
            wide = torch.arange(*bounds, **{**options, "dtype": torch.double})
            ours = torch_ext.range(*bounds, **options)
            rounding = 1e-15 if fractional else 0
            torch.testing.assert_close(ours, wide.to(stock.dtype), rtol=rounding, atol=rounding)
            compared += 1
    assert compared > 10


@pytest.mark.unsanitized
@pytest.mark.kernel_only
def test_stock_error_samples_are_refused_or_empty():
    errors = list(stock_opinfo("arange").error_inputs("cpu"))
    assert errors
    for error in errors:
        bounds = (error.sample_input.input, *error.sample_input.args)
        if "inconsistent with step sign" in error.error_regex:
            assert torch_ext.range(*bounds).numel() == 0  # a range that runs the wrong way
        else:
            out = error.sample_input.kwargs.get("out")
            with pytest.raises(RuntimeError, match="ext::range"):
                torch_ext.range(*bounds, dtype=None if out is None else out.dtype)


@pytest.mark.kernel_only
def test_refusals_that_need_no_data_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_without_data()),
        """\
RuntimeError: ext::range: start is int64 with shape [2]; it must hold one integer or real element
RuntimeError: ext::range: end is float32 with shape [0]; it must hold one integer or real element
RuntimeError: ext::range: step is bool with shape []; it must hold one integer or real element
RuntimeError: ext::range: start is complex64 with shape []; it must hold one integer or real element
RuntimeError: ext::range: dtype is uint8; it must be int32, int64, float16, bfloat16, float32 or float64
RuntimeError: ext::range: dtype is float8_e5m2; it must be int32, int64, float16, bfloat16, float32 or float64
RuntimeError: ext::range: end requires grad, but the operator is not differentiable; detach it or use torch.no_grad()""",
    )


@pytest.mark.kernel_only
def test_refusals_of_values_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_values()),
        """\
RuntimeError: ext::range: step is 0; it must be positive or negative
RuntimeError: ext::range: end is inf; it must be finite
RuntimeError: ext::range: start is nan; it must be finite
RuntimeError: ext::range: step is 0.5; it must be a whole number when dtype is int64
RuntimeError: ext::range: element 1 is 2147483648, which does not fit int32
RuntimeError: ext::range: element 65520 is 65520, which does not fit float16
RuntimeError: ext::range: element 0 is -1e+39, which does not fit float32
RuntimeError: ext::range: element 1 is 9.5e+18, which does not fit int64
RuntimeError: ext::range: start 0, end 1e+19 and step 1 give more than the 9007199254740992 elements allowed
RuntimeError: ext::range: start -9223372036854775808, end 9223372036854775807 and step 1 give more than the 9007199254740992 elements allowed
RuntimeError: ext::range: end is 9223372036854775808, which does not fit int64
RuntimeError: ext::range: end is 9223372036854775808, which does not fit int64
RuntimeError: ext::range: end is '5'; it must be an int, a float or a tensor
RuntimeError: ext::range: end is True; it must be an int, a float or a tensor""",
    )
