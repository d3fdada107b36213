"""Importing this, after the families, registers their operators with each part of PyTorch.

Each module loops over the registry, and names no operator.
"""

import torch

from torch_ext._compat import private
from torch_ext._integrations import eager, fusion, other_devices, tracing, vmap  # noqa: F401

with private.or_warn("its operators take no jagged tensors"):
    from torch_ext._integrations import jagged  # noqa: F401

if torch.distributed.is_available():
    with private.or_warn("its operators take no DTensors"):
        from torch_ext._integrations import dtensor  # noqa: F401
