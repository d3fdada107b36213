"""Turns the exporter's arguments into fake ones, and records what a decomposition does to them."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from onnxscript import ir
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from torch_ext._compat import onnx_exporter
from torch_ext._onnx.graph import ONNX_DTYPES, Graph
from torch_ext._onnx.rules import RULES, filled
from torch_ext._onnx.stand_ins import STAND_INS
from torch_ext.ops.support.primitives import replaced_by

_TORCH_DTYPES = {onnx: dtype for dtype, onnx in ONNX_DTYPES.items()}


def translate(name: str, op: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The exporter's values for the results of `run`, which takes the arguments of `op`."""
    values = [x for x in tree_leaves((args, kwargs)) if isinstance(x, ir.Value)]
    graph = Graph(name, len(values[0].graph))
    parameters = {x.name: x for x in op._schema.arguments}
    fake_mode = FakeTensorMode(shape_env=graph.shape_env)
    fake_mode.cache_enabled = False  # with new symbols, it only costs time
    with fake_mode:
        convert = _Arguments(graph, values).convert
        fake_args = list(map(convert, parameters.values(), args))
        fake_kwargs = {key: convert(parameters[key], x) for key, x in kwargs.items()}
        with _Recorder(graph), replaced_by(STAND_INS):
            results = run(*fake_args, **fake_kwargs)
    graph.require_assumptions()
    return tree_map_only(Tensor, graph.result, results)


def refuse_complex(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    _refuse_dtype(name, "an argument", "complex")


def _refuse_dtype(name: str, argument: str, dtype: str) -> NoReturn:
    raise RuntimeError(
        f"{name}: {argument} is {dtype}, which ONNX Runtime cannot move; "
        "it must be bool, an integer, float16, bfloat16, float32 or float64"
    )


class _Arguments:
    """Makes fake arguments. Sizes that the exporter names alike get one symbol."""

    def __init__(self, graph: Graph, values: Sequence[ir.Value]) -> None:
        self._graph = graph
        names = [x.value for value in values for x in value.shape if not isinstance(x, int)]
        self._sizes = {x: graph.shape_env.create_unbacked_symint() for x in dict.fromkeys(names)}
        for size in self._sizes.values():
            torch._check(size >= 0)
        graph.trust_assumptions()

    def convert(self, parameter: Any, given: Any) -> Any:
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
        number = onnx_exporter.python_float_in(value)
        self._graph.bind(fake, value if number is None else self._graph.constant(number, fake.dtype))
        return fake

    def _number(self, value: ir.Value) -> Any:
        shape_env = self._graph.shape_env
        if value.dtype != ir.DataType.INT64:
            fake: Any = shape_env.create_unbacked_symfloat()
        elif (fake := self._from_sizes(onnx_exporter.expression_of(value))) is None:
            fake = shape_env.create_unbacked_symint()
        self._graph.bind(fake, value)
        return fake

    def _from_sizes(self, expression: Any) -> Any:
        """So that a stride is seen to be a product of sizes, and a window to be contiguous."""
        sizes = {x: self._sizes.get(str(x)) for x in expression.free_symbols}
        if expression.is_polynomial() and all(size is not None for size in sizes.values()):
            return sympy_interp(PythonReferenceAnalysis, sizes, expression)
        return self._sizes.get(str(expression))


class _Recorder(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        graph, kwargs = self._graph, kwargs or {}
        if func.namespace == "prim":  # a fake tensor is asked for its device this way
            return func(*args, **kwargs)
        rule = RULES.get(func) or RULES.get(func.overloadpacket)
        # In inference mode, composite operators arrive whole.
        if stand_in := STAND_INS.get(func, None if rule else func.decompose):
            with self:
                if (result := stand_in(*args, **kwargs)) is not NotImplemented:
                    return result
        if rule is None:
            raise NotImplementedError(f"{graph.name}: {func} has no rule in torch_ext/_onnx")

        result = func(*args, **kwargs)
        graph.require_assumptions()
        fakes = tree_leaves(result)
        # The exporter's optimiser and ONNX Runtime both mishandle some shapes that hold a 0.
        if all(isinstance(x, Tensor) and statically_known_true(x.numel() == 0) for x in fakes):
            values = [filled(0, graph, fake) for fake in fakes]
        else:
            values = tree_leaves(rule(graph, result, *args, **kwargs))
        for fake, value in zip(fakes, values, strict=True):
            if fake is not None:
                graph.bind(fake, value)
        return result
