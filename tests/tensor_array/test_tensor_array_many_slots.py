# ruff: noqa: E501
"""`TensorArray.gather` and `scatter`, which must do what many reads and writes do."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from hypothesis import given
from hypothesis import strategies as st
from torch import ones
from torch import tensor as t
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import gradcheck, gradgradcheck

import torch_ext
from tests.support.helpers import DENSE_DTYPES, assert_same_bits, make, name_of, refusal, slow
from tests.support.tracing import TRACERS, assert_only_stock_operators, compiled, exported
from tests.tensor_array.test_tensor_array_as_list import holding
from torch_ext import TensorArray

pytestmark = pytest.mark.usefixtures("no_cached_graphs")

KINDS = ("fixed", "growing", "recording")
each_kind = pytest.mark.parametrize("kind", KINDS)


def two_slots(kind):
    array = holding(kind, 1, 2)
    if kind == "recording":
        array.write(0, ones(2, requires_grad=True))
    return array


def state(array):
    return (
        array.buffer[: len(array)].detach().clone(),
        array.length,
        array.buffer[len(array) :].any(),
    )


INDEX_FORMS = [
    list,
    lambda slots: tuple(map(np.int32, slots)),
    lambda slots: t(slots, dtype=torch.int64),
    lambda slots: t(slots, dtype=torch.int32)[:, None],
]


@given(
    st.sampled_from(KINDS),
    st.lists(
        st.tuples(st.booleans(), st.lists(st.integers(-1, 7), max_size=4), st.integers(0, 3)),
        max_size=5,
    ),
)
def test_agrees_with_reads_and_writes(kind, steps):
    array, model = two_slots(kind), two_slots(kind)
    for writes, slots, form in steps:
        index, values = INDEX_FORMS[form](slots), torch.rand(len(slots), 2)
        shape, changed = (*np.shape(index), 2), copy.deepcopy(model)
        try:
            for slot, value in zip(slots, values, strict=True):
                changed.write(slot, value) if writes else value.copy_(model.read(slot).detach())
            outcome, model = contextlib.nullcontext(), changed
        except IndexError:
            outcome = pytest.raises(IndexError, match=r"^TensorArray.(gather|scatter): index\[")
        with outcome:
            if writes:
                array.scatter(index, values.view(shape))
            else:
                assert_same_bits(array.gather(index).detach(), values.view(shape))
        assert_same_bits(state(array), state(model))


@each_kind
def test_takes_a_range_or_one_index(kind):
    array = two_slots(kind)
    array.scatter(t(3), t([4.0, 4.0]))
    assert array.gather(range(3, -1, -1))[:, 0].tolist() == [4, 0, 2, 1]
    assert array.gather(t(1)).tolist() == [2, 2]


@each_kind
def test_copies_on_the_way_in_and_out(kind):
    array, values = two_slots(kind), torch.full((1, 2), 5.0)
    array.scatter([1], values)
    values.zero_()
    array.gather([1]).zero_()
    array.scatter([1, 0, 2, 3], array.buffer[:2].repeat(2, 1))
    array.scatter(t([1, 0]), array.buffer[:2])
    assert array.stack()[:, 0].tolist() == [1, 5, 1, 5]


@pytest.mark.parametrize("capacity", [None, 4])
@pytest.mark.parametrize("dtype", DENSE_DTYPES, ids=name_of)
def test_keeps_the_bits(capacity, dtype):
    array, values = TensorArray((3,), capacity, dtype=dtype), make((2, 3), dtype)
    array.scatter([3, 1], values)
    assert_same_bits(array.gather([3, 1]), values)


def test_gradients_pass_overwritten_and_repeated_slots():
    def function(first, values):
        array = TensorArray((2,), dtype=torch.double)
        array.append(first)
        array.scatter(t([[3, 1], [3, 4]]), values)
        array.scatter([0], array.gather([1]) * array.gather([0]))
        return array.gather(t([[3, 0], [3, 2]])), array.stack()

    inputs = [torch.randn(x, dtype=torch.double, requires_grad=True) for x in ((2,), (2, 2, 2))]
    assert gradcheck(function, inputs, check_forward_ad=True) and gradgradcheck(function, inputs)


@pytest.mark.parametrize("capacity", [None, 4])
def test_array_from_inference_mode_is_not_written_outside_it(capacity):
    with torch.inference_mode():
        array = TensorArray.from_tensor(ones(2, 2), capacity)
    with pytest.raises(RuntimeError, match=r"^TensorArray.scatter: .*inference mode"):
        array.scatter([0, 3], torch.zeros(2, 2))
    assert array.stack().tolist() == [[1, 1], [1, 1]]


def test_with_a_capacity_no_value_is_read_on_the_host():
    """A meta tensor has none to read."""
    array, index = TensorArray((2,), 4, device="meta"), t([1, 0], device="meta")
    array.scatter(index, array.gather(index))
    array.scatter([3], array.gather([2]))
    assert array.length.is_meta


# Traced code


def move(array, sources, targets):
    array.scatter(targets, array.gather(sources) + 1)
    return array.gather([0, 1]), array.length


@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
def test_one_graph_serves_any_indices_and_an_error_changes_nothing(backend):
    counter = CompileCounterWithBackend(backend)
    graph = torch.compile(move, fullgraph=True, dynamic=True, backend=counter)
    ours, eager = two_slots("fixed"), two_slots("fixed")
    for sources, targets in (([0, 1, 1], [3, 0, 3]), ([3, 5, 0, 0], [1, 2, 4, 0])):
        args = t(sources), t(targets)
        assert_same_bits(graph(ours, *args), move(eager, *args))
    with pytest.raises(IndexError, match=r"index\[2\] is 6, outside \[0, 6\)"):
        graph(ours, t([0, 1, 1]), t([5, 0, 6]))
    assert_same_bits(state(ours), state(eager))
    assert counter.frame_count == 1


@pytest.mark.parametrize("kind", ["growing", "recording"])
def test_compiled_code_may_grow_an_array(kind):
    ours, eager = two_slots(kind), two_slots(kind)
    listed = compiled(lambda array: move(array, [0, 1], [4, 1]))
    assert_same_bits(listed(ours), move(eager, [0, 1], [4, 1]))
    args = t([4, 0]), t([0, 9])
    assert_same_bits(torch.compile(move, backend="aot_eager")(ours, *args), move(eager, *args))
    assert_same_bits(state(ours), state(eager))


def test_exported_program_writes_an_array_with_a_capacity():
    program = exported(move, two_slots("fixed"), t([0, 0]), t([1, 1]))
    stock = program.run_decompositions(torch_ext.decompositions())
    assert_only_stock_operators(stock)
    for each in (program, stock):
        ours, eager, args = two_slots("fixed"), two_slots("fixed"), (t([1, 0]), t([4, 1]))
        assert_same_bits(each.module()(ours, *args), move(eager, *args))
        assert_same_bits(state(ours), state(eager))


def test_export_cannot_grow_an_array_to_an_index_that_depends_on_data():
    def function(index, values):
        array = TensorArray((2,))
        array.scatter(index, values)
        return array.stack()

    with pytest.raises(RuntimeError, match=r"TensorArray.scatter: .* give it a capacity"):
        exported(function, t([1, 0]), ones(2, 2))


def moved_in_a_new_array(rows, sources, targets):
    return move(TensorArray.from_tensor(rows, 6), sources, targets)


@pytest.mark.parametrize("tracer", [x for x in ("make_fx", "jit.trace") if x in TRACERS])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_traced_function_follows_the_indices(tracer):
    traced = TRACERS[tracer](moved_in_a_new_array, torch.randn(2, 2), t([0, 0]), t([1, 1]))
    args = torch.randn(2, 2), t([1, 0]), t([4, 1])
    assert_same_bits(traced(*args), moved_in_a_new_array(*args))


def test_vmap_batches_the_index_of_a_gather():
    array = two_slots("fixed")
    sources = t([[0, 1], [1, 1], [4, 0]])
    assert_same_bits(torch.vmap(array.gather)(sources), array.gather(sources))


@pytest.mark.slow
def test_onnx_model_follows_the_indices():
    from tests.support.onnx_models import model_of

    model = model_of(moved_in_a_new_array, torch.randn(2, 2), t([0, 0]), t([1, 1]))
    for targets in ([4, 1], [0, 0]):
        args = torch.randn(2, 2), t([1, 0]), t(targets)
        assert_same_bits(model(*args), moved_in_a_new_array(*args))


# Errors


def test_errors_keep_their_text_and_change_nothing():
    lines = []
    for kind in KINDS:
        array = two_slots(kind)
        calls = [
            (array.gather, t([[0, 1], [6, 0]])),
            (array.gather, [0, -1]),
            (array.scatter, t([0, 3, -1]), ones(3, 2)),
            (array.scatter, [0, 3], ones(2, 2).double()),
        ]
        if kind == "fixed":
            calls += [
                (array.scatter, [0, 6], ones(2, 2)),
                (array.scatter, [0], ones(1, 2, requires_grad=True)),
                (array.scatter, [0], ones(2)),
                (array.scatter, [0], [ones(2)]),
                (array.gather, 0),
                (array.gather, [0, 1.0]),
                (array.gather, t([True, False])),
                (TensorArray.from_list([ones(2)]).gather, [0]),
                (TensorArray((None,)).scatter, [0], ones(1, 2)),
            ]
        lines += [refusal(method, args, {}) for method, *args in calls]
        assert_same_bits(state(array), state(two_slots(kind)))
    assert_expected_inline(
        "\n".join(lines),
        """\
IndexError: TensorArray.gather: index[1, 0] is 6, outside [0, 6)
IndexError: TensorArray.gather: index[1] is -1, outside [0, 6)
IndexError: TensorArray.scatter: index[2] is -1, outside [0, 6)
RuntimeError: TensorArray.scatter: values is float64; it must be float32, like the array
IndexError: TensorArray.scatter: index[1] is 6, outside [0, 6)
RuntimeError: TensorArray.scatter: values requires grad or has a tangent, but an array with a capacity is not differentiable; make the array without a capacity to get gradients, or else detach values or use torch.no_grad()
RuntimeError: TensorArray.scatter: values has shape [2]; it must have the shape of index followed by the elements', [1, 2]
RuntimeError: TensorArray.scatter: values is of type list; it must be a tensor
RuntimeError: TensorArray.gather: index is 0; it must be an int32 or int64 tensor, or a list, tuple or range of ints
RuntimeError: TensorArray.gather: index[1] is 1.0; it must be an int
RuntimeError: TensorArray.gather: index is bool with shape [2]; it must be an int32 or int64 tensor, or a list, tuple or range of ints
RuntimeError: TensorArray.gather: element_shape is None; it must give every size, so that the elements have one shape
RuntimeError: TensorArray.scatter: element_shape is (None,); it must give every size, so that the elements have one shape
IndexError: TensorArray.gather: index[1, 0] is 6, outside [0, 2)
IndexError: TensorArray.gather: index[1] is -1, outside [0, 2)
IndexError: TensorArray.scatter: index[2] is -1; it must not be negative
RuntimeError: TensorArray.scatter: values is float64; it must be float32, like the array
IndexError: TensorArray.gather: index[1, 0] is 6, outside [0, 2)
IndexError: TensorArray.gather: index[1] is -1, outside [0, 2)
IndexError: TensorArray.scatter: index[2] is -1; it must not be negative
RuntimeError: TensorArray.scatter: values is float64; it must be float32, like the array""",
    )
