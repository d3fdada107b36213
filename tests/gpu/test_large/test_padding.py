import torch

from tests.gpu.test_large import noise
from torch_ext import row_ids, stack_padded, to_packed, to_padded

LONG = 2**31 + 5


def test_rows_past_four_gibibytes_are_padded_and_packed():
    values = noise(2**22 + 3, 1025)
    lengths = torch.tensor([2**21 + 2, 2**21 + 1], device="cuda")
    offsets = torch.tensor([0, 2**21 + 2, len(values)], device="cuda")
    padded, mask = to_padded(values, offsets, 7, side="left")
    assert torch.equal(mask.sum(1), lengths) and (padded[1, 0] == 7).all()
    assert torch.equal(padded[1, -99:], values[-99:])
    assert torch.equal(to_packed(padded, lengths, side="left")[0], values)


def test_inputs_and_masks_pass_32_bits():
    parts = [noise(3), noise(LONG)]
    padded, mask = stack_padded(parts, 7, side="left")
    assert torch.equal(padded[0, -3:], parts[0]) and torch.equal(padded[1], parts[1])
    assert (padded[0, :-3] == 7).all() and not mask[0, :-3].any()
    assert mask[0, -3:].all() and mask[1].all()


def test_int32_ids_go_on_past_the_largest_offset():
    offsets = torch.tensor([0, 3, 2**31 - 1], dtype=torch.int32, device="cuda")
    ids = row_ids(offsets, output_size=LONG)
    assert ids[:3].tolist() == [0] * 3 and ids[-6:].tolist() == [-1] * 6
    assert (ids[3:-6] == 1).all()
