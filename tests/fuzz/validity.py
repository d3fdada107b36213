"""The contract's conditions on each operator's arguments, stated apart from its checks."""

import functools
import math
from fractions import Fraction

import torch

from tests import oracles

RANGE_DTYPES = (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double)

# The oracles are slow. Between these sizes a call may be valid, and is not worth making.
MOST_CHECKED, LEAST_IMPOSSIBLE = 300, 2**48


class TooLargeToCheckError(Exception):
    pass


def _is_possible(size):
    if MOST_CHECKED < size < LEAST_IMPOSSIBLE:
        raise TooLargeToCheckError
    return size <= MOST_CHECKED


def _overlaps_itself(tensor):
    offsets = {0}
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = {offset + i * stride for offset in offsets for i in range(size)}
    return len(offsets) < tensor.numel()


def _fits(value, dtype):
    if dtype.is_floating_point:
        exact = torch.int64 if isinstance(value, int) else torch.double
        return torch.tensor(value, dtype=exact).to(dtype).isfinite().item()
    limits = torch.iinfo(dtype)
    return limits.min <= value <= limits.max and value == int(value)


def stack(tensors, dim, out=None):
    if len({tensor.shape for tensor in tensors}) != 1:
        return False
    shape = list(tensors[0].shape)
    try:
        dtype = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    except RuntimeError:
        return False
    if not -len(shape) - 1 <= dim <= len(shape):
        return False
    shape.insert(dim % (len(shape) + 1), len(tensors))
    return out is None or (
        torch.can_cast(dtype, out.dtype)
        and (list(out.shape) == shape or out.numel() == 0)
        and not _overlaps_itself(out)
    )


def unbind(tensor, dim):
    return -tensor.dim() <= dim < tensor.dim()


def _range_dtype(bounds, asked):
    """None if the bounds' dtypes, or the result's, are refused."""
    if any(bound.is_complex() or bound.dtype == torch.bool for bound in bounds):
        return None
    reals = [bound.dtype for bound in bounds if bound.is_floating_point()]
    if asked is None and any(real.itemsize == 1 for real in reals):
        return None
    dtype = asked or functools.reduce(torch.promote_types, reals, torch.int64)
    return dtype if dtype in RANGE_DTYPES else None


def _row_length(bounds, dtype):
    """None if the row is refused."""
    start, _, step = numbers = [bound.item() for bound in bounds]
    if step == 0 or not all(x < 2**63 if type(x) is int else math.isfinite(x) for x in numbers):
        return None
    if not dtype.is_floating_point and any(x != int(x) for x in numbers):
        return None
    length = oracles.range_length(*bounds)
    if length == 0 or length > 2**53:
        return length if length == 0 else None
    if all(type(x) is int for x in numbers):
        ends = start, start + (length - 1) * step
    else:
        ends = float(start), float(Fraction(float(start)) + (length - 1) * Fraction(float(step)))
    return length if all(_fits(end, dtype) for end in ends) else None


def range_(*bounds, dtype=None):
    if any(bound.numel() != 1 for bound in bounds) or not (dtype := _range_dtype(bounds, dtype)):
        return False
    length = _row_length(bounds, dtype)
    return length is not None and _is_possible(length)


def ranges(starts, ends, steps=None, *, output_size=None, fill=0, dtype=None, on_overflow="error"):
    bounds = [starts, ends, torch.tensor(1) if steps is None else steps]
    shapes = {bound.shape for bound in bounds if bound.numel() != 1}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        return False
    if on_overflow not in ("error", "drop") or not (dtype := _range_dtype(bounds, dtype)):
        return False
    if isinstance(fill, complex) or (fill >= 2**64 and isinstance(fill, int)):
        return False
    if not _fits(fill, dtype) and (math.isfinite(fill) or not dtype.is_floating_point):
        return False
    columns = torch.broadcast_tensors(*(bound.flatten() for bound in bounds))
    lengths = [_row_length(row, dtype) for row in zip(*columns, strict=True)]
    if None in lengths or (total := sum(lengths)) > 2**53:
        return False
    if output_size is None:
        return _is_possible(total)
    if output_size < (total if on_overflow == "error" else 0) or not _is_possible(output_size):
        return False
    if total > MOST_CHECKED:
        raise TooLargeToCheckError
    return True


def _takes_ids(ids, fill):
    return ids.dtype in (torch.int32, torch.int64) and _fits(fill, ids.dtype)


def shard_index(ids, index_num, nshards, shard_id, ignore_value, *, split):
    if nshards > MOST_CHECKED:
        raise TooLargeToCheckError
    return (
        _takes_ids(ids, ignore_value)
        and index_num > 0
        and 0 <= shard_id < nshards
        and (split in ("ceil", "balanced") or (split == "floor" and nshards <= index_num))
        and all(0 <= each < index_num for each in ids.flatten().tolist())
    )


def shard_range(ids, start, end, fill):
    return _takes_ids(ids, fill) and 0 <= start <= end


def array_read(array, index, dim, *, out_of_range, per_row=False):
    return (
        -array.dim() <= dim < array.dim()
        and index.dtype in (torch.int32, torch.int64)
        and (
            dim % array.dim() != 0 and index.shape == array.shape[:1]
            if per_row
            else index.numel() == 1
        )
        and (
            all(0 <= slot < array.shape[dim] for slot in index.flatten().tolist())
            if out_of_range == "error"
            else out_of_range == "drop"
        )
    )


def array_write(array, index, value, dim, **options):
    return (
        array_read(array, index, dim, **options)
        and value.dtype == array.dtype
        and list(value.shape) == [x for d, x in enumerate(array.shape) if d != dim % array.dim()]
        and not _overlaps_itself(array)
    )


IS_VALID = {
    "stack": stack,
    "stack_out": stack,
    "unbind": unbind,
    "unbind_copy": unbind,
    "range": range_,
    "ranges": ranges,
    "shard_index": shard_index,
    "shard_range": shard_range,
    "array_write": array_write,
    "array_read": array_read,
    "array_write_rows": functools.partial(array_write, per_row=True),
    "array_read_rows": functools.partial(array_read, per_row=True),
}
