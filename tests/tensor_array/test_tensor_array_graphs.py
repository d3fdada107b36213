"""Roll-back in compiled code, and a TensorArray that enters and leaves a graph."""

import io

import pytest
import torch
from torch import tensor as t
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code

import torch_ext
from tests.support.helpers import assert_same_bits, run_python, slow
from tests.support.tracing import (
    TRACERS,
    allocates_the_buffer,
    compiled,
    exported,
)
from torch_ext import TensorArray

pytestmark = [
    pytest.mark.usefixtures("no_cached_graphs"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

each_export = pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])

RUNNERS = {
    "eager": lambda function, *args: function,
    "aot_eager": lambda function, *args: compiled(function),
    "inductor": lambda function, *args: compiled(function, "inductor"),
    "export": lambda function, *args: exported(function, *args).module(),
    "strict export": lambda function, *args: exported(function, *args, strict=True).module(),
}
each_runner = pytest.mark.parametrize(
    "runner", ["eager", "aot_eager", "export", slow("inductor"), slow("strict export")]
)


def counting(count, capacity=7):
    return TensorArray.from_tensor(torch.arange(1.0, count + 1), capacity)


def state(array):
    return array.buffer, array.length


def speculate(array, draft, accepted):
    start = array.length
    array.extend(draft)
    array.truncate(start + accepted)
    return array[-1]


@pytest.mark.slow
@pytest.mark.portable
def test_roll_back_is_one_graph_for_any_count_and_never_clones():
    counter = CompileCounterWithBackend("inductor")
    function = torch.compile(speculate, fullgraph=True, backend=counter)
    ours, eager = TensorArray((33,), 7), TensorArray((33,), 7)
    for count, accepted in ((3, 1), (2, 0), (4, 4), (2, 1)):
        draft = torch.randn(count, 33)
        torch._dynamo.mark_dynamic(draft, 0)
        result = function(ours, draft, t(accepted))
        assert_same_bits(result, speculate(eager, draft, t(accepted)))
        assert_same_bits(state(ours), state(eager))
    with pytest.raises(IndexError, match="exceed the capacity"):
        function(ours, draft, t(0))
    assert_same_bits(state(ours), state(eager))
    assert counter.frame_count == 1
    _, (code,) = run_and_get_code(function, TensorArray((33,), 7), draft, t(1))
    assert not allocates_the_buffer(code) and ".item()" not in code


def test_shortening_and_indexing_read_no_value_on_the_host():
    """A meta tensor has none to read."""
    array = TensorArray((2,), 4, device="meta")
    array.extend([array.pop(), array[-1], array[array.length]])
    array[0] = array[t(1)]
    array.truncate(array.length - 1)
    array.truncate(2)
    array.clear()
    assert array.length.is_meta


def test_int_count_needs_one_graph():
    counter = CompileCounterWithBackend("aot_eager")
    truncate = torch.compile(TensorArray.truncate, fullgraph=True, dynamic=True, backend=counter)
    array = counting(7)
    for n in (9, 5, 4, 2):
        truncate(array, n)
        assert array.buffer.count_nonzero() == len(array) == min(n, 7)
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    "call",
    [
        TensorArray.pop,
        lambda array: array[0],
        lambda array: array[-1],
        lambda array: array.__setitem__(array.length, t(1.0)),
        lambda array: array.truncate(array.length - 1),
    ],
)
def test_compiled_call_past_the_length_is_refused(call):
    array = counting(0)
    with pytest.raises(IndexError):
        compiled(lambda array: call(array))(array)
    assert_same_bits(state(array), state(counting(0)))


@pytest.mark.parametrize("capacity", [None, 7])
@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
def test_error_after_a_roll_back_leaves_length_and_contents_in_step(backend, capacity):
    def fail(array):
        array.truncate(1)
        array.extend(torch.full((2,), 9.0))
        return array.read(array.length + 9)

    array = counting(5, capacity)
    with pytest.raises(IndexError):
        compiled(fail, backend)(array)
    assert array.stack().tolist() in ([1, 2, 3, 4, 5], [1], [1, 9, 9])
    assert not array.buffer[len(array) :].any()


@pytest.mark.parametrize("tracer", [x for x in TRACERS if x != "symbolic_trace"])
@pytest.mark.parametrize("kind", ["fixed", "growing", "any size"])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.slow
@pytest.mark.portable
def test_list_members_under_every_tracer(tracer, kind):
    def function(row):
        shape = (None,) if kind == "any size" else row.shape
        array = TensorArray(shape, 5 if kind == "fixed" else None)
        array.extend([row, row * 2, row * 3, row * 4])
        array[-2] = array.pop() + array[0]
        array.truncate(2)
        return array.stack(1), *array.to(torch.double).concat()

    traced = TRACERS[tracer](function, torch.zeros(3))
    row = torch.arange(5.0)
    assert_same_bits(tuple(traced(row)), function(row))


def test_compiled_code_iterates_and_slices_an_array_without_a_capacity():
    def function(array):
        array.append(torch.cat([x for x in array] + array[::-1]) * len(array))

    array = TensorArray.from_list([t([1]), t([2, 3])])
    compiled(function)(array)
    assert array[-1].tolist() == [2, 4, 6, 4, 6, 2]


@pytest.mark.slow
def test_inductor_keeps_the_copies_of_a_list_of_elements():
    def function(array, given):
        made = given + 1
        array.extend([given, made])
        return made, array[0]

    array, given = TensorArray(None), torch.ones(2)
    for tensor in (*compiled(function, "inductor")(array, given), given):
        tensor.zero_()
    assert array.stack().tolist() == [[1, 1], [2, 2]]


@each_export
@pytest.mark.parametrize("shape", [(), None], ids=str)
@pytest.mark.parametrize(
    "call", [lambda a, x: a.extend([x]), lambda a, x: a.pop(), lambda a, x: a.clear()]
)
def test_export_refuses_to_change_an_attribute_without_a_capacity(strict, shape, call):
    module = torch.nn.Module()
    module.history = TensorArray(shape)
    module.history.append(t(1.0))
    module.forward = lambda x: (call(module.history, x), x + 1)[1]
    with pytest.raises(Exception, match="give it a capacity"):
        torch.export.export(module, (t(2.0),), strict=strict)
    assert module.history.stack().tolist() == [1]


@each_export
def test_saved_program_takes_and_returns_an_array(strict):
    def step(array, draft, accepted):
        made = TensorArray.from_tensor(speculate(array, draft, accepted)[None], 2)
        return array, made

    example = counting(1)
    program = exported(step, example, torch.ones(3), t(1), strict=strict)
    assert example.stack().tolist() == [1]
    file = io.BytesIO()
    torch.export.save(program, file)
    stock = program.run_decompositions(torch_ext.decompositions())
    assert "torch.ops.ext" not in stock.graph_module.code
    for each in (torch.export.load(file), stock):
        array = counting(2)
        returned, made = each.module()(array, t([7.0, 8.0, 9.0]), t(2))
        assert returned.buffer.tolist() == array.buffer.tolist() == [1, 2, 7, 8, 0, 0, 0]
        assert (len(returned), len(array), made.stack().tolist()) == (4, 4, [8])


def test_export_neither_takes_nor_returns_an_array_without_a_capacity():
    with pytest.raises(Exception, match="ArrayWithoutCapacity"):
        exported(lambda array: array.stack() + 1, counting(2, None))
    with pytest.raises(Exception, match="ArrayWithoutCapacity"):
        exported(TensorArray.from_tensor, torch.ones(2))


@each_runner
def test_cond_takes_and_returns_an_array(runner):
    def appended(array, value):
        array.append(value)
        return array

    def function(array, value):
        return torch.cond(value > 0, appended, lambda array, value: array, (array, value))

    run, array = RUNNERS[runner](function, counting(1), t(1.0)), counting(2)
    assert [run(array, t(x)).stack().tolist() for x in (5.0, -5.0)] == [[1, 2, 5], [1, 2]]
    assert_same_bits(state(array), state(counting(2)))


@each_runner
def test_while_loop_carries_an_array(runner):
    def function(array, end):
        def body(array, total):
            array.append(array[-1] * 2)
            return array, total + array[-1]

        return torch.while_loop(lambda array, _: array.length < end, body, (array, t(0.0)))

    run, array = RUNNERS[runner](function, counting(1), t(3)), counting(2)
    for end, expected in ((5, [1, 2, 4, 8, 16]), (0, [1, 2])):
        result, total = run(array, t(end))
        assert result.stack().tolist() == expected and total == sum(expected[2:])
        assert_same_bits(state(array), state(counting(2)))


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_loop_that_carries_an_array_without_a_capacity_is_told_to_give_one(compiles):
    def function(array):
        return torch.while_loop(lambda array: array.length < 3, lambda array: (array,), (array,))

    with pytest.raises(Exception, match="give it a capacity"):
        (compiled(function) if compiles else function)(counting(1, None))


def test_branches_nest_in_a_loop_and_pass_arrays_in_a_dict():
    def appended(state):
        state["array"].append(t(9.0))
        return state

    def body(step, state):
        return step + 1, torch.cond(step % 2 == 0, appended, lambda state: state, (state,))

    _, result = torch.while_loop(lambda step, _: step < 3, body, (t(0), {"array": counting(1)}))
    assert result["array"].stack().tolist() == [1, 9, 9]


def test_export_leaves_a_module_the_very_array_that_it_had():
    module = torch.nn.Module()
    array = module.history = counting(1)
    module.forward = lambda x: x + module.history[0]
    torch.export.export(module, (t(1.0),))
    assert module.history is array


def test_vmap_indexes_an_array():
    array = counting(3)
    assert torch.vmap(array.__getitem__)(t([2, 0])).tolist() == [3, 1]


MADE_BEFORE_DYNAMO = """
array = from_tensor(torch.ones(1), 2)
assert "torch._dynamo" not in sys.modules
choose = lambda x: torch.cond(x.length > 0, lambda x: x, lambda x: x, (x,))
print(torch.compile(choose, fullgraph=True, backend="eager")(array).buffer)
"""
MADE_IN_A_BRANCH = """
make = lambda x: from_tensor(x, 2)
print(torch.cond(torch.tensor(True), make, make, (torch.ones(1),)).buffer)
"""


@pytest.mark.slow
@pytest.mark.parametrize("program", [MADE_BEFORE_DYNAMO, MADE_IN_A_BRANCH], ids=["early", "late"])
def test_cond_serves_the_first_array_of_a_process(program):
    start = "import sys, torch, torch_ext; from_tensor = torch_ext.TensorArray.from_tensor"
    assert run_python("-c", start + program).stdout.strip() == "tensor([1., 0.])"
