"""Pins the module names that pickles hold, so that the code is free to live elsewhere.

A pickle names a class or a function by its module. It holds our functions too if a module has one
as an attribute, or is a `torch.fx.GraphModule` that calls one.
"""

import sys
from typing import Any

from torch_ext.ops.joining import cat, stack
from torch_ext.ops.padding import packed, stack_padded
from torch_ext.ops.ranges import batched, range
from torch_ext.ops.shards import route, shard
from torch_ext.ops.slots import array, gather
from torch_ext.tensor_array import module, pytree

_PICKLED_IN: dict[str, list[Any]] = {
    "torch_ext.tensor_array_module": [module.TensorArrayModule],
    "torch_ext._arrays.pytree": [pytree.ArrayWithoutCapacity],
    "torch_ext.ops.array": [
        *(array.array_read, array.array_read_rows),
        *(array.array_write, array.array_write_rows),
    ],
    "torch_ext.ops.cat": [cat.cat],
    "torch_ext.ops.gather": [gather.array_gather, gather.array_scatter],
    "torch_ext.ops.padded_stack": [stack_padded.stack_padded],
    "torch_ext.ops.padding": [packed.row_ids, packed.to_packed, packed.to_padded],
    "torch_ext.ops.range": [range.range],
    "torch_ext.ops.ranges": [batched.ranges],
    "torch_ext.ops.route": [route.shard_route],
    "torch_ext.ops.shard": [shard.shard_bounds, shard.shard_index, shard.shard_range],
    "torch_ext.ops.stack": [stack.stack],
}

for _name, _members in _PICKLED_IN.items():
    _module = sys.modules.setdefault(_name, sys.modules[_members[0].__module__])
    for _member in _members:
        setattr(_module, _member.__name__, _member)
        _member.__module__ = _name
