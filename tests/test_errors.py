"""One table of bad inputs, run on CPU and meta tensors. Set EXPECTTEST_ACCEPT=1 to repin the text."""

import math

import pytest
import torch
from expecttest import assert_expected_inline
from torch import ones
from torch import tensor as t
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_ext
from tests.helpers import assert_same_bits
from torch_ext import array_read, array_write, shard_bounds, shard_index, stack, unbind, unbind_copy

range_ = torch_ext.range
IDS = t([[0, 1], [2, 3]])


def call(function, *args, **kwargs):
    return function, args, kwargs


def bad_without_data():
    return [
        call(stack, []),
        call(stack, [ones(2), ones(3)]),
        call(stack, [ones(2), ones(2), ones(2, 1)]),
        call(stack, [ones(2)], 2),
        call(stack, [ones(())], -2),
        call(stack, [ones(2), ones(2).to(torch.float8_e5m2)]),
        call(stack, [ones(2)], out=ones(2)),
        call(stack, [ones(2)], out=ones(1, 2, dtype=torch.int64)),
        call(stack, [ones(2), ones(3)], out=ones(0)),
        call(stack, [ones(2)] * 2, out=ones(2).expand(2, 2)),
        call(stack, [ones(2)] * 2, out=ones(3).unfold(0, 2, 1)),
        call(stack, [ones(2, requires_grad=True)], out=ones(1, 2)),
        call(unbind, ones(())),
        call(unbind, ones(2, 3), 2),
        call(unbind_copy, ones(())),
        call(unbind_copy, ones(2, 3), -3),
        call(range_, t([0, 1]), t(5), t(1)),
        call(range_, t(0), t([]), t(1)),
        call(range_, t(0), t(5), t(True)),
        call(range_, t(0j), t(5), t(1)),
        call(range_, t(0), t(5), t(1), dtype=torch.uint8),
        call(range_, t(0), t(5.0).to(torch.float8_e5m2), t(1)),
        call(range_, t(0), t(5.0, requires_grad=True), t(1)),
        call(shard_index, IDS.float(), 4, 2, 0),
        call(shard_index, IDS, 0, 2, 0),
        call(shard_index, IDS, 4, 0, 0),
        call(shard_index, IDS, 4, 2, 2),
        call(shard_index, IDS, 4, 2, -1),
        call(shard_index, IDS, 4, 5, 0, split="floor"),
        call(shard_index, IDS, 4, 2, 0, split="even"),
        call(shard_index, IDS.int(), 4, 2, 0, 2**31),
        call(array_write, ones(3, 2), t([0, 1]), ones(2)),
        call(array_write, ones(3, 2), t(1.0), ones(2)),
        call(array_write, ones(3, 2), t(True), ones(2)),
        call(array_write, ones(3, 2), t(0), ones(3)),
        call(array_write, ones(3, 2), t(9), ones(()), out_of_range="drop"),
        call(array_write, ones(3, 2), t(0), ones(2).double()),
        call(array_write, ones(3, 2), t(0), ones(2), 2),
        call(array_write, ones(3, 2), t(0), ones(2), out_of_range="clamp"),
        call(array_write, ones(2).expand(3, 2), t(0), ones(2)),
        call(array_write, ones(3, 2), t(0), ones(2, requires_grad=True)),
        call(array_read, ones(()), t(0)),
        call(array_read, ones(3, 2), t([], dtype=torch.int64)),
        call(array_read, ones(3, 2), t(1, dtype=torch.int16)),
        call(array_read, ones(3, 2), t(0), out_of_range="wrap"),
        call(array_read, ones(3, 2, requires_grad=True), t(0)),
    ]


def bad_values():
    return [
        call(range_, 0, 5, 0),
        call(range_, 0, math.inf),
        call(range_, math.nan, 5),
        call(range_, 0, 5, 0.5, dtype=torch.int64),
        call(range_, 2**31 - 1, 2**31 + 1, dtype=torch.int32),
        call(range_, 0, 65521, dtype=torch.half),
        call(range_, -1e39, 0, 1e38),
        call(range_, 0.0, 1e19, 9.5e18, dtype=torch.int64),
        call(range_, 0, 1e19, 1.0),
        call(range_, -(2**63), 2**63 - 1),
        call(range_, 0, 2**63),
        call(range_, 0, t(2**63, dtype=torch.uint64)),
        call(range_, 0, "5"),
        call(range_, 0, True),
        call(range_, 5, device="xla"),
        call(shard_index, t([0, 6, 7, -1]), 7, 3, 2),
        call(shard_index, t([[0, 9], [-1, 0]]).T, 7, 3, 2),
        call(shard_index, t(-1, dtype=torch.int32), 2**40, 3, 2),
        call(shard_bounds, 7, 3, 3),
        call(shard_bounds, 7.5, 3, 0),
        call(shard_bounds, 7, 3, 0, "even"),
        call(array_write, ones(3, 2), t(-1), 2 * ones(2)),
        call(array_write, ones(3, 0), t(3), ones(0)),
        call(array_read, ones(3, 2), t([[3]])),
        call(array_read, ones(0, 2), t(0)),
        call(stack, [ones(2), ones(2, device="meta")]),
        call(stack, [ones(2)], out=ones(1, 2, device="meta")),
        call(array_write, ones(3, 2), t(0), ones(2, device="meta")),
        call(array_read, ones(3, 2), t(0, device="meta")),
    ]


def refusal(function, args, kwargs):
    """The error, having checked that the call changed none of its arguments."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.is_cpu]
    before = [(tensor.clone(), tensor._version) for tensor in tensors]
    with pytest.raises((RuntimeError, IndexError, ValueError)) as caught:
        function(*args, **kwargs)
    assert_same_bits([(tensor, tensor._version) for tensor in tensors], before)
    return f"{caught.type.__name__}: {caught.value}"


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
RuntimeError: ext::array_read: array requires grad, but the operator is not differentiable; detach it or use torch.no_grad()""",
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
RuntimeError: ext::range: there is no kernel for device xla; it must be cpu or cuda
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
RuntimeError: ext::stack: tensors[1] is on meta; it must be on cpu, like tensors[0]
RuntimeError: ext::stack: out is on meta; it must be on cpu, like tensors[0]
RuntimeError: ext::array_write: value is on meta; it must be on cpu, like array
RuntimeError: ext::array_read: index is on meta; it must be on cpu, like array""",
    )


def test_meta_kernels_refuse_in_the_same_words():
    def to_meta(x):
        meta = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        return meta.requires_grad_(x.requires_grad)

    for function, args, kwargs in bad_without_data():
        on_meta = tree_map_only(torch.Tensor, to_meta, (args, kwargs))
        assert refusal(function, *on_meta) == refusal(function, args, kwargs)


def freed():
    tensor = ones(1, dtype=torch.int64)
    tensor.untyped_storage().resize_(0)
    return tensor


UNREADABLE = {
    "not strided": lambda: t([0]).to_sparse(),
    "quantized": lambda: torch.quantize_per_tensor(ones(1), 1.0, 0, torch.qint8),
    "its storage has 0": freed,
}


@pytest.mark.filterwarnings("ignore:.*quantiz")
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
    ]:
        with pytest.raises(RuntimeError, match=r"ext::.*(cannot|more than memory)"):
            function(*args, **kwargs)
    assert out.shape == (0,)
