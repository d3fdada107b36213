"""Slow, plainly right statements of each operator."""

import functools
import math
from fractions import Fraction

import torch


def stack(tensors, dim=0):
    dtype = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    shape = list(tensors[0].shape)
    shape.insert(dim % (len(shape) + 1), len(tensors))
    return stack_out(tensors, dim, out=torch.empty(shape, dtype=dtype))


def stack_out(tensors, dim=0, *, out):
    for index, tensor in enumerate([tensor.clone().to(out.dtype) for tensor in tensors]):
        out.select(dim, index).copy_(tensor)
    return out


def unbind(tensor, dim=0):
    return [tensor.select(dim, index) for index in range(tensor.shape[dim])]


def unbind_copy(tensor, dim=0):
    return [view.clone(memory_format=torch.contiguous_format) for view in unbind(tensor, dim)]


def _half_ulp(bound):
    value = bound.item()
    if value == int(value):
        return 0
    info = torch.finfo(bound.dtype)
    binade = Fraction(2) ** (math.frexp(max(abs(value), info.smallest_normal))[1] - 1)
    return binade * Fraction(info.eps) / 2


def range_tolerance(start, end, step, quotient):
    errors = _half_ulp(start) + _half_ulp(end) + quotient * _half_ulp(step)
    rounding = errors / abs(Fraction(step.item()))
    return min(Fraction(1, 4), rounding + 2 * Fraction(math.ulp(float(quotient))))


def range_length(start, end, step):
    first, last, stride = (Fraction(bound.item()) for bound in (start, end, step))
    quotient = (last - first) / stride
    nearest = round(quotient)
    is_real = any(bound.is_floating_point() for bound in (start, end, step))
    may_snap = is_real and 0 < nearest <= 2**53
    if may_snap and abs(quotient - nearest) <= range_tolerance(start, end, step, quotient):
        return nearest
    return max(math.ceil(quotient), 0)


def range_(start, end, step, *, dtype=None):
    reals = [bound.dtype for bound in (start, end, step) if bound.is_floating_point()]
    dtype = dtype or functools.reduce(torch.promote_types, reals, torch.int64)
    if not reals:
        values = list(range(start.item(), end.item(), step.item()))
        return torch.tensor(values, dtype=torch.int64).to(dtype)
    first, stride = Fraction(float(start.item())), Fraction(float(step.item()))
    values = [float(first + i * stride) for i in range(range_length(start, end, step))]
    if values:
        values[0] = 0.0 * step.item() + start.item()  # a Fraction has no -0.0
    return torch.tensor(values, dtype=torch.double).to(dtype)


def ranges(starts, ends, steps=None, *, output_size=None, fill=0, dtype=None, on_overflow="error"):
    steps = torch.tensor(1) if steps is None else steps
    columns = torch.broadcast_tensors(*(bound.flatten() for bound in (starts, ends, steps)))
    none = range_(*(torch.ones((), dtype=column.dtype) for column in columns), dtype=dtype)
    rows = [range_(*bounds, dtype=dtype) for bounds in zip(*columns, strict=True)]
    values = torch.cat([none, *rows])
    if output_size is not None:
        values = torch.cat([values, none.new_full((output_size,), fill)])[:output_size]
    return values, torch.tensor([0, *map(len, rows)]).cumsum(0)


def shard_bounds(index_num, nshards, shard_id, split="ceil"):
    if split == "balanced":
        sizes = [(index_num - shard + nshards - 1) // nshards for shard in range(nshards)]
    else:
        rounding = math.ceil if split == "ceil" else math.floor
        sizes = [rounding(Fraction(index_num, nshards))] * nshards
    return min(sum(sizes[:shard_id]), index_num), min(sum(sizes[: shard_id + 1]), index_num)


def shard_index(ids, index_num, nshards, shard_id, ignore_value=-1, *, split="ceil"):
    start, end = shard_bounds(index_num, nshards, shard_id, split)
    wide = ids.long()
    return torch.where((start <= wide) & (wide < end), wide - start, ignore_value).to(ids.dtype)


def shard_range(ids, start, end, fill=0):
    wide = ids.long()
    foreign = (wide < start) | (wide >= end)
    return torch.where(foreign, fill, wide - start).to(ids.dtype), foreign


def array_write(array, index, value, dim=0, *, out_of_range="error"):
    if 0 <= index.item() < array.shape[dim]:
        array.select(dim, index.item()).copy_(value.clone())


def array_read(array, index, dim=0, *, out_of_range="error"):
    if 0 <= index.item() < array.shape[dim]:
        return array.select(dim, index.item()).clone()
    shape = list(array.shape)
    del shape[dim]
    return torch.zeros(shape, dtype=array.dtype)


def array_write_rows(array, index, value, dim=1, *, out_of_range="error"):
    for row, (slot, part) in enumerate(zip(index.clone(), value.clone(), strict=True)):
        array_write(array[row], slot, part, dim % array.dim() - 1)


def array_read_rows(array, index, dim=1, *, out_of_range="error"):
    result = array_read(array, torch.tensor(-1), dim)
    for row, slot in enumerate(index):
        result[row] = array_read(array[row], slot, dim % array.dim() - 1)
    return result
