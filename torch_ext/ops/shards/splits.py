"""Code that the shard operators share. The errors must equal `csrc/ops/support/splits.cpp`'s."""

from typing import Any, Literal

import torch
from torch import Tensor

from torch_ext._core import arguments, checks
from torch_ext._core.rules.decomposing import outside, require
from torch_ext._core.symbols import guard_or_false

Split = Literal["ceil", "floor", "balanced"]


def as_ints(op: str, **named: Any) -> list[Any]:
    return [arguments.as_int(op, name, value) for name, value in named.items()]


def check_ids(op: str, input: Tensor) -> None:
    checks.check_dense(op, "input", input)
    if input.dtype not in (torch.int32, torch.int64):
        dtype = checks.dtype_name(input.dtype)
        raise RuntimeError(f"{op}: input is {dtype}; it must be int32 or int64")


def check_split(op: str, index_num: int, nshards: int, split: str) -> None:
    checks.check_choice(op, "split", split)
    # A value that depends on data cannot be guarded on; the kernel checks it when the graph runs.
    if guard_or_false(index_num <= 0):
        raise RuntimeError(f"{op}: index_num is {index_num}; it must be positive")
    if guard_or_false(nshards <= 0):
        raise RuntimeError(f"{op}: nshards is {nshards}; it must be positive")
    if split == "floor" and guard_or_false(nshards > index_num):
        raise RuntimeError(
            f"{op}: nshards is {nshards}; "
            f"with split 'floor' it must be at most index_num, {index_num}"
        )


def check_counts(index_num: int, nshards: int, split: str) -> None:
    """Adds run-time assertions to a decomposition, for unbacked counts that `check_split` skips."""
    torch._check(index_num > 0)
    torch._check(nshards > 0)
    if split == "floor":
        torch._check(nshards <= index_num)


def require_in_range(op: str, input: Tensor, index_num: int) -> None:
    ids = input.long()  # compared with int32 ids, a large bound would wrap
    message = f"{op}: an id is outside [0, index_num)"
    require((ids >= 0) & (ids < index_num), message, outside(op, "input", ids, index_num))


def largest_shard(index_num: int, nshards: int) -> int:
    """The largest shard's size under `"ceil"` or `"balanced"`, computed without int64 overflow."""
    return (index_num - 1) // nshards + 1


def shard_start(index_num: int, nshards: int, shard: Any, split: Split) -> Any:
    """Returns the first id of `shard`, which may be a number or a tensor of shards."""
    if split == "floor":
        return shard * (index_num // nshards)
    if split == "balanced":
        return shard * (index_num // nshards) + _minimum(shard, index_num % nshards)
    return _minimum(shard * largest_shard(index_num, nshards), index_num)


def _minimum(a: Any, b: Any) -> Any:
    """`min`, for sizes that are tensors under `jit.trace` and symbols under the other tracers."""
    if isinstance(a, Tensor):
        return a.clamp(max=b)
    return b.clamp(max=a) if isinstance(b, Tensor) else torch.sym_min(a, b)
