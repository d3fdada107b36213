"""The shard operators, against recipes that compare, subtract and mask but do not validate."""

import numpy as np
import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from torch_ext._core.checks import dtype_name

VOCABULARY, SHARDS, SHARD = 50_257, 4, 1
START, END = torch_ext.shard_bounds(VOCABULARY, SHARDS, SHARD)


def random_ids(count: int, dtype: torch.dtype) -> Tensor:
    return torch.randint(VOCABULARY, (count,), dtype=dtype)


def recipe(ids: Tensor) -> Tensor:
    return (ids - START).masked_fill_((ids < START) | (ids >= END), -1)


def aten_recipe(ids: Tensor) -> Tensor:
    aten = torch.ops.aten
    foreign = aten.bitwise_or.Tensor(aten.lt.Scalar(ids, START), aten.ge.Scalar(ids, END))
    return aten.masked_fill_.Scalar(aten.sub.Scalar(ids, START), foreign, -1)


def masked_recipe(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The steps of Megatron-LM's vocabulary-parallel embedding."""
    foreign = (ids < START) | (ids >= END)
    local = ids.clone() - START
    local[foreign] = 0
    return local, foreign


def aten_masked_recipe(ids: Tensor) -> tuple[Tensor, Tensor]:
    aten = torch.ops.aten
    foreign = aten.bitwise_or.Tensor(aten.lt.Scalar(ids, START), aten.ge.Scalar(ids, END))
    return aten.masked_fill_.Scalar(aten.sub.Scalar(ids, START), foreign, 0), foreign


def index_case(log_count: int, dtype: torch.dtype, device: str = "cpu") -> h.Case:
    def prepare() -> h.Contest:
        ids = random_ids(2**log_count, dtype)
        array = h.to_numpy(ids)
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

    if device == "cuda":
        targets = [h.Target(h.DIRECT, h.EAGER, 3), *h.near_the_copy(dtype.itemsize << log_count)]
    else:
        targets = [h.Target(h.DIRECT, h.EAGER, 5)] if log_count >= 12 else []
    return h.Case("shard_index", f"2^{log_count} {dtype_name(dtype)} ids", prepare, targets, device)


def range_case(log_count: int, dtype: torch.dtype, device: str = "cpu") -> h.Case:
    def prepare() -> h.Contest:
        ids = random_ids(2**log_count, dtype)
        ids[::7] = -100
        array = h.to_numpy(ids)

        def with_numpy() -> tuple[object, object]:
            foreign = (array < START) | (array >= END)
            return np.where(foreign, 0, array - START), foreign

        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.shard_range(ids, START, END),
                h.BOXED: lambda: torch.ops.ext.shard_range(ids, START, END),
                h.EAGER: lambda: masked_recipe(ids),
                h.ATEN: lambda: aten_masked_recipe(ids),
                h.COMPILED: h.compile_lazily(masked_recipe, ids),
                h.NUMPY: with_numpy,
                h.LIMIT: h.warm_copy(ids.nbytes + len(ids) // 2),  # the mask is only written
            }
        )

    targets = [h.Target(h.DIRECT, h.EAGER, 3)]
    if device == "cpu":
        targets = [h.Target(h.DIRECT, h.EAGER, 4), h.Target(h.DIRECT, h.COMPILED, 1)]
    name = f"2^{log_count} {dtype_name(dtype)} ids, masked"
    return h.Case("shard_range", name, prepare, targets, device)


CPU_SIZES = [(log, dtype) for dtype in (torch.int64, torch.int32) for log in (12, 18, 23)]
GPU_SIZES = [(12, torch.int64), (20, torch.int64), (24, torch.int64), (25, torch.int32)]

CASES = [
    index_case(3, torch.int64),
    *(case(*size) for case in (index_case, range_case) for size in CPU_SIZES),
    *(case(*size, "cuda") for case in (index_case, range_case) for size in GPU_SIZES),
]
