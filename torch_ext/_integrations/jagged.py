"""Jagged tensors pass the shard operators, and the others refuse them. Their class is private."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import NestedTensor
from torch.nested._internal.ops import extract_kwargs
from torch.utils._pytree import tree_map

from torch_ext._integrations.other_devices import CHECKS


def _map_values(op: str, *, validates: bool) -> None:
    """Makes `op` act on a jagged input's values, and give results with its offsets.

    An operator that `validates` ids must not see what lies between the rows.
    """

    def rule(
        cls: type, func: Any, types: Sequence[type], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        jagged, *rest = args
        values = jagged._values
        if validates and jagged.lengths() is not None:
            values = values.masked_fill(_holes(jagged), 0)
        results = func(values, *rest, **kwargs)
        return tree_map(lambda result: NestedTensor(result, **extract_kwargs(jagged)), results)

    torch.library.register_torch_dispatch(op, NestedTensor, rule)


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
    CHECKS[func](*args, **kwargs)
    return NotImplemented


for _op in CHECKS:
    if not _op.name().startswith("ext::shard"):
        torch.library.register_torch_dispatch(_op, NestedTensor, _refuse)
_map_values("ext::shard_index", validates=True)
_map_values("ext::shard_range", validates=False)
