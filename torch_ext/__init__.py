"""Fast, exact PyTorch operators for the work between the matmuls.

Importing the package registers them as `torch.ops.ext.*`. The functions here give the same
results with less overhead per call.
"""

# ruff: noqa: E402
from torch_ext._core import reimport as _reimport
from torch_ext.acceleration import run as _run

_run.restart_if_command_is_run()
_reimport.restore_first_import()

# Before the rest, so that a torch that is too old is reported before any of its parts is missed.
from torch_ext._core import native as _native  # noqa: F401

# isort: split
from torch_ext.acceleration.cache import empty_cache
from torch_ext.acceleration.switch import accelerate
from torch_ext.collation import collate
from torch_ext.collation.rules import Keep, Pack, Pad, Stack
from torch_ext.ops.joining.cat import cat
from torch_ext.ops.joining.stack import stack
from torch_ext.ops.padding.packed import row_ids, to_packed, to_padded
from torch_ext.ops.padding.stack_padded import stack_padded
from torch_ext.ops.ranges.batched import ranges
from torch_ext.ops.ranges.range import range as range
from torch_ext.ops.shards.route import shard_route
from torch_ext.ops.shards.shard import shard_bounds, shard_index, shard_range
from torch_ext.ops.slots.array import array_read, array_read_rows, array_write, array_write_rows
from torch_ext.ops.slots.gather import array_gather, array_scatter
from torch_ext.ops.unbind import unbind, unbind_copy
from torch_ext.tensor_array import TensorArray
from torch_ext.tensor_array import pytree as _pytree  # noqa: F401
from torch_ext.tensor_array.module import TensorArrayModule

# isort: split
# Last, since the integrations register whatever the families above have put in the registry.
from torch_ext import _migrations  # noqa: F401
from torch_ext._integrations.export import decompositions

_reimport.note_import_finished()

__version__ = "0.7.0"

# `range` is public too, but `from torch_ext import *` must not hide the builtin.
__all__ = [
    "Keep",
    "Pack",
    "Pad",
    "Stack",
    "TensorArray",
    "TensorArrayModule",
    "accelerate",
    "array_gather",
    "array_read",
    "array_read_rows",
    "array_scatter",
    "array_write",
    "array_write_rows",
    "cat",
    "collate",
    "decompositions",
    "empty_cache",
    "ranges",
    "row_ids",
    "shard_bounds",
    "shard_index",
    "shard_range",
    "shard_route",
    "stack",
    "stack_padded",
    "to_packed",
    "to_padded",
    "unbind",
    "unbind_copy",
]
