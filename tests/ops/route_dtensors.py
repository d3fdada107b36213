"""Run by tests/integrations/dtensor_checks.py on each rank."""

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import torch_ext
from tests.support.helpers import assert_same_bits


def check_family(mesh):
    ids = torch.randint(10, (5, 7))
    for placement in (Replicate(), Shard(0), Shard(1)):
        spread = distribute_tensor(ids, mesh, [placement])
        for nshards in (3, 4):  # the shape of `counts` must not come from an earlier call
            results = torch_ext.shard_route(spread, 10, nshards, split="floor")
            expected = torch_ext.shard_route(ids, 10, nshards, split="floor")
            assert {result.placements for result in results} == {(Replicate(),)}
            assert [result.shape for result in results] == [each.shape for each in expected]
            assert_same_bits([result.to_local() for result in results], expected)
