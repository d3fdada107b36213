"""Programs that mix the operators with views, sizes and errors, under Inductor."""

import contextlib

import pytest
import torch
from torch import tensor as t
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.checkpoint import checkpoint

import torch_ext
from tests.support.helpers import assert_same_bits, make, slow
from tests.support.tracing import each_dynamism
from torch_ext._compiler.patches import cuda_graphs

pytestmark = pytest.mark.usefixtures("no_cached_graphs")

each_mode = pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, slow(torch.inference_mode)], ids=["default", "inference"]
)

VIEWS = {
    "select": lambda cache: cache[1],
    "slice": lambda cache: cache[1:],
    "unbind": lambda cache: torch_ext.unbind(cache, 2)[3],
}


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, **options)


@each_mode
@pytest.mark.slow
def test_write_through_a_view_reaches_its_base(mode):
    @compiled
    def bump(given):
        computed = given * 2
        torch_ext.unbind(computed, 1)[2].add_(1)
        torch.ops.ext.unbind(given)[0].add_(1)
        return computed

    with mode():
        for offset in (0, 2):  # one graph serves both, so it cannot hold a storage offset
            memory = torch.zeros(4, 3)
            assert bump(memory[offset : offset + 2]).tolist() == [[0, 0, 1]] * 2
            assert memory.sum(1).tolist() == [3 * (row == offset) for row in range(4)]


@each_mode
def test_returned_views_alias_the_input(mode):
    with mode():
        base = torch.zeros(2, 3)
        compiled(torch_ext.unbind)(base)[1].add_(1)
        assert base.tolist() == [[0, 0, 0], [1, 1, 1]]


def test_operators_write_through_views_of_unbind():
    def write(base, index, value):
        first, second = torch_ext.unbind(base)
        torch_ext.array_write(first, index, value)
        torch_ext.stack([value, first[0]], out=second)

    ours, eager = torch.zeros(2, 2, 3), torch.zeros(2, 2, 3)
    compiled(write)(ours, t(0), t([1.0, 2, 3]))
    write(eager, t(0), t([1.0, 2, 3]))
    assert_same_bits(ours, eager)


@each_mode
@each_dynamism
@pytest.mark.parametrize("view", ["select", slow("slice"), slow("unbind")])
@pytest.mark.slow
def test_writes_land_in_the_right_view(mode, dynamic, view):
    """Whatever storage offset the input has, when traced or in a later call."""

    def write(cache, index, value):
        target = VIEWS[view](cache)
        torch_ext.array_write(target, index, value.expand(target.shape[1:]))
        torch_ext.stack([target[1] + 1] * 2, out=target[2:4])

    for offsets in ((0, 7), (7, 3), (42, 0)):
        torch.compiler.reset()
        function = compiled(write, dynamic=dynamic)
        for offset in offsets:
            with mode():
                ours, eager = torch.arange(300.0), torch.arange(300.0)
                function(ours[offset : offset + 210].view(5, 6, 7), t(1), t(-5.0))
                write(eager[offset : offset + 210].view(5, 6, 7), t(1), t(-5.0))
            assert_same_bits(ours, eager)


def test_one_graph_writes_a_layer_of_any_cache_in_place():
    counter = CompileCounterWithBackend("inductor")
    write = compiled(
        lambda cache, *args: torch_ext.array_write(cache[1], *args), backend=counter, dynamic=True
    )
    for width in (50, 60):
        cache, value = make((3, 4, width), torch.bfloat16), make((width,), torch.bfloat16)
        expected = cache.clone()
        expected[1, 2] = value
        write(cache, t(2), value)
        assert_same_bits(cache, expected)
    assert counter.frame_count == 1
    _, (code,) = run_and_get_code(write, cache, t(2), value)
    assert "= empty_strided_cpu(" not in code


@each_mode
@pytest.mark.parametrize("base", ["input", slow("computed"), slow("slice")])
@pytest.mark.slow
def test_write_through_a_view_of_another_dtype(mode, base):
    def write(raw, index, value):
        raw = {"input": lambda: raw, "computed": lambda: raw + 1, "slice": lambda: raw[1:]}[base]()
        torch_ext.stack([value, value + 1], out=raw.view(torch.float)[:2])
        torch_ext.array_write(raw.view(torch.float), index, value * 3)
        torch_ext.array_write(raw.view(torch.float), index + 1, value * 5, out_of_range="drop")
        return raw

    with mode():
        ours, eager = (torch.zeros(5, 3, dtype=torch.int32) for _ in range(2))
        args = t(2), torch.full((3,), 1.5)
        assert_same_bits((compiled(write)(ours, *args), ours), (write(eager, *args), eager))


def test_dropping_write_into_an_array_that_overlaps_itself_is_refused():
    memory = torch.zeros(9)
    write = compiled(torch_ext.array_write, dynamic=True)
    with pytest.raises(RuntimeError, match="must not overlap itself"):
        write(memory.unfold(0, 5, 2), t(1), torch.ones(5), out_of_range="drop")
    assert not memory.any()


def test_inductor_keeps_calls_that_need_the_host_out_of_cuda_graphs():
    def calls(array, on_gpu, on_cpu):
        ext = torch.ops.ext
        ext.array_read(array, on_gpu), ext.ranges(on_gpu, on_gpu, output_size=3)
        ext.array_read(array, on_cpu), ext.ranges(on_gpu, on_cpu, output_size=3)
        ext.ranges(on_gpu, on_gpu)

    with FakeTensorMode(shape_env=ShapeEnv()):
        args = [torch.empty(1, dtype=torch.int64, device=x) for x in ("cuda:0", "cuda:0", "cpu")]
        nodes = [x for x in make_fx(calls)(*args).graph.nodes if str(x.target).startswith("ext.")]
    cuda_graphs._mark_host_reads_as_unsafe()
    unsafe = [bool(torch._inductor.utils.is_cudagraph_unsafe_fx_node(node)) for node in nodes]
    assert unsafe == [False, False, True, True, True]


@pytest.mark.slow
def test_write_into_the_real_part_of_a_complex_input():
    array = torch.zeros(2, 1, dtype=torch.cfloat)
    compiled(lambda z: torch_ext.array_write(z.real, t(1), t([3.0])))(array)
    assert array.tolist() == [[0], [3]]


@pytest.mark.slow
def test_stack_out_casts_and_overlaps():
    @compiled
    def run(square, whole_numbers, halves):
        fresh = torch_ext.stack([whole_numbers, halves], out=torch.empty(2, 1).double())
        torch_ext.stack([square[:, 1], square[:, 0]], 1, out=square)
        return fresh

    square = t([[1, 2], [3, 4]])
    assert run(square, t([2**24 + 1]), t([0.5])).tolist() == [[2**24 + 1], [0.5]]
    assert square.tolist() == [[2, 1], [4, 3]]


def test_resizing_out_breaks_the_graph_and_is_right():
    out = torch.empty(0)
    torch.compile(lambda x: torch_ext.stack([x, x + 1], out=out))(torch.zeros(1))
    assert out.tolist() == [[0], [1]]


@pytest.mark.slow
def test_stack_of_halves_under_autocast():
    halves = [make((9,), torch.half), make((9,), torch.half)]
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert_same_bits(compiled(torch_ext.stack)(halves), torch_ext.stack(halves))


def test_range_of_tensors_made_in_the_graph():
    class Module(torch.nn.Module):
        def forward(self):
            return torch.ops.ext.range(t(0), t(5), t(2))

    assert compiled(Module())().tolist() == [0, 2, 4]
    assert torch.export.export(Module(), ()).run_decompositions().module()().tolist() == [0, 2, 4]


@pytest.mark.slow
def test_range_inside_activation_checkpointing():
    def loss(weight, end):
        return (torch_ext.range(end)[:, None] * weight).sin().sum()

    weight = torch.zeros(2, requires_grad=True)
    compiled(lambda *args: checkpoint(loss, *args, use_reentrant=False))(weight, t(4)).backward()
    assert weight.grad.tolist() == [6, 6]


def test_one_graph_serves_every_range_length():
    counter = CompileCounterWithBackend("inductor")
    doubled = compiled(lambda *bounds: torch.ops.ext.range(*bounds) * 2, backend=counter)
    for bounds in [(0, 5, 2), (3, 3, 1), (3, 4, 1), (9, 0, -1)]:
        assert doubled(*map(t, bounds)).tolist() == [2 * value for value in range(*bounds)]
    assert counter.frame_count == 1


@each_dynamism
@pytest.mark.slow
def test_range_of_python_numbers(dynamic):
    def ranges(x, start, step):
        return (
            torch_ext.range(x.shape[0]),
            torch_ext.range(start, 2**62, 2**61),
            torch_ext.range(0, 1, step, dtype=torch.double),
            torch_ext.range(0, 0.3, 0.1),
        )

    function = compiled(ranges, dynamic=dynamic)
    for args in [(torch.ones(3), 2**53 + 1, 0.1), (torch.ones(5), 7, 0.3)]:
        assert_same_bits(function(*args), ranges(*args))


@pytest.mark.slow
def test_one_graph_serves_all_ranges():
    def positions(lengths, size):
        values, offsets = torch_ext.ranges(0, lengths)
        padded, _ = torch_ext.ranges(offsets[:-1], offsets[1:], output_size=size, fill=-1)
        return values * 2, padded, torch_ext.ranges(t([0, 1]), t([2, 4]))

    counter = CompileCounterWithBackend("inductor")
    function = compiled(positions, backend=counter, dynamic=True)
    for lengths, size in [([2, 3], 7), ([0, 0, 0], 5), ([0, 1, 0, 0], 9)]:
        assert_same_bits(function(t(lengths), size), positions(t(lengths), size))
    assert counter.frame_count == 1


@pytest.mark.slow
def test_one_graph_serves_every_size_and_shard():
    def step(ids, shard_id):
        start, end = torch_ext.shard_bounds(100, 8, shard_id, "balanced")
        ids = ids + torch_ext.shard_range(ids, start, end)[1] * (ids < 99)
        local = torch_ext.shard_index(ids, 100, 8, shard_id, split="balanced")
        return torch_ext.unbind_copy(torch_ext.stack([local + start, ids], -1), -1)

    counter = CompileCounterWithBackend("inductor")
    function = compiled(step, backend=counter, dynamic=True)
    for shard_id in range(2, 8):
        ids = torch.randint(100, (50 + shard_id,))
        assert_same_bits(function(ids, shard_id), step(ids, shard_id))
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", ["array_write", "array_write_rows", "stack_out"])
def test_destination_is_never_cloned(name):
    @compiled
    def step(array, index, value):
        if name == "stack_out":
            torch_ext.stack([value + row for row in range(7)], out=array)
        elif name == "array_write_rows":
            torch_ext.array_write_rows(array.T, (index + 1).expand(33), value)
        else:
            torch_ext.array_write(array, index + 1, torch_ext.array_read(array, index) + value)
        return torch_ext.array_read(array, index + 1)

    result, (code,) = run_and_get_code(step, torch.zeros(7, 33), t(0), torch.ones(33))
    assert result.tolist() == [2 if name == "stack_out" else 1] * 33
    allocations = [line for line in code.splitlines() if "= empty_strided_cpu(" in line]
    assert allocations
    assert not [line for line in allocations if "(7, 33)" in line or "(231, )" in line]


def test_bad_values_computed_in_the_graph_stay_index_errors():
    array = torch.ones(3, 2)

    @compiled
    def write(array, scores, out_of_range):
        torch_ext.array_write(array, scores.argmax() - 1, scores, out_of_range=out_of_range)

    with pytest.raises(IndexError, match="index is -1"):
        write(array, t([9.0, 0.0]), "error")
    write(array, t([9.0, 0.0]), "drop")
    assert (array == 1).all()
    with pytest.raises(IndexError, match="index is 3"):
        compiled(lambda index: torch_ext.array_read(array, index + 1))(t(2))
    with pytest.raises(IndexError, match=r"index\[2\] is -1"):
        compiled(lambda index: torch_ext.array_write_rows(array, index - 1, array[:, 0] * 2))(
            t([1, 2, 0])
        )
    assert (array == 1).all()
    with pytest.raises(IndexError, match=r"input\[1\] is 7"):
        compiled(lambda ids: torch_ext.shard_index(ids + 1, 7, 3, 2))(t([0, 6]))


def test_export_with_a_dynamic_batch():
    class Module(torch.nn.Module):
        def forward(self, ids):
            local = torch_ext.shard_index(ids, 10, 2, 1)
            return torch_ext.stack(torch_ext.unbind(local, 1)[::-1], 1), torch_ext.range(
                ids.shape[0]
            )

    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(Module(), (torch.randint(10, (4, 2)),), dynamic_shapes=shapes)
    ids = torch.randint(10, (9, 2))
    assert_same_bits(program.module()(ids), Module()(ids))
