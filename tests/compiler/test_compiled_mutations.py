"""A graph that holds one of our writes gives eager's result, whatever else it mutates."""

import re

import pytest
import torch
from torch import tensor as t
from torch._inductor.utils import run_and_get_code

import torch_ext
from tests.support.helpers import LOOPS_CAN_WRITE, assert_same_bits, slow
from tests.support.tracing import compiled, exported

pytestmark = pytest.mark.usefixtures("no_cached_graphs")


def write_in_a_loop(cache, position, tokens):
    def body(index):
        torch_ext.array_write(cache, position, tokens, 1)
        return (index + 1,)

    torch.while_loop(lambda index: index < 1, body, (position * 0,))


WRITES = {
    "kernel": lambda cache, at, new: torch_ext.array_write(cache, at, new, 1),
    "fused": lambda cache, at, new: torch_ext.array_write(cache, at, new, 1, out_of_range="drop"),
    "scatter": lambda cache, at, new: torch_ext.array_scatter(cache, at[None], new[:, None], 1),
    "out": lambda cache, at, new: torch_ext.stack(new.unbind(), out=cache[:, 1]),
    "loop": write_in_a_loop,
}
needs_loops = pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="no loop body may write a tensor")
each_write = pytest.mark.parametrize(
    "write",
    [
        "kernel",
        "fused",
        slow("scatter"),
        slow("out"),
        pytest.param("loop", marks=[pytest.mark.slow, needs_loops]),
    ],
)


def reorder(write, cache, backup, beams):
    write(cache)
    cache.copy_(cache[beams])


def back_up_before(write, cache, backup, beams):
    backup[:] = cache[:]
    write(cache)


def back_up_between(write, cache, backup, beams):
    write(cache)
    backup.copy_(cache)
    cache.add_(1)


def swap(write, cache, backup, beams):
    write(cache)
    kept = backup.clone()
    backup.copy_(cache)
    cache.copy_(kept)


def shift(write, cache, backup, beams):
    write(cache)
    cache[1:] = cache[:-1].clone()


def permute_by_assignment(write, cache, backup, beams):
    write(cache)
    cache[beams] = cache.clone()


def reorder_through_a_view(write, cache, backup, beams):
    write(cache)
    flat = cache.view(-1)
    flat.copy_(flat.flip(0))


def shift_through_a_view(write, cache, backup, beams):
    write(cache)
    flat = cache.view(-1)
    flat[2:] = (cache[:-1] + 1).view(-1)


def permute_through_a_view(write, cache, backup, beams):
    write(cache)
    cache[beams] = (cache.view(-1) + 1).view(3, 2)


def read_reversed_then_add(write, cache, backup, beams):
    write(cache)
    reversed_rows = cache.flip(0) * 2
    cache.add_(1)
    return reversed_rows


def return_a_row_of_a_copy(write, cache, backup, beams):
    row = cache.clone()[1].clone()
    write(cache)
    return row


def run(program, write, wrap=lambda function: function):
    def step(cache, backup, position, tokens, beams):
        return program(lambda array: WRITES[write](array, position, tokens), cache, backup, beams)

    cache, backup = t([[10, 0], [20, 0], [30, 0]]), t([[1, 2], [3, 4], [5, 6]])
    with torch.no_grad():
        result = wrap(step)(cache, backup, t(1), t([11, 21, 31]), t([2, 0, 1]))
    return cache, backup, result


def by_inductor(function):
    return compiled(function, "inductor")


@each_write
def test_beams_are_reordered_after_a_write(write):
    assert run(reorder, write, by_inductor)[0].tolist() == [[30, 31], [10, 11], [20, 21]]


@each_write
def test_backup_from_before_a_write_keeps_the_old_values(write):
    cache, backup, _ = run(back_up_before, write, by_inductor)
    assert backup.tolist() == [[10, 0], [20, 0], [30, 0]]
    assert cache.tolist() == [[10, 11], [20, 21], [30, 31]]


@pytest.mark.slow
@each_write
@pytest.mark.parametrize(
    "program",
    [
        *(back_up_between, swap, shift, permute_by_assignment),
        *(reorder_through_a_view, shift_through_a_view, permute_through_a_view),
        *(read_reversed_then_add, return_a_row_of_a_copy),
    ],
)
def test_other_mutations_beside_a_write(program, write):
    assert_same_bits(run(program, write, by_inductor), run(program, "kernel"))


@pytest.mark.slow
@pytest.mark.kernel_only
@pytest.mark.parametrize("write", ["kernel", "fused"])
@pytest.mark.parametrize("program", [reorder, back_up_before, swap])
def test_aot_inductor_package_mutates_as_eager_code_does(program, write, tmp_path):
    def packaged(function):
        def call(*args):
            program = exported(lambda *x: (function(*x), x[2] + 1)[1], *map(torch.clone, args))
            path = str(tmp_path / "step.pt2")
            torch._inductor.aoti_compile_and_package(program, package_path=path)
            torch._inductor.aoti_load_package(path)(*args)

        return call

    assert_same_bits(run(program, write, packaged), run(program, "kernel"))


@pytest.mark.parametrize("write", ["kernel", slow("fused")])
def test_step_that_also_scales_its_cache_allocates_no_copy_of_it(write):
    def step(cache, cursor, tokens):
        WRITES[write](cache, cursor, tokens)
        cache.mul_(2)
        cursor.add_(1)

    cache, cursor = torch.ones(7, 33), t(1)
    _, (code,) = run_and_get_code(by_inductor(step), cache, cursor, torch.zeros(7))
    assert cache[0, :3].tolist() == [2, 0, 2] and cursor == 2
    assert not re.search(r"empty_strided_cpu\(\(7, 33\)", code)


def test_index_of_a_fused_write_may_be_computed_from_its_array():
    def step(cache):
        other = cache.flip(0)
        torch_ext.array_write_rows(cache, other[:, 0] % 3, other[:, 1] + 1, out_of_range="drop")

    ours, eager = (torch.arange(15).view(5, 3) * 7 for _ in range(2))
    by_inductor(step)(ours), step(eager)
    assert_same_bits(ours, eager)


@pytest.mark.slow
@pytest.mark.portable
def test_returned_view_of_a_written_input_lies_at_its_offset():
    def step(cache):
        half = cache.chunk(2, 1)[-1]
        torch_ext.array_write(half, t(0), half[1] + 100)
        cache[:, 1:] = cache[:, :-1] + 1
        return half[:, 1:]

    function = compiled(step, "inductor", dynamic=True)
    ours, eager = (torch.arange(60.0).view(2, 5, 6) for _ in range(2))
    assert_same_bits((function(ours[1]), ours), (step(eager[1]), eager))
