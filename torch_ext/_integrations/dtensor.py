"""Hands DTensor each operator's sharding rule, or the function that runs it by hand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.experimental import register_sharding

from torch_ext.ops.support.registry import OPERATORS


def _run(rule: Callable[..., Any], cls: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return rule(*args, **kwargs)


for _op, _operator in OPERATORS.items():
    if _operator.sharding:
        register_sharding(_op)(_operator.sharding)
    if _operator.on_dtensor:
        torch.library.register_torch_dispatch(_op, DTensor, partial(_run, _operator.on_dtensor))
