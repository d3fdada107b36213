"""An operator maps a jagged tensor's values, or refuses it. The tensor's class is private."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from torch_ext._core import private
from torch_ext._core.imports import when_imported
from torch_ext._core.registry import OPERATORS, Kind, operators_of

_NOT_TAKEN = "its operators take no jagged tensors"


def _map_values(cls: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The results have the very offsets of the first argument."""
    with private.or_raise(_NOT_TAKEN):
        from torch.nested._internal.ops import extract_kwargs

    jagged, *rest = args
    values = jagged._values
    if OPERATORS[func].on_jagged == "map_rows" and jagged.lengths() is not None:
        values = values.masked_fill(_holes(jagged), 0)
    results = func(values, *rest, **kwargs)
    return tree_map(lambda result: cls(result, **extract_kwargs(jagged)), results)


def _holes(jagged: Any) -> Tensor:
    """Marks the values that no row covers, without reading anything on the host."""
    values, dim = jagged._values, jagged._ragged_idx - 1
    starts = jagged.offsets()[:-1]
    ones = torch.ones_like(starts)
    changes = starts.new_zeros(values.shape[dim] + 1)
    changes = changes.index_add(0, starts, ones).index_add(0, starts + jagged.lengths(), -ones)
    return (changes[:-1].cumsum(0) == 0).view(-1, *[1] * (values.dim() - dim - 1))


def _refuse(cls: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The checks name the argument, where PyTorch would raise a bare `NotImplementedError`."""
    OPERATORS[func].check(*args, **kwargs)
    return NotImplemented


def _register(module: ModuleType) -> None:
    with private.or_warn(_NOT_TAKEN):
        for operator in operators_of(Kind.FUNCTION, Kind.WRITE):
            rule = _refuse if operator.on_jagged == "refuse" else _map_values
            torch.library.register_torch_dispatch(operator.op, module.NestedTensor, rule)


when_imported("torch.nested._internal.nested_tensor", _register)
