"""Each operator written in stock ATen operators, for export, fusion and devices without a kernel.

A decomposition needs arguments that its meta kernel accepts, and checks only their values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torch_ext._compat.writes import TWINS
from torch_ext._stock import arrays, ranges, shards, slices
from torch_ext.ops import array, record, stack  # noqa: F401  (define the twins)

_ext = torch.ops.ext

TABLE: dict[Any, Callable[..., Any]] = {
    _ext.stack.default: slices.stack,
    _ext._stack_into.default: slices.stack_into,
    _ext.unbind.default: slices.unbind,
    _ext.unbind_copy.default: slices.unbind_copy,
    _ext.range.default: ranges.range_,
    _ext.ranges.default: ranges.ranges,
    _ext.shard_index.default: shards.shard_index,
    _ext.shard_range.default: shards.shard_range,
    _ext.array_write.default: partial(arrays.write, per_row=False),
    _ext.array_read.default: partial(arrays.read, per_row=False),
    _ext.array_write_rows.default: partial(arrays.write, per_row=True),
    _ext.array_read_rows.default: partial(arrays.read, per_row=True),
    _ext._array_record.default: arrays.record,
}


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A table for `ExportedProgram.run_decompositions` that leaves no `ext` operator behind.

    The program then runs where torch_ext is not installed. A bad id, index or bound stops it with
    an assertion. To lower to core ATen too, add this to `torch.export.default_decompositions()`.
    """
    return {**TABLE, **{twin.op: partial(twin.run, TABLE[twin.write]) for twin in TWINS}}
