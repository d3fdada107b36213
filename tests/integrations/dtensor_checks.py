"""Run by test_distributed.py on each rank: DTensors must give what whole tensors give."""

import contextlib
import importlib
import itertools

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_ext
from tests.support.helpers import ROOT, assert_same_bits


def check(mesh, placements, function, *args, expected=None, **kwargs):
    """With `expected` placements of the results, nothing may be communicated."""
    spread = tree_map_only(torch.Tensor, lambda x: distribute_tensor(x, mesh, placements), args)
    with CommDebugMode() as communication:
        results = tree_leaves(function(*spread, **kwargs))
    assert_same_bits([x.full_tensor() for x in results], tree_leaves(function(*args, **kwargs)))
    if expected is not None:
        assert {result.placements for result in results} == {tuple(expected)}
        assert communication.get_total_counts() == 0


def check_placements(mesh):
    ids = torch.randint(10, (5, 7, 3))  # no dim divides evenly
    for placement in (Replicate(), Shard(0), Shard(1), Shard(2)):
        same = [placement]
        check(mesh, same, torch_ext.shard_index, ids, 10, 3, 1, split="balanced", expected=same)
        check(mesh, same, torch_ext.shard_range, ids - 2, 3, 7, -1, expected=same)
    for sharded, dim in itertools.product(range(3), range(4)):
        after = [Shard(sharded + (sharded >= dim))]
        for asked in (dim, dim - 4):
            check(mesh, [Shard(sharded)], torch_ext.stack, [ids, ids + 1.5], asked, expected=after)
        if dim == sharded:
            check(mesh, [Shard(sharded)], torch_ext.unbind_copy, ids, dim)
        elif dim < 3:
            after = [Shard(sharded - (sharded > dim))]
            for function in (torch_ext.unbind, torch_ext.unbind_copy):
                check(mesh, [Shard(sharded)], function, ids, dim, expected=after)


def check_mixed_and_partial(mesh):
    whole = torch.arange(35.0).view(5, 7)
    mixed = [distribute_tensor(whole, mesh, [x]) for x in (Shard(0), Shard(1), Replicate())]
    assert_same_bits(torch_ext.stack(mixed, 1).full_tensor(), torch.stack([whole] * 3, 1))

    shares = DTensor.from_local(whole, mesh, [Partial()])
    stacked = torch_ext.stack([shares, shares])
    assert stacked.placements == (Partial(),)
    assert_same_bits(torch_ext.unbind_copy(stacked)[1].full_tensor(), whole * mesh.size())
    ones = DTensor.from_local(torch.ones(2, dtype=torch.int64), mesh, [Partial()])
    assert torch_ext.shard_range(ones, 1, 9)[0].full_tensor().tolist() == [mesh.size() - 1] * 2
    with pytest.raises(IndexError, match="ext::shard_index"):
        torch_ext.shard_index(ones, 1, 1, 0)


def check_gradients_and_compilation(mesh):
    def loss(tensor):
        first, second, third = torch_ext.unbind_copy(tensor, 1)
        left, right = torch_ext.unbind(torch_ext.stack([first * second, third], -1), 1)
        return (left * right).sum()

    whole = torch.randint(9, (7, 3)).float().requires_grad_()
    (expected,) = torch.autograd.grad(loss(whole), whole)
    for function in (loss, torch.compile(loss, fullgraph=True, backend="aot_eager")):
        spread = distribute_tensor(whole.detach(), mesh, [Shard(0)]).requires_grad_()
        function(spread).full_tensor().backward()
        assert_same_bits(spread.grad.full_tensor(), expected)


def check_caches(mesh):
    """A cache is [batch, heads, time, width], and no dim divides evenly."""

    def step(cache, cursors, value):
        torch_ext.array_write_rows(cache, cursors, value, 2)
        torch_ext.array_write(cache, cursors[0] + 1, value * 2, -2, out_of_range="drop")
        rows = torch_ext.array_read_rows(cache, cursors + 1, 2, out_of_range="drop")
        return rows, torch_ext.array_read(cache, cursors[1], 2), cache

    def inputs():
        return torch.zeros(3, 5, 4, 3), torch.tensor([1, 3, 0]), torch.arange(45.0).view(3, 5, 3)

    compiled = torch.compile(step, fullgraph=True)
    for function, dim in [(step, 0), (step, 1), (step, 3), (compiled, 1)]:
        (cache, cursors, value), slot = inputs(), Shard(min(dim, 2))
        cache = distribute_tensor(cache, mesh, [Shard(dim)])
        cursors = distribute_tensor(cursors, mesh, [Replicate()])
        value = distribute_tensor(value, mesh, [slot])
        with CommDebugMode() if function is step else contextlib.nullcontext() as communication:
            results = function(cache, cursors, value)
        assert communication is None or communication.get_total_counts() == 0
        assert [x.placements for x in results] == [(slot,), (slot,), (Shard(dim),)]
        assert_same_bits([x.full_tensor() for x in results], step(*inputs()))

    cache, cursors, value = inputs()
    by_heads, by_time = (distribute_tensor(cache, mesh, [Shard(dim)]) for dim in (1, 2))
    assert_same_bits(step(by_heads, cursors, value)[2].full_tensor(), step(*inputs())[2])
    with pytest.raises(RuntimeError, match="or sharded on another dim than 2"):
        torch_ext.array_write(by_time, cursors[0], value, 2)
    with pytest.raises(IndexError, match="index is 4"):
        torch_ext.array_write(by_heads, torch.tensor(4), value, 2)
    by_time.copy_(by_heads)
    assert_same_bits(torch_ext.array_read(by_time, cursors[0], 2).full_tensor()[0], value[0])
    parts = [distribute_tensor(value + part, mesh, [Shard(0)]) for part in range(4)]
    assert torch_ext.stack(parts, 2, out=by_heads).placements == (Shard(1),)
    assert_same_bits(by_heads.full_tensor(), torch.stack([value + x for x in range(4)], 2))


def check_two_mesh_dims():
    mesh = init_device_mesh("cpu", (dist.get_world_size(), 1))
    ids, before = torch.randint(10, (5, 2, 3)), [Shard(2), Shard(0)]
    check(mesh, before, torch_ext.stack, [ids, ids], 1, expected=[Shard(3), Shard(0)])
    check(mesh, before, torch_ext.unbind_copy, ids, 1, expected=[Shard(1), Shard(0)])
    check(mesh, before, torch_ext.shard_range, ids, 2, 5, expected=before)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    line = init_device_mesh("cpu", (dist.get_world_size(),))
    check_placements(line)
    check_mixed_and_partial(line)
    check_gradients_and_compilation(line)
    check_caches(line)
    check_two_mesh_dims()
    for path in sorted(ROOT.glob("tests/ops/*_dtensors.py")):
        importlib.import_module(f"tests.ops.{path.stem}").check_family(line)
    print("checked")
    dist.destroy_process_group()
