"""Reads and writes whose arguments overlap, or whose index is out of range."""

import pytest
import torch
from expecttest import assert_expected_inline
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext
from tests.ops.array_entries import FAMILY, array_splice_oracle
from tests.support.helpers import DENSE_DTYPES, assert_same_bits, make, name_of, refusal

pytestmark = pytest.mark.usefixtures("implementation")


def test_value_may_be_any_view_of_the_array():
    for pick in (
        lambda a: a[0],
        lambda a: a[1],
        lambda a: a[1].T,
        lambda a: a[:, 1],
        lambda a: a.flatten()[5:14].view(3, 3),
    ):
        array = torch.arange(27).view(3, 3, 3)
        expected = array.clone()
        expected[1] = pick(array)
        torch_ext.array_write(array, t(1), pick(array))
        assert torch.equal(array, expected)


@given(st.data())
def test_splice_keeps_appends_and_zeroes(data):
    capacity = data.draw(st.integers(0, 5))
    length, keep = data.draw(st.integers(0, capacity)), data.draw(st.none() | st.integers(0, 7))
    count = data.draw(st.integers(0, capacity - min(length, 7 if keep is None else keep)))
    first = data.draw(st.integers(0, capacity - count))  # the values are slots of the array

    def run(splice):
        array, state = torch.arange(1, 2 * capacity + 1).view(2, capacity).T, t(length)
        kept = state if keep is None else t([keep], dtype=torch.int32)
        splice(array, state, kept, array[first : first + count])
        return array.tolist(), state.item()

    assert run(torch.ops.ext._array_splice) == run(array_splice_oracle)


@pytest.mark.parametrize("dtype", DENSE_DTYPES, ids=name_of)
def test_splice_keeps_the_bits(dtype):
    array, values = make((4, 3), dtype), make((1, 3), dtype)
    expected = torch.zeros(4, 3, dtype=dtype)
    expected[0], expected[1] = array[0], values[0]
    torch.ops.ext._array_splice(array, t(4), t(1), values)
    assert_same_bits(array, expected)


@pytest.mark.kernel_only
@pytest.mark.parametrize(
    ("length", "keep", "values", "message"),
    [
        (t(2), t(2), torch.ones(2, 2), r"2 value\(s\) after 2 exceed the capacity, 3"),
        (t(2), t(-1), torch.ones(0, 2), "keep is -1"),
        (t(2), t(1.0), torch.ones(0, 2), "keep is float32"),
        (t(4), t(0), torch.ones(0, 2), r"length is 4, outside \[0, 3\]"),
        (t([2]), t(0), torch.ones(0, 2), r"length is int64 with shape \[1\]"),
        (t(2), t(0), torch.ones(2), r"values has shape \[2\]"),
        (t(2), t(0), t(1.0), r"values has shape \[\]"),
        (t(2), t(0), torch.ones(1, 2).double(), "values is float64"),
        (t(2), t(0), torch.ones(1, 2, requires_grad=True), "values requires grad"),
    ],
)
def test_refused_splice_changes_nothing(length, keep, values, message):
    array, state = torch.full((3, 2), 7.0), length.clone()
    with pytest.raises((IndexError, RuntimeError), match=f"^ext::_array_splice: {message}"):
        torch.ops.ext._array_splice(array, state, keep, values)
    assert (array == 7).all() and state == length


def test_length_follows_an_index_that_the_write_overwrites():
    array, length = t([3, 1, 0, 0, 0]), t(2)
    torch.ops.ext._array_record_many(array, length, array[1:3], t([4, 4]))
    assert array.tolist() == [4, 4, 0, 0, 0] and length == 2


@pytest.mark.parametrize(
    ("length", "index", "values", "message"),
    [
        (t(2), t([0, 3]), torch.ones(2, 2), r"index\[1\] is 3, outside \[0, 3\)"),
        (t(2), t([0.0]), torch.ones(1, 2), "index is float32"),
        (t(2), t([[0]] * 3), torch.ones(3, 2), "dim is 0, which holds the rows"),
        (t([2]), t([0]), torch.ones(1, 2), r"length is int64 with shape \[1\]"),
        (t(2), t([2]), torch.ones(2), r"values has shape \[2\]; it must have the named slots'"),
        (t(2), t([2]), torch.ones(1, 2).double(), "values is float64"),
    ],
)
def test_refused_record_of_many_changes_nothing(length, index, values, message):
    array, state = torch.full((3, 2), 7.0), length.clone()
    with pytest.raises((IndexError, RuntimeError), match=f"^ext::_array_record_many: {message}"):
        torch.ops.ext._array_record_many(array, state, index, values)
    assert (array == 7).all() and state == length


def test_index_may_be_an_element_of_the_slot_it_names():
    array = torch.ones(3, 100_000, dtype=torch.int64)
    torch_ext.array_write(array, array[1, 0], torch.full((100_000,), 2))
    assert array.unique(dim=1).tolist() == [[1], [2], [1]]


@pytest.mark.parametrize("index", [-1, 3, -(2**63), 2**63 - 1, 2**32])
def test_dropping_neither_wraps_nor_clamps(index):
    array = torch.ones(3, 2)
    torch_ext.array_write(array, t(index), torch.zeros(2), out_of_range="drop")
    assert array.all()
    assert torch_ext.array_read(array, t(index), out_of_range="drop").tolist() == [0, 0]


@pytest.mark.kernel_only
def test_meta_array_takes_a_cpu_index():
    assert torch_ext.array_read(torch.empty(3, 2, device="meta"), t(1)).shape == (2,)


@given(
    st.lists(st.integers(2, 4), min_size=1, max_size=3),
    st.lists(st.integers(0, 13), min_size=3, max_size=3),
    st.sampled_from(["cpu", "meta"]),
)
def test_refuses_exactly_the_arrays_that_overlap_themselves(shape, strides, device):
    strides = strides[: len(shape)]
    addresses = torch.arange(200).as_strided(shape, strides)
    array = torch.zeros(200, device=device).as_strided(shape, strides)
    value = torch.ones(shape[1:], device=device)
    if addresses.unique().numel() == addresses.numel():
        torch_ext.array_write(array, t(0), value)
    else:
        with pytest.raises(RuntimeError, match="must not overlap itself"):
            torch_ext.array_write(array, t(0), value)


def test_rows_take_a_value_and_an_index_from_the_array_itself():
    array = t([[1, 5, 6], [0, 7, 8], [2, 9, 3]])
    torch_ext.array_write_rows(array, array[1] % 3, array[:, 2])
    assert array.tolist() == [[6, 5, 6], [0, 8, 8], [2, 9, 3]]
    array = t([[1, 0, 2], [4, 5, 6], [7, 8, 9]])
    torch_ext.array_write_rows(array, array[0], array[1])  # the first write changes both
    assert array.tolist() == [[1, 4, 2], [5, 5, 6], [7, 8, 6]]


@pytest.mark.parametrize("index", [-1, 3, -(2**63), 2**63 - 1, 2**32])
def test_rows_are_dropped_one_by_one(index):
    array, indices = torch.ones(2, 3), t([index, 1])
    torch_ext.array_write_rows(array, indices, t([5.0, 6.0]), out_of_range="drop")
    assert array.tolist() == [[1, 1, 1], [1, 6, 1]]
    assert torch_ext.array_read_rows(array, indices, out_of_range="drop").tolist() == [0, 6]


def test_bad_last_row_leaves_every_row_unwritten():
    array, index = torch.zeros(5000, 2, 64), torch.ones(5000, dtype=torch.int32)
    index[-1] = 2
    with pytest.raises(IndexError, match=r"index\[4999\] is 2"):
        torch_ext.array_write_rows(array, index, torch.ones(5000, 64))
    assert not array.any()


@pytest.mark.kernel_only
def test_endless_rows_without_slots_are_dropped_at_once():
    index, value = t([0]).expand(2**50), torch.ones(1, 1).expand(2**50, 1)
    assert (
        torch_ext.array_write_rows(torch.ones(2**50, 0, 1), index, value, out_of_range="drop")
        is None
    )


@pytest.mark.kernel_only
def test_operator_that_a_release_saved_in_loops_still_checks():
    assert torch.ops.ext._checked_index(t([2]), 3, False).tolist() == [2]
    with pytest.raises(IndexError, match=r"array_write_rows: index\[1\] is 3"):
        torch.ops.ext._checked_index(t([2, 3]), 3, True)


@pytest.mark.kernel_only
def test_refusals_that_need_no_data_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_without_data()),
        """\
RuntimeError: ext::array_write: index is int64 with 2 element(s) in shape [2]; it must hold one int32 or int64 element
RuntimeError: ext::array_write: index is float32 with 1 element(s) in shape []; it must hold one int32 or int64 element
RuntimeError: ext::array_write: index is bool with 1 element(s) in shape []; it must hold one int32 or int64 element
RuntimeError: ext::array_write: value has shape [3]; it must have a slot's shape, [2]
RuntimeError: ext::array_write: value has shape []; it must have a slot's shape, [2]
RuntimeError: ext::array_write: value is float64; it must be float32, like array
IndexError: ext::array_write: dim is 2, outside [-2, 2)
ValueError: ext::array_write: out_of_range is 'clamp'; it must be 'error' or 'drop'
RuntimeError: ext::array_write: array has shape [3, 2] and strides [0, 1]; it is written, so it must not overlap itself
RuntimeError: ext::array_write: value requires grad, but the operator is not differentiable; detach it or use torch.no_grad()
IndexError: ext::array_read: dim is 0, but a 0-dim tensor has no dims
RuntimeError: ext::array_read: index is int64 with 0 element(s) in shape [0]; it must hold one int32 or int64 element
RuntimeError: ext::array_read: index is int16 with 1 element(s) in shape []; it must hold one int32 or int64 element
ValueError: ext::array_read: out_of_range is 'wrap'; it must be 'error' or 'drop'
IndexError: ext::array_write_rows: dim is 0, which holds the rows; it must be a later dim
RuntimeError: ext::array_write_rows: index is int64 with shape [1]; it must be int32 or int64 with shape [2], one for each row
RuntimeError: ext::array_write_rows: index is int64 with shape [1, 2]; it must be int32 or int64 with shape [2], one for each row
RuntimeError: ext::array_write_rows: value has shape [2, 1]; it must have a slot's shape, [2]
RuntimeError: ext::array_write_rows: value is float16; it must be float32, like array
RuntimeError: ext::array_write_rows: array has shape [2, 3] and strides [0, 1]; it is written, so it must not overlap itself
IndexError: ext::array_read_rows: dim is 1, outside [-1, 1)
IndexError: ext::array_read_rows: dim is -2, which holds the rows; it must be a later dim
RuntimeError: ext::array_read_rows: index is int64 with shape []; it must be int32 or int64 with shape [1], one for each row
RuntimeError: ext::array_read_rows: index is bool with shape [2]; it must be int32 or int64 with shape [2], one for each row
ValueError: ext::array_read_rows: out_of_range is 'clamp'; it must be 'error' or 'drop'""",
    )


@pytest.mark.kernel_only
def test_refusals_of_values_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_values()),
        """\
IndexError: ext::array_write: index is -1, outside [0, 3)
IndexError: ext::array_write: index is 3, outside [0, 3)
IndexError: ext::array_read: index is 3, outside [0, 3)
IndexError: ext::array_read: index is 0, outside [0, 0)
IndexError: ext::array_write_rows: index[2] is 2, outside [0, 2)
IndexError: ext::array_write_rows: index[1] is -1, outside [0, 2)
IndexError: ext::array_read_rows: index[0] is -1, outside [0, 2)
RuntimeError: ext::array_write: value is on meta; it must be on cpu, like array
RuntimeError: ext::array_read: index is on meta; it must be on cpu, like array""",
    )
