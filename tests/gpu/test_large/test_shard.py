import torch

import torch_ext


def test_last_ids_of_a_long_range_are_sharded():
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
