import torch

import torch_ext


def test_outputs_past_4_gib_are_routed():
    half = 2**28 + 3
    ids = torch.tensor([5, 2], dtype=torch.int32, device="cuda").expand(half, 2)
    local, counts, order, inverse = torch_ext.shard_route(ids, 8, 2)
    assert counts.tolist() == [half, half]
    assert (local[:half] == 2).all() and (local[half:] == 1).all()
    places = torch.arange(half, device="cuda")
    assert torch.equal(inverse[:, 1], places) and torch.equal(inverse[:, 0], places + half)
    assert torch.equal(order[half:], places.mul_(2)) and torch.equal(order[:half], places.add_(1))
