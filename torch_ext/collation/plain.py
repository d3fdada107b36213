"""Hands a batch to the native walk, if no argument and no worker changes how its fields are built.

That walk, in `csrc/python/plain_fields.cpp`, returns to `structure` for any field that it does not
take. So every error and every conversion still comes from one place.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as stock

from torch_ext._core.native import HAS_KERNELS, direct
from torch_ext.collation import kinds
from torch_ext.collation.errors import Keys
from torch_ext.collation.options import Options
from torch_ext.collation.structure import Planner

# A sample of each type that the native walk knows, and the kind that it takes that type for.
_ASSUMED_KINDS: tuple[tuple[Any, str], ...] = (
    (torch.empty(0, device="cpu"), kinds.TENSOR),
    (0, kinds.NUMBER),
    (0.0, kinds.NUMBER),
    (False, kinds.NUMBER),
    ("", kinds.STRING),
    ({}, kinds.MAPPING),
    ((), kinds.SEQUENCE),
    ([], kinds.SEQUENCE),
)

# The contents of `default_collate_fn_map` when those kinds were last confirmed.
_confirmed_functions: dict[Any, Any] | None = None


def suits(options: Options) -> bool:
    if options.scope or options.memory_format is not None or not HAS_KERNELS:
        return False
    return not is_dynamo_compiling() and get_worker_info() is None and _kinds_are_as_assumed()


def _kinds_are_as_assumed() -> bool:
    """False if the user has registered a function that applies to one of those types."""
    global _confirmed_functions
    functions = stock.default_collate_fn_map
    if functions != _confirmed_functions:
        if any(kinds.kind_of(sample) is not kind for sample, kind in _ASSUMED_KINDS):
            return False
        _confirmed_functions = dict(functions)
    return True


def collate(batch: Sequence[Any], options: Options) -> Any:
    def collate_other(samples: Sequence[Any], keys: Keys) -> Any:
        path = "".join([f"[{key!r}]" for key in keys])
        return Planner(options, None).plan(samples, keys, path, None)()

    return direct.collate_plain_fields(batch, collate_other)
