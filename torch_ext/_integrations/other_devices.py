"""Runs the decompositions on devices for which there is no kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torch_ext._stock import TABLE
from torch_ext.ops import array, record, shard, stack, unbind
from torch_ext.ops.range import check_range
from torch_ext.ops.ranges import check_ranges

DISPATCH_KEYS = ("MPS", "XPU", "HPU", "MTIA", "PrivateUse1")

_ext = torch.ops.ext

# unbind makes views on any device by itself.
CHECKS: dict[Any, Callable[..., Any]] = {
    _ext.stack.default: stack.check_inputs,
    _ext._stack_into.default: stack.check_out,
    _ext.unbind_copy.default: partial(unbind.check_unbind, "ext::unbind_copy"),
    _ext.range.default: check_range,
    _ext.ranges.default: check_ranges,
    _ext.shard_index.default: shard.check_shard_index,
    _ext.shard_range.default: shard.check_shard_range,
    _ext.array_write.default: partial(array.check_write, per_row=False),
    _ext.array_read.default: partial(array.check_read, per_row=False),
    _ext.array_write_rows.default: partial(array.check_write, per_row=True),
    _ext.array_read_rows.default: partial(array.check_read, per_row=True),
    _ext._array_record.default: record.check_record,
}


def _run(op: Any, *args: Any, **kwargs: Any) -> Any:
    CHECKS[op](*args, **kwargs)
    return TABLE[op](*args, **kwargs)


_library = torch.library.Library("ext", "IMPL")
for _op in CHECKS:
    for _key in DISPATCH_KEYS:
        _library.impl(_op, partial(_run, _op), _key)
