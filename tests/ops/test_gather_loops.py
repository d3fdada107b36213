"""Calls that reach the CPU loops for short rows, repacked arrays, transposes and gradients."""

import math

import pytest
import torch

import torch_ext
from tests.ops.gather_entries import DROP, sizes_with
from tests.ops.test_gather import check_both_against_stock, spread_like, sum_slots
from tests.support.helpers import (
    INDEX_DTYPES,
    assert_same_bits,
    make,
    name_of,
    random_values,
)

pytestmark = [pytest.mark.kernel_only, pytest.mark.each_isa]

WORDS = [torch.uint8, torch.int16, torch.int32, torch.int64]
NARROW = [torch.half, torch.bfloat16]

# Each is the array's shape and layout, its dim, and the index's shape.
COPIES = {
    "one place in each row": ((30_001, 3), "contiguous", 1, (30_001, 1)),
    "one prefetched place in each row": ((60_001, 70), "contiguous", 1, (60_001, 1)),
    "folded planes, words": ((5001, 3, 5), "contiguous", 2, (5001, 2)),
    "folded planes, one place": ((9001, 2, 5), "permuted", 2, (9001, 1)),
    "folded planes, other runs": ((3001, 4, 5, 3), "contiguous", 2, (3001, 7)),
    "folded loops within planes": ((2001, 3, 5, 3), "permuted", 2, (4,)),
    "folded loops, many places": ((105, 400, 2), "permuted", 1, (301,)),
    "a few places in long columns": ((3, 1001, 7), "contiguous", 2, (3,)),
    "places in the same cache sets": ((1024, 70), "permuted", 1, (45,)),
    "one place in many planes": ((70_001, 3), "contiguous", 1, (1,)),
    "one place in nested planes": ((3, 301, 70, 3), "permuted", 3, (3, 1)),
    "a pattern in pieces": ((13, 300), "contiguous", 1, (9001,)),
    "too few planes for a pattern": ((3, 300), "contiguous", 1, (9001,)),
    "repacked slots": ((30, 7, 3), "permuted", 0, (4001,)),
    "repacked planes": ((50, 3), "permuted", 1, (2001,)),
    "repacked rows": ((5, 4, 9, 3), "permuted", 2, (5, 700)),
    "transposed slots, repacked by threads": ((3001, 77), "permuted", 0, (3001,)),
    "transposed planes, repacked": ((3, 701, 26), "permuted", 1, (401,)),
    "one place among two slots": ((5001, 2), "contiguous", 1, (1,)),
    "two places among three slots": ((5001, 3), "contiguous", 1, (2,)),
    "adjacent words": ((7001,), "contiguous", 0, (30_003,)),
    "adjacent words in each row": ((5, 301), "contiguous", 1, (5, 1003)),
}


@pytest.mark.parametrize("name", COPIES)
def test_gather_and_scatter_match_stock(name, set_threads):
    shape, layout, dim, index_shape = COPIES[name]
    for threads, dtype, drops in zip([1, 3, 2, 3], WORDS, [0, 1, 0, 0], strict=True):
        set_threads(threads)
        index_dtype = INDEX_DTYPES[threads % 2]
        index = torch.randint(-drops, shape[dim] + drops, index_shape, dtype=index_dtype)
        values = make(sizes_with(shape, dim, index_shape[-1]), dtype)
        array = make(shape, dtype, layout)
        check_both_against_stock(array, index, values, dim, **DROP if drops else {})


@pytest.mark.parametrize("name", COPIES)
def test_bad_last_index_is_reported_before_any_write(name, set_threads):
    set_threads(3)
    shape, layout, dim, index_shape = COPIES[name]
    array, index = make(shape, torch.uint8, layout).zero_(), torch.zeros(index_shape).long()
    index.view(-1)[-1] = shape[dim]
    message = rf"index\[{', '.join(str(x - 1) for x in index_shape)}\] is {shape[dim]}, outside"
    with pytest.raises(IndexError, match=message):
        torch_ext.array_gather(array, index, dim)
    with pytest.raises(IndexError, match=message):
        torch_ext.array_scatter(
            array, index, array.new_ones(sizes_with(shape, dim, index_shape[-1])), dim
        )
    assert not array.any()


@pytest.mark.parametrize("dtype", INDEX_DTYPES, ids=name_of)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:, :5], lambda x: x[:, ::2], torch.t])
def test_extreme_indices_are_found_in_any_layout(dtype, view):
    array = torch.zeros(9, 4)
    for bad in (-1, 4, torch.iinfo(dtype).min, torch.iinfo(dtype).max):
        index = view(torch.full((9, 9), 3, dtype=dtype))
        index[7, 2] = bad
        with pytest.raises(IndexError, match=rf"index\[7, 2\] is {bad}, outside"):
            torch_ext.array_scatter(array, index, torch.ones(index.shape), 1)


def test_int32_index_into_more_slots_than_it_can_name():
    array, index = torch.zeros(2**32 + 5, 0), torch.tensor([2**31 - 1, -(2**31)], dtype=torch.int32)
    assert torch_ext.array_gather(array, index[:1]).shape == (1, 0)
    with pytest.raises(IndexError, match=r"index\[1\] is -2147483648"):
        torch_ext.array_gather(array, index)


def test_consecutive_slots_of_a_cold_array():
    array, index = make((10**6,), torch.int64), torch.arange(5, 400_005)
    check_both_against_stock(array, index, make(index.shape, torch.int64), 0)


@pytest.mark.parametrize("dtype", WORDS, ids=name_of)
@pytest.mark.parametrize("shape", [(128, 128), (131, 1031), (1050, 530), (3, 129, 161)], ids=str)
def test_matrices_are_transposed_in_bands(shape, dtype, set_threads):
    parts = [make(shape, dtype).mT for _ in range(2)]
    for threads, dim in [(1, 0), (3, 0), (2, 1)]:
        set_threads(threads)
        assert_same_bits(torch_ext.stack(parts, dim), torch.stack(parts, dim).contiguous())


@pytest.mark.parametrize("dtype", WORDS, ids=name_of)
def test_rows_of_every_short_length_are_filled_with_one_element(dtype):
    for length in range(1, 100):
        parts = [make((5, 1), dtype).expand(5, length)] * 2
        assert_same_bits(torch_ext.stack(parts), torch.stack(parts))


def test_short_rows_of_wide_elements_are_interleaved():
    parts = [make((1, 7), torch.int64).expand(5001, 7) for _ in range(2)]
    assert_same_bits(torch_ext.stack(parts, 2), torch.stack(parts, 2))


# Each is the array's shape, its dim, and the index's shape.
SUMS = {
    "single terms": ((3000,), 0, (20_000,)),
    "single terms in rows and planes": ((5, 3, 70), 2, (5, 1003)),
    "few single terms": ((50_257,), 0, (900,)),
    "many short lines": ((9001, 4), 1, (2,)),
    "short lines of pairs": ((701, 5, 3, 2), 2, (701, 4)),
    "triples": ((40, 3), 0, (9000,)),
    "few triples": ((30, 5000, 3), 1, (30, 40)),
    "short slots in many lines": ((3001, 3, 5), 1, (4,)),
    "one vector and a tail": ((7, 300, 11), 1, (500,)),
    "wide slots": ((900, 301), 0, (700,)),
    "wide slots in many rows": ((40, 2, 70, 33), 2, (40, 50)),
}


def sum_in_order(grad, index, shape, dim):
    """Stock's scatter_add_ adds in order on one thread. Dropped terms go to a spare slot."""
    slots, terms = shape[dim], grad.to(torch.promote_types(grad.dtype, torch.float))
    spread = spread_like(index.where((index >= 0) & (index < slots), slots), shape, dim)
    sums = terms.new_zeros(sizes_with(shape, dim, slots + 1))
    return sums.scatter_add_(dim, spread.contiguous(), terms).narrow(dim, 0, slots).to(grad.dtype)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float, torch.double], ids=name_of)
@pytest.mark.parametrize("name", SUMS)
def test_gradient_is_summed_in_order_and_rounded_once(name, dtype, set_threads):
    shape, dim, index_shape = SUMS[name]
    for threads, layout in [(1, "contiguous"), (3, "contiguous"), (2, "permuted"), (3, "expanded")]:
        index = torch.randint(-1, shape[dim] + 1, index_shape, dtype=INDEX_DTYPES[threads % 2])
        index[torch.rand(index_shape) < 0.3] = shape[dim] - 1
        grad = make(sizes_with(shape, dim, index_shape[-1]), dtype, layout, random_values)
        set_threads(1)
        expected = sum_in_order(grad, index, shape, dim).contiguous()
        set_threads(threads)
        assert_same_bits(sum_slots(grad, index, shape[dim], dim, False), expected)


@pytest.mark.parametrize("dtype", NARROW, ids=name_of)
@pytest.mark.parametrize("spacing", [1, 70], ids=["dense", "sparse"])
@pytest.mark.parametrize("width", [1, 8, 32])
def test_every_narrow_value_is_rounded_as_stock_rounds_it(dtype, spacing, width):
    """The sums include ties, subnormals, overflows and NaNs. Every NaN has the same bits."""
    every = torch.arange(-(2**15), 2**15).short().view(dtype).view(-1, width)
    shape = (len(every) * spacing, width)
    index = torch.arange(len(every)).repeat(2) * spacing
    for other in (every, every.roll(1), every.roll(1500), every.flip(0), torch.zeros_like(every)):
        grad = torch.cat([every, other])
        expected = sum_in_order(grad, index, shape, 0)
        expected[expected.isnan()] = math.nan
        assert_same_bits(sum_slots(grad, index, shape[0], 0, False), expected)
