"""Results, layouts and dispatch, in eager mode and on meta tensors."""

import contextlib

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from tests.support.helpers import LAYOUTS, assert_same_bits, random_values, tensors_in
from tests.support.opinfos import each_op, each_op_and_dtype, each_op_where, with_conj_and_neg_bits


def assert_matches_reference(info, operator, samples):
    for ours, theirs in zip(samples(), samples(), strict=True):
        assert_same_bits(ours.run(operator), theirs.run(info.reference))


@each_op_and_dtype
def test_matches_reference_in_every_layout(info, dtype):
    for layout in LAYOUTS:
        for operator in (info.op, info.function):
            assert_matches_reference(
                info, operator, lambda layout=layout: info.samples(dtype, layout)
            )


@each_op
def test_matches_reference_in_inference_mode(info):
    with torch.inference_mode():
        assert_matches_reference(info, info.function, info.samples)


@each_op
@pytest.mark.parametrize("which", ["first", "others", "all"])
@pytest.mark.parametrize("bit", [torch.conj, torch._neg_view], ids=["conj", "neg"])
def test_honours_lazy_bits(info, which, bit):
    assert_matches_reference(info, info.function, lambda: with_conj_and_neg_bits(info, which, bit))


@each_op_where(lambda info: info.returns_new_tensors)
def test_outputs_are_contiguous_and_alias_nothing(info):
    for sample in info.samples():
        outputs = tensors_in(sample.run(info.op)[0])
        assert all(info.has_promised_layout(output) and output._base is None for output in outputs)
        inputs = {tensor.untyped_storage()._cdata for tensor in tensors_in(sample.args)}
        assert len({output.untyped_storage()._cdata for output in outputs} - inputs) == len(outputs)


@each_op
@pytest.mark.slow
@pytest.mark.portable
def test_passes_opcheck_on_permuted_inputs(info):
    samples = info.samples(layout="permuted", fill=random_values)
    for sample in samples[:4]:
        if info.differentiable:
            for tensor in tensors_in(sample.args):
                tensor.requires_grad_(tensor.is_floating_point())
        results = torch.library.opcheck(info.op, sample.args, sample.kwargs)
        assert set(results.values()) == {"SUCCESS"}


@each_op
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["meta", "fake cpu", "fake cuda"])
def test_meta_kernel_gives_the_same_layout(info, layout, kind):
    device = torch.device({"meta": "meta", "fake cpu": "cpu", "fake cuda": "cuda:0"}[kind])

    def without_data(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    for sample in info.samples(layout=layout):
        known = info.has_known_shape(sample)
        expected = tensors_in(sample.run(info.op)[0])
        fake = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        with contextlib.nullcontext() if kind == "meta" and known else fake:
            args, kwargs = tree_map_only(torch.Tensor, without_data, (sample.args, sample.kwargs))
            outputs = tensors_in(info.function(*args, **kwargs))
        for ours, real in zip(outputs, expected, strict=True):
            assert (ours.device, ours.dtype, ours.dim()) == (device, real.dtype, real.dim())
            assert not known or (ours.shape, ours.stride()) == (real.shape, real.stride())


@each_op
def test_function_modes_and_subclasses_see_the_operator(info):
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    sample = info.samples()[0]
    with Mode():
        sample.run(info.function)
    sample.args = tree_map_only(torch.Tensor, lambda t: t.as_subclass(Subclass), sample.args)
    sample.run(info.function)
    # A subclass with a handler of its own gets the stock function, where there is one.
    assert (seen.count(info.op), seen.count(info.stock)) == ((1, 1) if info.stock else (2, 0))


@each_op
@pytest.mark.kernel_only
def test_direct_entry_goes_through_the_dispatcher(info):
    sample = info.samples()[0]
    with torch.profiler.profile() as profile:
        sample.run(info.function)
    names = {event.name for event in profile.events()}
    assert info.op._schema.name in names
    assert not names & {"aten::stack", "aten::cat", "aten::unbind", "aten::copy_", "aten::arange"}


@each_op
@pytest.mark.kernel_only
def test_makes_no_hidden_copy(info):
    for layout in LAYOUTS:
        sample = info.samples(layout=layout)[0]
        with torch.profiler.profile(profile_memory=True) as profile:
            outputs = tensors_in(sample.run(info.function)[0])
        events = profile.profiler.kineto_results.events()
        allocated = sum(max(event.nbytes(), 0) for event in events if event.name() == "[memory]")
        assert allocated == sum(output.nbytes for output in outputs) * info.returns_new_tensors
