"""`range`: oracles, samples, generated calls and bad inputs."""

import functools
import math
from fractions import Fraction

import torch
from torch import tensor as t

import torch_ext
from tests.fuzz.arguments import REAL_EDGES
from tests.fuzz.validity import fits, is_possible
from tests.support.entries import Family, OpInfo, Sample, call, int_ones
from tests.support.helpers import make

ext = torch.ops.ext
range_ = torch_ext.range

RANGE_DTYPES = (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double)
BOUND_DTYPES = (
    *(torch.int8, torch.int32, torch.int64),
    *(torch.half, torch.bfloat16, torch.float, torch.double),
)
_DRAWN_DTYPES = (*RANGE_DTYPES, torch.int64, torch.int8, torch.uint8, torch.int16)


def _half_ulp(bound):
    value = bound.item()
    if value == int(value):
        return 0
    info = torch.finfo(bound.dtype)
    binade = Fraction(2) ** (math.frexp(max(abs(value), info.smallest_normal))[1] - 1)
    return binade * Fraction(info.eps) / 2


def range_tolerance(start, end, step, quotient):
    errors = _half_ulp(start) + _half_ulp(end) + quotient * _half_ulp(step)
    rounding = errors / abs(Fraction(step.item()))
    return min(Fraction(1, 4), rounding + 2 * Fraction(math.ulp(float(quotient))))


def range_length(start, end, step):
    first, last, stride = (Fraction(bound.item()) for bound in (start, end, step))
    quotient = (last - first) / stride
    nearest = round(quotient)
    is_real = any(bound.is_floating_point() for bound in (start, end, step))
    may_snap = is_real and 0 < nearest <= 2**53
    if may_snap and abs(quotient - nearest) <= range_tolerance(start, end, step, quotient):
        return nearest
    return max(math.ceil(quotient), 0)


def range_oracle(start, end, step, *, dtype=None):
    reals = [bound.dtype for bound in (start, end, step) if bound.is_floating_point()]
    dtype = dtype or functools.reduce(torch.promote_types, reals, torch.int64)
    if not reals:
        values = list(range(start.item(), end.item(), step.item()))
        return torch.tensor(values, dtype=torch.int64).to(dtype)
    first, stride = Fraction(float(start.item())), Fraction(float(step.item()))
    values = [float(first + i * stride) for i in range(range_length(start, end, step))]
    if values:
        values[0] = 0.0 * step.item() + start.item()  # a Fraction has no -0.0
    return torch.tensor(values, dtype=torch.float if dtype.itemsize == 2 else torch.double).to(
        dtype
    )


def range_samples(dtype, layout, fill):
    def bounds(*values, shape=()):
        return tuple(make(shape, dtype, layout, fill).fill_(value) for value in values)

    yield Sample(bounds(1, 100, 3))
    yield Sample(bounds(9, -4, -2, shape=(1, 1)))
    yield Sample(bounds(3, 4, 5))
    yield Sample(bounds(3, 3, 1))
    yield Sample(bounds(5, 0, 1))
    for result in RANGE_DTYPES:
        yield Sample(bounds(-50, 90, 1), {"dtype": result})
    if dtype.is_floating_point:
        yield Sample(bounds(0, 0.3, 0.1))
        yield Sample(bounds(1.5, -7.25, -0.1), {"dtype": torch.half})


def draw_bounds(draw, shapes):
    """Starts, ends and steps, a few steps apart or at the edges of their types."""
    dtypes = [draw.choice(_DRAWN_DTYPES)] * 3
    if draw.rarely(0.3):
        dtypes = [draw.choice(_DRAWN_DTYPES) for _ in range(3)]
    is_real = all(dtype.is_floating_point for dtype in dtypes)
    rows = []
    for _ in range(max(map(math.prod, shapes))):
        start, step = draw.integer(), draw.integer() or 1
        if is_real and draw.rarely(0.7):
            start, step = draw.randint(-30, 30) / 10, draw.choice((0.1, -0.3, 0.25, 1e-3, 7.0))
        row = [start, start + step * draw.randint(-1, 9) + draw.choice((0, 0, 1)), step]
        if is_real and draw.rarely():
            row[draw.randrange(3)] = draw.choice(REAL_EDGES)
        rows.append(row if is_real else [max(-(2**63), min(x, 2**63 - 1)) for x in row])
    return [
        draw.holding([row[i] for row in rows[: math.prod(shape)]], shape, dtype)
        for i, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
    ]


def draw_dtype(draw):
    return {"dtype": draw.choice(RANGE_DTYPES)} if draw.rarely(0.5) else {}


def draw_range(draw):
    bounds = draw_bounds(draw, [[1] * draw.randrange(3) for _ in range(3)])
    return dict(zip(("start", "end", "step"), bounds, strict=True), **draw_dtype(draw))


def result_dtype(bounds, asked):
    """None if the bounds' dtypes, or the result's, are refused."""
    if any(bound.is_complex() or bound.dtype == torch.bool for bound in bounds):
        return None
    reals = [bound.dtype for bound in bounds if bound.is_floating_point()]
    if asked is None and any(real.itemsize == 1 for real in reals):
        return None
    dtype = asked or functools.reduce(torch.promote_types, reals, torch.int64)
    return dtype if dtype in RANGE_DTYPES else None


def row_length(bounds, dtype):
    """None if the row is refused."""
    start, _, step = numbers = [bound.item() for bound in bounds]
    if step == 0 or not all(x < 2**63 if type(x) is int else math.isfinite(x) for x in numbers):
        return None
    if not dtype.is_floating_point and any(x != int(x) for x in numbers):
        return None
    length = range_length(*bounds)
    if length == 0 or length > 2**53:
        return length if length == 0 else None
    if all(type(x) is int for x in numbers):
        ends = start, start + (length - 1) * step
    else:
        ends = float(start), float(Fraction(float(start)) + (length - 1) * Fraction(float(step)))
    return length if all(fits(end, dtype) for end in ends) else None


def is_valid_range(*bounds, dtype=None):
    if any(bound.numel() != 1 for bound in bounds) or not (dtype := result_dtype(bounds, dtype)):
        return False
    length = row_length(bounds, dtype)
    return length is not None and is_possible(length)


def bad_without_data():
    return [
        call(range_, t([0, 1]), t(5), t(1)),
        call(range_, t(0), t([]), t(1)),
        call(range_, t(0), t(5), t(True)),
        call(range_, t(0j), t(5), t(1)),
        call(range_, t(0), t(5), t(1), dtype=torch.uint8),
        call(range_, t(0), t(5.0).to(torch.float8_e5m2), t(1)),
        call(range_, t(0), t(5.0, requires_grad=True), t(1)),
    ]


def bad_values():
    return [
        call(range_, 0, 5, 0),
        call(range_, 0, math.inf),
        call(range_, math.nan, 5),
        call(range_, 0, 5, 0.5, dtype=torch.int64),
        call(range_, 2**31 - 1, 2**31 + 1, dtype=torch.int32),
        call(range_, 0, 65521, dtype=torch.half),
        call(range_, -1e39, 0, 1e38),
        call(range_, 0.0, 1e19, 9.5e18, dtype=torch.int64),
        call(range_, 0, 1e19, 1.0),
        call(range_, -(2**63), 2**63 - 1),
        call(range_, 0, 2**63),
        call(range_, 0, t(2**63, dtype=torch.uint64)),
        call(range_, 0, "5"),
        call(range_, 0, True),
    ]


def with_tensor_bounds(call):
    """None if a bound is nothing that a tensor can hold."""
    if not all(
        type(x) in (float, torch.Tensor) or (type(x) is int and x < 2**63) for x in call.args
    ):
        return None
    bounds = [
        t(x, dtype=torch.double) if type(x) is float else torch.as_tensor(x) for x in call.args
    ]
    return Sample(tuple(bounds), call.kwargs)


def to_range_sample(call):
    """The function gives Python floats a float32 result, and the step a default."""
    if sample := with_tensor_bounds(call):
        has_floats = any(type(x) is float for x in call.args)
        dtype = {"dtype": torch.float} if has_floats else {}
        return Sample((*sample.args, t(1))[:3], {**dtype, **sample.kwargs})
    return None


def impossible_sizes(vast):
    return [call(range_, 2**53)]


def too_large(n):
    return [(call(range_, n), "ext::range: cannot allocate")]


def long_calls(n):
    return [call(range_, 2 * n), call(range_, int_ones(), 2 * n, int_ones())]


FAMILY = Family(
    name="range",
    ops=[
        OpInfo(
            op=ext.range.default,
            function=range_,
            reference=range_oracle,
            generate=range_samples,
            draw=draw_range,
            is_valid=is_valid_range,
            dtypes=BOUND_DTYPES,
            takes_numbers=True,
            has_vmap_rule=False,
            shape_depends_on_data=True,
            launches=2,
            may_stay_on_cpu=(1,),
            to_sample=to_range_sample,
        ),
    ],
    schemas=[
        "ext::range(Tensor start, Tensor end, Tensor step, *, ScalarType? dtype=None, "
        "Device? device=None) -> Tensor",
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
    other_calls=lambda: [call(range_, 0, 1.0, 0.5)],
)
