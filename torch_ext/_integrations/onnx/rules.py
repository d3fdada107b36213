"""ONNX nodes for the ATen operators that the decompositions use.

A rule takes the graph, the operator's fake result and its arguments, and returns the result's ONNX
value. Tensor data passes only through ONNX operators that copy it, so it stays bit-exact in every
dtype.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_ext._integrations.onnx import graph
from torch_ext._integrations.onnx.graph import NARROW_FLOATS, Graph, cast

aten = torch.ops.aten

Rule = Callable[..., Any]

RULES: dict[Any, Rule] = {}


def _rule(*targets: Any) -> Callable[[Rule], Rule]:
    """Registers a rule. A target is an `OpOverload`, or a packet for all of its overloads."""

    def add(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(targets, rule))
        return rule

    return add


# Arithmetic


def _computed_as(dtype: torch.dtype) -> torch.dtype:
    """Returns a wider dtype to compute in, since ONNX Runtime has few kernels for narrow ones."""
    if dtype.is_floating_point:
        return torch.float if dtype in NARROW_FLOATS else dtype
    return torch.int64


def _arithmetic(function: Rule, g: Graph, out: Tensor, *operands: Any) -> ir.Value:
    dtype = _computed_as(out.dtype)
    return cast(function(*(g.value(x, dtype) for x in operands)), dtype, out.dtype)


def _comparison(function: Rule, g: Graph, out: Tensor, a: Tensor, b: Any) -> ir.Value:
    is_floating = a.is_floating_point() or (isinstance(b, Tensor) and b.is_floating_point())
    dtype = torch.double if is_floating or isinstance(b, float) else torch.int64
    return function(g.value(a, dtype), g.value(b, dtype))


def _bitwise(on_bools: Rule, on_integers: Rule, g: Graph, out: Tensor, *operands: Any) -> ir.Value:
    function = on_bools if out.dtype == torch.bool else on_integers
    return function(*(g.value(x, out.dtype) for x in operands))


_ARITHMETIC: dict[Any, Rule] = {
    aten.add: op.Add,
    aten.sub: op.Sub,
    aten.rsub: lambda a, b: op.Sub(b, a),
    aten.mul: op.Mul,
    aten.div.Tensor: op.Div,
    aten.neg: op.Neg,
    aten.abs: op.Abs,
    aten.sign: op.Sign,
    aten.floor: op.Floor,
    aten.round.default: op.Round,
    aten.trunc: lambda a: op.Mul(op.Sign(a), op.Floor(op.Abs(a))),
    aten.log: op.Log,
    aten.maximum: graph.greater_of,
    aten.minimum: graph.lesser_of,
}
_COMPARISONS: dict[Any, Rule] = {
    aten.eq: op.Equal,
    aten.ne: graph.not_equal,
    aten.lt: op.Less,
    aten.le: op.LessOrEqual,
    aten.gt: op.Greater,
    aten.ge: op.GreaterOrEqual,
}
RULES |= {target: partial(_arithmetic, function) for target, function in _ARITHMETIC.items()}
RULES |= {target: partial(_comparison, function) for target, function in _COMPARISONS.items()}
RULES[aten.bitwise_and] = partial(_bitwise, op.And, op.BitwiseAnd)
RULES[aten.bitwise_or] = partial(_bitwise, op.Or, op.BitwiseOr)
RULES[aten.bitwise_not] = partial(_bitwise, op.Not, op.BitwiseNot)


def _integer_division(function: Rule, g: Graph, out: Tensor, a: Tensor, b: Any) -> ir.Value:
    """Divides only after the checks have passed, since a zero divisor can crash the process."""
    assert out.dtype == torch.int64
    return function(g.value(a, out.dtype), g.after_checks(g.value(b, out.dtype)))


RULES[aten.floor_divide] = partial(_integer_division, graph.floor_divide)
RULES[aten.remainder] = partial(_integer_division, op.Mod)


@_rule(aten.clamp)
def _clamp(g: Graph, out: Tensor, x: Tensor, min: Any = None, max: Any = None) -> ir.Value:
    value = g.value(x, out.dtype)
    for bound, choose in ((min, graph.greater_of), (max, graph.lesser_of)):
        if bound is not None:
            value = choose(value, g.value(bound, out.dtype))
    return value


@_rule(aten.exp2)
def _exp2(g: Graph, out: Tensor, exponent: Tensor) -> ir.Value:
    """Looks integer exponents up in a table, since `Pow` may be inexact.

    They are clamped to the range of normal float64 numbers.
    """
    table = g.constant([2.0**x for x in range(-1022, 1024)], torch.double)
    position = op.Add(g.value(exponent, torch.int64), g.constant(1022))
    return op.Gather(
        table, graph.lesser_of(graph.greater_of(position, g.constant(0)), g.constant(2045))
    )


@_rule(aten.where.self)
def _where(g: Graph, out: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> ir.Value:
    """Handles int32 and int64. `stand_ins._where` handles the other dtypes."""
    return op.Where(g.value(condition), g.value(a, out.dtype), g.value(b, out.dtype))


# Reductions and sorting


@_rule(aten.sum.default, aten.sum.dim_IntList)
def _sum(g: Graph, out: Tensor, x: Tensor, dims: Sequence[int] = ()) -> ir.Value:
    return op.ReduceSum(g.value(x, out.dtype), g.constant(dims) if dims else None, keepdims=0)


@_rule(aten.max.default)
def _max(g: Graph, out: Tensor, x: Tensor) -> ir.Value:
    """Uses `TopK`, to avoid the int64 bug that `graph.greater_of` describes."""
    largest, _ = op.TopK(g.reshape(g.value(x), [x.numel()]), g.after_checks(g.vector([1])))
    return g.reshape(largest, [])


@_rule(aten.cumsum)
def _cumsum(g: Graph, out: Tensor, x: Tensor, dim: int) -> ir.Value:
    return op.CumSum(g.value(x, out.dtype), g.constant(dim))


@_rule(aten.sort)
def _sort(g: Graph, out: Any, x: Tensor, dim: int = -1, *, stable: Any = None) -> Any:
    """`TopK` is a stable sort: it keeps equal elements in order."""
    return op.TopK(g.value(x), g.vector([x.shape[dim]]), axis=dim, largest=0)


# New tensors, and other shapes


@_rule(aten.expand)
def _expand(g: Graph, out: Tensor, x: Any, *args: Any, **options: Any) -> ir.Value:
    if isinstance(x, Tensor) and is_same_shape(x.shape, out.shape):
        return g.value(x, out.dtype)
    if out.dtype != torch.bfloat16:
        return op.Expand(g.value(x, out.dtype), g.vector(out.shape))
    # ONNX Runtime has no bfloat16 `Expand`.
    wide = cast(g.value(x, out.dtype), out.dtype, torch.float)
    return cast(op.Expand(wide, g.vector(out.shape)), torch.float, out.dtype)


def filled(number: Any, g: Graph, out: Tensor, *args: Any, **options: Any) -> ir.Value:
    return _expand(g, out, number)


_rule(aten.zeros, aten.zeros_like, aten.new_zeros, aten.empty)(partial(filled, 0))
_rule(aten.ones, aten.ones_like, aten.new_ones)(partial(filled, 1))
_rule(aten.full, aten.full_like)(lambda g, out, like, fill, **_: filled(fill, g, out))
_rule(aten.scalar_tensor)(lambda g, out, number, **_: g.value(number, out.dtype))
_rule(aten.copy_)(lambda g, out, _, source: _expand(g, out, source))
_rule(aten._to_copy, aten.clone, aten.alias, aten.detach)(
    lambda g, out, x, **_: g.value(x, out.dtype)
)
_rule(aten.unsqueeze)(lambda g, out, x, dim: op.Unsqueeze(g.value(x), g.vector([dim])))


@_rule(aten.arange.default)
def _arange(g: Graph, out: Tensor, end: Any, **options: Any) -> ir.Value:
    return cast(op.Range(g.constant(0), g.value(end), g.constant(1)), torch.int64, out.dtype)


@_rule(aten.view.default, aten._unsafe_view, aten.squeeze)
def _view(g: Graph, out: Tensor, x: Tensor, *args: Any) -> ir.Value:
    return g.value(x) if is_same_shape(x.shape, out.shape) else g.reshape(g.value(x), out.shape)


@_rule(aten.permute)
def _permute(g: Graph, out: Tensor, x: Tensor, dims: Sequence[int]) -> ir.Value:
    return op.Transpose(g.value(x), perm=[dim % x.dim() for dim in dims])


@_rule(aten.select.int)
def _select(g: Graph, out: Tensor, x: Tensor, dim: int, index: Any) -> ir.Value:
    return op.Gather(g.value(x), g.after_checks(g.value(index)), axis=dim)


@_rule(aten.slice.Tensor)
def _slice(g: Graph, out: Tensor, x: Tensor, dim: int, start: Any, end: Any) -> ir.Value:
    return op.Slice(g.value(x), *(g.vector([each]) for each in (start, end, dim)))


@_rule(aten.cat)
def _cat(g: Graph, out: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> ir.Value:
    parts = [x for x in tensors if not statically_known_true(x.numel() == 0)]
    return op.Concat(*(g.value(x, out.dtype) for x in parts), axis=dim)


@_rule(aten.stack)
def _stack(g: Graph, out: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> ir.Value:
    parts = [op.Unsqueeze(g.value(x, out.dtype), g.vector([dim])) for x in tensors]
    return op.Concat(*parts, axis=dim)


# Gathers and scatters


@_rule(aten.index_select)
def _index_select(g: Graph, out: Tensor, x: Tensor, dim: int, index: Tensor) -> ir.Value:
    return g.mark_checked(op.Gather(g.value(x), g.after_checks(g.value(index)), axis=dim))


@_rule(aten.index_copy)
def _index_copy(
    g: Graph, out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor
) -> ir.Value:
    assert dim == 0
    positions = op.Unsqueeze(g.after_checks(g.value(index)), g.vector([1]))
    return g.mark_checked(op.ScatterND(g.value(x), positions, g.value(source)))


@_rule(aten.gather)
def _gather(g: Graph, out: Tensor, x: Tensor, dim: int, index: Tensor) -> ir.Value:
    return op.GatherElements(g.value(x), g.value(index), axis=dim)


@_rule(aten.scatter.src, aten.scatter_reduce)
def _scatter(
    g: Graph, out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: Any = None
) -> ir.Value:
    reduction = {None: "none", "sum": "add", "amax": "max"}[reduce]
    return op.ScatterElements(*map(g.value, (x, index, source)), axis=dim, reduction=reduction)


RULES[aten.scatter_add] = partial(_scatter, reduce="sum")


# Scalars and assertions


@_rule(aten._local_scalar_dense)
def _item(g: Graph, out: Any, x: Tensor) -> ir.Value:
    """Runs after the checks, so that a bad size raises before anything is allocated with it."""
    return g.after_checks(g.reshape(g.value(x, torch.int64), []))


@_rule(aten._assert_async.msg)
def _assert(g: Graph, out: None, holds: Tensor, message: str) -> None:
    g.require(g.value(holds), message)


def is_same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether the shapes are statically known to be equal."""
    pairs = zip(a, b, strict=False)
    return len(a) == len(b) and all(statically_known_true(x == y) for x, y in pairs)
