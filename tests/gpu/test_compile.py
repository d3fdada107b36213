"""Compiled code on CUDA, with and without Inductor's CUDA graphs."""

import pytest
import torch
from torch import tensor as t
from torch._dynamo.utils import counters

import torch_ext
from tests.support.helpers import LOOPS_CAN_WRITE, assert_same_bits
from tests.support.opinfos import each_op

pytestmark = pytest.mark.usefixtures("no_cached_graphs")


@each_op
def test_compiled_matches_reference(info):
    sample = info.samples()[0]
    function = torch.compile(info.function, fullgraph=True, dynamic=True)
    assert_same_bits(sample.to("cuda").run(function), sample.run(info.reference))


def test_decode_step_runs_as_a_cuda_graph():
    def step(cache, cursors, ids):
        local, foreign = torch_ext.shard_range(ids, 2, 6)
        positions, _ = torch_ext.ranges(cursors, cursors + 1, output_size=2)
        value = torch_ext.stack([local + 1, foreign + positions], -1)
        torch_ext.array_write_rows(cache, cursors, value, out_of_range="drop")
        return torch_ext.array_read_rows(cache, cursors - 1, out_of_range="drop")

    ours, eager = (torch.zeros(2, 4, 2, dtype=torch.int64, device="cuda") for _ in range(2))
    torch._dynamo.mark_static_address(ours)
    counters.clear()
    function = torch.compile(step, fullgraph=True, mode="reduce-overhead")
    for position in range(6):
        args = t([position, position - 1], device="cuda"), t([position, 3], device="cuda")
        assert_same_bits((function(ours, *args), ours), (step(eager, *args), eager))
    assert counters["inductor"]["cudagraph_skips"] == 0


def test_waiting_operators_stay_out_of_cuda_graphs():
    def sums(end):
        return (torch_ext.range(end + 1) * 2).sum() + torch_ext.ranges(0, end + 1)[0].sum()

    function = torch.compile(sums, fullgraph=True, mode="reduce-overhead")
    for end in (3, 3, 3, 3, 0, 4, 4, 4):  # a size is recorded only when it comes again
        assert function(t(end, device="cuda")) == 3 * sum(range(end + 1))


def test_cpu_index_is_not_frozen_into_a_cuda_graph():
    def step(array, index, lengths):
        padded, _ = torch_ext.ranges(0, lengths, output_size=4)
        return torch_ext.array_read(array * 2, index) + padded

    function = torch.compile(step, fullgraph=True, mode="reduce-overhead")
    array = torch.arange(24, device="cuda").view(6, 4)
    for slot in range(6):
        args = array, t(slot), t([slot % 3, 2], device="cuda")
        assert_same_bits(function(*args), step(*args))


@pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="this torch lets no loop body write a tensor")
def test_tensor_array_in_a_while_loop():
    def count_up(array, end):
        def body(index):
            array.append(array.read(index) + 1)
            return (index + 1,)

        return torch.while_loop(lambda index: index < end, body, (end * 0,))

    array = torch_ext.TensorArray.from_tensor(torch.zeros(1, 2, device="cuda"), 6)
    with torch.no_grad():
        torch.compile(count_up, fullgraph=True)(array, t(3, device="cuda"))
    assert array.stack()[:, 1].tolist() == [0, 1, 2, 3]
