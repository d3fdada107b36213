"""Run on each rank by `dtensor_checks.py`: many slots of a sharded cache, and gradients."""

import pytest
import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

from tests.support.helpers import assert_same_bits
from torch_ext import array_gather, array_read, array_read_rows, array_scatter

INDEX = torch.tensor([[3, 0], [1, 1], [-1, 2]])


def step(cache, index, values):
    """A cache is [batch, heads, time, width], and no dim divides evenly."""
    array_scatter(cache, index, values, 2, out_of_range="drop")
    array_scatter(cache, index[0] // 2, values * 2, -2)
    return array_gather(cache, index + 1, 2, out_of_range="drop"), array_gather(cache, index[0], 2)


def inputs():
    return torch.zeros(3, 5, 4, 3), INDEX, torch.arange(90.0).view(3, 5, 2, 3)


def check_caches(mesh):
    for dim in (0, 1, 3):
        placements = Shard(dim), Replicate(), Shard(dim)
        args = [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs(), placements, strict=True)]
        with CommDebugMode() as communication:
            results = step(*args)
        assert communication.get_total_counts() == 0
        assert {x.placements for x in results} == {(Shard(dim),)}
        assert_same_bits([x.full_tensor() for x in results], step(*inputs()))

    whole = torch.arange(180.0).view(3, 5, 4, 3)
    by_time = distribute_tensor(whole, mesh, [Shard(2)])
    assert_same_bits(array_gather(by_time, INDEX[0], 2).full_tensor(), whole[:, :, INDEX[0]])
    with pytest.raises(RuntimeError, match="or sharded on another dim than 2"):
        step(by_time, *inputs()[1:])


def check_gradients(mesh):
    def loss(array):
        results = [
            array_gather(array, INDEX, 1, out_of_range="drop"),
            array_gather(array, INDEX[1], 1),
            array_gather(array, INDEX, out_of_range="drop"),
            array_gather(array, INDEX[1, 1]),
            array_read(array, INDEX[0, 0], 1),
            array_read_rows(array, INDEX[:, 1]),
        ]
        return sum((x * x).sum() for x in results)

    whole = torch.arange(60.0).view(3, 4, 5).requires_grad_()
    (expected,) = torch.autograd.grad(loss(whole), whole)
    for placement in (Replicate(), Shard(0), Shard(1), Shard(2)):
        spread = distribute_tensor(whole.detach(), mesh, [placement]).requires_grad_()
        loss(spread).full_tensor().backward()
        assert_same_bits(spread.grad.full_tensor(), expected)


def check_index_of_any_rank(mesh):
    table, ids = torch.arange(60.0).view(4, 5, 3), INDEX.abs()
    by_rows = distribute_tensor(ids, mesh, [Shard(0)])
    for dim, placement in enumerate([Replicate(), Shard(2), Shard(3)]):
        found = array_gather(distribute_tensor(table, mesh, [Shard(dim)]), by_rows)
        assert found.placements == (placement,)
        assert_same_bits(found.full_tensor(), table[ids])


def check_family(mesh):
    check_index_of_any_rank(mesh)
    check_caches(mesh)
    check_gradients(mesh)
