"""Fake tensors and symbols for the values that the exporter passes to a translation."""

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


def refuse_complex(op: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    _refuse_dtype(op, "an argument", "complex")


def _refuse_dtype(op: str, name: str, dtype: str) -> NoReturn:
    raise RuntimeError(
        f"{op}: {name} is {dtype}, which ONNX Runtime cannot move; "
        "it must be bool, an integer, float16, bfloat16, float32 or float64"
    )


class FakeArguments:
    def __init__(self, graph: Graph, values: Sequence[ir.Value]) -> None:
        self._graph = graph
        self._sizes: dict[str, Any] = {}  # by the names of the model's dynamic dims
        for value in values:
            for dim, size in enumerate(value.shape):
                if not isinstance(size, int) and size.value not in self._sizes:
                    self._sizes[size.value] = graph.new_size(value, dim)
        # The model keeps the name of a dim that export has since fixed, or tied to another.
        for value in values:
            for name, size in exporter.resolved_sizes(value).items():
                if (symbol := self._sizes.get(name)) is None:
                    continue
                same = size if isinstance(size, int) else self._sizes.setdefault(size, symbol)
                torch._check(symbol == same)

    def convert(self, parameter: Any, given: Any) -> Any:
        """`parameter` is an argument of the schema."""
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
            _refuse_dtype(self._graph.name, name, dtype.name.lower())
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
        """So that a stride is seen to be a product of sizes, and a window to be contiguous."""
        sizes = {x: self._sizes.get(str(x)) for x in expression.free_symbols}
        if expression.is_polynomial() and all(size is not None for size in sizes.values()):
            return sympy_interp(PythonReferenceAnalysis, sizes, expression)
        return self._sizes.get(str(expression))
