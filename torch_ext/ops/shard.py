"""`shard_index`, `shard_range` and `shard_bounds`: a vocabulary split among shards."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import guard_or_false

from torch_ext._compat.meta import readies_compiler
from torch_ext._native import direct
from torch_ext.ops import arguments, checks

Split = Literal["ceil", "floor", "balanced"]

_OP = "ext::shard_index"


def shard_index(
    input: Tensor,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    *,
    split: Split = "ceil",
) -> Tensor:
    """Maps global ids to one shard's local ids, and every other shard's to `ignore_value`.

    Args:
        input: int32 or int64 ids of any shape. One outside `[0, index_num)` is an `IndexError`.
        index_num: How many ids there are.
        nshards: How many shards they are split among.
        shard_id: The shard whose ids are kept, in `[0, nshards)`.
        ignore_value: What the others become. It must fit the dtype of `input`.
        split: How the ids are split; see `shard_bounds`.
    """
    if not is_dynamo_compiling():
        result = direct.shard_index(input, index_num, nshards, shard_id, ignore_value, split)
        if result is not NotImplemented:
            return result
    arguments.check_tensor(_OP, "input", input)
    numbers = _as_ints(_OP, index_num=index_num, nshards=nshards, shard_id=shard_id)
    numbers.append(arguments.as_fixed_int(_OP, "ignore_value", ignore_value))
    return arguments.call(torch.ops.ext.shard_index.default, input, *numbers, split=split)


def shard_range(input: Tensor, start: int, end: int, fill: int = 0) -> tuple[Tensor, Tensor]:
    """`(local, foreign)`: each id's offset into the shard `[start, end)`, and the others' mask.

    Args:
        input: int32 or int64 ids of any shape. No id is an error, so padding such as -100 is
            merely foreign.
        start, end: The shard, as `shard_bounds` gives it. `0 <= start <= end`.
        fill: What `local` holds for a foreign id. It must fit the dtype of `input`.
    """
    if not is_dynamo_compiling():
        result = direct.shard_range(input, start, end, fill)
        if result is not NotImplemented:
            return result
    op = "ext::shard_range"
    arguments.check_tensor(op, "input", input)
    numbers = [*_as_ints(op, start=start, end=end), arguments.as_fixed_int(op, "fill", fill)]
    return arguments.call(torch.ops.ext.shard_range.default, input, *numbers)


def shard_bounds(
    index_num: int, nshards: int, shard_id: int, split: Split = "ceil"
) -> tuple[int, int]:
    """The half-open `(start, end)` of the ids that a shard owns.

    Ten ids over four shards give sizes 3, 3, 3, 1 with `"ceil"`; 3, 3, 2, 2 with `"balanced"`;
    and 2, 2, 2, 2 with `"floor"`, where ids 8 and 9 belong to no shard.
    """
    op = "ext::shard_bounds"
    recorded = arguments.record_in_fx(shard_bounds, index_num, nshards, shard_id, split)
    if recorded is not None:
        return recorded
    given = _as_ints(op, index_num=index_num, nshards=nshards, shard_id=shard_id)
    index_num, nshards, shard_id = given
    traced = [int(x) if isinstance(x, Tensor) else x for x in given]
    _check_sharding(op, traced[0], traced[1], traced[2], split)
    size, left_over = index_num // nshards, index_num % nshards

    def start(shard: int) -> int:
        if split == "floor":
            return shard * size
        if split == "balanced":
            return shard * size + _lesser(shard, left_over)
        return _lesser(shard * ((index_num + nshards - 1) // nshards), index_num)

    return start(shard_id), start(shard_id + 1)


def _as_ints(op: str, **named: Any) -> list[Any]:
    return [arguments.as_int(op, name, value) for name, value in named.items()]


def _lesser(a: Any, b: Any) -> Any:
    """Sizes are tensors under `jit.trace`, and symbols under the other tracers."""
    if isinstance(a, Tensor):
        return a.clamp(max=b)
    return b.clamp(max=a) if isinstance(b, Tensor) else torch.sym_min(a, b)


def _check_sharding(op: str, index_num: int, nshards: int, shard_id: int, split: str) -> None:
    if split not in ("ceil", "floor", "balanced"):
        raise ValueError(f"{op}: split is '{split}'; it must be 'ceil', 'floor' or 'balanced'")
    # A value that depends on data cannot be guarded on; the kernel checks it when the graph runs.
    if guard_or_false(index_num <= 0):
        raise RuntimeError(f"{op}: index_num is {index_num}; it must be positive")
    if guard_or_false(nshards <= 0):
        raise RuntimeError(f"{op}: nshards is {nshards}; it must be positive")
    if guard_or_false(shard_id < 0) or guard_or_false(shard_id >= nshards):
        raise RuntimeError(f"{op}: shard_id is {shard_id}, outside [0, {nshards})")
    if split == "floor" and guard_or_false(nshards > index_num):
        raise RuntimeError(
            f"{op}: nshards is {nshards}; "
            f"with split 'floor' it must be at most index_num, {index_num}"
        )


def _check_ids(op: str, input: Tensor) -> None:
    checks.check_dense(op, "input", input)
    if input.dtype not in (torch.int32, torch.int64):
        dtype = checks.dtype_name(input.dtype)
        raise RuntimeError(f"{op}: input is {dtype}; it must be int32 or int64")


def _check_fill(op: str, name: str, fill: int, input: Tensor) -> None:
    if input.dtype == torch.int32 and not -(2**31) <= fill < 2**31:
        raise RuntimeError(f"{op}: {name} is {fill}, which does not fit int32")


def check_shard_index(
    input: Tensor,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    *,
    split: str = "ceil",
) -> None:
    _check_ids(_OP, input)
    _check_sharding(_OP, index_num, nshards, shard_id, split)
    _check_fill(_OP, "ignore_value", ignore_value, input)


def check_shard_range(input: Tensor, start: int, end: int, fill: int = 0) -> None:
    op = "ext::shard_range"
    _check_ids(op, input)
    if guard_or_false(start < 0):
        raise RuntimeError(f"{op}: start is {start}; it must not be negative")
    if guard_or_false(end < start):
        raise RuntimeError(f"{op}: end is {end}; it must be at least start, {start}")
    _check_fill(op, "fill", fill, input)


@torch.library.register_fake("ext::shard_index")
@readies_compiler
def _shard_index_meta(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    check_shard_index(input, *args, **kwargs)
    return input.new_empty(input.shape)


@torch.library.register_fake("ext::shard_range")
@readies_compiler
def _shard_range_meta(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    check_shard_range(input, *args)
    return input.new_empty(input.shape), input.new_empty(input.shape, dtype=torch.bool)
