import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext
from tests.helpers import assert_same_bits

pytestmark = pytest.mark.usefixtures("implementation")

RESULTS = [None, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double]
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
