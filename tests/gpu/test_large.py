"""Past 2^31 elements and 2^32 bytes. Needs 22 GiB of GPU memory."""

import pytest
import torch

import torch_ext

pytestmark = pytest.mark.skipif(
    torch.cuda.get_device_properties().total_memory < 22 << 30, reason="needs 22 GiB of GPU memory"
)


@pytest.fixture(autouse=True)
def _give_memory_back():
    yield
    torch.cuda.empty_cache()


def noise(*shape):
    return torch.empty(shape, dtype=torch.uint8, device="cuda").random_()


@pytest.mark.parametrize("length", [2**31 + 16, 2**31 + 1], ids=["aligned", "odd"])
@pytest.mark.parametrize("dim", [0, 1])
def test_stack_and_unbind_copy(length, dim):
    parts = [noise(length), noise(length)]
    whole = torch_ext.stack(parts, dim)
    assert all(map(torch.equal, whole.unbind(dim), parts))
    assert all(map(torch.equal, torch_ext.unbind_copy(whole, dim), parts))


def test_stack_of_strided_inputs():
    parts = [noise(2**32 + 6)[::2], noise(1).expand(2**31 + 3)]
    assert all(map(torch.equal, torch_ext.stack(parts).unbind(), parts))


def test_arrays():
    array, value = noise(3, 2**31 + 1), noise(2**31 + 1)
    last = torch.tensor(2, device="cuda")
    torch_ext.array_write(array, last, value)
    assert torch.equal(array[2], value)
    assert torch.equal(torch_ext.array_read(array, last), value)

    slots, rows = torch.tensor([5, 0, 2**31], device="cuda"), torch.arange(3, device="cuda")
    torch_ext.array_write_rows(array, slots, value[:3])
    assert torch.equal(array[rows, slots], value[:3])
    assert torch.equal(torch_ext.array_read_rows(array, slots), value[:3])


def test_range_and_shards():
    count = 2**31 + 5
    ids = torch_ext.range(-9, count - 9, dtype=torch.int32, device="cuda")
    for first in range(0, count, 2**27):
        piece = ids[first : first + 2**27]
        assert torch.equal(piece, torch.arange(len(piece), device="cuda").add_(first - 9).int())
    local, foreign = torch_ext.shard_range(ids, 2**31 - 7, 2**31 - 5, -1)
    assert local[-4:].tolist() == [-1, 0, 1, -1] and local[:-4].max() == -1
    assert foreign[-4:].tolist() == [True, False, False, True] and foreign[:-4].all()
    del local, foreign
    assert torch.equal(torch_ext.shard_index(ids.abs_(), 2**31, 1, 0), ids)


def test_ranges():
    ends = torch.tensor([3, 2**31, 0, 2], device="cuda")
    values, offsets = torch_ext.ranges(0, ends, dtype=torch.int32)
    assert offsets.tolist() == [0, 3, 2**31 + 3, 2**31 + 3, 2**31 + 5]
    assert values[-3:].tolist() == [2**31 - 1, 0, 1]
    assert torch.equal(values[3:-2], torch_ext.range(2**31, dtype=torch.int32, device="cuda"))


def test_ten_million_rows():
    lengths = torch.randint(5, (10**7,))
    for ours, theirs in zip(
        *(torch_ext.ranges(0, x) for x in (lengths.cuda(), lengths)), strict=True
    ):
        assert torch.equal(ours.cpu(), theirs)
