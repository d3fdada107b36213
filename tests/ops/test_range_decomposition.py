"""The lengths and elements that range's decomposition computes, against the kernel's and the oracle's."""

import itertools
import math
import random
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t
from torch.fx.experimental.proxy_tensor import make_fx

import torch_ext
from tests.ops.range_entries import range_length, range_tolerance
from tests.ops.test_range import FINITE, INT64, REALS
from tests.support.helpers import assert_same_bits, name_of
from tests.support.without_kernels import without_a_kernel
from torch_ext.ops.ranges import range_lengths as lengths
from torch_ext.ops.ranges.exact_floats import multiply_add

pytestmark = pytest.mark.unsanitized  # what they test is Python

ext = torch.ops.ext

STEP_DTYPES = (torch.double, torch.float, torch.bfloat16, torch.half, torch.int64)
MIXES = [x for x in itertools.product([torch.int64, torch.double], repeat=3) if torch.double in x]
FLOAT8 = (
    *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz),
    torch.float8_e8m0fnu,
)


def kernel_length(*bounds):
    try:
        return len(ext.range(*bounds, dtype=torch.double, device="meta"))
    except RuntimeError as error:
        assert "elements allowed" in str(error)
        return lengths.MAX_LENGTH + 1


def double(value):
    return t(float(value), dtype=torch.double)


def assert_one_length(rows):
    """Each row is a start, an end and a step, with the dtypes of the first row's."""
    expected = [min(range_length(*row), lengths.MAX_LENGTH + 1) for row in rows]
    decomposed = lengths.float_lengths(*map(torch.stack, zip(*rows, strict=True))).tolist()
    for row, length, ours in zip(rows, expected, decomposed, strict=True):
        assert (kernel_length(*row), ours) == (length, length), [x.item() for x in row]


def draw_count(rng):
    power = 2 ** rng.choice([rng.randrange(54), rng.randrange(48, 54), 53])
    return max(1, rng.choice([power + rng.randint(-3, 3), rng.randint(1, power)]))


def draw_step(rng, dtype):
    bits = rng.choice([1, 3, 20, 53, 62])
    size = rng.choice([1, -1]) * rng.randint(1, 2**bits)
    if dtype == torch.int64:
        return t(size)
    limits = torch.finfo(dtype)
    lowest, highest = math.log2(limits.tiny * limits.eps), min(math.log2(limits.max), 900)
    exponent = rng.choice([rng.uniform(lowest, highest), rng.uniform(-8, 8), lowest + 2])
    step = t(math.ldexp(size / 2**bits, int(exponent)), dtype=dtype)
    return step if step != 0 else t(1, dtype=dtype)


def edge_of_the_tolerance(start, step, count):
    """The last exact end for which the length is `count`."""
    end = Fraction(start.item()) + count * Fraction(step.item())
    quotient = Fraction(count)
    for _ in range(4):  # the tolerance depends a little on where it ends
        quotient = count + range_tolerance(start, double(end), step, quotient)
        end = Fraction(start.item()) + quotient * Fraction(step.item())
    return end


@pytest.mark.parametrize("dtype", STEP_DTYPES, ids=name_of)
def test_ties_and_the_faint_bounds_that_break_them(dtype):
    rng, rows = random.Random(0), []
    for _ in range(120):
        step = draw_step(rng, dtype)
        edge = edge_of_the_tolerance(double(0), step, draw_count(rng))
        end = double(edge)
        tie = float(Fraction(end.item()) - edge)
        faint = math.ldexp(step.item() * rng.uniform(-1, 1), -rng.choice([60, 110, 168, 171, 500]))
        for start in (tie, tie + math.ulp(tie), tie - math.ulp(tie), faint, -faint):
            rows += [(double(start), end, step), (-end, double(-start), step)]
    assert_one_length(rows)


@pytest.mark.parametrize("dtypes", MIXES, ids=str)
def test_bounds_that_float64_cannot_hold_or_that_nearly_cancel(dtypes):
    def bound(value, dtype):
        if dtype == torch.double:
            return double(value)
        return t(max(-(2**63), min(round(value), 2**63 - 1)))

    rng, rows = random.Random(1), []
    for _ in range(60):
        start = bound(rng.randint(-(2**63), 2**63) >> rng.choice([0, 1, 9, 40]), dtypes[0])
        step = bound(rng.choice([1, -1]) * (1 + rng.random() * 2 ** rng.randrange(62)), dtypes[2])
        count = min(draw_count(rng), 2**62 // int(abs(step.item()) + 1) + 1)
        edge = edge_of_the_tolerance(start, step, count)
        rows += [(start, bound(edge + nudge, dtypes[1]), step) for nudge in (-1, 0, 1)]
    assert_one_length(rows)


@pytest.mark.parametrize("dtype", FLOAT8, ids=name_of)
def test_every_float8_bound_has_the_kernels_rounding_error(dtype):
    values = torch.arange(256, dtype=torch.uint8).view(dtype)
    starts = values[values.double().abs() < 2**20]
    steps = torch.full(starts.shape, 4.0, dtype=torch.double)
    for scale in (1 / 64, 1 / 24, 1 / 12, 1 / 6, 1 / 3):
        ends = starts.double() + 4 + starts.double().abs() * scale
        expected = [kernel_length(*row) for row in zip(starts, ends, steps, strict=True)]
        assert lengths.float_lengths(starts, ends, steps).tolist() == expected


def test_traced_graph_stays_small():
    graph = make_fx(lengths.float_lengths)(t([0]), t([0.3]), t([0.1])).graph
    assert len(graph.nodes) < 350


@given(INT64, INT64, INT64.filter(bool) | st.sampled_from([-1, 1, -2, 2, 2**11, -(2**11)]))
def test_integer_lengths_over_all_of_int64(start, end, step):
    bounds = [t(bound) for bound in (start, end, step)]
    assert lengths.integer_lengths(*bounds) == kernel_length(*bounds)


@given(FINITE | INT64, FINITE | INT64, FINITE.filter(bool))
def test_real_lengths_at_any_magnitude(start, end, step):
    bounds = [t(x, dtype=torch.double if type(x) is float else None) for x in (start, end, step)]
    assert lengths.float_lengths(*bounds) == kernel_length(*bounds)


@pytest.mark.parametrize("dtype", REALS, ids=name_of)
def test_real_lengths_at_the_edge_of_the_tolerance(dtype):
    scales = 10.0 ** torch.randint(-7, 2, (2, 20_000))
    starts, steps = (torch.randn(2, 20_000, dtype=torch.double) * scales).to(dtype)
    steps[steps == 0] = 1
    counts = (2.0 ** torch.rand(20_000).mul(9 if dtype == torch.half else 30)).floor()
    ends = (starts.double() + counts * steps.double()).to(dtype)
    options = {"output_size": 0, "on_overflow": "drop", "dtype": torch.double}
    for _ in range(6):
        expected = torch_ext.ranges(starts, ends, steps, **options)[1].diff()
        assert torch.equal(lengths.float_lengths(starts, ends, steps), expected)
        ends = torch.nextafter(ends, steps * torch.inf)


def test_elements_are_rounded_once_at_ties_and_at_any_magnitude():
    rng, rows = random.Random(2), []
    for _ in range(4000):
        count = min(draw_count(rng), 2**53)
        step = draw_step(rng, torch.double).item() * rng.choice([1, 1, 2.0 ** rng.randrange(124)])
        product = count * Fraction(step)
        if abs(product) >= 2**1023:
            starts = [math.copysign(1.7e308, -step)]
        else:
            nearest = float(product)
            tie = float(Fraction(nearest) + Fraction(math.ulp(nearest)) / 2 - product)
            starts = [tie, tie + math.ulp(tie), tie - math.ulp(tie), 5e-324, -5e-324, -nearest]
            starts += [nearest * rng.uniform(-1, 1), min(abs(nearest), 1e290) * 2**53]
        rows += [(count, step, x) for x in starts if abs(product + Fraction(x)) < 2**1023]
    expected = t([float(n * Fraction(s) + Fraction(x)) for n, s, x in rows], dtype=torch.double)
    counts, steps, starts = t(rows, dtype=torch.double).T
    assert_same_bits(multiply_add(counts, steps, starts), expected)
    assert (counts * steps + starts != expected).sum() > 1000  # two roundings would show


def test_device_without_float64_refuses_only_real_bounds(monkeypatch):
    def empty(*args, dtype=None, real=torch.empty, **kwargs):
        if dtype == torch.double:
            raise TypeError("this framework doesn't support float64")
        return real(*args, dtype=dtype, **kwargs)

    monkeypatch.setattr(torch, "empty", empty)
    range_ = without_a_kernel(ext.range.default, "MPS")
    assert range_(t(0), t(3), t(1), dtype=torch.float).tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match=r"ext::range: real bounds .* no float64"):
        range_(t(0), t(3), t(0.5))


def test_range_of_cpu_bounds_reaches_a_device_without_a_kernel():
    from torch._lazy import ts_backend

    ts_backend.init()
    result = torch_ext.range(0, 0.3, 0.1, device="lazy")
    assert result.device.type == "lazy"
    assert_same_bits(result.cpu(), torch_ext.range(0, 0.3, 0.1))
