"""`stack` and its overloads: oracles, samples, generated calls and bad inputs."""

import functools

import torch
from torch import ones

from tests.fuzz.validity import TooLargeToCheckError, overlaps_itself
from tests.support.entries import (
    SHAPES,
    Family,
    OpInfo,
    Sample,
    call,
    expanded_zeros,
    int_ones,
    writable,
)
from tests.support.helpers import LAYOUTS, make
from torch_ext import stack

ext = torch.ops.ext

TEN = torch.arange(10)


def stack_oracle(tensors, dim=0, *, dtype=None, memory_format=None):
    """Its result is contiguous: test_stack.py has the strides."""
    dtype = dtype or functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    shape = list(tensors[0].shape)
    shape.insert(dim % (len(shape) + 1), len(tensors))
    return stack_out_oracle(tensors, dim, out=torch.empty(shape, dtype=dtype))


def stack_out_oracle(tensors, dim=0, *, out):
    for index, tensor in enumerate([tensor.clone().to(out.dtype) for tensor in tensors]):
        out.select(dim, index).copy_(tensor)
    return out


def stack_samples(dtype, layout, fill):
    for count, (shape, dim) in enumerate([*SHAPES, ((), 0)]):
        tensors = [make(shape, dtype, layout, fill) for _ in range((count + 2) % 4 + 1)]
        yield Sample((tensors, dim))
    yield Sample(([make((3, 4), dtype, each, fill) for each in LAYOUTS], 2))
    yield Sample(([make((3,), dtype, layout, fill)] * 2,))


def stack_out_samples(dtype, layout, fill):
    for sample in stack_samples(dtype, layout, fill):
        shape = stack_oracle(*sample.args).shape
        yield Sample(sample.args, {"out": make(shape, dtype, writable(layout), fill)})


def stack_as_samples(dtype, layout, fill):
    def inputs(*shape):
        return [make(shape, dtype, layout, fill) for _ in range(2)]

    # What a cast makes of a NaN varies, so only integers are cast.
    to = dtype if dtype.is_floating_point or dtype.is_complex else torch.double
    yield Sample((inputs(3, 2, 4), 0), {"dtype": to, "memory_format": torch.channels_last})
    yield Sample((inputs(2, 3, 2, 2), 1), {"memory_format": torch.preserve_format})
    yield Sample((inputs(2, 1, 2, 3), -1), {"memory_format": torch.channels_last_3d})
    yield Sample((inputs(3, 0),), {"dtype": to, "memory_format": torch.contiguous_format})
    yield Sample((inputs(),), {"dtype": to})


def draw_stack(draw):
    shape, dtype = draw.shape(), draw.dtype()
    count = draw.choice((5, 9, 17, 35)) if draw.rarely(0.05) else draw.randint(1, 4)
    dtypes = [dtype, draw.dtype()] if draw.is_tame else [dtype]
    tensors = [draw.tensor(shape, draw.choice(dtypes)) for _ in range(count)]
    return {"tensors": tensors, "dim": draw.dim(len(shape) + 1)}


def draw_stack_out(draw):
    args = draw_stack(draw)
    tensors, shape = args["tensors"], list(args["tensors"][0].shape)
    shape.insert(args["dim"] % (len(shape) + 1), len(tensors))
    dtype = draw.dtype() if draw.is_tame and draw.rarely(0.5) else tensors[0].dtype
    if draw.rarely():
        return {**args, "out": torch.empty(0, dtype=dtype)}
    out = draw.tensor(shape, dtype, is_written=True)
    if draw.rarely(0.2):
        tensors[draw.randrange(len(tensors))] = draw.view_of(out, list(tensors[0].shape))
    return {**args, "out": out}


def draw_stack_as(draw):
    args = draw_stack(draw)
    dtype = draw.dtype() if draw.is_tame else args["tensors"][0].dtype
    formats = [torch.contiguous_format, torch.preserve_format, torch.channels_last]
    return {**args, "dtype": dtype, "memory_format": draw.choice(formats)}


def has_a_defined_cast(tensor, dtype):
    """A NaN has none, nor has a real number that an integer type cannot hold."""
    values = tensor.to(torch.cdouble)
    return (values.abs() < 100).all() and (dtype.is_signed or (values.real >= 0).all())


def is_valid_stack_as(tensors, dim, dtype, memory_format):
    if not all(x.dtype == dtype or has_a_defined_cast(x, dtype) for x in tensors):
        raise TooLargeToCheckError
    like = [torch.empty(x.shape, device="meta") for x in tensors]
    has_rank = memory_format != torch.channels_last or all(x.dim() == 3 for x in tensors)
    return has_rank and is_valid_stack(like, dim)


def is_valid_stack(tensors, dim, out=None):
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
        and not overlaps_itself(out)
    )


def bad_without_data():
    return [
        call(stack, []),
        call(stack, [ones(2), ones(3)]),
        call(stack, [ones(2), ones(2), ones(2, 1)]),
        call(stack, [ones(2)], 2),
        call(stack, [ones(())], -2),
        call(stack, [ones(2), ones(2).to(torch.float8_e5m2)]),
        call(stack, [ones(2)], out=ones(2)),
        call(stack, [ones(2)], out=ones(1, 2, dtype=torch.int64)),
        call(stack, [ones(2), ones(3)], out=ones(0)),
        call(stack, [ones(2)] * 2, out=ones(2).expand(2, 2)),
        call(stack, [ones(2)] * 2, out=ones(3).unfold(0, 2, 1)),
        call(stack, [ones(2, requires_grad=True)], out=ones(1, 2)),
        call(stack, [ones(2), ones(3)], dtype=torch.half),
        call(stack, [ones(2)], dtype=torch.qint8),
        call(stack, [ones(2, 3)], memory_format=torch.channels_last),
        call(stack, [ones(2, 3, 4)], memory_format=torch.channels_last_3d),
    ]


def bad_values():
    return [
        call(stack, [ones(2), ones(2, device="meta")]),
        call(stack, [ones(2)], out=ones(1, 2, device="meta")),
    ]


def impossible_sizes(vast):
    return [
        call(stack, [vast] * 2),
        call(stack, [vast] * 64),
        call(stack, [vast.view(2, 2, 2, -1)] * 64, memory_format=torch.preserve_format),
        call(stack, [vast] * 2, out=int_ones(0)),
        call(stack, [vast] * 64, out=int_ones(0)),
    ]


def too_large(n):
    vector, untouched = expanded_zeros(n), torch.empty(2, n)
    return [
        (call(stack, [vector]), f"ext::stack: cannot allocate an output of shape [1, {n}]"),
        (
            call(stack, [vector], out=int_ones(0)),
            f"ext::stack: cannot resize out to shape [1, {n}]",
        ),
        (call(stack, [vector, vector._neg_view()], out=untouched), "ext::stack: cannot allocate"),
    ]


def long_calls(n):
    return [
        call(stack, [int_ones(2, n)]),
        call(stack, [int_ones(n) for _ in range(3)]),
        call(stack, [int_ones(n // 8) for _ in range(20)]),
        call(stack, [int_ones()] * (n // 20)),
        call(stack, [int_ones(n)] * 2, dtype=torch.int32),
        call(stack, [int_ones(n)] * 2, out=int_ones(2, n)),
    ]


def other_calls():
    leaf = ones(2, 3, requires_grad=True)
    return [
        call(stack, [leaf, leaf]),
        call(stack, [leaf.detach().T, leaf.detach().T.int()], -1),
        call(stack, [leaf, None]),
    ]


FAMILY = Family(
    name="stack",
    ops=[
        OpInfo(
            op=ext.stack.default,
            function=stack,
            reference=stack_oracle,
            generate=stack_samples,
            draw=draw_stack,
            is_valid=is_valid_stack,
            differentiable=True,
            stock=torch.stack,
        ),
        OpInfo(
            op=ext.stack.out,
            function=stack,
            keywords=("out",),
            reference=stack_out_oracle,
            generate=stack_out_samples,
            draw=draw_stack_out,
            is_valid=is_valid_stack,
            stock=torch.stack,
            traced_as=ext._stack_into.default,
        ),
        OpInfo(
            op=ext.stack.dtype_format,
            function=stack,
            keywords=("dtype", "memory_format"),
            reference=stack_oracle,
            generate=stack_as_samples,
            draw=draw_stack_as,
            is_valid=is_valid_stack_as,
            differentiable=True,
            may_be_channels_last=True,
            stock=torch.stack,
        ),
    ],
    schemas=[
        "ext::stack(Tensor[] tensors, int dim=0) -> Tensor",
        "ext::stack.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)",
        "ext::stack.dtype_format(Tensor[] tensors, int dim=0, *, ScalarType? dtype=None, "
        "MemoryFormat? memory_format=None) -> Tensor",
        "ext::_stack_into(Tensor[] tensors, int dim, Tensor(a!) out) -> ()",
        "ext::_stack_into_functional(SymInt[] out_window, Tensor[] tensors, int dim, "
        "Tensor out) -> Tensor",
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    int_arguments={
        "stack: dim": lambda n: stack([TEN, TEN + 1], n),
        "stack: axis": lambda n: stack([TEN, TEN + 1], axis=n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
    other_calls=other_calls,
)
