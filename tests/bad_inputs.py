"""One table of bad inputs, for CPU, CUDA and meta tensors."""

import math

import pytest
import torch
from torch import ones
from torch import tensor as t

import torch_ext
from tests.helpers import assert_same_bits, tensors_in
from torch_ext import (
    array_read,
    array_read_rows,
    array_write,
    array_write_rows,
    ranges,
    shard_bounds,
    shard_index,
    shard_range,
    stack,
    unbind,
    unbind_copy,
)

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
        call(ranges, t([0, 1]), t([1, 2, 3])),
        call(ranges, t(0), t([1, 2]), t([], dtype=torch.int64)),
        call(ranges, IDS, t(5)),
        call(ranges, t(0), t([True, False])),
        call(ranges, t(0), t(5), dtype=torch.int16),
        call(ranges, t(0), t(5), output_size=-1),
        call(ranges, t(0), t(5), on_overflow="wrap"),
        call(ranges, t(0), t(5), fill=0.5),
        call(ranges, t(0), t(5), fill=math.nan),
        call(ranges, t(0), t(5), fill=2**31, dtype=torch.int32),
        call(ranges, t(0), t(5), fill=65520, dtype=torch.half),
        call(ranges, t(0), t(5.0), fill=1e39),
        call(ranges, t(0), t(5), fill=1j),
        call(ranges, t(0), t(5), t(1.0, requires_grad=True)),
        call(shard_range, IDS.short(), 0, 2),
        call(shard_range, IDS, -1, 2),
        call(shard_range, IDS, 3, 2),
        call(shard_range, IDS.int(), 0, 2, -(2**31) - 1),
        call(array_write_rows, ones(2, 3), t([0, 1]), ones(3), 0),
        call(array_write_rows, ones(2, 3), t([0]), ones(2)),
        call(array_write_rows, ones(2, 3), t([[0, 1]]), ones(2)),
        call(array_write_rows, ones(2, 3), t([0, 1]), ones(2, 1)),
        call(array_write_rows, ones(2, 3), t([0, 1]), ones(2).half()),
        call(array_write_rows, ones(3).expand(2, 3), t([0, 1]), ones(2)),
        call(array_read_rows, ones(2), t([0, 1])),
        call(array_read_rows, ones(2, 3), t([0, 1]), -2),
        call(array_read_rows, ones(1, 3), t(0)),
        call(array_read_rows, ones(2, 3), t([True, False])),
        call(array_read_rows, ones(2, 3), t([0, 1]), out_of_range="clamp"),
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
        call(ranges, t([0, 0]), t([3, 3]), t([1, 0])),
        call(ranges, t([0, 0]), t([3, 3]), 0),
        call(ranges, t([0, math.nan]), 3),
        call(ranges, 0, t([1, 2**63], dtype=torch.uint64)),
        call(ranges, 0, t([1, 2.5], dtype=torch.half), dtype=torch.int64),
        call(ranges, 2**31 - 1, t([2**31, 2**31 + 1]), dtype=torch.int32),
        call(ranges, 0, t([1, 65521]), dtype=torch.half),
        call(ranges, t([0, -(2**63)]), t([1, 2**63 - 1])),
        call(ranges, 0, t([2**53] * 4096)),
        call(ranges, 0, t([2, 3]), output_size=4),
        call(ranges, 0, t([2, 3]), t([1, 0]), output_size=1, on_overflow="drop"),
        call(ranges, 0, "5"),
        call(array_write_rows, ones(3, 2), t([0, 1, 2]), 2 * ones(3)),
        call(array_write_rows, ones(2, 2, 0), t([0, -1]), ones(2, 0)),
        call(array_read_rows, ones(2, 2), t([-1, 2])),
        call(stack, [ones(2), ones(2, device="meta")]),
        call(stack, [ones(2)], out=ones(1, 2, device="meta")),
        call(array_write, ones(3, 2), t(0), ones(2, device="meta")),
        call(array_read, ones(3, 2), t(0, device="meta")),
    ]


def refusal(function, args, kwargs, *, has_data=True):
    """The error, having checked that the call changed none of its arguments."""
    tensors = [x for x in tensors_in((args, kwargs)) if has_data and not x.is_meta]
    before = [(tensor.clone(), tensor._version) for tensor in tensors]
    with pytest.raises((RuntimeError, IndexError, ValueError)) as caught:
        function(*args, **kwargs)
    assert_same_bits([(tensor, tensor._version) for tensor in tensors], before)
    return f"{caught.type.__name__}: {caught.value}"
