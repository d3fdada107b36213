"""The decompositions against the kernels, and as the kernels of devices that have none."""

import functools

import pytest
import torch

import torch_ext
from tests.helpers import (
    LAYOUTS,
    assert_same_bits,
    refusal,
    tensors_in,
)
from tests.opinfos import (
    FAMILIES,
    each_family,
    each_op,
    each_op_and_dtype,
    entry_for,
    with_lazy_bits,
)
from tests.without_kernels import without_a_kernel
from torch_ext._integrations import other_devices

ext = torch.ops.ext


def assert_matches_kernel(info, samples, key="XPU"):
    for ours, kernel in zip(samples(), samples(), strict=True):
        actual, expected = ours.run(without_a_kernel(info.op, key)), kernel.run(info.op)
        assert_same_bits(actual, expected)
        if info.returns_new_tensors:
            inputs = {x.untyped_storage()._cdata for x in tensors_in(ours.args)}
            for output in tensors_in(actual[0]):
                assert info.has_promised_layout(output)
                assert output.untyped_storage()._cdata not in inputs


@each_op_and_dtype
def test_matches_the_kernel_in_every_layout(info, dtype):
    for layout in LAYOUTS:
        assert_matches_kernel(info, functools.partial(info.samples, dtype, layout))


@each_op
def test_honours_lazy_bits_on_every_device(info):
    for key, bit in zip(
        other_devices.DISPATCH_KEYS, [torch.conj, torch._neg_view] * 3, strict=False
    ):
        assert_matches_kernel(info, functools.partial(with_lazy_bits, info, "all", bit), key)


def test_table_has_every_operator_that_a_program_can_name():
    named = {op for family in FAMILIES for op in family.decomposed_ops() | family.twins()}
    assert set(torch_ext.decompositions()) == named


def test_a_missing_registration_is_not_taken_for_a_decomposition():
    with pytest.raises(AssertionError, match="no decomposition registered for XLA"):
        without_a_kernel(ext.stack.default, "XLA")


def test_autocast_leaves_halves_alone():
    halves = [torch.ones(3).half()] * 2
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert torch_ext.decompositions()[ext.stack.default](halves).dtype == torch.half


def as_operator_calls(table):
    """Those of the calls that reach a device's kernel, as its operator and their arguments."""
    for each in table:
        info = entry_for(each)
        if info is None or info.returns_views or info.traced_as:
            continue
        if any(x.requires_grad or x.is_meta for x in tensors_in(each)):
            continue
        if sample := info.to_sample(each):
            yield info.op, sample.args, sample.kwargs


@each_family
def test_refuses_what_the_kernels_refuse(family):
    for op, args, kwargs in as_operator_calls(family.bad_without_data()):
        assert refusal(without_a_kernel(op), args, kwargs) == refusal(op, args, kwargs)
    for op, args, kwargs in as_operator_calls(family.bad_values()):
        assert f"{op.name()}: " in refusal(without_a_kernel(op), args, kwargs)
