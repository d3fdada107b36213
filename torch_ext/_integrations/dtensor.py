"""Registers each operator's DTensor sharding rule, or its own handler for DTensor arguments."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from torch_ext._core import private
from torch_ext._core.imports import when_imported
from torch_ext._core.registry import OPERATORS


def _run(rule: Callable[..., Any], cls: type, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return rule(*args, **kwargs)


def _register(module: ModuleType) -> None:
    with private.or_warn("its operators take no DTensors"):
        from torch.distributed.tensor.experimental import register_sharding

        for op, operator in OPERATORS.items():
            if operator.sharding:
                register_sharding(op)(operator.sharding)
            if operator.on_dtensor:
                rule = partial(_run, operator.on_dtensor)
                torch.library.register_torch_dispatch(op, module.DTensor, rule)


when_imported("torch.distributed.tensor", _register)
