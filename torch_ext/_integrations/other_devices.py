"""Runs the decompositions on devices for which there is no kernel. Views need none."""

from functools import partial
from typing import Any

import torch

from torch_ext.ops.support.registry import Kind, Operator, operators_of

DISPATCH_KEYS = ("MPS", "XPU", "HPU", "MTIA", "PrivateUse1")


def _run(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    operator.check(*args, **kwargs)
    return operator.decomposition(*args, **kwargs)


_library = torch.library.Library("ext", "IMPL")
for _operator in operators_of(Kind.FUNCTION, Kind.WRITE):
    for _key in DISPATCH_KEYS:
        _library.impl(_operator.op, partial(_run, _operator), _key)
