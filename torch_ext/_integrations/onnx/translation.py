"""Runs a decomposition on fake arguments, and records each ATen call as ONNX nodes."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_ext._core.rules.primitives import replaced_by
from torch_ext._integrations.onnx.arguments import FakeArguments
from torch_ext._integrations.onnx.graph import Graph
from torch_ext._integrations.onnx.rules import RULES, filled
from torch_ext._integrations.onnx.stand_ins import STAND_INS


def translation(name: str, op: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the exporter's function for `op`, which records `run`. Errors start with `name`."""
    parameters = {x.name: x for x in op._schema.arguments}

    def translate(*args: Any, **kwargs: Any) -> Any:
        values = [x for x in tree_leaves((args, kwargs)) if isinstance(x, ir.Value)]
        graph = Graph(name, len(values[0].graph))
        fake_mode = FakeTensorMode(shape_env=graph.shape_env)
        fake_mode.cache_enabled = False  # the symbols are new, so the cache would only cost time
        with fake_mode:
            convert = FakeArguments(graph, values).convert
            fake_args = list(map(convert, parameters.values(), args))
            fake_kwargs = {key: convert(parameters[key], x) for key, x in kwargs.items()}
            with _Recorder(graph), replaced_by(STAND_INS):
                results = run(*fake_args, **fake_kwargs)
        graph.require_assumptions()
        return tree_map_only(Tensor, graph.result, results)

    return translate


class _Recorder(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        graph, kwargs = self._graph, kwargs or {}
        if func.namespace == "prim":  # `prim.device`, which fake tensors dispatch
            return func(*args, **kwargs)
        rule = RULES.get(func) or RULES.get(func.overloadpacket)
        # In inference mode, CompositeImplicitAutograd operators arrive here undecomposed.
        if stand_in := STAND_INS.get(func, None if rule else func.decompose):
            with self:
                if (result := stand_in(*args, **kwargs)) is not NotImplemented:
                    return result
        if rule is None:
            raise NotImplementedError(
                f"{graph.name}: {func} has no rule in torch_ext/_integrations/onnx"
            )

        # Skip fake `copy_`: it only returns `self`, and on torch 2.11 it guards on sizes being 1.
        result = args[0] if func is torch.ops.aten.copy_.default else func(*args, **kwargs)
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
