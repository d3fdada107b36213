"""Importing this registers the operators with the parts of PyTorch that need more than kernels."""

import torch

from torch_ext._compat import private
from torch_ext._integrations import fusion, legacy_vmap, other_devices, vmap  # noqa: F401

with private.or_warn("its operators take no jagged tensors"):
    from torch_ext._integrations import jagged  # noqa: F401

if torch.distributed.is_available():
    with private.or_warn("its operators take no DTensors"):
        from torch_ext._integrations import dtensor, dtensor_arrays  # noqa: F401
