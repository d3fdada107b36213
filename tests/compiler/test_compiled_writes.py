"""A traced write lands where eager code puts it, and in place where that is safe."""

import re

import pytest
import torch
from torch import tensor as t
from torch._inductor.utils import run_and_get_code

import torch_ext
from tests.support.helpers import LOOPS_CAN_WRITE, assert_same_bits, slow
from tests.support.tracing import compiled, each_dynamism, exported

pytestmark = pytest.mark.usefixtures("no_cached_graphs")

WRITES = {
    "array_write": lambda x: torch_ext.array_write(x, t(0), t(-1.0)),
    "dropping": lambda x: torch_ext.array_write(x, t(0), t(-1.0), out_of_range="drop"),
    "rows": lambda x: torch_ext.array_write_rows(x[None], t([0]), t([-1.0])),
    "stack": lambda x: torch_ext.stack([t(-1.0)], out=x[:1]),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@pytest.mark.parametrize("name", ["array_write", "dropping"])
@pytest.mark.slow
def test_copy_taken_after_writes_is_not_the_array(name):
    def function(x):
        WRITES[name](x)
        torch_ext.array_write(x, t(1), x[0] - 1, out_of_range="drop")
        return x.clone()

    array = torch.zeros(3)
    snapshot = torch.compile(function, fullgraph=True)(array)
    array += 10
    assert snapshot.tolist() == [-1, -2, 0] and array.tolist() == [9, 8, 10]


@each_write
def test_write_into_a_copy_that_inductor_drops(write):
    def function(x):
        y = x.view(4, 2)[1:].clone()
        write(y[1])
        return y

    x = torch.arange(8.0)
    assert compiled(function, "inductor")(x).tolist() == [[2, 3], [-1, 5], [6, 7]]
    assert x.tolist() == [*range(8)]


@each_write
@pytest.mark.parametrize("tracer", ["aot_eager", slow("export"), slow("export, then Inductor")])
def test_later_call_may_have_another_offset(write, tracer):
    def function(layer):
        write(layer[1])

    cache = torch.zeros(2, 3, 2)
    if tracer == "aot_eager":
        traced = compiled(function)
    else:
        traced = exported(function, cache[0]).run_decompositions().module()
        traced = traced if tracer == "export" else torch.compile(traced, fullgraph=True)
    for layer in cache:
        traced(layer)
    assert cache.tolist() == [[[0, 0], [-1, 0], [0, 0]]] * 2


@pytest.mark.parametrize(
    "example", [torch.zeros(3, 4), torch.zeros(3, 6)[:, :4].detach()], ids=["dense", "cropped"]
)
def test_exported_write_takes_any_strides(example):
    def function(layer):
        torch_ext.array_write(layer[1:, 2], t(1), t(-1.0))

    shapes = {"args": ([torch.export.Dim.AUTO] * 2,)}
    program = exported(function, example, dynamic_shapes=shapes).run_decompositions().module()
    ours, eager = torch.zeros(2, 5, 6), torch.zeros(2, 5, 6)
    program(ours[1].T), function(eager[1].T)
    assert_same_bits(ours, eager)


def test_view_at_an_absolute_offset_or_one_from_data():
    def function(layer, row):
        torch_ext.array_write(layer.as_strided((2,), (1,), 4), t(1), t(-1.0))
        torch_ext.array_write(layer[row.item()], t(0), t(-2.0))

    traced = compiled(function)
    for start in (1, 2):
        ours, eager = torch.zeros(6, 2), torch.zeros(6, 2)
        traced(ours[start : start + 3], t(1)), function(eager[start : start + 3], t(1))
        assert_same_bits(ours, eager)


@each_dynamism
def test_decode_step_clones_no_cache_at_any_offset(dynamic):
    def step(cache, index, value):
        for layer in cache[1:]:
            before = torch_ext.array_read(layer, index)
            torch_ext.array_write(layer[:-1], index, value)
            value = value + before
        return value, cache[2, :3]

    function = compiled(step, "inductor", dynamic=dynamic)
    for offset in (1, 0):
        ours, eager = torch.ones(2, 3, 7, 33), torch.ones(2, 3, 7, 33)
        args = t(2), torch.arange(33.0)
        result, codes = run_and_get_code(function, ours[offset], *args)
        assert_same_bits((result, ours), (step(eager[offset], *args), eager))
        calls = re.findall(r"torch\.ops\.ext\.(\w*write\w*)\.default\(", codes[0])
        assert calls == ["array_write"] * 2
        assert not re.search(r"empty_strided_cpu\(\([^)]*, [^)]", codes[0])  # only vectors
        assert "cpp_fused_copy" not in codes[0]


@pytest.mark.slow
def test_copies_from_before_and_after_a_write_stay_copies():
    def function(cache):
        doubled, before = cache * 2, cache.clone()
        torch_ext.array_write(cache, t(0), t(5.0))
        return doubled + cache, before + cache, cache.clone()

    cache = torch.ones(2)
    results = compiled(function, "inductor")(cache)
    cache.zero_()
    assert [x.tolist() for x in results] == [[7, 3], [6, 2], [5, 1]]


@pytest.mark.slow
def test_error_does_not_leave_a_write_to_a_copy_in_the_original():
    def function(cache, index):
        later, copy = cache + 1, cache.clone()
        torch_ext.array_write(copy, index, t(5.0))
        found = torch_ext.array_read(copy, index + 9)
        cache.copy_(later)
        return found

    cache = torch.zeros(2)
    with pytest.raises(IndexError, match="index is 9"):
        compiled(function, "inductor")(cache, t(0))
    assert cache.tolist() in ([0, 0], [1, 1])


@pytest.mark.skipif(
    torch.__version__ < "2.13", reason="Inductor fails on this index_fill_ even without our write"
)
def test_stock_write_after_one_through_a_view_of_another_dtype():
    def function(x, slots):
        bits = x.view(torch.int32)
        torch_ext.stack([bits[1], bits[0]], out=bits)
        x.index_fill_(1, slots, 7)
        return x + 1

    x = torch.arange(8.0).view(2, 4)[:, :2]
    assert compiled(function, "inductor")(x, t([0])).tolist() == [[8, 6], [8, 2]]


@pytest.mark.slow
def test_write_into_a_part_of_a_concatenation_leaves_that_alone():
    def function(x):
        part = (x + 1).sum(1)
        joined = torch.cat([part, x[0]])
        torch_ext.array_write(part, joined.argmin() * 0, t(-1.0))
        return joined, part + 1

    x = torch.ones(300, 300)
    assert_same_bits(compiled(function, "inductor")(x), function(x))


@pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="this torch lets no loop body write a tensor")
@each_dynamism
@pytest.mark.slow
def test_loop_writes_a_layer_of_a_cache_at_any_offset(dynamic):
    def function(cache, seen):
        def body(index):
            torch_ext.array_write(cache[1], index, cache[0, 0] + index)
            torch_ext.array_write(seen, index, index, out_of_range="drop")
            return (index + 1,)

        torch.while_loop(lambda index: index < 2, body, (t(0),))

    traced = compiled(function, "inductor", dynamic=dynamic)
    caches, seen = torch.ones(2, 2, 3, 4), t([9, 9, 9])
    with torch.no_grad():
        traced(caches[0], seen), traced(caches[1], seen)
    assert seen.tolist() == [0, 1, 9]
    assert caches[:, :, :, 0].tolist() == [[[1, 1, 1], [1, 2, 1]]] * 2
