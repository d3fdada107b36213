"""cat, and stack's options, on DTensors; see tests/integrations/dtensor_checks.py."""

import itertools

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import torch_ext
from tests.integrations.dtensor_checks import check
from tests.support.helpers import assert_same_bits


def check_family(mesh):
    ids = torch.randint(10, (5, 7, 3))  # no dim divides evenly
    for sharded, dim in itertools.product(range(3), (0, 1, -1)):
        same = [Shard(sharded)]
        parts = [ids, ids.narrow(dim, 0, 2) + 1.5]
        check(mesh, same, torch_ext.cat, parts, dim, expected=None if sharded == dim % 3 else same)
    for dtype in (torch.half, torch.double):
        check(mesh, [Shard(0)], torch_ext.stack, [ids, ids], dtype=dtype, expected=[Shard(1)])

    by_rows = distribute_tensor(ids, mesh, [Shard(0)])
    placeholder = distribute_tensor(torch.empty(0), mesh, [Replicate()])
    assert_same_bits(torch_ext.cat([placeholder, by_rows], 1).full_tensor(), ids.float())
    out = distribute_tensor(torch.zeros(5, 14, 3), mesh, [Shard(1)])
    assert torch_ext.cat([by_rows, by_rows], 1, out=out).placements == (Shard(1),)
    assert_same_bits(out.full_tensor(), torch.cat([ids, ids], 1).float())

    halves = DTensor.from_local(torch.full((2,), 0.5), mesh, [Partial()])
    assert torch_ext.cat([halves, halves]).placements == (Partial(),)
    summed_first = torch_ext.stack([halves], dtype=torch.int64).full_tensor()
    assert summed_first.tolist() == [[mesh.size() // 2] * 2]
