import torch

import torch_ext
from tests.gpu.test_large import noise


def test_slots_past_four_gibibytes_are_read_and_written():
    array = noise(2**22 + 3, 1025)
    index = torch.arange(len(array) - 1, -1, -1, device="cuda", dtype=torch.int32)
    flipped = torch_ext.array_gather(array, index)
    assert torch.equal(flipped[:99], array[-99:].flip(0))
    assert torch.equal(flipped[-99:], array[:99].flip(0))
    last = array[-99:].clone()
    torch_ext.array_scatter(array.zero_(), index, flipped)
    assert torch.equal(array[-99:], last) and torch.equal(array[0], flipped[-1])
