"""Importing this, after the families, registers their operators with each part of PyTorch.

Each module loops over the registry, and names no operator. None imports a part that `import torch`
leaves out: it waits until the program does.
"""

from torch_ext._integrations import (  # noqa: F401
    dtensor,
    eager,
    fusion,
    jagged,
    onnx,
    other_devices,
    tracing,
    vmap,
)
