"""Converts the ONNX values that the exporter passes to a translation into fake arguments."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from onnxscript import ir
from torch import Tensor
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from torch_ext._integrations.onnx import exporter
from torch_ext._integrations.onnx.graph import ONNX_DTYPES, Graph

_TORCH_DTYPES = {onnx: dtype for dtype, onnx in ONNX_DTYPES.items()}


def raise_for_complex(op: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    _raise_for_dtype(op, "an argument", "complex")


def _raise_for_dtype(op: str, name: str, dtype: str) -> NoReturn:
    raise RuntimeError(
        f"{op}: {name} is {dtype}, which ONNX Runtime cannot move; "
        "it must be bool, an integer, float16, bfloat16, float32 or float64"
    )


class FakeArguments:
    """Makes a fake tensor or a symbol for each ONNX value, and binds the two in the graph."""

    def __init__(self, graph: Graph, values: Sequence[ir.Value]) -> None:
        self._graph = graph
        self._sizes: dict[str, Any] = {}  # by the names of the model's dynamic dims
        for value in values:
            for dim, size in enumerate(value.shape):
                if not isinstance(size, int) and size.value not in self._sizes:
                    self._sizes[size.value] = graph.new_size(value, dim)
        # The ONNX model keeps a dim's name even after export has specialized it to a constant, or
        # found it equal to another dim. Give the new symbols the same constraints.
        for value in values:
            for name, size in exporter.resolved_sizes(value).items():
                if (symbol := self._sizes.get(name)) is None:
                    continue
                same = size if isinstance(size, int) else self._sizes.setdefault(size, symbol)
                torch._check(symbol == same)

    def convert(self, parameter: Any, given: Any) -> Any:
        """Converts `given`, the exporter's value for `parameter` of the operator's schema."""
        name, kind = parameter.name, str(parameter.real_type)
        if isinstance(given, list):
            return [self.convert(parameter, each) for each in given]
        if "Device" in kind or "MemoryFormat" in kind:
            return None  # ONNX has neither
        if "ScalarType" in kind:
            return None if given in (None, -1) else self._dtype(name, given)
        if not isinstance(given, ir.Value):
            return given
        return self._tensor(name, given) if "Tensor" in kind else self._number(given)

    def _dtype(self, name: str, dtype: Any) -> torch.dtype:
        if dtype not in _TORCH_DTYPES:
            _raise_for_dtype(self._graph.name, name, dtype.name.lower())
        return _TORCH_DTYPES[dtype]

    def _tensor(self, name: str, value: ir.Value) -> Tensor:
        sizes = [x if isinstance(x, int) else self._sizes[x.value] for x in value.shape]
        fake = torch.empty(sizes, dtype=self._dtype(name, value.dtype), device="cpu")
        number = exporter.python_float_in(value)
        self._graph.bind(
            fake, value if number is None else self._graph.constant(number, fake.dtype)
        )
        return fake

    def _number(self, value: ir.Value) -> Any:
        shape_env = self._graph.shape_env
        if value.dtype != ir.DataType.INT64:
            fake: Any = shape_env.create_unbacked_symfloat()
        elif (fake := self._from_sizes(exporter.expression_of(value))) is None:
            fake = shape_env.create_unbacked_symint()
        self._graph.bind(fake, value)
        return fake

    def _from_sizes(self, expression: Any) -> Any:
        """Rebuilds an int argument from the symbols of the input sizes, or returns None.

        A stride is then known to be a product of sizes, which can prove that a view is contiguous.
        """
        sizes = {x: self._sizes.get(str(x)) for x in expression.free_symbols}
        if expression.is_polynomial() and all(size is not None for size in sizes.values()):
            return sympy_interp(PythonReferenceAnalysis, sizes, expression)
        return self._sizes.get(str(expression))
