"""An operator maps a jagged tensor's values, or refuses it. The tensor's class is private."""

from typing import Any

import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import NestedTensor
from torch.nested._internal.ops import extract_kwargs
from torch.utils._pytree import tree_map

from torch_ext.ops.support.registry import OPERATORS, Kind, operators_of


def _map_values(cls: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The results have the very offsets of the first argument."""
    jagged, *rest = args
    values = jagged._values
    if OPERATORS[func].on_jagged == "map_rows" and jagged.lengths() is not None:
        values = values.masked_fill(_holes(jagged), 0)
    results = func(values, *rest, **kwargs)
    return tree_map(lambda result: NestedTensor(result, **extract_kwargs(jagged)), results)


def _holes(jagged: NestedTensor) -> Tensor:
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


for _operator in operators_of(Kind.FUNCTION, Kind.WRITE):
    _rule = _refuse if _operator.on_jagged == "refuse" else _map_values
    torch.library.register_torch_dispatch(_operator.op, NestedTensor, _rule)
