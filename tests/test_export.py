"""Exported programs: saved, loaded in another process, and decomposed into stock operators."""

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.helpers import ROOT, assert_same_bits, assert_same_up_to_a_rounding, run_python
from tests.opinfos import OPS, name_of

# EveryOperator, saved by torch_ext 0.1.0 on torch 2.11. Never write it again: it stands for what
# users have stored.
RELEASED_PROGRAM = ROOT / "tests/data/every_operator.pt2"

RUN_SAVED = """
import sys, torch
{prelude}
program, inputs, outputs = sys.argv[1:]
args = torch.load(inputs)
torch.save((torch.export.load(program).module()(*args), args), outputs)
"""
HIDE_PACKAGE = "sys.modules['torch_ext'] = None"


class EveryOperator(torch.nn.Module):
    def forward(self, ids, cursors, cache, pairs):
        ext = torch.ops.ext
        local, foreign = ext.shard_range(ids, 2, 7, -1)
        owned = ext.shard_index(ids, 10, 3, 1, split="balanced")
        first, second = ext.unbind_copy(ext.stack([local, owned], -1), 1)
        ext.stack.out([first, ext.unbind(ext.stack([second, ids]))[0]], 1, out=pairs)
        ext.array_write_rows(cache, cursors, first.float(), out_of_range="drop")
        ext.array_write(cache, cursors[0], ext.array_read(cache, cursors[0] - 1, 1), 1)
        positions = ext.range(cursors[0], ids.sum(), cursors[0], dtype=torch.float)
        padded = ext.ranges(cursors, ids, output_size=20, fill=-1, on_overflow="drop")
        rows = ext.array_read_rows(cache, cursors, out_of_range="drop")
        return foreign, positions, ext.ranges(cursors, ids), padded, rows


def inputs(ids=(3, 9, 5), cursors=(2, -1, 1)):
    cache, pairs = torch.arange(len(ids) * 4.0).view(-1, 4), torch.zeros(len(ids), 2).long()
    return t(ids), t(cursors), cache, pairs


def run_eagerly(args):
    return EveryOperator()(*args), args


def run_in_a_new_process(program, args, prelude, folder, check=True):
    paths = [folder / name for name in ("program.pt2", "inputs.pt", "outputs.pt")]
    torch.export.save(program, paths[0])
    torch.save(args, paths[1])
    finished = run_python("-c", RUN_SAVED.format(prelude=prelude), *paths, check=check)
    return torch.load(paths[2]) if check else finished


def assert_only_stock_operators(program):
    assert "torch.ops.ext" not in program.graph_module.print_readable(print_output=False)


@pytest.fixture(scope="module")
def program():
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 4
    return torch.export.export(EveryOperator(), inputs(), dynamic_shapes=shapes)


def test_program_saved_by_a_release_still_runs():
    loaded, args = torch.export.load(RELEASED_PROGRAM), inputs()
    assert {info.op for info in OPS} <= {node.target for node in loaded.graph.nodes}
    assert_same_bits((loaded.module()(*args), args), run_eagerly(inputs()))


def test_decomposed_program_saved_by_a_release_still_runs():
    """It holds PyTorch's wrapper for a custom write, which today's programs do not."""
    program = torch.export.load(ROOT / "tests/data/decomposed_writes.pt2").module()
    for function in (program, torch.compile(program, fullgraph=True)):
        cache = torch.zeros(2, 2, 3)
        result = function(cache, t(1), torch.full((3,), 5.0))
        assert cache[..., 0].tolist() == [[5, 6], [0, 5]] and torch.equal(result, cache + 1)


def test_operator_that_a_release_saved_in_loops_still_checks():
    assert torch.ops.ext._checked_index(t([2]), 3, False).tolist() == [2]
    with pytest.raises(IndexError, match=r"array_write_rows: index\[1\] is 3"):
        torch.ops.ext._checked_index(t([2, 3]), 3, True)


def test_saved_program_runs_in_a_new_process(program, tmp_path):
    result = run_in_a_new_process(program, inputs(), "import torch_ext", tmp_path)
    assert_same_bits(result, run_eagerly(inputs()))


def test_decomposed_program_runs_without_the_package(program, tmp_path):
    table = torch.export.default_decompositions()
    table.update(torch_ext.decompositions())
    stock = program.run_decompositions(table)
    assert_only_stock_operators(stock)
    larger = {"ids": (0, 2, 6, 7, 9), "cursors": (3, 0, 4, 1, 2)}
    result = run_in_a_new_process(stock, inputs(**larger), HIDE_PACKAGE, tmp_path)
    assert_same_bits(result, run_eagerly(inputs(**larger)))

    failed = run_in_a_new_process(stock, inputs(ids=(3, 10, 5)), HIDE_PACKAGE, tmp_path, False)
    assert failed.returncode != 0 and "ext::shard_index: an id is outside" in failed.stderr
    for cursor, op in ((4, "array_write"), (0, "array_read")):
        with pytest.raises(RuntimeError, match=f"ext::{op}: index is outside"):
            stock.module()(*inputs(cursors=(cursor, 0, 0)))


@pytest.mark.parametrize("info", OPS, ids=name_of)
def test_each_operator_decomposes(info):
    class Module(torch.nn.Module):
        def forward(self, *args, **kwargs):
            return info.function(*args, **kwargs)

    for ours, kernel in list(zip(info.samples(), info.samples(), strict=True))[:3]:
        exported = torch.export.export(Module(), ours.args, ours.kwargs)
        stock = exported.run_decompositions(torch_ext.decompositions())
        assert_only_stock_operators(stock)
        same = assert_same_up_to_a_rounding if info.name.startswith("range") else assert_same_bits
        same(ours.run(stock.module()), kernel.run(info.op))
