"""Run on each rank by `dtensor_checks.py`: items stay sharded, and rows are replicated."""

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

from tests.support.helpers import assert_same_bits
from torch_ext import row_ids, stack_padded, to_packed, to_padded

OFFSETS = torch.tensor([1, 3, 3, 7])
VALUES = torch.arange(105.0).view(7, 3, 5)  # no dim divides evenly


def convert(values, others, offsets):
    """The data, and then the masks and the offsets."""
    padded, mask = to_padded(values, offsets, -1, side="left")
    packed, new_offsets = to_packed(padded, OFFSETS.diff(), side="left")
    stacked, stacked_mask = stack_padded([values, others], -1, multiple_of=4)
    return padded, packed, stacked, mask, new_offsets, stacked_mask


def check_placements(mesh):
    expected = convert(VALUES, VALUES[:3], OFFSETS)
    offsets = distribute_tensor(OFFSETS, mesh, [Replicate()])
    for dim in range(3):
        args = [distribute_tensor(x, mesh, [Shard(dim)]) for x in (VALUES, VALUES[:3])]
        with CommDebugMode() as communication:
            results = convert(*args, offsets)
        assert_same_bits([x.full_tensor() for x in results], expected)
        assert [x.shape for x in results] == [x.shape for x in expected]
        if dim > 0:
            assert communication.get_total_counts() == 0
            placements = [Shard(dim + 1), Shard(dim), Shard(dim + 1), *[Replicate()] * 3]
            assert [x.placements[0] for x in results] == placements

    by_rows = distribute_tensor(OFFSETS, mesh, [Shard(0)])
    assert_same_bits(to_padded(VALUES, by_rows)[0].full_tensor(), to_padded(VALUES, OFFSETS)[0])
    assert_same_bits(row_ids(by_rows).full_tensor(), row_ids(OFFSETS))


def check_fill_is_not_summed(mesh):
    shares = [DTensor.from_local(x, mesh, [Partial()]) for x in (VALUES, VALUES[:3])]
    expected = convert(VALUES * mesh.size(), VALUES[:3] * mesh.size(), OFFSETS)
    assert_same_bits([x.full_tensor() for x in convert(*shares, OFFSETS)], expected)


def check_gradients(mesh):
    def loss(values):
        return sum((x * x).sum() for x in convert(values, values * 2, OFFSETS)[:3])

    whole = VALUES.clone().requires_grad_()
    (expected,) = torch.autograd.grad(loss(whole), whole)
    for placement in (Replicate(), Shard(0), Shard(2)):
        spread = distribute_tensor(VALUES, mesh, [placement]).requires_grad_()
        loss(spread).full_tensor().backward()
        assert_same_bits(spread.grad.full_tensor(), expected)


def check_masks_and_row_ends(mesh):
    def results(values, mask):
        ends, _ = to_padded(values, OFFSETS, length=3, side="left", on_overflow="keep_last")
        packed, offsets = to_packed(ends, mask)
        (packed * packed).sum().backward()
        return ends, packed, offsets, values.grad

    holes = torch.tensor([[1, 0, 1], [0, 0, 0], [1, 0, 1]]).bool()
    expected = results(VALUES.clone().requires_grad_(), holes)
    for dim, mask in enumerate([holes, distribute_tensor(holes, mesh, [Shard(1)]), holes]):
        spread = distribute_tensor(VALUES, mesh, [Shard(dim)]).requires_grad_()
        assert_same_bits([x.full_tensor() for x in results(spread, mask)], expected)


def check_family(mesh):
    check_masks_and_row_ends(mesh)
    check_placements(mesh)
    check_fill_is_not_summed(mesh)
    check_gradients(mesh)
