"""`unbind` and `unbind_copy`: oracles, samples, generated calls and bad inputs."""

import torch
from torch import ones

from tests.support.entries import SHAPES, Family, OpInfo, Sample, call, expanded_zeros, int_ones
from tests.support.helpers import make
from torch_ext import unbind, unbind_copy

ext = torch.ops.ext

SQUARE = torch.arange(4).view(2, 2)


def unbind_oracle(tensor, dim=0):
    return [tensor.select(dim, index) for index in range(tensor.shape[dim])]


def unbind_copy_oracle(tensor, dim=0):
    return [
        view.clone(memory_format=torch.contiguous_format) for view in unbind_oracle(tensor, dim)
    ]


def unbind_samples(dtype, layout, fill):
    for shape, dim in SHAPES:
        yield Sample((make(shape, dtype, layout, fill), dim))
    yield Sample((make((3, 2), dtype, layout, fill),))


def draw_unbind(draw):
    shape = draw.shape(1)
    return {"self": draw.tensor(shape, draw.dtype()), "dim": draw.dim(len(shape))}


def is_valid_unbind(tensor, dim):
    return -tensor.dim() <= dim < tensor.dim()


def bad_without_data():
    return [
        call(unbind, ones(())),
        call(unbind, ones(2, 3), 2),
        call(unbind_copy, ones(())),
        call(unbind_copy, ones(2, 3), -3),
    ]


def impossible_sizes(vast):
    return [
        call(unbind, vast),
        call(unbind_copy, vast),
        call(unbind_copy, vast[None]),
        call(unbind_copy, vast[: 2**48].view(2**20, 2**28)),
    ]


def too_large(n):
    many, long = expanded_zeros(10**7), expanded_zeros(4096, n // 4096)
    too_many = "dim 0 has 10000000 slices, more than memory can list"
    return [
        (call(unbind, many), f"ext::unbind: {too_many}"),
        (call(unbind_copy, many), f"ext::unbind_copy: {too_many}"),
        (call(unbind_copy, long), f"ext::unbind_copy: cannot allocate 4096 outputs of {n // 512}"),
    ]


def long_calls(n):
    return [call(unbind, int_ones(n // 64, 32)), call(unbind_copy, int_ones(2, n))]


def other_calls():
    leaf = ones(2, 3, requires_grad=True)
    return [call(unbind, leaf), call(unbind_copy, leaf)]


FAMILY = Family(
    name="unbind",
    ops=[
        OpInfo(
            op=ext.unbind.default,
            function=unbind,
            reference=unbind_oracle,
            generate=unbind_samples,
            draw=draw_unbind,
            is_valid=is_valid_unbind,
            differentiable=True,
            returns_views=True,
            stock=torch.unbind,
            launches=0,
        ),
        OpInfo(
            op=ext.unbind_copy.default,
            function=unbind_copy,
            reference=unbind_copy_oracle,
            generate=unbind_samples,
            draw=draw_unbind,
            is_valid=is_valid_unbind,
            differentiable=True,
            stock=torch.unbind_copy,
        ),
    ],
    schemas=[
        "ext::unbind(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
        "ext::unbind_copy(Tensor self, int dim=0) -> Tensor[]",
    ],
    bad_without_data=bad_without_data,
    int_arguments={
        "unbind: dim": lambda n: unbind(SQUARE, n),
        "unbind_copy: dim": lambda n: unbind_copy(SQUARE, n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
    other_calls=other_calls,
)
