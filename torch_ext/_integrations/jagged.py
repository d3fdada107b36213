"""Handles jagged nested tensors: an operator either runs on their values, or raises.

The `NestedTensor` class is private API, so its uses are guarded.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from torch_ext._core import private
from torch_ext._core.imports import when_imported
from torch_ext._core.registry import OPERATORS, Kind, operators_of

_UNSUPPORTED = "its operators take no jagged tensors"


def _map_values(cls: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Runs `func` on the values. The results share the first argument's offsets tensor."""
    with private.or_raise(_UNSUPPORTED):
        from torch.nested._internal.ops import extract_kwargs

    jagged, *rest = args
    values = jagged._values
    if OPERATORS[func].on_jagged == "map_rows" and jagged.lengths() is not None:
        values = values.masked_fill(_holes(jagged), 0)
    results = func(values, *rest, **kwargs)
    return tree_map(lambda result: cls(result, **extract_kwargs(jagged)), results)


def _holes(jagged: Any) -> Tensor:
    """Returns a mask of the values that lie in no row, without synchronizing."""
    values, dim = jagged._values, jagged._ragged_idx - 1
    starts = jagged.offsets()[:-1]
    ones = torch.ones_like(starts)
    changes = starts.new_zeros(values.shape[dim] + 1)
    changes = changes.index_add(0, starts, ones).index_add(0, starts + jagged.lengths(), -ones)
    return (changes[:-1].cumsum(0) == 0).view(-1, *[1] * (values.dim() - dim - 1))


def _raise_for_jagged(cls: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Runs our checks, whose error names the argument, unlike PyTorch's `NotImplementedError`."""
    OPERATORS[func].check(*args, **kwargs)
    return NotImplemented


def _register(module: ModuleType) -> None:
    with private.or_warn(_UNSUPPORTED):
        for operator in operators_of(Kind.FUNCTION, Kind.WRITE):
            rule = _raise_for_jagged if operator.on_jagged == "raise" else _map_values
            torch.library.register_torch_dispatch(operator.op, module.NestedTensor, rule)


when_imported("torch.nested._internal.nested_tensor", _register)
