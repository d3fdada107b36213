"""shard_index, against the compare, subtract and mask recipe, which does not validate its ids."""

import numpy as np
import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from torch_ext.ops.checks import dtype_name

VOCABULARY, SHARDS, SHARD = 50_257, 4, 1
START, END = torch_ext.shard_bounds(VOCABULARY, SHARDS, SHARD)


def recipe(ids: Tensor) -> Tensor:
    return (ids - START).masked_fill_((ids < START) | (ids >= END), -1)


def aten_recipe(ids: Tensor) -> Tensor:
    aten = torch.ops.aten
    foreign = aten.bitwise_or.Tensor(aten.lt.Scalar(ids, START), aten.ge.Scalar(ids, END))
    return aten.masked_fill_.Scalar(aten.sub.Scalar(ids, START), foreign, -1)


def case(log_count: int, dtype: torch.dtype) -> h.Case:
    def prepare() -> h.Contest:
        ids = torch.randint(VOCABULARY, (2**log_count,), dtype=dtype)
        array = ids.numpy()
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.shard_index(ids, VOCABULARY, SHARDS, SHARD),
                h.BOXED: lambda: torch.ops.ext.shard_index(ids, VOCABULARY, SHARDS, SHARD),
                h.EAGER: lambda: recipe(ids),
                h.ATEN: lambda: aten_recipe(ids),
                h.COMPILED: h.compile_lazily(recipe, ids),
                h.NUMPY: lambda: np.where((array < START) | (array >= END), -1, array - START),
                h.LIMIT: h.warm_copy(ids.nbytes),
            }
        )

    targets = [h.Target(h.DIRECT, h.EAGER, 5)] if log_count >= 12 else []
    name = f"2^{log_count} {dtype_name(dtype)} ids"
    return h.Case("shard_index", name, prepare, (h.NEVER_SLOWER, *targets))


CASES = [
    case(3, torch.int64),
    *(case(log_count, dtype) for dtype in (torch.int64, torch.int32) for log_count in (12, 18, 23)),
]
