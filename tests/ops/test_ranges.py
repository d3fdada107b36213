"""ranges, held against range row by row."""

import functools
import math

import pytest
import torch
from expecttest import assert_expected_inline
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext
from tests.ops.range_entries import RANGE_DTYPES
from tests.ops.ranges_entries import FAMILY
from tests.support.helpers import assert_same_bits, refusal

pytestmark = pytest.mark.usefixtures("implementation")

RESULTS = [None, *RANGE_DTYPES]
EDGES = [0, 1, -1, 3, 65519, 65520, 2**31 - 1, 2**31, -(2**31) - 1, 2**53 + 1, 2**63 - 1, -(2**63)]
REALS = [0.1, 0.3, -0.1, 2.5, 1e-30, 3.4e38, 3.39e38, 1e19, 1e300, math.inf, math.nan]


@st.composite
def columns(draw, rows):
    dtype = draw(st.sampled_from([*RESULTS[1:], torch.int64, torch.int8, torch.uint64]))
    numbers = st.integers(-9, 9) | st.integers(1, 5) | st.sampled_from(EDGES)
    if dtype.is_floating_point:
        numbers |= st.sampled_from(REALS)
    values = draw(st.lists(numbers, min_size=rows, max_size=rows))
    return t(values, dtype=torch.double if dtype.is_floating_point else torch.int64).to(dtype)


@given(
    st.integers(1, 3).flatmap(lambda rows: st.tuples(*[columns(rows)] * 3)),
    st.sampled_from(RESULTS),
)
def test_takes_and_refuses_exactly_the_rows_that_range_does(bounds, dtype):
    def cut_short():
        return torch_ext.ranges(*bounds, dtype=dtype, output_size=50, on_overflow="drop")

    rows = list(zip(*bounds, strict=True))
    try:
        lengths = [len(torch_ext.range(*row, dtype=dtype, device="meta")) for row in rows]
    except RuntimeError:
        lengths = [math.inf]
    if sum(lengths) > 2**53:
        with pytest.raises(RuntimeError, match="ext::ranges"):
            cut_short()
        return
    assert cut_short()[1].diff().tolist() == lengths
    if sum(lengths) < 10**5:
        expected = torch.cat([torch_ext.range(*row, dtype=dtype) for row in rows])
        assert_same_bits(torch_ext.ranges(*bounds, dtype=dtype)[0], expected)


@pytest.mark.parametrize("edge", EDGES)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_unit_steps_at_the_edge_of_each_type(edge, dtype, implementation):
    start = max(edge - 2, -(2**63))
    if dtype == torch.int32 and not -(2**31) <= start < edge <= 2**31 and start < edge:
        words = "of row 1 is .* does not fit int32" if implementation == "kernel" else "not fit"
        with pytest.raises(RuntimeError, match=words):
            torch_ext.ranges(t([0, start]), t([20, edge]), dtype=dtype)
    else:
        values, _ = torch_ext.ranges(t([start, 0]), t([edge, 20]), dtype=dtype)
        assert values.tolist() == [*range(start, edge), *range(20)]


def test_narrow_bounds_keep_their_own_tolerance():
    for dtype in (torch.float, torch.half, torch.bfloat16, torch.float8_e4m3fn):
        ends, step = t([0.3, 0.4]).to(dtype), t(0.1).to(dtype)
        assert torch_ext.ranges(0, ends, step, dtype=torch.float)[1].tolist() == [0, 3, 7]


def test_python_numbers_count_as_in_range():
    for mode in (torch.no_grad(), torch.device("cpu")):  # the second goes through torch.ops
        with mode:
            assert_same_bits(torch_ext.ranges(0, t([2, 1])), (t([0, 1, 0]), t([0, 2, 3])))
            assert_same_bits(torch_ext.ranges(t([0]), 1, 0.5), (t([0, 0.5]), t([0, 2])))


@pytest.mark.parametrize(
    ("fill", "dtype"),
    [
        (2**63 - 1, torch.int64),
        (-(2.0**63), torch.int64),
        (-(2**31), torch.int32),
        (True, torch.int32),
        (65519, torch.half),
        (-0.0, torch.bfloat16),
        (math.nan, torch.float),
        (math.inf, torch.half),
    ],
)
def test_fill_is_kept_exactly(fill, dtype):
    options = {"output_size": 2, "fill": fill, "dtype": dtype}
    assert_same_bits(torch_ext.ranges(0, 0, **options)[0], t([fill] * 2, dtype=dtype))
    assert torch_ext.ranges(0, t(0, device="meta"), **options)[0].dtype == dtype


def test_offsets_stay_true_past_what_memory_holds():
    values, offsets = torch_ext.ranges(0, t([2**50, 2]), output_size=3, on_overflow="drop")
    assert (values.tolist(), offsets.tolist()) == ([0, 1, 2], [0, 2**50, 2**50 + 2])


ROW_LENGTHS = {
    "short": lambda: torch.randint(-2, 20, (40_000,)),
    "long": lambda: torch.randint(300, (999,)),
    "mostly empty": lambda: torch.randint(9, (70_000,)) * (torch.rand(70_000) < 0.01),
    "one huge": lambda: (torch.arange(999) == 500) * 60_001,
}


@pytest.mark.parametrize("kind", ROW_LENGTHS)
@pytest.mark.parametrize("step", [None, 1, -1, "each"])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_many_rows_match_repeat_interleave(kind, step, set_threads):
    lengths = ROW_LENGTHS[kind]()
    starts = torch.randint(-999, 999, lengths.shape)
    steps = torch.randint(2, lengths.shape) * 2 - 1 if step == "each" else step
    strides = torch.as_tensor(1 if steps is None else steps).expand(lengths.shape)
    offsets = torch.nn.functional.pad(lengths.clamp(min=0).cumsum(0), (1, 0))
    rows = torch.repeat_interleave(lengths.clamp(min=0))
    values = starts[rows] + (torch.arange(len(rows)) - offsets[rows]) * strides[rows]
    ends = starts + lengths * strides
    for threads, bounds, dtype in [
        (1, torch.int64, torch.int64),
        (3, torch.int32, torch.int32),
        (3, torch.int32, torch.half),
        (2, torch.int64, torch.bfloat16),
        (7, torch.int64, torch.double),
        (3, torch.float, torch.int64),
        (2, torch.double, torch.float),
    ]:
        set_threads(threads)
        call = functools.partial(torch_ext.ranges, starts.to(bounds), ends, steps, dtype=dtype)
        assert_same_bits(call(), (values.to(dtype), offsets))
        padded = torch.nn.functional.pad(values, (0, 50_000), value=-1).to(dtype)
        for size in (len(values) - 3, len(padded)):
            cut = call(output_size=size, fill=-1, on_overflow="drop")
            assert_same_bits(cut, (padded[:size], offsets))


@pytest.mark.kernel_only
def test_refusals_that_need_no_data_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_without_data()),
        """\
RuntimeError: ext::ranges: ends has 3 elements; it must have 1, or 2 like starts
RuntimeError: ext::ranges: steps has 0 elements; it must have 1, or 2 like ends
RuntimeError: ext::ranges: starts is int64 with shape [2, 2]; it must be integer or real, and 1-D or of one element
RuntimeError: ext::ranges: ends is bool with shape [2]; it must be integer or real, and 1-D or of one element
RuntimeError: ext::ranges: dtype is int16; it must be int32, int64, float16, bfloat16, float32 or float64
RuntimeError: ext::ranges: output_size is -1; it must not be negative
ValueError: ext::ranges: on_overflow is 'wrap'; it must be 'error' or 'drop'
RuntimeError: ext::ranges: fill is 0.5, which does not fit int64
RuntimeError: ext::ranges: fill is nan, which does not fit int64
RuntimeError: ext::ranges: fill is 2147483648, which does not fit int32
RuntimeError: ext::ranges: fill is 65520, which does not fit float16
RuntimeError: ext::ranges: fill is 1e+39, which does not fit float32
RuntimeError: ext::ranges: fill is complex; it must be an integer or real
RuntimeError: ext::ranges: steps requires grad, but the operator is not differentiable; detach it or use torch.no_grad()""",
    )


@pytest.mark.kernel_only
def test_refusals_of_values_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_values()),
        """\
RuntimeError: ext::ranges: steps[1] is 0; it must be positive or negative
RuntimeError: ext::ranges: steps is 0; it must be positive or negative
RuntimeError: ext::ranges: starts[1] is nan; it must be finite
RuntimeError: ext::ranges: ends[1] is 9223372036854775808, which does not fit int64
RuntimeError: ext::ranges: ends[1] is 2.5; it must be a whole number when dtype is int64
RuntimeError: ext::ranges: element 1 of row 1 is 2147483648, which does not fit int32
RuntimeError: ext::ranges: element 65520 of row 1 is 65520, which does not fit float16
RuntimeError: ext::ranges: in row 1, start -9223372036854775808, end 9223372036854775807 and step 1 give more than the 9007199254740992 elements allowed
RuntimeError: ext::ranges: the rows have more than the 9007199254740992 elements allowed
RuntimeError: ext::ranges: output_size is 4; it must be at least 5
RuntimeError: ext::ranges: steps[1] is 0; it must be positive or negative
RuntimeError: ext::ranges: ends is '5'; it must be an int, a float or a tensor""",
    )


@pytest.mark.parametrize(("dtype", "half_step"), [(torch.half, 2**-11), (torch.bfloat16, 2**-8)])
def test_element_and_fill_are_rounded_by_way_of_float32(dtype, half_step):
    past_a_tie = 1 + half_step + 2**-40
    starts = t([past_a_tie], dtype=torch.double)
    values, _ = torch_ext.ranges(starts, 2, output_size=2, fill=past_a_tie, dtype=dtype)
    assert values.tolist() == [1, 1]
