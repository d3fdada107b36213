"""A gradient is right, or the call raises."""

import pytest
import torch
from torch import tensor as t
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils._pytree import tree_flatten, tree_unflatten

import torch_ext
from tests.support.helpers import assert_same_bits, name_of, random_values, tensors_in
from tests.support.opinfos import each_op_where

each_write = each_op_where(lambda info: info.writes)


def write_and_its_shape(info):
    """A write as a function of its destination."""
    sample = info.samples()[0]
    destination = info.destination(sample)
    return lambda x: sample.replacing(destination, x).run(info.function), destination.shape


def of_floats(operator, sample):
    """The call as a function of its floating tensors that have elements, and those tensors."""
    leaves, spec = tree_flatten((sample.args, sample.kwargs))
    floats = [
        position
        for position, leaf in enumerate(leaves)
        if isinstance(leaf, torch.Tensor)
        and leaf.numel() > 0
        and (leaf.is_floating_point() or leaf.is_complex())
    ]

    def function(*tensors):
        replaced = dict(zip(floats, tensors, strict=True))
        args, kwargs = tree_unflatten(
            [replaced.get(i, leaf) for i, leaf in enumerate(leaves)], spec
        )
        results = tensors_in(operator(*args, **kwargs))
        return tuple(x for x in results if x.dtype != torch.bool)  # gradcheck would subtract a mask

    return function, [leaves[position].clone() for position in floats]


@each_op_where(lambda info: info.differentiable)
@pytest.mark.parametrize("dtype", [torch.double, torch.cdouble], ids=name_of)
def test_gradients_match_finite_differences(info, dtype):
    for sample in info.samples(dtype, fill=random_values):
        function, inputs = of_floats(info.function, sample)
        if inputs:
            inputs = [tensor.requires_grad_() for tensor in inputs]
            assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
            assert gradgradcheck(function, inputs, fast_mode=True)


def test_each_input_gets_a_gradient_of_its_own_dtype():
    inputs = [
        torch.ones(2, dtype=dtype, requires_grad=True)
        for dtype in (torch.half, torch.float, torch.cdouble)
    ]
    grad = torch.randn(2, 4, dtype=torch.cdouble)
    ours, stock = (
        torch.autograd.grad(stack([*inputs, t([1, 2])], -1), inputs, grad)
        for stack in (torch_ext.stack, torch.stack)
    )
    assert_same_bits(ours, stock)


def test_inputs_without_a_tangent_count_as_constant():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2), t([3.0, 4.0]))
        stacked = torch_ext.stack([t([1, 2]), dual])
        assert forward_ad.unpack_dual(stacked).tangent.tolist() == [[0, 0], [3, 4]]


@pytest.mark.parametrize("unbind", [torch_ext.unbind, torch_ext.unbind_copy])
def test_unused_slices_get_zeros(unbind):
    base = torch.ones(2, 3, requires_grad=True)
    unbind(base, -1)[1].sum().backward()
    assert base.grad.tolist() == [[0, 1, 0], [0, 1, 0]]


def test_functional_transforms_and_compiled_autograd_give_the_gradient():
    def loss(x):
        first, second = torch_ext.unbind(x)
        return torch_ext.unbind_copy(torch_ext.stack([first * second, first], 1), 1)[0].sum()

    x = torch.randn(2, 3, requires_grad=True)
    assert torch.equal(torch.func.grad(loss)(x), x.flip(0))
    value = loss(x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        value.backward()
    assert torch.equal(x.grad, x.flip(0))


def test_a_deep_graph_is_freed_without_recursion():
    value = torch.ones(1, requires_grad=True)
    for _ in range(100_000):
        value = torch_ext.unbind(torch_ext.stack([value]))[0]
    assert value.grad_fn is not None
    del value


@each_op_where(lambda info: not info.differentiable and info.typical_dtype.is_floating_point)
def test_the_others_refuse_to_lose_a_gradient(info):
    function, inputs = of_floats(info.function, info.samples(fill=random_values)[0])
    for position, tensor in enumerate(inputs):
        before, after = inputs[:position], inputs[position + 1 :]
        with pytest.raises(RuntimeError, match=r"ext::.* requires grad"):
            function(*before, tensor.clone().requires_grad_(), *after)
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match=r"ext::.* tangent"):
            function(*before, forward_ad.make_dual(tensor, tensor.clone()), *after)
        with torch.no_grad():
            function(*before, tensor.clone().requires_grad_(), *after)


@each_write
def test_write_spoils_a_tensor_saved_for_backward(info):
    write, shape = write_and_its_shape(info)
    saved = torch.zeros(shape)
    loss = (torch.ones(shape, requires_grad=True) * saved).sum()
    write(saved[:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each_write
def test_inference_mode_counts_writes_to_ordinary_tensors(info):
    write, shape = write_and_its_shape(info)
    target = torch.zeros(shape)
    with torch.inference_mode():
        write(target)
    assert target._version == 1


@each_write
def test_inference_tensor_is_refused_before_it_is_written(info):
    write, shape = write_and_its_shape(info)
    with torch.inference_mode():
        target = torch.zeros(shape)
    with pytest.raises(RuntimeError, match="is an inference tensor"):
        write(target)
    assert not target.any()


@pytest.mark.skipif(
    not hasattr(torch.autograd.graph, "node_creation_hook"), reason="needs torch 2.14"
)
def test_node_creation_hook_sees_our_nodes():
    leaf, seen = torch.ones(3, requires_grad=True), []
    with torch.autograd.graph.node_creation_hook(seen.append):
        results = torch_ext.stack([leaf]), torch_ext.unbind(leaf)[0], torch_ext.unbind_copy(leaf)[0]
    assert [result.grad_fn in seen for result in results] == [True] * 3
