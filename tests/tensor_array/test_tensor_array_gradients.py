"""Gradients through a TensorArray without a capacity are those through a list."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.helpers import assert_same_bits
from tests.support.tracing import compiled
from torch_ext import TensorArray

pytestmark = pytest.mark.usefixtures("no_cached_graphs")

each_shape = pytest.mark.parametrize("shape", [(2,), (None,), None], ids=str)


def program(shape, x):
    """Overwrites a slot, reads one twice and pops one, after an element without a gradient."""
    array = TensorArray(shape, dtype=x.dtype)
    array.append(torch.ones(2, dtype=x.dtype))
    array.extend(x.sin())
    array[1] = array[1] * array[2]
    array.append(array.read(t(1)) * array[1] + array[0])
    array.extend([array.pop().cos(), *array[:2]])
    array.truncate(5)
    return array.stack(1) * array.concat()[0].view(2, 5)


@each_shape
def test_first_and_second_order_in_both_modes(shape):
    x = torch.randn(2, 2, dtype=torch.double, requires_grad=True)
    assert gradcheck(lambda x: program(shape, x), x, check_forward_ad=True)
    assert gradgradcheck(lambda x: program(shape, x), x, check_fwd_over_rev=True)


@each_shape
def test_transforms_and_compiled_code_agree_with_eager(shape):
    def loss(x):
        array = TensorArray(shape)
        array.append(torch.ones(2))
        for row in x:
            array.append(array[-1] * row)
        array[1] = array.pop()
        return array.stack().square().sum()

    x = torch.randn(3, 2, requires_grad=True)
    (expected,) = torch.autograd.grad(loss(x), x)
    torch.testing.assert_close(torch.func.grad(loss)(x), expected)
    torch.testing.assert_close(torch.func.jacfwd(loss)(x.detach()), expected)
    torch.testing.assert_close(torch.autograd.grad(compiled(loss)(x), x)[0], expected)


@given(
    st.sampled_from([(2,), None]),
    st.lists(st.tuples(st.sampled_from(["append", "set", "pop", "constant"]), st.integers(0, 9))),
)
def test_any_steps_give_the_gradients_of_a_list(shape, steps):
    def gradient(elements):
        x = torch.arange(20.0).view(10, 2).requires_grad_()
        loss = x.sum()
        elements.append(torch.ones(2))
        for action, n in steps:
            slot = n % len(elements)
            if action == "set":
                elements[slot] = elements[-1] + x[n]
            elif action == "pop" and len(elements) > 1:
                loss = loss + n * elements.pop().sum()
            else:
                elements.append(x[n] - elements[slot] if action == "append" else torch.ones(2))
        return torch.autograd.grad(loss + torch.stack(elements[:]).sum(), x)[0].tolist()

    assert gradient(TensorArray(shape)) == gradient([])


@pytest.mark.kernel_only  # a `clone` in its place has autograd add in another order
@pytest.mark.parametrize("shape", [(3, 8), None], ids=str)
def test_gru_trains_as_with_a_list(shape):
    cell, inputs = torch.nn.GRUCell(4, 8), torch.randn(20, 3, 4)

    def gradients(states, stack):
        state = torch.zeros(3, 8)
        for step in inputs:
            state = cell(step, state)
            states.append(state)
        return torch.autograd.grad(stack(states).square().mean(), list(cell.parameters()))

    assert_same_bits(gradients(TensorArray(shape), TensorArray.stack), gradients([], torch.stack))


@each_shape
def test_work_is_linear_in_the_steps(shape):
    class Counter(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            made = result if isinstance(result, list | tuple) else [result]
            self.elements += sum(x.numel() for x in made if isinstance(x, torch.Tensor))
            return result

    def work(steps):
        x = torch.ones(steps, 2, requires_grad=True)
        with Counter() as counter:
            array = TensorArray(shape)
            array.extend(x)
            for step in range(steps):
                array.append(array[-1] + array[step])
            array.stack().sum().backward()
        return counter.elements

    assert work(200) <= 10 * work(20) * 1.05


@each_shape
def test_changing_a_value_afterwards_changes_no_gradient(shape):
    x = torch.ones(2, requires_grad=True)
    array, value = TensorArray(shape), x * 2
    array.append(value)
    array.append(value)
    value.mul_(10)
    array[0].mul_(10)
    assert torch.autograd.grad(array.stack().sum(), x)[0].tolist() == [4, 4]


@each_shape
def test_hooks_on_a_value_and_on_what_is_read_stay_apart(shape):
    x, seen = torch.ones(2, requires_grad=True), {}
    array, value = TensorArray(shape), x * 2
    value.retain_grad()
    array.extend([value, value])
    for name, element in (("read", array[0]), ("popped", array.pop())):
        element.register_hook(lambda gradient, name=name: seen.update({name: gradient.tolist()}))
        array.append(element * 3)
    array.stack().sum().backward()
    assert seen == {"read": [3, 3], "popped": [3, 3]} and value.grad.tolist() == [7, 7]


def test_skipped_slots_are_zeros_and_conversions_keep_gradients():
    x = torch.ones(2, 2, requires_grad=True)
    array = TensorArray.from_tensor(x)
    array.write(3, x[0] * 5)
    assert array.buffer[:, 0].tolist() == [1, 1, 0, 5]
    (gradient,) = torch.autograd.grad(array.to(torch.double).stack().sum(), x)
    assert gradient.tolist() == [[6, 6], [1, 1]]


@pytest.mark.parametrize("capacity", [None, 8])
@pytest.mark.parametrize("steps", range(1, 7))
def test_stack_saved_for_backward_survives_later_appends(capacity, steps):
    def gradient(elements, stack):
        weight, loss = torch.ones(2, requires_grad=True), 0
        for step in range(steps):
            elements.append(t([1.0, step]))
            loss = loss + (stack(elements) * weight).sum()
        return torch.autograd.grad(loss, weight)

    ours = gradient(TensorArray((2,), capacity), TensorArray.stack)
    assert_same_bits(ours, gradient([], torch.stack))


def test_buffer_is_a_view_unless_gradients_are_recorded():
    def is_view(array):
        return array.buffer is array.buffer

    array, x = TensorArray((2,)), torch.ones(2, requires_grad=True)
    with torch.no_grad():
        array.append(x)
    with pytest.raises(RuntimeError, match="value has shape"):
        array.append(x[:1])
    assert is_view(array) and not array.stack().requires_grad
    array.append(x)
    assert not is_view(array) and array.stack().requires_grad
    with torch.inference_mode():
        array.clear()
    array.append(x.detach())
    assert is_view(array)


@pytest.mark.parametrize(
    "call",
    [
        TensorArray.append,
        lambda array, value: array.write(0, value),
        lambda array, value: array.__setitem__(-1, value),
        lambda array, value: array.extend([value]),
        lambda array, value: array.extend(value[None]),
    ],
)
def test_array_with_a_capacity_says_how_to_get_gradients(call):
    array = TensorArray.from_tensor(torch.zeros(1, 2), 3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2), torch.ones(2))
        for value in (torch.ones(2, requires_grad=True), dual):
            with pytest.raises(RuntimeError, match=r"^TensorArray.*without a capacity to get"):
                call(array, value)
    assert_same_bits((array.buffer, array.length), (torch.zeros(3, 2), t(1)))
