import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code
from torch.utils._python_dispatch import TorchDispatchMode

import torch_ext
from tests.support.helpers import (
    DENSE_DTYPES,
    LOOPS_CAN_WRITE,
    assert_same_bits,
    make,
    name_of,
    slow,
)
from tests.support.tracing import allocates_the_buffer, each_dynamism
from torch_ext import TensorArray

pytestmark = pytest.mark.usefixtures("no_cached_graphs")

each_kind = pytest.mark.parametrize("capacity", [None, 4], ids=["growing", "fixed"])


def state(array):
    return array.buffer.clone(), array.length


@given(
    st.none() | st.integers(0, 6),
    st.lists(
        st.tuples(
            st.sampled_from(["write", "append", "read"]),
            st.integers(-2, 9),
            st.sampled_from([int, np.int32, t, lambda i: t([[i]], dtype=torch.int32)]),
        )
    ),
)
def test_behaves_as_a_list(capacity, steps):
    array, model = TensorArray((2,), capacity, dtype=torch.int64), []
    for number, (action, slot, as_index) in enumerate(steps, start=1):
        slot = len(model) if action == "append" else slot
        limit = capacity if capacity is not None else len(model) if action == "read" else 99
        with contextlib.nullcontext() if 0 <= slot < limit else pytest.raises(IndexError):
            if action == "read":
                assert array.read(as_index(slot)).tolist() == [(model + [0] * 9)[slot]] * 2
                continue
            value = t([number] * 2)
            array.append(value) if action == "append" else array.write(as_index(slot), value)
            model += [0] * (slot + 1 - len(model))
            model[slot] = number
        assert array.length.tolist() == len(model)
        assert array.stack()[:, 0].tolist() == model


@each_kind
@pytest.mark.parametrize("dtype", DENSE_DTYPES, ids=name_of)
def test_keeps_the_bits_of_every_dtype(capacity, dtype):
    elements = make((4, 3), dtype, "permuted")
    array = TensorArray.from_tensor(elements[:1], capacity)
    for element in elements[1:]:
        array.append(element)
    assert_same_bits(array.stack(), elements)


@each_kind
@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (3, torch.ones(3), "value has shape"),
        (3, torch.ones(2).double(), "value is float64"),
        (3, torch.ones(3, requires_grad=True), "value (has shape|requires grad)"),
        (3, torch.ones(2, device="meta"), "value is on meta"),
        (3, torch.ones(2).to_sparse(), "value is not strided"),
        (3, [1.0, 1.0], "must be a tensor"),
        (-1, torch.ones(2), "index is -1"),
        (2**63, torch.ones(2), "index is 9223372036854775808"),
        (2**61, torch.ones(2), "index is 2305843009213693952"),
        (True, torch.ones(2), "index is True"),
        (1.0, torch.ones(2), "index is 1.0"),
        (t(1.0), torch.ones(2), "index is float32"),
        (t([2, 3]), torch.ones(2), r"2 element\(s\)"),
    ],
)
def test_failed_write_changes_nothing(capacity, index, value, message):
    array = TensorArray.from_tensor(torch.randn(2, 2), capacity)
    before, buffer = state(array), array.buffer
    with pytest.raises((RuntimeError, IndexError), match=f"^TensorArray.write: .*{message}"):
        array.write(index, value)
    assert_same_bits(state(array), before)
    assert array.buffer is buffer


@pytest.mark.parametrize(
    ("make_array", "message"),
    [
        (lambda: TensorArray(3), "element_shape is 3"),
        (lambda: TensorArray((2, -1)), r"element_shape is \(2, -1\)"),
        (lambda: TensorArray((2,), -1), "capacity is -1"),
        (lambda: TensorArray((2,), dtype="int32"), "dtype is 'int32'; .* such as torch.int32"),
        (lambda: TensorArray((2,), device="gpu"), "device is 'gpu'; it must be a torch.device"),
        (lambda: TensorArray((2,), 2.5), "capacity is 2.5"),
        (lambda: TensorArray.from_tensor(t(1)), "at least one dim"),
        (lambda: TensorArray.from_tensor([1]), "must be a tensor"),
        (lambda: TensorArray.from_tensor(torch.ones(3), 2), "capacity is 2; it must be at least 3"),
        (lambda: TensorArray.from_tensor(torch.ones(3, requires_grad=True), 3), "requires grad"),
        (lambda: TensorArray(None, 3), "capacity is 3; it must be None"),
        (lambda: TensorArray((None, 2), 3), "capacity is 3; it must be None"),
        (lambda: TensorArray((None, -1)), r"element_shape is \(None, -1\)"),
        (lambda: TensorArray.from_list(3), "values is 3"),
        (lambda: TensorArray.from_list(torch.ones(2)), "use from_tensor"),
        (lambda: TensorArray.from_list([], 2), "values is empty"),
        (lambda: TensorArray.from_list([t(1), None]), r"values\[1\] is None"),
        (lambda: TensorArray.from_list([t(1), t(1.0)]), r"values\[1\] is float32"),
        (lambda: TensorArray.from_list([t(1), t([1])], 2), r"values\[1\] has shape \[1\]"),
        (lambda: TensorArray.from_list([t(1)] * 3, 2), "capacity is 2; it must be at least 3"),
    ],
)
def test_refuses_to_be_made(make_array, message):
    with pytest.raises(RuntimeError, match=f"TensorArray.*{message}"):
        make_array()


@each_kind
def test_only_buffer_shares_memory(capacity):
    source = torch.ones(2, 3)
    array = TensorArray.from_tensor(source, capacity)
    length, element, stacked, view = array.length, array.read(0), array.stack(), array.buffer
    array.write(0, torch.zeros(3))
    array.append(array.buffer[1])
    assert source.all() and element.all() and stacked.all() and length == 2
    assert view[:2].sum(1).tolist() == [0, 3] and array.stack().sum(1).tolist() == [0, 3, 3]


@each_kind
@pytest.mark.parametrize("backend", [None, "aot_eager", slow("inductor")])
def test_stack_outlasts_clear(capacity, backend):
    def finish_episode(array):
        episode = array.stack()
        array.clear()
        return episode

    array = TensorArray.from_tensor(t([1, 2]), capacity)
    if backend:
        finish_episode = torch.compile(finish_episode, fullgraph=True, backend=backend)
    episode = finish_episode(array)
    array.append(t(9))
    assert episode.tolist() == [1, 2] and array.stack().tolist() == [9]


@each_kind
def test_index_may_be_the_slot_it_names(capacity):
    array = TensorArray.from_tensor(t([0]), capacity)
    array.write(array.buffer[0], t(3))
    assert array.stack().tolist() == [3]


def test_appending_copies_each_element_less_than_twice():
    array, copied = TensorArray(()), 0
    for length in range(1000):
        buffer = array.buffer
        array.append(t(1.0))
        copied += length * (array.buffer is not buffer)
    assert copied < 2000 and len(array.buffer) == 1024


@each_kind
class TestSmallWritesThatSkipTheDispatcher:
    """Each array has room, since growing takes the usual way."""

    @pytest.fixture
    def array(self, capacity):
        array = TensorArray.from_tensor(torch.zeros(4, 2, 2), capacity)
        array.truncate(1)
        return array

    def test_value_may_have_any_layout_or_be_a_view_of_the_slot(self, array):
        square = t([[1.0, 2.0], [3.0, 4.0]])
        array.write(0, square)
        array.write(0, array.buffer[0].T)
        array.append(square.T)
        array.append(t(5.0).expand(2, 2))
        array.append(square._neg_view())
        assert_same_bits(array.stack(), torch.stack([square.T, square.T, square * 0 + 5, -square]))

    def test_autograd_notices_the_write(self, array):
        loss = (torch.ones(2, requires_grad=True) * array.buffer).sum()
        array.append(torch.ones(2, 2))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_modes_and_the_profiler_see_the_write(self, array):
        seen, value = [], torch.ones(2, 2)

        class Dispatched(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                seen.append(str(func))
                return func(*args, **kwargs or {})

        class Called(torch.overrides.TorchFunctionMode):
            __torch_function__ = Dispatched.__torch_dispatch__

        for mode in (Dispatched(), Called()):
            with mode:
                array.append(value)
        with torch.profiler.profile() as profile:
            array.append(value)
        assert sum(name.startswith("ext.") for name in seen) == 2
        assert any(event.name.startswith("ext::") for event in profile.events())

    def test_freed_storage_is_refused(self, array):
        value = torch.ones(2, 2)
        value.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="append: value needs 16 bytes of storage"):
            array.append(value)
        array.buffer.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="append: array needs 64 bytes of storage"):
            array.append(torch.ones(2, 2))


@pytest.mark.parametrize("shape", [(), (0,), (1, 1, 1), (2, 3, 2)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float, torch.uint16, torch.float8_e8m0fnu], ids=name_of)
def test_grown_buffer_is_contiguous_and_ends_in_zeros(shape, dtype):
    array, expected = TensorArray(shape, dtype=dtype), torch.zeros(4, *shape, dtype=dtype)
    for slot, value in enumerate(make((3, *shape), dtype)):
        array.append(value)
        expected[slot] = value
    assert_same_bits(array.buffer, expected)


def test_views_keep_the_buffer_from_before_growth():
    array = TensorArray.from_tensor(t([1, 2]))
    view = array.buffer
    array.append(t(3))
    array.write(0, t(9))
    assert view.tolist() == [1, 2] and array.stack().tolist() == [9, 2, 3]


def test_grows_in_inference_mode_and_stays_writable_outside():
    array = TensorArray.from_tensor(t([1, 2]))
    with torch.inference_mode():
        array.append(t(3))
    array.append(t(4))
    assert array.stack().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.slow
@pytest.mark.portable
def test_one_graph_serves_every_index_and_never_clones(mode):
    def step(array, index):
        array.write(index + 1, array.read(index) + 1)
        array.append(array.read(0) - 1)
        return array.length

    counter = CompileCounterWithBackend("inductor")
    function = torch.compile(step, fullgraph=True, backend=counter)
    with mode():
        ours, eager = TensorArray((33,), 7), TensorArray((33,), 7)
        for index in (0, 2, 1, 3):
            assert function(ours, t(index)) == step(eager, t(index))
        assert_same_bits(state(ours), state(eager))
        with pytest.raises(IndexError, match="index is -1"):
            function(ours, t(-1))
        assert counter.frame_count == 1
        _, (code,) = run_and_get_code(function, TensorArray((33,), 7), t(0))
    assert not allocates_the_buffer(code)


@each_kind
def test_failed_compiled_write_changes_nothing(capacity):
    array = TensorArray.from_tensor(torch.ones(2, 3), capacity)
    before = state(array)
    write = torch.compile(lambda array, index: array.write(index, torch.zeros(3)))
    for index in (-1, 4) if capacity else (-1,):
        with pytest.raises(IndexError, match=f"index is {index}"):
            write(array, t(index))
        assert_same_bits(state(array), before)


@each_kind
@pytest.mark.slow
def test_made_and_stacked_inside_a_graph(capacity):
    @torch.compile(fullgraph=True)
    def powers(x):
        array = TensorArray.from_tensor(x[None], capacity)
        for slot in range(2):
            array.append(array.read(slot) * x)
        return array.stack()

    assert powers(t([2, 3])).tolist() == [[2, 3], [4, 9], [8, 27]]


@pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="this torch lets no loop body write a tensor")
class TestWhileLoop:
    @pytest.mark.parametrize(
        "dtype", [torch.float, slow(torch.bfloat16), slow(torch.int64)], ids=name_of
    )
    def test_decodes_in_place(self, dtype):
        def count_up(array, end):
            def body(index):
                array.append(array.read(index) + 1)
                return (index + 1,)

            return torch.while_loop(lambda index: index < end, body, (end * 0,))

        function = torch.compile(count_up, fullgraph=True)
        arrays = [TensorArray.from_tensor(torch.zeros(1, 33, dtype=dtype), 7) for _ in range(2)]
        with torch.no_grad():
            _, (code,) = run_and_get_code(function, arrays[0], t(3))
            with pytest.raises(IndexError, match=r"array_write: index is 7, outside \[0, 7\)"):
                function(arrays[1], t(9))
        assert [array.stack()[:, 5].tolist() for array in arrays] == [[0, 1, 2, 3], [*range(7)]]
        assert not allocates_the_buffer(code)

    @each_dynamism
    @pytest.mark.slow
    def test_code_around_a_loop_sees_the_right_contents(self, dynamic):
        def count_up(array, end, while_loop):
            def body(index):
                array.append(array.read(index) + 1)
                return (index + 1,)

            while_loop(lambda index: index < end, body, (end * 0,))  # its result is unused

        def program(given, end, while_loop):
            before = given.buffer * 2
            given.write(0, torch.ones(2))
            count_up(given, end, while_loop)
            after = given.buffer * 2
            made, untouched = (TensorArray.from_tensor(after[:1], 6) for _ in range(2))
            count_up(made, end, while_loop)
            given.append(made.read(end))
            return before + after, made.stack(), untouched.buffer, untouched.length

        def python_loop(cond, body, carried):
            while cond(*carried):
                carried = body(*carried)

        function = torch.compile(program, fullgraph=True, dynamic=dynamic)
        for end in (3, 0):
            ours, eager = (TensorArray.from_tensor(torch.full((1, 2), 9.0), 6) for _ in range(2))
            with torch.no_grad():
                result = function(ours, t(end), torch.while_loop)
            assert_same_bits(result, program(eager, t(end), python_loop))
            assert_same_bits(state(ours), state(eager))

    @pytest.mark.slow
    @pytest.mark.portable
    def test_index_computed_in_the_body_is_checked(self):
        @torch.compile(fullgraph=True)
        def write(array, scores):
            def body(count):
                torch_ext.array_write(array, scores.argmax() - 1, scores)
                return (count + 1,)

            torch.while_loop(lambda count: count < 1, body, (t(0),))

        array = torch.zeros(3, 100_000)
        with torch.no_grad(), pytest.raises(IndexError, match="index is -1"):
            write(array, -torch.arange(1e5))
        assert not array.any()
