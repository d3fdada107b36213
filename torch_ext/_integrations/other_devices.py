"""Runs the decompositions on devices for which there is no kernel."""

import functools
import warnings
from typing import Any

import torch

from torch_ext._native import HAS_KERNELS
from torch_ext.ops.support import serving
from torch_ext.ops.support.registry import OPERATORS, Kind, Operator, operators_of

DISPATCH_KEYS = ("MPS", "XPU", "HPU", "MTIA", "PrivateUse1")

# With these, a sparse or nested tensor gets our error and not the dispatcher's list of keys.
_EVERY_BACKEND = ("CompositeExplicitAutograd", "NestedTensorCPU", "NestedTensorCUDA")

_library = torch.library.Library("ext", "IMPL")


@functools.cache
def _warn_of_gpu() -> None:
    warnings.warn(
        "torch_ext: this build has no GPU kernels, so GPU tensors get stock operators, which are "
        "slower; `python -m torch_ext` says what is missing",
        RuntimeWarning,
        stacklevel=1,
    )


def _run_on_gpu(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    _warn_of_gpu()
    return serving.run(operator, *args, **kwargs)


def _beside_kernels(operator: Operator) -> None:
    for key in DISPATCH_KEYS:
        _library.impl(operator.op, functools.partial(serving.run, operator), key)
    if not operator.op.has_kernel_for_dispatch_key("CUDA"):  # which is ROCm's key too
        _library.impl(operator.op, functools.partial(_run_on_gpu, operator), "CUDA")


def _in_place_of_kernels(operator: Operator) -> None:
    from torch_ext._portable import autograd

    # An out form's decomposition serves the other backends, above autograd.
    keys = ("CPU", "CUDA") if operator.kind is Kind.OUT_FORM else (*_EVERY_BACKEND, *DISPATCH_KEYS)
    for key in keys:
        _library.impl(operator.op, functools.partial(serving.run, operator), key)
    for key in ("Conjugate", "Negative"):  # stock operators honour the lazy bits
        _library.impl(operator.op, torch.library.fallthrough_kernel, key)
    autograd.register(operator)


if HAS_KERNELS:
    for _operator in operators_of(Kind.FUNCTION, Kind.WRITE):  # views need no kernel
        _beside_kernels(_operator)
else:
    for _operator in OPERATORS.values():
        _in_place_of_kernels(_operator)
