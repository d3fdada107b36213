"""The list-like members of every kind of TensorArray, and elements of different shapes."""

import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t

from tests.support.helpers import DENSE_DTYPES, assert_same_bits, make, name_of
from torch_ext import TensorArray

CAPACITY = 6


def recording():
    """An array of one shape that has moved to a list for a gradient."""
    array = TensorArray((2,))
    array.append(torch.zeros(2, requires_grad=True))
    return array


KINDS = {
    "fixed": lambda: TensorArray.from_tensor(torch.zeros(1, 2), CAPACITY),
    "growing": lambda: TensorArray.from_tensor(torch.zeros(1, 2)),
    "recording": recording,
    "any size": lambda: TensorArray((None,)),
    "any shape": lambda: TensorArray(None),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def holding(kind, *numbers):
    """Each element is a number, twice."""
    array = KINDS[kind]()
    for slot, number in enumerate(numbers):
        array.write(slot, t([float(number)] * 2))
    if not numbers:
        array.clear()
    return array


def without_storage():
    value = torch.ones(2)
    value.untyped_storage().resize_(0)
    return value


def contents(elements):
    return [element.tolist() for element in elements]


small = st.integers(-8, 8)
steps = st.lists(
    st.tuples(
        st.sampled_from(["append", "extend", "slices", "set", "get", "pop", "truncate", "clear"]),
        small,
        st.sampled_from([int, np.int64, t]),
    ),
    max_size=12,
)


@given(st.sampled_from(list(KINDS)), steps, st.slices(8))
def test_members_agree_with_a_list(kind, steps, part):
    array, model = holding(kind, 1), [[1.0, 1.0]]
    limit = CAPACITY if kind == "fixed" else 999
    for number, (action, n, as_index) in enumerate(steps, start=2):
        size = 2 if "any" not in kind else number % 3
        rows = torch.full((abs(n) % 4 if action in ("extend", "slices") else 1, size), 1.0 * number)
        lowest = 0 if as_index is t else -len(model)
        is_valid = {
            "set": lowest <= n < len(model),
            "get": lowest <= n < len(model),
            "pop": bool(model),
            "truncate": n >= 0,
            "clear": True,
        }.get(action, len(model) + len(rows) <= limit)
        with contextlib.nullcontext() if is_valid else pytest.raises(IndexError, match=r"^TensorA"):
            match action:
                case "append":
                    array.append(rows[0])
                    model += rows.tolist()
                case "extend" | "slices":
                    array.extend(rows if action == "slices" else iter(rows))
                    model += rows.tolist()
                case "set":
                    array[as_index(n)] = rows[0]
                    model[n] = rows[0].tolist()
                case "get":
                    assert array[as_index(n)].tolist() == model[n]
                case "pop":
                    assert array.pop().tolist() == model.pop()
                case "truncate":
                    array.truncate(as_index(n))
                    del model[n:]
                case "clear":
                    array.clear()
                    model.clear()
        assert contents(array) == model and len(array) == array.length == len(model)
        assert "any" in kind or not array.buffer[len(model) :].any()
    assert contents(array[part]) == model[part]
    assert contents(reversed(array)) == model[::-1]


@pytest.mark.parametrize("shape", [(), (3,), (2, 0), (5000,), (20_000,)], ids=str)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.cdouble], ids=name_of)
def test_growing_keeps_elements_of_any_size_and_zeroes_the_rest(shape, dtype):
    array, values = TensorArray(shape, dtype=dtype), list(make((19, *shape), dtype))
    for slot, value in enumerate(values):
        array.append(value) if slot % 4 else array.write(slot, value)
        assert slot < len(array.buffer) <= 2 * slot + 1 and not array.buffer[slot + 1 :].any()
    assert_same_bits(list(array), values)
    assert_same_bits([array[-19], array.read(18)], [values[0], values[18]])


@each_kind
def test_is_false_when_empty(kind):
    array, popped = holding(kind, 1, 2), []
    while array:
        popped.append(array.pop()[0])
    assert popped == [2, 1] and len(array) == 0 and array[:] == []


@each_kind
def test_takes_axis_for_dim(kind):
    array = holding(kind, 1, 2, 3)
    assert_same_bits((array.stack(axis=1), array.concat(axis=-1)), (array.stack(1), array.concat()))
    with pytest.raises(RuntimeError, match=r"^TensorArray.stack: dim is 1 and axis is 1"):
        array.stack(1, axis=1)


@each_kind
def test_iteration_sees_changes(kind):
    array = holding(kind, 1, 2, 3, 4)
    assert [(element[0], array.pop()[0]) for element in array] == [(1, 4), (2, 3)]


@each_kind
def test_values_are_copied_in_and_out(kind):
    array, value, rows = holding(kind, 1), torch.ones(2), torch.ones(1, 2)
    array.append(value)
    array.extend([value])
    array.extend(rows)
    array[0] = value
    given = [value, rows, array[0], *array[:], *array, array.stack(), array.concat()[0]]
    with torch.no_grad():
        for tensor in given:
            tensor.zero_()
    assert contents(array) == [[1, 1]] * 4


@each_kind
def test_extends_with_itself(kind):
    array = holding(kind, 1)
    array.extend(array)
    array.extend(array.stack())
    assert contents(array) == [[1, 1]] * 4


@pytest.mark.parametrize("kind", ["fixed", "growing", "recording"])
def test_freed_slots_read_as_zero(kind):
    array = holding(kind, 1, 2, 3, 4)
    array.pop()
    array.truncate(1)
    array.write(4, torch.ones(2))
    assert array.stack()[:, 0].tolist() == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize(("shape", "capacity"), [((2, 3), 4), ((2, 3), None), ((None, 3), None)])
def test_stack_and_concat_on_every_dim(shape, capacity, count):
    whole = torch.randn(count, 2, 3)
    array = TensorArray(shape, capacity)
    array.extend(whole)
    if count == 0 and None in shape:
        assert array.concat()[0].shape == (0, 3)
        return
    for dim in range(-3, 3):
        assert_same_bits(array.stack(dim), whole.movedim(0, dim).contiguous())
    for dim in range(-2, 2):
        values, sizes = array.concat(dim)
        none = torch.empty(2, 3).narrow(dim, 0, 0)
        assert_same_bits(values, torch.cat([none, *whole], dim))
        assert_same_bits(sizes, torch.full((count,), whole.shape[1:][dim]))


@pytest.mark.parametrize("dtype", DENSE_DTYPES, ids=name_of)
def test_unequal_elements_keep_their_bits(dtype):
    elements = [make((2, width), dtype, "permuted") for width in (3, 0, 1)]
    array = TensorArray.from_list(elements)
    values, sizes = array.concat(1)
    assert array.dtype == dtype and sizes.tolist() == [3, 0, 1]
    assert_same_bits(values, torch.cat(elements, 1).contiguous())
    assert_same_bits(array[0], elements[0].contiguous())


def test_concat_gives_size_zero_for_the_empty_input_of_cat():
    values, sizes = TensorArray.from_list([t([]), torch.ones(2, 3)]).concat(1)
    assert values.shape == (2, 3) and sizes.tolist() == [0, 3]


def test_first_value_that_is_taken_settles_dtype_and_device():
    array = TensorArray((None, 2))
    for bad in ([torch.ones(1, 3)], [torch.ones(1, 2), torch.ones(1, 2).int()]):
        with pytest.raises(RuntimeError):
            array.extend(bad)
    assert (array.dtype, array.device, array.capacity) == (None, None, None)
    assert repr(array) == "TensorArray((None, 2), None, dtype=None, device=None)"
    array.append(torch.ones(5, 2, dtype=torch.int8, device="meta"))
    array.clear()
    assert (array.dtype, array.device.type, array.length.device.type) == (torch.int8, *["meta"] * 2)


def test_from_list_with_a_capacity_takes_the_first_shape():
    array = TensorArray.from_list((t([1, 2]), t([3, 4])), 3)
    assert array.capacity == 3 and array.buffer.tolist() == [[1, 2], [3, 4], [0, 0]]


@each_kind
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.append(torch.ones(2).int()), "append: value is int32; it must be float32"),
        (lambda a: a.append(None), "append: value is None"),
        (lambda a: a.append(torch.ones(2).to_sparse()), "append: value is not strided"),
        (lambda a: a.append(torch.ones(2, device="meta")), "append: value is on meta"),
        (lambda a: a.append(without_storage()), "append: value needs 8 bytes of storage"),
        (lambda a: a.extend([without_storage()]), "extend: .* needs 8 bytes of storage"),
        (lambda a: a.extend([a[0].detach(), 1.0]), r"extend: values\[1\] is 1.0"),
        (lambda a: a.extend([torch.ones(2), t([1, 1])]), r"extend: values\[1\] is int64"),
        (lambda a: a.extend(t([[1, 1]])), "extend: values is int64"),
        (lambda a: a.extend(t(1.0)), r"extend: values has shape \[\]"),
        (lambda a: a.extend(None), "extend: values is None"),
        (lambda a: a.read(-1), "read: index is -1"),
        (lambda a: a[2], r"__getitem__: index is 2, outside \[-2, 2\)"),
        (lambda a: a[t(-1)], r"__getitem__: index is -1, outside \[0, 2\)"),
        (lambda a: a[0, 1], r"__getitem__: index is \(0, 1\)"),
        (lambda a: a[::0], "__getitem__: .*step cannot be zero"),
        (lambda a: a.__setitem__(2, torch.ones(2)), "__setitem__: index is 2"),
        (lambda a: a.__setitem__(slice(1), torch.ones(2)), "__setitem__: index is slice"),
        (lambda a: a.__setitem__(0, t([1, 1])), "__setitem__: value is int64"),
        (lambda a: a.truncate(-1), "truncate: n is -1"),
        (lambda a: a.truncate(t(-1)), "truncate: n is -1"),
        (lambda a: a.truncate(1.0), "truncate: n is 1.0"),
        (lambda a: a.truncate(t(1.0)), "truncate: n is float32"),
        (lambda a: a.stack(2), r"stack: dim is 2, outside \[-2, 2\)"),
        (lambda a: a.stack(0.5), "stack: dim is 0.5"),
        (lambda a: a.concat(1), r"concat: dim is 1, outside \[-1, 1\)"),
        (lambda a: a.to("nowhere"), "to: .*nowhere"),
    ],
)
def test_failed_call_names_the_member_and_changes_nothing(kind, call, message):
    array = holding(kind, 1, 2)
    with pytest.raises((IndexError, RuntimeError), match=rf"^TensorArray\.{message}"):
        call(array)
    assert contents(array) == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("kind", "count", "call", "error", "message"),
    [
        *((kind, 0, TensorArray.pop, IndexError, "pop: the array is empty") for kind in KINDS),
        ("fixed", 6, lambda a: a.append(a[0]), IndexError, "append: the array is full"),
        ("fixed", 4, lambda a: a.extend(a[:3]), IndexError, "extend: 3 .* after 4 exceed .*, 6"),
        ("growing", 1, lambda a: a.extend(torch.ones(2)), RuntimeError, "extend: .* its slices"),
        ("recording", 1, lambda a: a.write(2**61, a[0]), RuntimeError, "write: .* growing to it"),
        ("any size", 1, lambda a: a.append(t(1.0)), RuntimeError, r"append: .* shape, \[None\]"),
        ("any size", 1, lambda a: a.write(2, a[0]), IndexError, "write: .* cannot skip a slot"),
        ("any size", 1, lambda a: a.buffer, RuntimeError, "buffer: .* has no buffer"),
        ("any size", 0, TensorArray.stack, RuntimeError, "stack: the array is empty"),
        ("any shape", 0, TensorArray.concat, RuntimeError, "concat: the array is empty"),
    ],
)
def test_refusals_of_one_kind(kind, count, call, error, message):
    array = holding(kind, *range(count))
    with pytest.raises(error, match=rf"^TensorArray\.{message}"):
        call(array)
    assert contents(array) == [[x, x] for x in range(count)]


def test_unequal_elements_do_not_stack():
    with pytest.raises(RuntimeError, match=r"^TensorArray.stack: tensors\[1\] has shape \[2\]"):
        TensorArray.from_list([torch.ones(1), torch.ones(2)]).stack()


@pytest.mark.parametrize("kind", ["fixed", "growing"])
@pytest.mark.parametrize(
    "call",
    [TensorArray.pop, TensorArray.clear, lambda a: a.append(a[0]), lambda a: a.extend(a[:1])],
)
def test_array_from_inference_mode_is_not_changed_outside(kind, call):
    with torch.inference_mode():
        array = holding(kind, 1, 2, 3)
    with pytest.raises(RuntimeError, match=r"^TensorArray.*inference mode"):
        call(array)
    assert array.buffer[:4, 0].tolist() == [1, 2, 3, 0] and len(array) == 3


@each_kind
def test_to_gives_self_or_an_array_of_its_own(kind):
    array = holding(kind, 1, 2)
    assert array.to("cpu") is array.to(torch.float) is array
    wide, same = array.to(torch.double), array.to(copy=True)
    wide.append(wide[0] * 3)
    same.pop()
    assert (wide.dtype, wide.capacity) == (torch.double, array.capacity)
    assert [[x[0] for x in each] for each in (array, wide, same)] == [[1, 2], [1, 2, 3], [1]]
    moved = array.to(torch.empty(0, dtype=torch.half, device="meta"))
    assert moved.dtype == torch.half and moved.device == moved.length.device == torch.device("meta")


def test_to_settles_only_what_it_names():
    array = TensorArray(None)
    kinds = [(x.dtype, x.device) for x in (array.to(torch.float), array.to("cpu", copy=True))]
    assert kinds == [(torch.float, None), (None, torch.device("cpu"))] and array.to() is array
