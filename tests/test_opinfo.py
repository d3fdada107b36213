"""What every operator must do, over the OpInfo table."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.helpers import LAYOUTS, assert_same_bits, random_values
from tests.opinfos import OPS, name_of

each_op = pytest.mark.parametrize("info", OPS, ids=name_of)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def assert_matches_reference(info, operator, samples):
    for ours, theirs in zip(samples(), samples(), strict=True):
        assert_same_bits(ours.run(operator), theirs.run(info.reference))


@pytest.mark.parametrize(
    ("info", "dtype"), [(info, dtype) for info in OPS for dtype in info.dtypes], ids=name_of
)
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
    dtype = torch.cfloat if torch.cfloat in info.dtypes else info.typical_dtype

    def samples():
        plain = info.samples(dtype, "contiguous", random_values)
        for sample in plain:
            first = tensors_in(sample.args)[0]

            def flip(tensor, first=first):
                chosen = which == "all" or (which == "first") == (tensor is first)
                return bit(bit(tensor).clone()) if chosen else tensor  # same values, other bytes

            sample.args, sample.kwargs = tree_map_only(
                torch.Tensor, flip, (sample.args, sample.kwargs)
            )
        return plain

    assert_matches_reference(info, info.function, samples)


@pytest.mark.parametrize("info", [info for info in OPS if info.returns_new_tensors], ids=name_of)
def test_outputs_are_contiguous_and_alias_nothing(info):
    for sample in info.samples():
        outputs = tensors_in(sample.run(info.op)[0])
        assert all(output.is_contiguous() and output._base is None for output in outputs)
        inputs = {tensor.untyped_storage()._cdata for tensor in tensors_in(sample.args)}
        assert len({output.untyped_storage()._cdata for output in outputs} - inputs) == len(outputs)


@each_op
def test_opcheck_on_permuted_inputs(info):
    samples = info.samples(layout="permuted", fill=random_values)
    for sample in samples[:4]:
        if info.differentiable:
            for tensor in tensors_in(sample.args):
                tensor.requires_grad_()
        results = torch.library.opcheck(info.op, sample.args, sample.kwargs)
        assert set(results.values()) == {"SUCCESS"}


@each_op
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_meta_kernel_gives_the_same_layout(info, layout, kind):
    def describe(outputs):
        return [
            (t.dtype, t.dim()) if info.shape_depends_on_data else (t.dtype, t.shape, t.stride())
            for t in tensors_in(outputs)
        ]

    def to_meta(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    for sample in info.samples(layout=layout):
        expected = describe(sample.run(info.op)[0])
        if kind == "meta" and not info.shape_depends_on_data:
            args, kwargs = tree_map_only(torch.Tensor, to_meta, (sample.args, sample.kwargs))
            assert describe(info.function(*args, **kwargs)) == expected
            continue
        with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
            args, kwargs = tree_map_only(
                torch.Tensor, mode.from_tensor, (sample.args, sample.kwargs)
            )
            assert describe(info.function(*args, **kwargs)) == expected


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
    assert seen.count(info.op) == 2


@each_op
def test_direct_entry_goes_through_the_dispatcher(info):
    sample = info.samples()[0]
    with torch.profiler.profile() as profile:
        sample.run(info.function)
    names = {event.name for event in profile.events()}
    assert info.op._schema.name in names
    assert not names & {"aten::stack", "aten::cat", "aten::unbind", "aten::copy_", "aten::arange"}


@each_op
def test_makes_no_hidden_copy(info):
    for layout in LAYOUTS:
        sample = info.samples(layout=layout)[0]
        with torch.profiler.profile(profile_memory=True) as profile:
            outputs = tensors_in(sample.run(info.function)[0])
        events = profile.profiler.kineto_results.events()
        allocated = sum(max(event.nbytes(), 0) for event in events if event.name() == "[memory]")
        assert allocated == sum(output.nbytes for output in outputs) * info.returns_new_tensors


def test_schemas_are_stable():
    assert [str(info.op._schema) for info in OPS] == [
        "ext::stack(Tensor[] tensors, int dim=0) -> Tensor",
        "ext::stack.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)",
        "ext::unbind(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
        "ext::unbind_copy(Tensor self, int dim=0) -> Tensor[]",
        "ext::range(Tensor start, Tensor end, Tensor step, *, ScalarType? dtype=None, "
        "Device? device=None) -> Tensor",
        "ext::shard_index(Tensor input, SymInt index_num, SymInt nshards, SymInt shard_id, "
        'int ignore_value=-1, *, str split="ceil") -> Tensor',
        "ext::array_write(Tensor(a!) array, Tensor index, Tensor value, int dim=0, *, "
        'str out_of_range="error") -> ()',
        "ext::array_read(Tensor array, Tensor index, int dim=0, *, "
        'str out_of_range="error") -> Tensor',
    ]
