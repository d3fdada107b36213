"""Fast, exact PyTorch operators for the work between the matmuls.

Importing the package registers them as `torch.ops.ext.*`. The functions here give the same
results with less overhead per call.
"""

from torch_ext.ops.array import array_read, array_write
from torch_ext.ops.range import range
from torch_ext.ops.shard import shard_bounds, shard_index
from torch_ext.ops.stack import stack
from torch_ext.ops.unbind import unbind, unbind_copy

__all__ = [
    "array_read",
    "array_write",
    "range",
    "shard_bounds",
    "shard_index",
    "stack",
    "unbind",
    "unbind_copy",
]
