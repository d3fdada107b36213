import itertools

import pytest
import torch
from torch import tensor as t
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import torch_ext
from tests import oracles
from tests.helpers import assert_same_bits, make
from tests.opinfos import OPS, name_of

NAMES = ("stack", "unbind", "unbind_copy", "shard_index", "shard_range", "array_read")


@pytest.fixture(autouse=True)
def _no_slow_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def variations(leaf):
    """Three valid values of an argument."""
    if leaf.is_floating_point():
        return [leaf, make(leaf.shape), make(leaf.shape)]
    return [leaf, leaf // 2, leaf * 0]


@pytest.mark.parametrize("info", [info for info in OPS if info.name in NAMES], ids=name_of)
def test_matches_a_loop_whichever_arguments_are_batched(info):
    for sample in info.samples():
        leaves, spec = tree_flatten(sample.args)
        tensors = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        for chosen, batch_dim in itertools.product([tensors, tensors[:1], tensors[-1:]], [0, -1]):

            def call(operator, *values, chosen=chosen, leaves=leaves, spec=spec, sample=sample):
                given = dict(zip(chosen, values, strict=True))
                args = tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], spec)
                return tree_leaves(operator(*args, **sample.kwargs))

            columns = [variations(leaves[i]) for i in chosen]
            rows = [call(info.reference, *values) for values in zip(*columns, strict=True)]
            batched = [oracles.stack(column, batch_dim) for column in columns]
            mapped = torch.vmap(lambda *values, call=call: call(info.function, *values), batch_dim)
            assert_same_bits(mapped(*batched), [oracles.stack(x) for x in zip(*rows, strict=True)])


def test_nests_and_composes_with_gradients_and_compilation():
    def energy(stack, unbind, point):
        x, y = unbind(point)
        return (stack([x * y, y.sin()]) ** 2).sum()

    def hessians(*operators):
        return torch.vmap(torch.vmap(torch.func.hessian(lambda x: energy(*operators, x))))

    points = torch.randn(3, 4, 2, dtype=torch.double)
    expected = hessians(torch.stack, torch.unbind)(points)
    for unbind in (torch_ext.unbind, torch_ext.unbind_copy):
        torch.testing.assert_close(hessians(torch_ext.stack, unbind)(points), expected)
    mapped = torch.vmap(lambda x: energy(torch_ext.stack, torch_ext.unbind_copy, x))
    compiled = torch.compile(mapped, fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(points[0]), mapped(points[0]))


def test_unbind_still_gives_views():
    base = torch.zeros(2, 3)
    torch.vmap(lambda row: torch_ext.unbind(row)[1].add_(1))(base)
    assert base.tolist() == [[0, 1, 0]] * 2


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: torch_ext.stack([x], 2), IndexError, r"dim is 2, outside \[-2, 2\)"),
        (lambda x: torch_ext.unbind_copy(x[0]), IndexError, "0-dim tensor"),
        (lambda x: torch_ext.unbind(x, -2), IndexError, "dim is -2"),
        (lambda x: torch_ext.shard_index(x, 3, 1, 0), IndexError, "is 3, outside"),
        (lambda x: torch_ext.array_read(x, x[0]), IndexError, "is 2, outside"),
        (lambda x: torch_ext.array_read(x, x), RuntimeError, "must hold one element"),
    ],
)
def test_refuses_as_for_one_example(function, error, message):
    with pytest.raises(error, match=f"ext::.*{message}"):
        torch.vmap(function)(t([[0, 1], [2, 3]]))


def test_batch_of_symbolic_size_outside_dynamo():
    mode = FakeTensorMode(shape_env=ShapeEnv())
    batch = mode.from_tensor(torch.zeros(4, 5), static_shapes=False)
    with mode:
        assert torch.vmap(lambda row: torch_ext.stack([row, row]))(batch).shape == (4, 2, 5)
