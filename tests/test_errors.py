"""The text of every refusal. Set EXPECTTEST_ACCEPT=1 to repin it."""

import contextlib

import pytest
import torch
from expecttest import assert_expected_inline
from torch import ones
from torch import tensor as t
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from tests.bad_inputs import bad_values, bad_without_data, call, range_, refusal
from torch_ext import (
    array_read,
    array_read_rows,
    array_write,
    array_write_rows,
    ranges,
    shard_index,
    shard_range,
    stack,
    unbind,
    unbind_copy,
)


def test_refusals_that_need_no_data():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in bad_without_data()),
        """\
RuntimeError: ext::stack: tensors is empty; it must hold at least one tensor
RuntimeError: ext::stack: tensors[1] has shape [3]; it must have shape [2], like tensors[0]
RuntimeError: ext::stack: tensors[2] has shape [2, 1]; it must have shape [2], like tensors[0]
IndexError: ext::stack: dim is 2, outside [-2, 2)
IndexError: ext::stack: dim is -2, outside [-1, 1)
RuntimeError: ext::stack: tensors[1] is float8_e5m2, which has no common dtype with float32
RuntimeError: ext::stack: out has shape [2]; it must have shape [1, 2] or be empty
RuntimeError: ext::stack: out is int64, which the result's float32 cannot be cast to
RuntimeError: ext::stack: tensors[1] has shape [3]; it must have shape [2], like tensors[0]
RuntimeError: ext::stack: out has shape [2, 2] and strides [0, 1]; it is written, so it must not overlap itself
RuntimeError: ext::stack: out has shape [2, 2] and strides [1, 1]; it is written, so it must not overlap itself
RuntimeError: ext::stack: tensors[0] requires grad, but the out= form is not differentiable; detach it or use torch.no_grad()
IndexError: ext::unbind: dim is 0, but a 0-dim tensor has no dims
IndexError: ext::unbind: dim is 2, outside [-2, 2)
IndexError: ext::unbind_copy: dim is 0, but a 0-dim tensor has no dims
IndexError: ext::unbind_copy: dim is -3, outside [-2, 2)
RuntimeError: ext::range: start is int64 with shape [2]; it must hold one integer or real element
RuntimeError: ext::range: end is float32 with shape [0]; it must hold one integer or real element
RuntimeError: ext::range: step is bool with shape []; it must hold one integer or real element
RuntimeError: ext::range: start is complex64 with shape []; it must hold one integer or real element
RuntimeError: ext::range: dtype is uint8; it must be int32, int64, float16, bfloat16, float32 or float64
RuntimeError: ext::range: dtype is float8_e5m2; it must be int32, int64, float16, bfloat16, float32 or float64
RuntimeError: ext::range: end requires grad, but the operator is not differentiable; detach it or use torch.no_grad()
RuntimeError: ext::shard_index: input is float32; it must be int32 or int64
RuntimeError: ext::shard_index: index_num is 0; it must be positive
RuntimeError: ext::shard_index: nshards is 0; it must be positive
RuntimeError: ext::shard_index: shard_id is 2, outside [0, 2)
RuntimeError: ext::shard_index: shard_id is -1, outside [0, 2)
RuntimeError: ext::shard_index: nshards is 5; with split 'floor' it must be at most index_num, 4
ValueError: ext::shard_index: split is 'even'; it must be 'ceil', 'floor' or 'balanced'
RuntimeError: ext::shard_index: ignore_value is 2147483648, which does not fit int32
RuntimeError: ext::array_write: index is int64 with 2 element(s) in shape [2]; it must hold one int32 or int64 element
RuntimeError: ext::array_write: index is float32 with 1 element(s) in shape []; it must hold one int32 or int64 element
RuntimeError: ext::array_write: index is bool with 1 element(s) in shape []; it must hold one int32 or int64 element
RuntimeError: ext::array_write: value has shape [3]; it must have a slot's shape, [2]
RuntimeError: ext::array_write: value has shape []; it must have a slot's shape, [2]
RuntimeError: ext::array_write: value is float64; it must be float32, like array
IndexError: ext::array_write: dim is 2, outside [-2, 2)
ValueError: ext::array_write: out_of_range is 'clamp'; it must be 'error' or 'drop'
RuntimeError: ext::array_write: array has shape [3, 2] and strides [0, 1]; it is written, so it must not overlap itself
RuntimeError: ext::array_write: value requires grad, but the operator is not differentiable; detach it or use torch.no_grad()
IndexError: ext::array_read: dim is 0, but a 0-dim tensor has no dims
RuntimeError: ext::array_read: index is int64 with 0 element(s) in shape [0]; it must hold one int32 or int64 element
RuntimeError: ext::array_read: index is int16 with 1 element(s) in shape []; it must hold one int32 or int64 element
ValueError: ext::array_read: out_of_range is 'wrap'; it must be 'error' or 'drop'
RuntimeError: ext::array_read: array requires grad, but the operator is not differentiable; detach it or use torch.no_grad()
RuntimeError: ext::ranges: ends has 3 elements; it must have 1, or 2 like starts
RuntimeError: ext::ranges: steps has 0 elements; it must have 1, or 2 like ends
RuntimeError: ext::ranges: starts is int64 with shape [2, 2]; it must be integer or real, and 1-D or of one element
RuntimeError: ext::ranges: ends is bool with shape [2]; it must be integer or real, and 1-D or of one element
RuntimeError: ext::ranges: dtype is int16; it must be int32, int64, float16, bfloat16, float32 or float64
RuntimeError: ext::ranges: output_size is -1; it must not be negative
ValueError: ext::ranges: on_overflow is 'wrap'; it must be 'error' or 'drop'
RuntimeError: ext::ranges: fill is 0.5, which does not fit int64
RuntimeError: ext::ranges: fill is nan, which does not fit int64
RuntimeError: ext::ranges: fill is 2147483648, which does not fit int32
RuntimeError: ext::ranges: fill is 65520, which does not fit float16
RuntimeError: ext::ranges: fill is 1e+39, which does not fit float32
RuntimeError: ext::ranges: fill is complex; it must be an integer or real
RuntimeError: ext::ranges: steps requires grad, but the operator is not differentiable; detach it or use torch.no_grad()
RuntimeError: ext::shard_range: input is int16; it must be int32 or int64
RuntimeError: ext::shard_range: start is -1; it must not be negative
RuntimeError: ext::shard_range: end is 2; it must be at least start, 3
RuntimeError: ext::shard_range: fill is -2147483649, which does not fit int32
IndexError: ext::array_write_rows: dim is 0, which holds the rows; it must be a later dim
RuntimeError: ext::array_write_rows: index is int64 with shape [1]; it must be int32 or int64 with shape [2], one for each row
RuntimeError: ext::array_write_rows: index is int64 with shape [1, 2]; it must be int32 or int64 with shape [2], one for each row
RuntimeError: ext::array_write_rows: value has shape [2, 1]; it must have a slot's shape, [2]
RuntimeError: ext::array_write_rows: value is float16; it must be float32, like array
RuntimeError: ext::array_write_rows: array has shape [2, 3] and strides [0, 1]; it is written, so it must not overlap itself
IndexError: ext::array_read_rows: dim is 1, outside [-1, 1)
IndexError: ext::array_read_rows: dim is -2, which holds the rows; it must be a later dim
RuntimeError: ext::array_read_rows: index is int64 with shape []; it must be int32 or int64 with shape [1], one for each row
RuntimeError: ext::array_read_rows: index is bool with shape [2]; it must be int32 or int64 with shape [2], one for each row
ValueError: ext::array_read_rows: out_of_range is 'clamp'; it must be 'error' or 'drop'""",
    )


def test_refusals_of_values():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in bad_values()),
        """\
RuntimeError: ext::range: step is 0; it must be positive or negative
RuntimeError: ext::range: end is inf; it must be finite
RuntimeError: ext::range: start is nan; it must be finite
RuntimeError: ext::range: step is 0.5; it must be a whole number when dtype is int64
RuntimeError: ext::range: element 1 is 2147483648, which does not fit int32
RuntimeError: ext::range: element 65520 is 65520, which does not fit float16
RuntimeError: ext::range: element 0 is -1e+39, which does not fit float32
RuntimeError: ext::range: element 1 is 9.5e+18, which does not fit int64
RuntimeError: ext::range: start 0, end 1e+19 and step 1 give more than the 9007199254740992 elements allowed
RuntimeError: ext::range: start -9223372036854775808, end 9223372036854775807 and step 1 give more than the 9007199254740992 elements allowed
RuntimeError: ext::range: end is 9223372036854775808, which does not fit int64
RuntimeError: ext::range: end is 9223372036854775808, which does not fit int64
RuntimeError: ext::range: end is '5'; it must be an int, a float or a tensor
RuntimeError: ext::range: end is True; it must be an int, a float or a tensor
IndexError: ext::shard_index: input[2] is 7, outside [0, 7)
IndexError: ext::shard_index: input[0, 1] is -1, outside [0, 7)
IndexError: ext::shard_index: input is -1, outside [0, 1099511627776)
RuntimeError: ext::shard_bounds: shard_id is 3, outside [0, 3)
RuntimeError: ext::shard_bounds: index_num is 7.5; it must be an int
ValueError: ext::shard_bounds: split is 'even'; it must be 'ceil', 'floor' or 'balanced'
IndexError: ext::array_write: index is -1, outside [0, 3)
IndexError: ext::array_write: index is 3, outside [0, 3)
IndexError: ext::array_read: index is 3, outside [0, 3)
IndexError: ext::array_read: index is 0, outside [0, 0)
RuntimeError: ext::ranges: steps[1] is 0; it must be positive or negative
RuntimeError: ext::ranges: steps is 0; it must be positive or negative
RuntimeError: ext::ranges: starts[1] is nan; it must be finite
RuntimeError: ext::ranges: ends[1] is 9223372036854775808, which does not fit int64
RuntimeError: ext::ranges: ends[1] is 2.5; it must be a whole number when dtype is int64
RuntimeError: ext::ranges: element 1 of row 1 is 2147483648, which does not fit int32
RuntimeError: ext::ranges: element 65520 of row 1 is 65520, which does not fit float16
RuntimeError: ext::ranges: in row 1, start -9223372036854775808, end 9223372036854775807 and step 1 give more than the 9007199254740992 elements allowed
RuntimeError: ext::ranges: the rows have more than the 9007199254740992 elements allowed
RuntimeError: ext::ranges: output_size is 4; it must be at least 5
RuntimeError: ext::ranges: steps[1] is 0; it must be positive or negative
RuntimeError: ext::ranges: ends is '5'; it must be an int, a float or a tensor
IndexError: ext::array_write_rows: index[2] is 2, outside [0, 2)
IndexError: ext::array_write_rows: index[1] is -1, outside [0, 2)
IndexError: ext::array_read_rows: index[0] is -1, outside [0, 2)
RuntimeError: ext::stack: tensors[1] is on meta; it must be on cpu, like tensors[0]
RuntimeError: ext::stack: out is on meta; it must be on cpu, like tensors[0]
RuntimeError: ext::array_write: value is on meta; it must be on cpu, like array
RuntimeError: ext::array_read: index is on meta; it must be on cpu, like array""",
    )


@pytest.mark.parametrize("device", ["meta", "cuda:0"])
def test_meta_kernels_refuse_in_the_same_words(device):
    def without_data(x):
        empty = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
        return empty.requires_grad_(x.requires_grad)

    for function, args, kwargs in bad_without_data():
        expected = refusal(function, args, kwargs)
        with contextlib.nullcontext() if device == "meta" else FakeTensorMode():
            on_device = tree_map_only(torch.Tensor, without_data, (args, kwargs))
            assert refusal(function, *on_device, has_data=False) == expected


def test_meta_kernels_take_bounds_and_indices_from_the_cpu_and_one_gpu():
    with FakeTensorMode(shape_env=ShapeEnv()):
        cpu, first, second = (
            torch.empty(1, dtype=torch.int64, device=x) for x in ("cpu", "cuda:0", "cuda:1")
        )
        square = torch.empty(1, 1, device=first.device)
        assert range_(cpu, first, cpu).device == first.device
        assert range_(first, first, first, device="cpu").device == cpu.device
        assert [x.device for x in ranges(cpu, second)] == [second.device] * 2
        assert array_read_rows(square, cpu).device == first.device
        for function in (range_, ranges):
            with pytest.raises(RuntimeError, match="is on cuda:1; it must be on cpu or cuda:0"):
                function(first, cpu, second)
        for function in (array_read, array_read_rows):
            with pytest.raises(RuntimeError, match="index is on cuda:1; it must be on cuda:0"):
                function(square, second)


def freed():
    tensor = ones(1, dtype=torch.int64)
    tensor.untyped_storage().resize_(0)
    return tensor


UNREADABLE = {
    "not strided": lambda: t([0]).to_sparse(),
    "quantized": lambda: torch.quantize_per_tensor(ones(1), 1.0, 0, torch.qint8),
    "nested": lambda: torch.nested.nested_tensor([t([0])]),
    "its storage has 0": freed,
}


@pytest.mark.filterwarnings("ignore:.*quantiz", "ignore:.*prototype stage")
@pytest.mark.parametrize("reason", UNREADABLE)
def test_every_tensor_argument_must_be_dense_and_backed(reason):
    bad, good = UNREADABLE[reason](), t([0])
    calls = [
        call(stack, [bad]),
        call(stack, [good, bad]),
        call(stack, [good[0]], out=bad),
        call(unbind_copy, bad),
        call(range_, bad, good, good),
        call(range_, good, bad, good),
        call(range_, good, good, bad),
        call(shard_index, bad, 4, 2, 0),
        call(array_write, bad, good, good[0]),
        call(array_write, good, bad, good[0]),
        call(array_write, good[None], good, bad),
        call(array_read, bad, good),
        call(array_read, good, bad),
        call(ranges, bad, good),
        call(ranges, good, bad),
        call(ranges, good, good, bad),
        call(shard_range, bad, 0, 2),
        call(array_write_rows, bad, good, good),
        call(array_write_rows, good[None], bad, good),
        call(array_write_rows, good[None], good, bad),
        call(array_read_rows, bad, good),
        call(array_read_rows, good[None], bad),
    ]
    if reason != "its storage has 0":  # unbind touches no data
        calls.append(call(unbind, bad))
    for function, args, kwargs in calls:
        with pytest.raises(RuntimeError, match=f"ext::.*{reason}"):
            function(*args, **kwargs)


def test_impossible_sizes_are_refused():
    vast, out = ones(1, dtype=torch.int64).expand(2**58), ones(0, dtype=torch.int64)
    for function, args, kwargs in [
        call(stack, [vast] * 2),
        call(stack, [vast] * 64),
        call(stack, [vast] * 2, out=out),
        call(stack, [vast] * 64, out=out),
        call(unbind, vast),
        call(unbind_copy, vast),
        call(unbind_copy, vast[None]),
        call(range_, 2**53),
        call(shard_index, vast, 4, 2, 0),
        call(array_read, vast[None], t(0)),
        call(ranges, vast, vast),
        call(ranges, 0, 2**53),
        call(ranges, 0, 1, output_size=2**62),
        call(shard_range, vast, 0, 2),
        call(array_read_rows, vast[None, None], t([0])),
        call(array_read_rows, vast[:, None], t([0]).expand(2**58)),
        call(unbind_copy, vast[: 2**48].view(2**20, 2**28)),
    ]:
        with pytest.raises(RuntimeError, match=r"ext::.*(cannot|more than memory)"):
            function(*args, **kwargs)
    assert out.shape == (0,)


def test_endless_rows_without_slots_are_dropped_at_once():
    index, value = t([0]).expand(2**50), ones(1, 1).expand(2**50, 1)
    assert array_write_rows(ones(2**50, 0, 1), index, value, out_of_range="drop") is None


def test_tensor_that_a_failed_set_left_outside_its_storage_is_refused():
    stray = ones(4)
    with contextlib.suppress(RuntimeError):
        stray.set_(stray.untyped_storage(), 2**62 - 1, (1,), (1,))
    if stray.storage_offset() == 0:
        pytest.skip("this torch undoes a failed set_")
    with pytest.raises(RuntimeError, match=r"tensors\[0\] needs \d+ bytes of storage"):
        stack([stray])
