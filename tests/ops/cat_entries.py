"""`cat` and its `out=` form: oracles, samples, generated calls and bad inputs."""

import functools

import torch
from torch import ones

from tests.fuzz.validity import overlaps_itself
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
from torch_ext import cat

ext = torch.ops.ext

GRID = torch.arange(6).view(2, 3)


def shaped(tensors):
    """The inputs that count for the shape."""
    return [tensor for tensor in tensors if tensor.shape != (0,)]


def with_length(shape, dim, length):
    shape = list(shape)
    shape[dim] = length
    return shape


def result_shape(tensors, dim):
    parts = shaped(tensors)
    return with_length(parts[0].shape, dim, sum(x.shape[dim] for x in parts)) if parts else [0]


def common_dtype(tensors):
    return functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])


def cat_oracle(tensors, dim=0):
    out = torch.empty(result_shape(tensors, dim), dtype=common_dtype(tensors))
    return cat_out_oracle(tensors, dim, out=out)


def cat_out_oracle(tensors, dim=0, *, out):
    start = 0
    for part in [tensor.clone().to(out.dtype) for tensor in shaped(tensors)]:
        out.narrow(dim, start, part.shape[dim]).copy_(part)
        start += part.shape[dim]
    return out


def cat_samples(dtype, layout, fill):
    def inputs(shape, dim, lengths):
        return [make(with_length(shape, dim, n), dtype, layout, fill) for n in lengths]

    all_lengths = [(3, 2, 5), (4, 1, 0, 2), (2, 2), (1, 3), (0, 0), (1,)]
    for (shape, dim), lengths in zip(SHAPES, all_lengths, strict=True):
        yield Sample((inputs(shape, dim, lengths), dim))
    yield Sample((inputs((2, 3, 4, 2), 1, (3, 2)), 1))
    yield Sample(([*inputs((2, 3), 1, (1, 2)), make((0,), dtype, layout, fill)], -1))
    yield Sample(([make((3, n), dtype, each, fill) for n, each in enumerate(LAYOUTS, 1)], 1))
    yield Sample(([make((3,), dtype, layout, fill)] * 2,))


def cat_out_samples(dtype, layout, fill):
    for sample in cat_samples(dtype, layout, fill):
        shape = cat_oracle(*sample.args).shape
        yield Sample(sample.args, {"out": make(shape, dtype, writable(layout), fill)})


def draw_cat(draw):
    shape, dtype = draw.shape(least_rank=1), draw.dtype()
    dim = draw.dim(len(shape))
    count = draw.choice((5, 9, 17, 35)) if draw.rarely(0.05) else draw.randint(1, 4)
    dtypes = [dtype, draw.dtype()] if draw.is_tame else [dtype]
    shapes = [with_length(shape, dim, draw.choice((0, 1, 1, 2, 3, 7))) for _ in range(count)]
    shapes = [[0] if draw.rarely(0.05) else each for each in shapes]
    return {"tensors": [draw.tensor(each, draw.choice(dtypes)) for each in shapes], "dim": dim}


def draw_cat_out(draw):
    args = draw_cat(draw)
    tensors = args["tensors"]
    dtype = draw.dtype() if draw.is_tame and draw.rarely(0.5) else tensors[0].dtype
    if draw.rarely():
        return {**args, "out": torch.empty(0, dtype=dtype)}
    out = draw.tensor(result_shape(**args), dtype, is_written=True)
    if draw.rarely(0.2):
        at = draw.randrange(len(tensors))
        tensors[at] = draw.view_of(out, list(tensors[at].shape))
    return {**args, "out": out}


def is_valid_cat(tensors, dim, out=None):
    parts = shaped(tensors)
    if not tensors or not all(-x.dim() <= dim < x.dim() for x in parts):
        return False
    if len({tuple(with_length(x.shape, dim, 0)) for x in parts}) > 1:
        return False
    try:
        dtype = common_dtype(tensors)
    except RuntimeError:
        return False
    return out is None or (
        torch.can_cast(dtype, out.dtype)
        and (list(out.shape) == result_shape(tensors, dim) or out.numel() == 0)
        and not overlaps_itself(out)
    )


def bad_without_data():
    return [
        call(cat, []),
        call(cat, [ones(2), ones(())]),
        call(cat, [ones(0, 3), ones(2, 2)]),
        call(cat, [ones(0), ones(2, 2), ones(2)], -1),
        call(cat, [ones(0), ones(2, 2)], 2),
        call(cat, [ones(2), ones(0).to(torch.float8_e5m2)]),
        call(cat, [ones(2), ones(1)], out=ones(2)),
        call(cat, [ones(2)], out=ones(2, dtype=torch.int64)),
        call(cat, [ones(2, 1), ones(3, 2)], out=ones(0)),
        call(cat, [ones(2), ones(1)], out=ones(1).expand(3)),
        call(cat, [ones(2, requires_grad=True)], out=ones(2)),
    ]


def bad_values():
    return [
        call(cat, [ones(2), ones(0, device="meta")]),
        call(cat, [ones(2)], out=ones(2, device="meta")),
    ]


def impossible_sizes(vast):
    return [
        call(cat, [vast, vast[1:]]),
        call(cat, [vast] * 64),
        call(cat, [vast[:, None]] * 64, 1),
        call(cat, [vast, vast[1:]], out=int_ones(0)),
    ]


def too_large(n):
    vector = expanded_zeros(n)
    return [
        (call(cat, [vector]), f"ext::cat: cannot allocate an output of shape [{n}]"),
        (call(cat, [vector], out=int_ones(0)), f"ext::cat: cannot resize out to shape [{n}]"),
    ]


def long_calls(n):
    return [
        call(cat, [int_ones(1), int_ones(n)]),
        call(cat, [*(int_ones(1) for _ in range(20)), int_ones(n), int_ones(1)]),
        call(cat, [int_ones(1), int_ones(n)], out=int_ones(n + 1)),
    ]


def other_calls():
    leaf = ones(2, 3, requires_grad=True)
    return [
        call(cat, [leaf, leaf[:1]]),
        call(cat, [leaf.detach().T, leaf.detach().T.int()[:, :1]], -1),
        call(cat, [ones(n % 3) for n in range(40)]),
    ]


FAMILY = Family(
    name="cat",
    ops=[
        OpInfo(
            op=ext.cat.default,
            function=cat,
            reference=cat_oracle,
            generate=cat_samples,
            draw=draw_cat,
            is_valid=is_valid_cat,
            differentiable=True,
            may_be_channels_last=True,
            stock=torch.cat,
        ),
        OpInfo(
            op=ext.cat.out,
            function=cat,
            keywords=("out",),
            reference=cat_out_oracle,
            generate=cat_out_samples,
            draw=draw_cat_out,
            is_valid=is_valid_cat,
            stock=torch.cat,
            traced_as=ext._cat_into.default,
        ),
    ],
    schemas=[
        "ext::cat(Tensor[] tensors, int dim=0) -> Tensor",
        "ext::cat.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)",
        "ext::_cat_into(Tensor[] tensors, int dim, Tensor(a!) out) -> ()",
        "ext::_cat_into_functional(SymInt[] out_window, Tensor[] tensors, int dim, "
        "Tensor out) -> Tensor",
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    int_arguments={
        "cat: dim": lambda n: cat([GRID, GRID + 1], n),
        "cat: axis": lambda n: cat([GRID, GRID + 1], axis=n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
    other_calls=other_calls,
)
