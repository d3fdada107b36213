"""Registers batching rules for `torch.vmap`, and for the legacy vmap behind `vectorize=True`."""

from typing import Any

import torch

from torch_ext._core.registry import OPERATORS, Kind, operators_of


def _has_a_list_of_tensors(op: Any) -> bool:
    values = (*op._schema.arguments, *op._schema.returns)
    return any(value.type == torch.ListType.ofTensors() for value in values)


for _operator in OPERATORS.values():
    if _operator.vmap:
        torch.library.register_vmap(_operator.op, _operator.vmap)

# The legacy vmap, as in `jacobian(vectorize=True)`, has a fallback that cannot handle tensor lists.
# Operators that take or return one are decomposed instead.
_library = torch.library.Library("ext", "IMPL")
for _operator in operators_of(Kind.FUNCTION, Kind.VIEW):
    if _has_a_list_of_tensors(_operator.op):
        _library.impl(_operator.op, _operator.decomposition, "Batched")
