"""`_array_record`: a write of a `TensorArray` and the change of its length, as one operator.

As two, compiled code could fail between them and leave the length behind the contents.
"""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._compat import writes
from torch_ext._compat.meta import readies_compiler
from torch_ext._native import direct
from torch_ext.ops.array import check_write


def array_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    """`array_write` along dim 0, after which the 0-dim int64 `length` exceeds `index`."""
    if is_dynamo_compiling() or direct.array_record(array, length, index, value) is NotImplemented:
        torch.ops.ext._array_record.default(array, length, index, value)


def check_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    check_write(array, index, value, per_row=False)


@torch.library.register_fake("ext::_array_record")
@readies_compiler
def _record_meta(array: Tensor, *others: Tensor) -> None:
    writes.check_traceable(array)
    check_record(array, *others)


writes.functionalize(torch.ops.ext._array_record.default, check_record)
