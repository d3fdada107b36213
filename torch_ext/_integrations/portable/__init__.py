"""Replaces the native library when it cannot be built or `TORCH_EXT_NATIVE` is 0.

Each operator's decomposition becomes its kernel on every device.
"""

import functools

import torch

from torch_ext._core.registry import OPERATORS, Kind, Operator
from torch_ext._integrations import fallback
from torch_ext._integrations.other_devices import DISPATCH_KEYS
from torch_ext._integrations.portable import autograd

# With these keys, a sparse or nested tensor gets our error instead of the dispatcher's.
_EVERY_BACKEND = ("CompositeExplicitAutograd", "NestedTensorCPU", "NestedTensorCUDA")

_library = torch.library.Library("ext", "IMPL")


def _register(operator: Operator) -> None:
    # On the other backends, an `out=` overload is decomposed before it reaches these keys.
    keys = (
        ("CPU", "CUDA") if operator.kind is Kind.OUT_VARIANT else (*_EVERY_BACKEND, *DISPATCH_KEYS)
    )
    for key in keys:
        _library.impl(operator.op, functools.partial(fallback.run, operator), key)
    for key in ("Conjugate", "Negative"):  # ATen handles the conjugate and negative bits
        _library.impl(operator.op, torch.library.fallthrough_kernel, key)
    autograd.register(operator)


for _operator in OPERATORS.values():
    _register(_operator)
