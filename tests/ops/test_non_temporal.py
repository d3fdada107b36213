"""Outputs that are large enough for non-temporal stores, with lengths that end within a line."""

import pytest
import torch
from torch import float16, float32, int32, int64, uint8

import torch_ext

pytestmark = pytest.mark.each_isa

BYTES = (16 << 20) + 12_345


def counting(count, dtype=int32):
    return (torch.arange(count, dtype=int32) % 251 if dtype == uint8 else torch.arange(count)).to(
        dtype
    )


@pytest.fixture(autouse=True)
def _three_threads(set_threads):
    set_threads(3)


@pytest.mark.parametrize(
    ("count", "run", "dtype"),
    [(2, 1, uint8), (3, 1, uint8), (64, 1, uint8), (7, 1, int32), (5, 3, int32), (3, 1025, int32)],
)
def test_weaves_and_long_runs_into_an_unaligned_out_and_back(count, run, dtype):
    rows = BYTES // (count * run * dtype.itemsize) + 1
    whole = counting(rows * count * run, dtype).view(rows, count, run)
    parts = torch_ext.unbind_copy(whole, 1)
    assert all(map(torch.equal, parts, whole.unbind(1)))
    memory = torch.full((whole.numel() + 2,), 7, dtype=dtype)
    torch_ext.stack(parts, 1, out=memory[1:-1].view_as(whole))
    assert torch.equal(memory[1:-1], whole.flatten()) and memory[0] == memory[-1] == 7


def test_cat_of_a_cache_and_a_step():
    parts = counting(BYTES // 4 // 20 * 20).view(20, -1), counting(60).view(20, 3)
    assert torch.equal(torch_ext.cat(parts, 1), torch.cat(parts, 1))


def test_gather_and_scatter_of_long_slots():
    array, index = counting(900 * 5001).view(900, 5001), torch.randperm(900)
    gathered = torch_ext.array_gather(array, index)
    assert torch.equal(gathered, array[index])
    torch_ext.array_scatter(restored := torch.zeros_like(array), index, gathered)
    assert torch.equal(restored, array)


def test_write_of_one_large_slot():
    value = counting(BYTES, uint8)
    array = torch.zeros(3, BYTES, dtype=uint8)
    torch_ext.array_write(array, torch.tensor(1), value)
    assert torch.equal(array[1], value) and not array[::2].max()


@pytest.mark.parametrize(
    ("dtype", "step"), [(int32, 3), (int64, -3), (float32, 0.5), (float16, 2**-9)]
)
def test_range(dtype, step):
    count = 2 * BYTES // dtype.itemsize
    exact = torch.arange(count, dtype=torch.double).mul_(step).add_(5)
    # An element reaches float16 by way of float32, where torch 2.16 would round just once.
    expected = (exact.float() if dtype == float16 else exact).to(dtype)
    assert torch.equal(torch_ext.range(5, 5 + count * step, step, dtype=dtype), expected)


@pytest.mark.parametrize("dtype", [int32, int64])
def test_shards(dtype):
    ids = counting(BYTES // dtype.itemsize, dtype) % 1000
    outside = (ids < 250) | (ids >= 500)
    expected = (ids - 250).masked_fill_(outside, -1)
    assert torch.equal(torch_ext.shard_index(ids, 1000, 4, 1), expected)
    assert all(map(torch.equal, torch_ext.shard_range(ids, 250, 500, -1), (expected, outside)))
    ids[-1] = 1000
    with pytest.raises(IndexError, match=rf"input\[{len(ids) - 1}\] is 1000"):
        torch_ext.shard_index(ids, 1000, 4, 1)
