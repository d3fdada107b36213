"""One entry per operator. It drives the reference, meta, opcheck, gradient and compile tests."""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch.utils._pytree import tree_map_only

import torch_ext
from tests import oracles
from tests.helpers import (
    DENSE_DTYPES,
    LAYOUTS,
    WRITABLE_LAYOUTS,
    make,
    moved,
    random_bits,
    random_values,
    tensors_in,
)

ext = torch.ops.ext

# A shape, and a dim that it has.
SHAPES = [((2, 3, 4), 1), ((5,), 0), ((3, 1, 2, 4), -1), ((0, 3), 1), ((2, 0), -1), ((1, 1), 0)]


@dataclasses.dataclass
class Sample:
    args: tuple
    kwargs: dict = dataclasses.field(default_factory=dict)

    def run(self, operator):
        """What the call returns, and its arguments afterwards."""
        return operator(*self.args, **self.kwargs), self.args, self.kwargs

    def to(self, device):
        return Sample(*moved((self.args, self.kwargs), device))


@dataclasses.dataclass(frozen=True)
class OpInfo:
    name: str
    op: Callable
    function: Callable
    reference: Callable
    generate: Callable  # (dtype, layout, fill) -> samples, the first of them with no size below 2
    dtypes: tuple = DENSE_DTYPES
    typical_dtype: torch.dtype = torch.float
    differentiable: bool = False
    returns_new_tensors: bool = True
    shape_depends_on_data: bool = False  # unless a sample has an output_size

    def samples(self, dtype=None, layout="permuted", fill=random_bits):
        """Equal calls give equal samples in fresh memory."""
        torch.manual_seed(0)
        return list(self.generate(dtype or self.typical_dtype, layout, fill))

    def has_known_shape(self, sample):
        return not self.shape_depends_on_data or "output_size" in sample.kwargs


def writable(layout):
    return layout if layout in WRITABLE_LAYOUTS else "contiguous"


def stack_samples(dtype, layout, fill):
    for count, (shape, dim) in enumerate([*SHAPES, ((), 0)]):
        tensors = [make(shape, dtype, layout, fill) for _ in range((count + 2) % 4 + 1)]
        yield Sample((tensors, dim))
    yield Sample(([make((3, 4), dtype, each, fill) for each in LAYOUTS], 2))
    yield Sample(([make((3,), dtype, layout, fill)] * 2,))


def stack_out_samples(dtype, layout, fill):
    for sample in stack_samples(dtype, layout, fill):
        shape = oracles.stack(*sample.args).shape
        yield Sample(sample.args, {"out": make(shape, dtype, writable(layout), fill)})


def unbind_samples(dtype, layout, fill):
    for shape, dim in SHAPES:
        yield Sample((make(shape, dtype, layout, fill), dim))
    yield Sample((make((3, 2), dtype, layout, fill),))


def range_samples(dtype, layout, fill):
    def bounds(*values, shape=()):
        return tuple(make(shape, dtype, layout, fill).fill_(value) for value in values)

    yield Sample(bounds(1, 100, 3))
    yield Sample(bounds(9, -4, -2, shape=(1, 1)))
    yield Sample(bounds(3, 4, 5))
    yield Sample(bounds(3, 3, 1))
    yield Sample(bounds(5, 0, 1))
    for result in (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double):
        yield Sample(bounds(-50, 90, 1), {"dtype": result})
    if dtype.is_floating_point:
        yield Sample(bounds(0, 0.3, 0.1))
        yield Sample(bounds(1.5, -7.25, -0.1), {"dtype": torch.half})


def ranges_samples(dtype, layout, fill):
    def column(*values):
        return make((len(values),), dtype, writable(layout), fill).copy_(torch.tensor(values))

    def rows():
        return column(0, 5, 9, -3), column(3, 5, 2, 20)

    yield Sample((*rows(), column(1, 2, -3, 4)))
    yield Sample(rows(), {"output_size": 40, "fill": -1})
    yield Sample(rows(), {"output_size": 5, "on_overflow": "drop"})
    yield Sample((column(2), column(0, 4, 3), column(1).view(1, 1)))
    yield Sample((column(), column(7)))
    yield Sample((column(), column()), {"output_size": 3, "fill": 7})
    yield Sample((column(1)[0], column(4)[0]))
    yield Sample((column(4).expand(3), torch.tensor([5, 4, 9])), {"output_size": 6})
    for result in (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double):
        yield Sample(rows(), {"dtype": result, "output_size": 29, "fill": 3.0})
    if dtype.is_floating_point:
        yield Sample((column(0, 1.5), column(0.3, -7.25), column(0.1, -0.1)))
        yield Sample(rows(), {"output_size": 30, "fill": -math.inf})


def shard_samples(dtype, layout, fill):
    def ids(shape):
        return make(shape, dtype, layout, lambda sizes, _: torch.randint(10, sizes, dtype=dtype))

    for shard_id, (shape, _) in enumerate(SHAPES):
        yield Sample((ids(shape), 10, 4, (shard_id + 2) % 4))
    for split in ("ceil", "floor", "balanced"):
        yield Sample((ids((7, 9)), 10, 4, 3, -100), {"split": split})
    yield Sample((ids(()), 10, 1, 0))


def shard_range_samples(dtype, layout, fill):
    def ids(shape):
        return make(
            shape, dtype, layout, lambda sizes, _: torch.randint(-3, 12, sizes, dtype=dtype)
        )

    for start, (shape, _) in enumerate(SHAPES):
        yield Sample((ids(shape), start + 2, 8))
    yield Sample((ids((7, 9)), 4, 4, -100))
    yield Sample((make((7, 9), dtype, layout, random_bits), 2**30, 2**62, -1))
    yield Sample((ids(()), 0, 5))


def array_read_samples(dtype, layout, fill):
    for shape, dim in SHAPES:
        last = shape[dim] - 1
        if last >= 0:
            yield Sample((make(shape, dtype, layout, fill), torch.tensor(last), dim))
        for index in (-1, 0, last + 1):
            args = (
                make(shape, dtype, layout, fill),
                torch.tensor([[index]], dtype=torch.int32),
                dim,
            )
            yield Sample(args, {"out_of_range": "drop"})


def array_write_samples(dtype, layout, fill):
    for sample in array_read_samples(dtype, writable(layout), fill):
        array, index, dim = sample.args
        value = make(oracles.array_read(array, index, dim).shape, dtype, layout, fill)
        yield Sample((array, index, value, dim), sample.kwargs)


def array_read_rows_samples(dtype, layout, fill):
    shapes = [((2, 3, 4), 1), ((5, 2), 1), ((3, 2, 4, 2), -2), ((1, 3, 2), 2), ((0, 3), 1)]
    for shape, dim in [*shapes, ((2, 3, 0), 1), ((2, 0, 3), 1)]:
        rows, slots = shape[0], shape[dim]
        if slots > 0:
            yield Sample((make(shape, dtype, layout, fill), torch.randint(slots, (rows,)), dim))
        index = (torch.arange(2 * rows, dtype=torch.int32) // 2 % (slots + 2) - 1)[::2]
        yield Sample((make(shape, dtype, layout, fill), index, dim), {"out_of_range": "drop"})


def array_write_rows_samples(dtype, layout, fill):
    for sample in array_read_rows_samples(dtype, writable(layout), fill):
        array, index, dim = sample.args
        value = make(oracles.array_read_rows(array, index, dim).shape, dtype, layout, fill)
        yield Sample((array, index, value, dim), sample.kwargs)


BOUND_DTYPES = (
    *(torch.int8, torch.int32, torch.int64),
    *(torch.half, torch.bfloat16, torch.float, torch.double),
)

OPS = [
    OpInfo(
        "stack",
        ext.stack.default,
        torch_ext.stack,
        oracles.stack,
        stack_samples,
        differentiable=True,
    ),
    OpInfo(
        "stack_out",
        ext.stack.out,
        torch_ext.stack,
        oracles.stack_out,
        stack_out_samples,
        returns_new_tensors=False,
    ),
    OpInfo(
        "unbind",
        ext.unbind.default,
        torch_ext.unbind,
        oracles.unbind,
        unbind_samples,
        differentiable=True,
        returns_new_tensors=False,
    ),
    OpInfo(
        "unbind_copy",
        ext.unbind_copy.default,
        torch_ext.unbind_copy,
        oracles.unbind_copy,
        unbind_samples,
        differentiable=True,
    ),
    OpInfo(
        "range",
        ext.range.default,
        torch_ext.range,
        oracles.range_,
        range_samples,
        dtypes=BOUND_DTYPES,
        shape_depends_on_data=True,
    ),
    OpInfo(
        "shard_index",
        ext.shard_index.default,
        torch_ext.shard_index,
        oracles.shard_index,
        shard_samples,
        dtypes=(torch.int32, torch.int64),
        typical_dtype=torch.int64,
    ),
    OpInfo(
        "array_write",
        ext.array_write.default,
        torch_ext.array_write,
        oracles.array_write,
        array_write_samples,
        returns_new_tensors=False,
    ),
    OpInfo(
        "array_read",
        ext.array_read.default,
        torch_ext.array_read,
        oracles.array_read,
        array_read_samples,
    ),
    OpInfo(
        "ranges",
        ext.ranges.default,
        torch_ext.ranges,
        oracles.ranges,
        ranges_samples,
        dtypes=BOUND_DTYPES,
        shape_depends_on_data=True,
    ),
    OpInfo(
        "shard_range",
        ext.shard_range.default,
        torch_ext.shard_range,
        oracles.shard_range,
        shard_range_samples,
        dtypes=(torch.int32, torch.int64),
        typical_dtype=torch.int64,
    ),
    OpInfo(
        "array_write_rows",
        ext.array_write_rows.default,
        torch_ext.array_write_rows,
        oracles.array_write_rows,
        array_write_rows_samples,
        returns_new_tensors=False,
    ),
    OpInfo(
        "array_read_rows",
        ext.array_read_rows.default,
        torch_ext.array_read_rows,
        oracles.array_read_rows,
        array_read_rows_samples,
    ),
]


def with_lazy_bits(info, which, bit):
    """Samples whose `which` tensors hold the same values in other bytes."""
    dtype = torch.cfloat if torch.cfloat in info.dtypes else info.typical_dtype
    samples = info.samples(dtype, "contiguous", random_values)
    for sample in samples:
        first = tensors_in(sample.args)[0]

        def flip(tensor, first=first):
            chosen = which == "all" or (which == "first") == (tensor is first)
            return bit(bit(tensor).clone()) if chosen else tensor

        sample.args, sample.kwargs = tree_map_only(torch.Tensor, flip, (sample.args, sample.kwargs))
    return samples


def name_of(value):
    """A test's id."""
    return getattr(value, "name", str(value).removeprefix("torch."))
