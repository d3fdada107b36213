"""`vmap` gives what a loop gives, and `functionalize` what eager code does."""

import itertools

import pytest
import torch
from torch import tensor as t
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import torch_ext
from tests.ops.stack_entries import stack_oracle
from tests.support.helpers import assert_same_bits, make
from tests.support.opinfos import each_op_where


@pytest.fixture(autouse=True)
def _no_slow_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def variations(leaf):
    """Three valid values of an argument."""
    if leaf.is_floating_point():
        return [leaf, make(leaf.shape), make(leaf.shape)]
    if leaf.dtype == torch.bool:
        return [leaf, leaf.flip(-1), leaf & False]
    return [leaf, leaf // 2, leaf * 0]


@each_op_where(lambda info: info.has_vmap_rule and not info.writes)
def test_matches_a_loop_whichever_arguments_are_batched(info):
    for sample in filter(info.has_known_shape, info.samples()):  # else examples differ in shape
        leaves, spec = tree_flatten(sample.args)
        tensors = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        for chosen, batch_dim in itertools.product([tensors, tensors[:1], tensors[-1:]], [0, -1]):

            def call(operator, *values, chosen=chosen, leaves=leaves, spec=spec, sample=sample):
                given = dict(zip(chosen, values, strict=True))
                args = tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], spec)
                return tree_leaves(operator(*args, **sample.kwargs))

            columns = [variations(leaves[i]) for i in chosen]
            rows = [call(info.reference, *values) for values in zip(*columns, strict=True)]
            batched = [stack_oracle(column, batch_dim) for column in columns]
            mapped = torch.vmap(lambda *values, call=call: call(info.function, *values), batch_dim)
            assert_same_bits(mapped(*batched), [stack_oracle(x) for x in zip(*rows, strict=True)])


@each_op_where(lambda info: info.has_vmap_rule and info.writes)
def test_write_matches_a_loop_whichever_other_arguments_are_batched(info):
    for sample in info.samples():
        leaves, spec = tree_flatten((sample.args, sample.kwargs))
        tensors = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        (written,) = [i for i in tensors if leaves[i] is info.destination(sample)]
        tensors.remove(written)
        for others, batch_dim in itertools.product(
            [tensors, tensors[:1], tensors[1:], []], [0, -1]
        ):
            chosen = [written, *others]

            def call(operator, *values, chosen=chosen, leaves=leaves, spec=spec):
                given = dict(zip(chosen, values, strict=True))
                args, kwargs = tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], spec)
                operator(*args, **kwargs)
                return values[0]

            columns = [[x.clone() for x in variations(leaves[i])] for i in chosen]
            batched = [stack_oracle(column, batch_dim) for column in columns]
            rows = [call(info.reference, *values) for values in zip(*columns, strict=True)]
            torch.vmap(lambda *values, call=call: call(info.function, *values), batch_dim)(*batched)
            assert_same_bits(batched[0], stack_oracle(rows, batch_dim))


def test_refused_write_changes_no_example():
    caches, indices = torch.zeros(2, 3, 2), t([[0, 1], [1, 3]])

    def write(cache, index):
        torch_ext.array_write_rows(cache, index, torch.ones(2))
        return index

    with pytest.raises(IndexError, match=r"array_write_rows: index\[3\] is 3"):
        torch.vmap(write, (2, 0))(caches, indices)
    with pytest.raises(RuntimeError, match="array is not batched, but another argument is"):
        torch.vmap(write, (None, 0))(caches[..., 0], indices * 0)
    assert not caches.any()


@each_op_where(lambda info: info.writes)
def test_write_is_functionalized(info):
    def function(args, kwargs):
        info.function(*args, **kwargs)

    for ours, theirs in zip(info.samples(), info.samples(), strict=True):
        torch.func.functionalize(function)(ours.args, ours.kwargs)
        assert_same_bits((ours.args, ours.kwargs), theirs.run(info.reference)[1:])


def test_functionalized_graph_holds_no_write_and_composes_with_vmap():
    def function(cache, index):
        copy = cache + 1
        torch_ext.array_write(copy[1], index, t(-1.0))
        torch_ext.stack([copy[1, 0]] * 2, out=copy[0])
        return copy

    caches, indices = torch.zeros(2, 2, 2), t([0, 1])
    expected = [[[-1, -1], [-1, 1]], [[1, 1], [1, -1]]]
    functional = torch.func.functionalize(function)
    graph = make_fx(functional)(caches[0], indices[0])
    assert graph(caches[1], indices[1]).tolist() == expected[1]
    schemas = [getattr(node.target, "_schema", None) for node in graph.graph.nodes]
    assert not any(schema.is_mutable for schema in schemas if schema)
    assert torch.func.functionalize(torch.vmap(function))(caches, indices).tolist() == expected
    torch._C._functorch._set_vmap_fallback_enabled(True)  # which stock copy needs
    assert torch.vmap(functional)(caches, indices).tolist() == expected


@pytest.mark.parametrize("strategy", ["forward-mode", "reverse-mode"])
@pytest.mark.parametrize("unbind", [torch_ext.unbind, torch_ext.unbind_copy])
def test_vectorised_jacobian_matches_stock(strategy, unbind):
    def jacobian(stack, unbind):
        def function(point):
            x, y, _ = unbind(point, -1)
            return stack([x * y, y, torch.ones(2)], -1), x

        options = {"vectorize": True, "strategy": strategy}
        return torch.autograd.functional.jacobian(function, torch.arange(6.0).view(2, 3), **options)

    assert_same_bits(jacobian(torch_ext.stack, unbind), jacobian(torch.stack, torch.unbind))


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
        (lambda x: torch_ext.array_read(x, x), RuntimeError, "must hold one int32"),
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
