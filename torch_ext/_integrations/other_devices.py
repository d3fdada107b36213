"""Registers the fallback on the devices for which the native library has no kernels."""

import functools
import warnings
from typing import Any

import torch

from torch_ext._core.native import HAS_KERNELS
from torch_ext._core.registry import OPERATORS, Kind, Operator, operators_of
from torch_ext._integrations import fallback

DISPATCH_KEYS = ("MPS", "XPU", "HPU", "MTIA", "PrivateUse1")

# Computed before the fallback is registered below, which would count as a CUDA kernel.
HAS_GPU_KERNELS = any(op.has_kernel_for_dispatch_key("CUDA") for op in OPERATORS)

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
    return fallback.run(operator, *args, **kwargs)


if HAS_KERNELS:  # otherwise `portable/` registers the fallback for every device
    for _operator in operators_of(Kind.FUNCTION, Kind.WRITE):  # views need no kernel
        for _key in DISPATCH_KEYS:
            _library.impl(_operator.op, functools.partial(fallback.run, _operator), _key)
        if not HAS_GPU_KERNELS:  # ROCm uses the CUDA dispatch key too
            _library.impl(_operator.op, functools.partial(_run_on_gpu, _operator), "CUDA")
