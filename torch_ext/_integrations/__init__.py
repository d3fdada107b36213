"""Importing this, after the families, registers their operators with each part of PyTorch.

Each module loops over the registry, and names no operator. None imports a part that `import torch`
leaves out: it waits until the program does.
"""

from torch_ext._core.native import HAS_KERNELS
from torch_ext._integrations import dtensor, eager, jagged, other_devices, tracing, vmap  # noqa: F401
from torch_ext._integrations.onnx import registration  # noqa: F401

if not HAS_KERNELS:
    from torch_ext._integrations import portable  # noqa: F401
