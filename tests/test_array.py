import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext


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
