"""`ext_aoti::call`. AOTInductor's packages store its words, so these must keep their meaning."""

import math

import pytest
import torch
from torch import tensor as t

from tests.support.helpers import assert_same_bits

pytestmark = pytest.mark.sanitized

ext = torch.ops.ext

NONE, BOOL, INT, UNSIGNED, FLOAT, COMPLEX, STRING, DEVICE, INTS, TENSOR, TENSORS, VIEW = range(12)
ONE, INFINITY = 0x3FF0 << 48, 0x7FF0 << 48
RIGHT, ERROR = [STRING, 5, *b"right"], [STRING, 5, *b"error"]


def call(*args):
    return torch.ops.ext_aoti.call(*args)


@pytest.mark.parametrize(
    ("words", "fill", "dtype"),
    [
        ([BOOL, 1], True, torch.bool),
        ([INT, -7], -7, torch.int8),
        ([UNSIGNED, -1], 2**64 - 1, torch.uint64),
        ([FLOAT, INFINITY], math.inf, torch.half),
        ([COMPLEX, ONE, INFINITY], complex(1, math.inf), torch.cfloat),
    ],
)
def test_scalars_and_lists_are_decoded(words, fill, dtype):
    parts = [torch.zeros(size, dtype=dtype) for size in (1, 2)]
    words = [TENSORS, 2, *words, INTS, 1, 0, NONE, INT, 3, *RIGHT]
    expected = ext.stack_padded(parts, fill, multiple_of=3)
    assert_same_bits(call("ext::stack_padded", parts, words), expected)


def test_dtype_and_device_are_decoded():
    words = [TENSOR, TENSOR, TENSOR, INT, 3, DEVICE, 4, *b"meta"]
    (result,) = call("ext::range", [t(0), t(5), t(1)], words)
    assert (result.shape, result.dtype, result.device.type) == ((5,), torch.int32, "meta")


@pytest.mark.parametrize(("view", "value"), [([], t([5.0, 6, 7])), ([3, 3, 1, 3, 1], t(5.0))])
def test_write_goes_into_a_copy_as_its_variants_does(view, value):
    tensors = [torch.zeros(2, 3), t(1), value]
    words = [VIEW, len(view), *view, TENSOR, TENSOR, INT, 0, *ERROR]
    (copy,) = call("ext::array_write", tensors, words)
    assert torch.equal(copy, ext._array_write_functional(view, *tensors))
    assert copy.any() and not tensors[0].any()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([TENSOR, INT], "has 1 parts, but 0 are left"),
        ([TENSORS, 2], "has 2 parts, but 1 are left"),
        ([INTS, -1], "has -1 parts"),
        ([99], "unknown tag 99"),
        ([TENSOR], "ext::unbind_copy is given 1 arguments; it takes 2"),
    ],
)
def test_damaged_words_are_refused(words, message):
    with pytest.raises(RuntimeError, match=f"ext_aoti::call: .*{message}"):
        call("ext::unbind_copy", [torch.zeros(2)], words)
