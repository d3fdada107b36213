"""`ranges`: oracles, samples, generated calls and bad inputs."""

import math

import torch
from torch import tensor as t

from tests.fuzz.validity import MOST_CHECKED, TooLargeToCheckError, fits, is_possible
from tests.ops.range_entries import (
    BOUND_DTYPES,
    RANGE_DTYPES,
    draw_bounds,
    draw_dtype,
    range_oracle,
    result_dtype,
    row_length,
    with_tensor_bounds,
)
from tests.support.entries import (
    DeviceAssertion,
    Family,
    OpInfo,
    Sample,
    call,
    expanded_zeros,
    int_ones,
    writable,
)
from tests.support.helpers import make
from torch_ext import ranges

ext = torch.ops.ext

IDS = t([[0, 1], [2, 3]])
TEN = torch.arange(10)


def ranges_oracle(
    starts, ends, steps=None, *, output_size=None, fill=0, dtype=None, on_overflow="error"
):
    steps = torch.tensor(1) if steps is None else steps
    columns = torch.broadcast_tensors(*(bound.flatten() for bound in (starts, ends, steps)))
    none = range_oracle(*(torch.ones((), dtype=column.dtype) for column in columns), dtype=dtype)
    rows = [range_oracle(*bounds, dtype=dtype) for bounds in zip(*columns, strict=True)]
    values = torch.cat([none, *rows])
    if output_size is not None:
        values = torch.cat([values, none.new_full((output_size,), fill)])[:output_size]
    return values, torch.tensor([0, *map(len, rows)]).cumsum(0)


def ranges_samples(dtype, layout, fill):
    def column(*values):
        return make((len(values),), dtype, writable(layout), fill).copy_(torch.tensor(values))

    def rows():
        return column(0, 5, 9, -3), column(3, 5, 2, 20)

    yield Sample((*rows(), column(1, 2, -3, 4)))
    yield Sample(rows(), {"output_size": 40, "fill": -1})
    yield Sample(rows(), {"output_size": 5, "on_overflow": "drop"})
    yield Sample((column(2), column(0, 4, 3), column(1).view(1, 1)))
    yield Sample((column(), column(7)))
    yield Sample((column(), column()), {"output_size": 3, "fill": 7})
    yield Sample((column(1)[0], column(4)[0]))
    yield Sample((column(4).expand(3), torch.tensor([5, 4, 9])), {"output_size": 6})
    for result in RANGE_DTYPES:
        yield Sample(rows(), {"dtype": result, "output_size": 29, "fill": 3.0})
    if dtype.is_floating_point:
        yield Sample((column(0, 1.5), column(0.3, -7.25), column(0.1, -0.1)))
        yield Sample(rows(), {"output_size": 30, "fill": -math.inf})


def draw_ranges(draw):
    rows = draw.choice((0, 9, 18)) if draw.rarely(0.05) else draw.randint(1, 3)
    bounds = draw_bounds(draw, [[] if draw.rarely() else [rows] for _ in range(3)])
    args = dict(zip(("starts", "ends", "steps"), bounds, strict=True), **draw_dtype(draw))
    if draw.rarely(0.3):
        del args["steps"]
    if draw.rarely(0.5):
        args["output_size"] = draw.randrange(30)
        args["fill"] = draw.choice((0, -1, 7.0))
        args["on_overflow"] = draw.choice(("error", "drop", "drop"))
    return args


def is_valid_ranges(
    starts, ends, steps=None, *, output_size=None, fill=0, dtype=None, on_overflow="error"
):
    bounds = [starts, ends, torch.tensor(1) if steps is None else steps]
    shapes = {bound.shape for bound in bounds if bound.numel() != 1}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        return False
    if on_overflow not in ("error", "drop") or not (dtype := result_dtype(bounds, dtype)):
        return False
    if isinstance(fill, complex) or (fill >= 2**64 and isinstance(fill, int)):
        return False
    if not fits(fill, dtype) and (math.isfinite(fill) or not dtype.is_floating_point):
        return False
    columns = torch.broadcast_tensors(*(bound.flatten() for bound in bounds))
    lengths = [row_length(row, dtype) for row in zip(*columns, strict=True)]
    if None in lengths or (total := sum(lengths)) > 2**53:
        return False
    if output_size is None:
        return is_possible(total)
    if output_size < (total if on_overflow == "error" else 0) or not is_possible(output_size):
        return False
    if total > MOST_CHECKED:
        raise TooLargeToCheckError
    return True


def bad_without_data():
    return [
        call(ranges, t([0, 1]), t([1, 2, 3])),
        call(ranges, t(0), t([1, 2]), t([], dtype=torch.int64)),
        call(ranges, IDS, t(5)),
        call(ranges, t(0), t([True, False])),
        call(ranges, t(0), t(5), dtype=torch.int16),
        call(ranges, t(0), t(5), output_size=-1),
        call(ranges, t(0), t(5), on_overflow="wrap"),
        call(ranges, t(0), t(5), fill=0.5),
        call(ranges, t(0), t(5), fill=math.nan),
        call(ranges, t(0), t(5), fill=2**31, dtype=torch.int32),
        call(ranges, t(0), t(5), fill=65520, dtype=torch.half),
        call(ranges, t(0), t(5.0), fill=1e39),
        call(ranges, t(0), t(5), fill=1j),
        call(ranges, t(0), t(5), t(1.0, requires_grad=True)),
    ]


def bad_values():
    return [
        call(ranges, t([0, 0]), t([3, 3]), t([1, 0])),
        call(ranges, t([0, 0]), t([3, 3]), 0),
        call(ranges, t([0, math.nan]), 3),
        call(ranges, 0, t([1, 2**63], dtype=torch.uint64)),
        call(ranges, 0, t([1, 2.5], dtype=torch.half), dtype=torch.int64),
        call(ranges, 2**31 - 1, t([2**31, 2**31 + 1]), dtype=torch.int32),
        call(ranges, 0, t([1, 65521]), dtype=torch.half),
        call(ranges, t([0, -(2**63)]), t([1, 2**63 - 1])),
        call(ranges, 0, t([2**53] * 4096)),
        call(ranges, 0, t([2, 3]), output_size=4),
        call(ranges, 0, t([2, 3]), t([1, 0]), output_size=1, on_overflow="drop"),
        call(ranges, 0, "5"),
    ]


def impossible_sizes(vast):
    return [
        call(ranges, vast, vast),
        call(ranges, 0, 2**53),
        call(ranges, 0, 1, output_size=2**62),
    ]


def too_large(n):
    return [(call(ranges, 0, x), "ext::ranges: cannot allocate") for x in (n, expanded_zeros(n))]


def long_calls(n):
    return [call(ranges, 1, int_ones(n)), call(ranges, int_ones(n), 3, int_ones(n))]


FAMILY = Family(
    name="ranges",
    ops=[
        OpInfo(
            op=ext.ranges.default,
            function=ranges,
            reference=ranges_oracle,
            generate=ranges_samples,
            draw=draw_ranges,
            is_valid=is_valid_ranges,
            dtypes=BOUND_DTYPES,
            takes_numbers=True,
            has_vmap_rule=False,
            shape_depends_on_data=True,
            launches=2,
            may_stay_on_cpu=(1,),
            size_argument="output_size",
            to_sample=with_tensor_bounds,
        ),
    ],
    schemas=[
        "ext::ranges(Tensor starts, Tensor ends, Tensor? steps=None, *, "
        "SymInt? output_size=None, Scalar fill=0, ScalarType? dtype=None, "
        'str on_overflow="error") -> (Tensor values, Tensor offsets)',
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    device_assertions=[
        DeviceAssertion(
            "ranges(0, t([2, 3]), output_size=4)",
            "ext::ranges: output_size is 4; it must be at least 5",
        ),
        # Its second launch may meet the assertion of its first.
        DeviceAssertion(
            "ranges(0, 3, t([1, 0]), output_size=1, on_overflow='drop')",
            "ext::ranges: row 1 has a step of 0",
            returns_first=False,
        ),
    ],
    int_arguments={
        "ranges: output_size": lambda n: ranges(0, TEN[:2], output_size=n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
)
