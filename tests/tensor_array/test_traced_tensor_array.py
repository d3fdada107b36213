"""A TensorArray keeps its length and contents in step, under every tracer and after any error."""

import pytest
import torch
from torch import tensor as t
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx

import torch_ext
from tests.support.tracing import TRACERS, allocates_the_buffer, exported
from torch_ext import TensorArray

pytestmark = [
    pytest.mark.usefixtures("no_cached_graphs"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor"),
]

each_export = pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])


class Recorder(torch.nn.Module):
    def __init__(self, capacity):
        super().__init__()
        self.history = TensorArray((2,), capacity)

    def forward(self, row):
        self.history.append(row)
        return self.history.buffer + 0, self.history.length


def assert_in_step(array):
    """For an array to which only ones were written."""
    assert array.buffer.any(1).tolist() == [x < array.length for x in range(len(array.buffer))]


@each_export
def test_exporting_leaves_an_attribute_unwritten(strict):
    module = Recorder(3)
    program = torch.export.export(module, (t([9.0, 9.0]),), strict=strict).module()
    assert module.history.length == 0 and not module.history.buffer.any()
    program(t([1.0, 2.0]))
    buffer, length = program(t([3.0, 4.0]))
    assert buffer.tolist() == [[1, 2], [3, 4], [0, 0]] and length == 2


@each_export
def test_export_refuses_to_grow_an_attribute(strict):
    module = Recorder(None)
    with pytest.raises(Exception, match="give it a capacity"):
        torch.export.export(module, (torch.ones(2),), strict=strict)
    assert module(t([1.0, 2.0]))[0].tolist() == [[1, 2]]


def test_fake_tracing_leaves_a_real_array_as_it_was():
    fixed, growing = Recorder(3), Recorder(None)
    make_fx(fixed, tracing_mode="fake", _allow_non_fake_inputs=True)(torch.ones(2))
    with pytest.raises(RuntimeError, match="give it a capacity"):
        make_fx(growing, tracing_mode="fake", _allow_non_fake_inputs=True)(torch.ones(2))
    assert [module(torch.ones(2))[1] for module in (fixed, growing)] == [1, 1]


@pytest.mark.parametrize("tracer", [x for x in TRACERS if x != "symbolic_trace"])
@pytest.mark.parametrize("capacity", [None, 4], ids=["growing", "fixed"])
@pytest.mark.slow
@pytest.mark.portable
def test_array_made_inside_a_traced_function(tracer, capacity):
    def function(row):
        array = TensorArray(row.shape, capacity)
        array.append(row)
        array.append(array.read(0) + 1)
        return array.stack()

    traced = TRACERS[tracer](function, torch.zeros(3))
    assert traced(torch.ones(5)).tolist() == [[1] * 5, [2] * 5]


@pytest.mark.parametrize(
    "tracer", [x for x in ("export", "strict export", "jit.trace") if x in TRACERS]
)
@pytest.mark.slow
@pytest.mark.portable
def test_traced_length_follows_the_index(tracer):
    def function(index):
        array = TensorArray((), 4)
        array.write(index, t(1.0))
        return array.stack()

    if tracer == "jit.trace":
        traced = torch.jit.trace(function, t(0))
    else:
        program = exported(function, t(0), strict=tracer == "strict export")
        traced = (
            program.run_decompositions().run_decompositions(torch_ext.decompositions()).module()
        )
    assert traced(t(2)).tolist() == [0, 0, 1]


def two_appends(array, row):
    array.append(row)
    array.append(row)


def append_and_fail_elsewhere(array, row):
    array.append(row)
    return torch_ext.shard_index(array.length, 1, 1, 0)


def keep_the_old_contents(array, row):
    before = array.buffer.clone(), array.length
    array.append(row)
    return before[0] + array.read(before[1] + 1)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize(
    "function", [two_appends, append_and_fail_elsewhere, keep_the_old_contents]
)
def test_error_in_a_graph_leaves_length_and_contents_in_step(function, backend):
    array = TensorArray((2,), 1)
    with pytest.raises(IndexError):
        torch.compile(function, fullgraph=True, backend=backend)(array, torch.ones(2))
    assert_in_step(array)


@pytest.mark.slow
@pytest.mark.portable
def test_slot_written_by_a_graph_that_failed_reads_as_zero():
    @torch.compile(fullgraph=True)
    def fail(array):
        array.append(t(9.0))
        return array.read(array.length)

    array = TensorArray(())
    for _ in range(5):
        array.append(t(1.0))
    with pytest.raises(IndexError):
        fail(array)
    array.write(6, t(2.0))
    assert array.stack().tolist() == [1, 1, 1, 1, 1, 0, 2]


def test_reading_before_and_after_an_append_clones_nothing():
    def step(array, row):
        position, first = array.length, array.read(0)
        array.append(row)
        return array.read(position) + first, position, array.length, array.buffer[1:]

    array = TensorArray((33,), 7)
    results, (code,) = run_and_get_code(torch.compile(step, fullgraph=True), array, torch.ones(33))
    array.append(torch.ones(33))
    assert results[0].tolist() == [1] * 33 and results[1:3] == (0, 1)
    assert results[3][0].all()
    assert "_functional.default(" not in code and not allocates_the_buffer(code)


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("method", ["append", "write"])
def test_growing_array_in_a_loop_is_told_to_get_a_capacity(compiles, method):
    def function(array):
        def body(index):
            array.append(torch.ones(2)) if method == "append" else array.write(index, torch.ones(2))
            return (index + 1,)

        return torch.while_loop(lambda index: index < 3, body, (t(0),))

    array = TensorArray((2,))
    with torch.no_grad(), pytest.raises(Exception, match="give it a capacity"):
        (torch.compile(function, fullgraph=True) if compiles else function)(array)
    assert array.length == 0


def test_tensor_index_into_a_growing_array_breaks_the_graph_and_is_right():
    array = TensorArray(())
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        torch.compile(lambda index: array.write(index + 1, t(5.0)), backend="aot_eager")(t(1))
    assert array.stack().tolist() == [0, 0, 5]
