"""The decompositions against the oracles, and as the kernels of devices that have none."""

import functools

import pytest
import torch

import torch_ext
from tests.support.helpers import (
    LAYOUTS,
    assert_same_bits,
    freed,
    refusal,
    tensors_in,
)
from tests.support.opinfos import (
    FAMILIES,
    each_family,
    each_op,
    each_op_and_dtype,
    entry_for,
    with_conj_and_neg_bits,
)
from tests.support.without_kernels import without_a_kernel
from torch_ext._integrations import other_devices

ext = torch.ops.ext


def assert_matches_oracle(info, samples, key="XPU"):
    """Not the operator, which without kernels is the decomposition itself."""
    for ours, theirs in zip(samples(), samples(), strict=True):
        actual, expected = ours.run(without_a_kernel(info.op, key)), theirs.run(info.reference)
        assert_same_bits(actual, expected)
        if info.returns_new_tensors:
            inputs = {x.untyped_storage()._cdata for x in tensors_in(ours.args)}
            for output in tensors_in(actual[0]):
                assert info.has_promised_layout(output)
                assert output.untyped_storage()._cdata not in inputs


@each_op_and_dtype
@pytest.mark.slow
@pytest.mark.portable
def test_matches_the_oracle_in_every_layout(info, dtype):
    for layout in LAYOUTS:
        assert_matches_oracle(info, functools.partial(info.samples, dtype, layout))


@each_op
def test_honours_lazy_bits_on_every_device(info):
    for key, bit in zip(
        other_devices.DISPATCH_KEYS, [torch.conj, torch._neg_view] * 3, strict=False
    ):
        assert_matches_oracle(
            info, functools.partial(with_conj_and_neg_bits, info, "all", bit), key
        )


def test_table_has_every_operator_that_a_program_can_name():
    named = {op for family in FAMILIES for op in family.decomposed_ops() | family.variants()}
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


@pytest.mark.kernel_only
@each_family
def test_refuses_what_the_kernels_refuse(family):
    for op, args, kwargs in as_operator_calls([*family.bad_without_data(), *family.bad_values()]):
        assert refusal(without_a_kernel(op), args, kwargs) == refusal(op, args, kwargs)


SPOILERS = [
    *(lambda x: x.double() + 0.7, lambda x: x != 0, lambda x: x.short(), lambda x: x.int()),
    *(lambda x: x[None].clone(), lambda x: torch.stack([x, x]), lambda x: x.flatten()[:0].clone()),
    *(lambda x: x - 100, lambda x: x + 100, lambda x: x.flatten()[0].expand(x.shape)),
    *(torch.Tensor.to_sparse, freed),
]
PRIVATE_OPS = [x for family in FAMILIES for x in family.private_ops if x.has_decomposition]


@pytest.mark.kernel_only
@pytest.mark.parametrize("private", PRIVATE_OPS, ids=lambda private: private.op.name())
def test_private_operator_checks_each_tensor_as_its_kernel_does(private):
    def outcome(function, position, spoil):
        torch.manual_seed(0)
        sample = private.sample()
        tensor = tensors_in((sample.args, sample.kwargs))[position]
        try:
            return sample.replacing(tensor, spoil(tensor)).run(function)
        except (IndexError, RuntimeError) as error:
            return f"{type(error).__name__}: {error}"

    sample = private.sample()
    for position in range(len(tensors_in((sample.args, sample.kwargs)))):
        for spoil in SPOILERS:
            ours = outcome(without_a_kernel(private.op), position, spoil)
            assert_same_bits(ours, outcome(private.op, position, spoil))


def test_real_count_to_keep_is_refused():
    array, length = torch.ones(3), torch.tensor(2)
    assert refusal(ext._array_splice, (array, length, torch.tensor(1.7), array[:0]), {}) == (
        "RuntimeError: ext::_array_splice: keep is float32 with shape []; "
        "it must hold one int32 or int64 element"
    )
