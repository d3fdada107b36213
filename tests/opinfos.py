"""One entry per operator. It drives the reference, meta, opcheck, gradient and compile tests."""

import dataclasses
from collections.abc import Callable

import torch

import torch_ext
from tests import oracles
from tests.helpers import DENSE_DTYPES, LAYOUTS, WRITABLE_LAYOUTS, make, random_bits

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
    shape_depends_on_data: bool = False

    def samples(self, dtype=None, layout="permuted", fill=random_bits):
        """Equal calls give equal samples in fresh memory."""
        torch.manual_seed(0)
        return list(self.generate(dtype or self.typical_dtype, layout, fill))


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


def shard_samples(dtype, layout, fill):
    def ids(shape):
        return make(shape, dtype, layout, lambda sizes, _: torch.randint(10, sizes, dtype=dtype))

    for shard_id, (shape, _) in enumerate(SHAPES):
        yield Sample((ids(shape), 10, 4, (shard_id + 2) % 4))
    for split in ("ceil", "floor", "balanced"):
        yield Sample((ids((7, 9)), 10, 4, 3, -100), {"split": split})
    yield Sample((ids(()), 10, 1, 0))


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
        dtypes=(
            torch.int8,
            torch.int32,
            torch.int64,
            torch.half,
            torch.bfloat16,
            torch.float,
            torch.double,
        ),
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
]


def name_of(value):
    """A test's id."""
    return getattr(value, "name", str(value).removeprefix("torch."))
