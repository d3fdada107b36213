"""Importing this registers the operators with the parts of PyTorch that need more than kernels."""

import torch

from torch_ext._integrations import fusion, jagged, loops, other_devices, vmap  # noqa: F401

if torch.distributed.is_available():
    from torch_ext._integrations import dtensor  # noqa: F401
