"""Exported programs: those that releases saved, and new ones, loaded in another process."""

import pickle

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.stored.save_release import DATA, FORMS, RESULTS
from tests.support.helpers import assert_same_bits, run_python
from tests.support.opinfos import FAMILIES
from tests.support.tracing import assert_only_stock_operators

FIRST_RELEASE = DATA / "0.1.0"


RUN_SAVED = """
import sys, torch
{prelude}
program, inputs, outputs = sys.argv[1:]
args = torch.load(inputs)
torch.save((torch.export.load(program).module()(*args), args), outputs)
"""
HIDE_PACKAGE = "sys.modules['torch_ext'] = None"


class FirstOperators(torch.nn.Module):
    """The source of 0.1.0's every_operator.pt2, so it must not change."""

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
    return FirstOperators()(*args), args


def run_in_a_new_process(program, args, prelude, folder, check=True):
    paths = [folder / name for name in ("program.pt2", "inputs.pt", "outputs.pt")]
    torch.export.save(program, paths[0])
    torch.save(args, paths[1])
    finished = run_python("-c", RUN_SAVED.format(prelude=prelude), *paths, check=check)
    return torch.load(paths[2]) if check else finished


@pytest.fixture(scope="module")
def program():
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 4
    return torch.export.export(FirstOperators(), inputs(), dynamic_shapes=shapes)


@pytest.mark.slow
def test_saved_program_runs_in_a_new_process(program, tmp_path):
    result = run_in_a_new_process(program, inputs(), "import torch_ext", tmp_path)
    assert_same_bits(result, run_eagerly(inputs()))


@pytest.mark.slow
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


def test_program_saved_by_the_first_release_still_runs():
    loaded, args = torch.export.load(FIRST_RELEASE / "every_operator.pt2"), inputs()
    assert_same_bits((loaded.module()(*args), args), run_eagerly(inputs()))


@pytest.mark.slow
@pytest.mark.portable
def test_decomposed_program_saved_by_the_first_release_still_runs():
    """It holds PyTorch's wrapper for a custom write, which today's programs do not."""
    program = torch.export.load(FIRST_RELEASE / "decomposed_writes.pt2").module()
    for function in (program, torch.compile(program, fullgraph=True)):
        cache = torch.zeros(2, 2, 3)
        result = function(cache, t(1), torch.full((3,), 5.0))
        assert cache[..., 0].tolist() == [[5, 6], [0, 5]] and torch.equal(result, cache + 1)


@pytest.mark.usefixtures("no_cached_graphs")
def test_arrays_pickled_by_the_first_release_still_work():
    """One with a capacity and one without, each holding [1, 2]."""
    for array in pickle.loads((FIRST_RELEASE / "tensor_arrays.pkl").read_bytes()):
        array.append(t([3.0, 4.0]))
        torch.compile(array.append, fullgraph=True, backend="aot_eager")(t([5.0, 6.0]))
        assert array.stack().tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("results", sorted(DATA.glob(f"*/{RESULTS}")), ids=lambda x: x.parent.name)
def test_program_saved_by_a_later_release_gives_the_results_saved_with_it(results, form):
    tensors, expected = torch.load(results)
    program = torch.export.load(results.with_name(form)).module()
    assert_same_bits((program(*tensors), tensors), expected)


def test_saved_programs_cover_every_operator():
    saved = set()
    for path in DATA.glob("*/*.pt2"):
        for node in torch.export.load(path).graph.nodes:
            # PyTorch's wrapper for a custom write takes the write as its first argument.
            saved.update(map(str, (node.target, *node.args[:1])))
    missing = sorted({str(op) for family in FAMILIES for op in family.all_ops()} - saved)
    assert not missing, (
        f"no saved program calls {missing}. Run `python -m tests.stored.save_release VERSION` "
        "for the coming release, with the oldest supported torch; add --replace if it has a folder"
    )
