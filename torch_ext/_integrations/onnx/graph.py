"""The ONNX nodes of one call: a value for each fake tensor and size, and run-time checks.

ONNX has no assertion, so a check is a node that fails to run when its condition is false, and
otherwise yields 0. Adding that 0 to an index or a divisor makes the node that uses it run after the
check.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from onnxscript import ir
from onnxscript import opset18 as op
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.weak import WeakIdKeyDictionary

from torch_ext._core import checks

# The dtypes that ONNX Runtime's data movement operators support.
ONNX_DTYPES = {
    dtype: ir.DataType.from_numpy(np.dtype(checks.dtype_name(dtype)))
    for dtype in (
        *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
        *(torch.half, torch.bfloat16, torch.float, torch.double),
    )
}
NARROW_FLOATS = (torch.half, torch.bfloat16)


def cast(value: ir.Value, source: torch.dtype, dtype: torch.dtype) -> ir.Value:
    return value if source == dtype else op.Cast(value, to=ONNX_DTYPES[dtype])


def greater_of(a: ir.Value, b: ir.Value) -> ir.Value:
    """Uses `Where`, since some ONNX Runtime releases get int64 `Max` and `Min` wrong past 2^31."""
    return op.Where(op.Less(a, b), b, a)


def lesser_of(a: ir.Value, b: ir.Value) -> ir.Value:
    return op.Where(op.Less(b, a), b, a)


def floor_divide(a: ir.Value, b: ir.Value) -> ir.Value:
    """Corrects int64 `Div`, which truncates. Subtracting the remainder first could overflow."""
    quotient = op.Div(a, b)
    is_too_high = op.Not(op.Equal(op.Sub(a, op.Mul(quotient, b)), op.Mod(a, b)))
    return op.Sub(quotient, cast(is_too_high, torch.bool, torch.int64))


def not_equal(a: ir.Value, b: ir.Value) -> ir.Value:
    return op.Not(op.Equal(a, b))


# ONNX forms of symbolic expressions, keyed by the name of the sympy class or PyTorch's subclass.
_SYMBOLIC: dict[str, Callable[..., ir.Value]] = {
    "Add": op.Add,
    "Mul": op.Mul,
    "Max": greater_of,
    "Min": lesser_of,
    "Equality": op.Equal,
    "Unequality": not_equal,
    "LessThan": op.LessOrEqual,
    "GreaterThan": op.GreaterOrEqual,
    "StrictLessThan": op.Less,
    "StrictGreaterThan": op.Greater,
    "And": op.And,
    "Or": op.Or,
}
_DIVISIONS = {
    "FloorDiv": floor_divide,
    "CleanDiv": floor_divide,
    "Mod": op.Mod,
    "PythonMod": op.Mod,
}


class Graph:
    """Maps the fake tensors and symbols of one call to ONNX values.

    Each dynamic size is an unbacked symbol, so a decomposition cannot specialize on its value.
    """

    def __init__(self, name: str, position: int) -> None:
        """`position` is unique to this call in the model, and keeps the names of nodes unique."""
        self.name, self._position = name, position
        self.shape_env = ShapeEnv()
        self._values = WeakIdKeyDictionary()
        self._constants: dict[tuple[str, torch.dtype], ir.Value] = {}
        self._numbers: dict[sympy.Basic, ir.Value] = {}
        self._dims: dict[sympy.Basic, tuple[ir.Value, int]] = {}
        self._shapes: dict[tuple[sympy.Basic, ...], ir.Value] = {}
        self._assumptions: set[sympy.Basic] = set()
        self._check_count = 0
        self._zero: ir.Value | None = None  # the 0 that the latest check yields
        self._checked: set[ir.Value] = set()  # values known to depend on `_zero`

    # Values

    def new_size(self, value: ir.Value, dim: int) -> torch.SymInt:
        size = self.shape_env.create_unbacked_symint()
        self._dims[_expression(size)] = value, dim
        torch._check(size >= 0)
        self._new_assumptions()  # discards `size >= 0`, which needs no run-time check
        return size

    def bind(self, fake: Any, value: ir.Value) -> None:
        """Records the ONNX value of a fake tensor or a symbol. A mutated tensor is bound again."""
        if not isinstance(fake, Tensor):
            self._numbers.setdefault(_expression(fake), value)
            return
        self._values[fake] = value
        for dim, size in enumerate(fake.shape):
            self._dims.setdefault(_expression(size), (value, dim))

    def value(self, fake: Any, dtype: torch.dtype | None = None) -> ir.Value:
        """Returns the ONNX value of a tensor, number or symbol. The last two default to int64."""
        if isinstance(fake, Tensor):
            return cast(self._values[fake], fake.dtype, dtype or fake.dtype)
        if isinstance(fake, (int, float)):
            return self.constant(fake, dtype or torch.int64)
        source = torch.int64 if isinstance(fake, torch.SymInt) else torch.float
        return cast(self._number(_expression(fake)), source, dtype or torch.int64)

    def constant(self, numbers: Any, dtype: torch.dtype = torch.int64) -> ir.Value:
        key = repr(numbers), dtype  # `repr` tells -0.0 from 0.0
        if key not in self._constants:
            # Round to float32 first, as PyTorch does for float16 and bfloat16.
            near = np.float32(numbers) if dtype in NARROW_FLOATS else numbers
            array = np.array(near, ONNX_DTYPES[dtype].numpy())
            self._constants[key] = op.Constant(value=ir.tensor(array))
        return self._constants[key]

    def vector(self, sizes: Sequence[Any]) -> ir.Value:
        """Returns ints and symbolic sizes as a 1-D int64 value, such as a shape."""
        key = tuple(map(_expression, sizes))
        if key not in self._shapes:
            if all(size.is_Integer for size in key):
                self._shapes[key] = self.constant([int(size) for size in key])
            elif len(key) == 1:
                self._shapes[key] = op.Unsqueeze(self._number(key[0]), self.vector([0]))
            else:
                self._shapes[key] = op.Concat(*(self.vector([size]) for size in sizes), axis=0)
        return self._shapes[key]

    def reshape(self, value: ir.Value, sizes: Sequence[Any]) -> ir.Value:
        result = op.Reshape(value, self.vector(sizes), allowzero=1)
        return self.mark_checked(result) if value in self._checked else result

    def _number(self, expression: sympy.Basic) -> ir.Value:
        if expression not in self._numbers:
            self._numbers[expression] = self._compute(expression)
        return self._numbers[expression]

    def _compute(self, expression: Any) -> ir.Value:
        if expression.is_Integer:
            return self.constant(int(expression))
        if expression in self._dims:
            value, dim = self._dims[expression]
            return op.Squeeze(op.Shape(value, start=dim, end=dim + 1), self.vector([0]))
        kind, operands = type(expression).__name__, expression.args
        if kind == "Pow":
            kind, operands = "Mul", [operands[0]] * int(operands[1])
        values = [self._number(operand) for operand in operands]
        if kind in _DIVISIONS:
            return _DIVISIONS[kind](values[0], self.after_checks(values[1]))
        return functools.reduce(_SYMBOLIC[kind], values)

    # Run-time checks

    def require(self, holds: ir.Value, message: str) -> None:
        """Adds a check that fails the run unless `holds` is true.

        ONNX Runtime's error names the failing node, so the node is named after `message`.
        """
        index = self.after_checks(cast(op.Not(holds), torch.bool, torch.int64))
        zero = op.Gather(self.constant([0]), index)
        # A failed check indexes out of bounds, but some execution providers, such as CUDA's, do not
        # check a Gather. So it also reshapes one element to [2, 2], which every provider rejects.
        size = op.Unsqueeze(op.Add(index, self.constant(1)), self.vector([0]))
        # The shape has two dims because the exporter's optimiser replaces a lone unknown one by -1.
        reshaped = op.Reshape(zero, op.Concat(size, size, axis=0))
        self._zero = op.ReduceSum(reshaped, keepdims=0)  # a Squeeze would be fused with the Reshape
        self._check_count += 1
        check = f"{message} (check {self._position}.{self._check_count}"
        zero.producer().name, reshaped.producer().name = f"{check})", f"{check}, by size)"
        self._checked.clear()

    def require_assumptions(self) -> None:
        """Adds a run-time check for each condition given to `torch._check` since the last call."""
        for assumption in self._new_assumptions():
            message = f"{self.name}: a size or an int argument is not one that is allowed"
            self.require(self._number(assumption), message)

    def _new_assumptions(self) -> list[sympy.Basic]:
        asserts = self.shape_env.deferred_runtime_asserts.values()
        new = [x.expr for each in asserts for x in each if x.expr not in self._assumptions]
        self._assumptions.update(new)
        # An unknown symbol is a size of the current operator's result, which needs no check.
        known = self._dims.keys() | self._numbers.keys()
        return [x for x in new if x.free_symbols <= known]

    def after_checks(self, integers: ir.Value) -> ir.Value:
        """Returns the same int64 values, made to depend on all the checks so far."""
        return integers if self._zero is None else op.Add(integers, self._zero)

    def mark_checked(self, value: ir.Value) -> ir.Value:
        """Records that `value` depends on `after_checks`, so that `result` need not copy it."""
        self._checked.add(value)
        return value

    def result(self, fake: Tensor) -> ir.Value:
        """Returns an output that depends on every check, so that no optimiser removes one."""
        value = self.value(fake)
        if self._zero is None or value in self._checked:
            return op.Identity(value)  # the exporter renames it, so it must not be an input
        return op.Gather(op.Unsqueeze(value, self.vector([0])), self._zero)


def _expression(number: Any) -> Any:
    return sympy.Integer(number) if isinstance(number, int) else number.node.expr
