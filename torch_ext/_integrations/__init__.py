"""Registers the operators with each part of PyTorch. Import it after `torch_ext.ops`.

Each module loops over the registry, and names no operator. A part that `import torch` does not
load, such as DTensor, is not imported here: its registration runs when the program imports it.
"""

from torch_ext._core.native import HAS_KERNELS
from torch_ext._integrations import dtensor, eager, jagged, other_devices, tracing, vmap  # noqa: F401
from torch_ext._integrations.onnx import registration  # noqa: F401

if not HAS_KERNELS:
    from torch_ext._integrations import portable  # noqa: F401
