import torch

import torch_ext


def test_offsets_and_values_pass_32_bits():
    ends = torch.tensor([3, 2**31, 0, 2], device="cuda")
    values, offsets = torch_ext.ranges(0, ends, dtype=torch.int32)
    assert offsets.tolist() == [0, 3, 2**31 + 3, 2**31 + 3, 2**31 + 5]
    assert values[-3:].tolist() == [2**31 - 1, 0, 1]
    assert torch.equal(values[3:-2], torch_ext.range(2**31, dtype=torch.int32, device="cuda"))


def test_ten_million_rows_match_the_cpu():
    lengths = torch.randint(5, (10**7,))
    for ours, theirs in zip(
        *(torch_ext.ranges(0, x) for x in (lengths.cuda(), lengths)), strict=True
    ):
        assert torch.equal(ours.cpu(), theirs)
