"""The reads and writes of many slots: oracles, samples, generated calls and bad inputs."""

import functools
import math

import torch
from torch import ones
from torch import tensor as t

from tests.fuzz.validity import overlaps_itself
from tests.support.entries import (
    SHAPES,
    DeviceAssertion,
    Family,
    OpInfo,
    PrivateOp,
    Sample,
    call,
    expanded_zeros,
    int_ones,
    writable,
)
from tests.support.helpers import INDEX_DTYPES, make
from torch_ext import array_gather, array_scatter

ext = torch.ops.ext

SQUARE = torch.arange(4).view(2, 2)
DROP = {"out_of_range": "drop"}


def sizes_with(shape, dim, count):
    sizes = list(shape)
    sizes[dim] = count
    return sizes


def paired_slots(array, index, grid, dim):
    """In order, views of each slot that is named and exists, and of its place in `grid`."""
    dim %= array.dim()
    for row, slots in enumerate(torch.atleast_2d(index).tolist()):
        whole, part = (x.narrow(0, row, 1) if index.dim() == 2 else x for x in (array, grid))
        for place, slot in enumerate(slots):
            if 0 <= slot < array.shape[dim]:
                yield whole.select(dim, slot), part.select(dim, place)


def array_gather_oracle(array, index, dim=0, **options):
    if dim % array.dim() == 0 and index.dim() != 1:
        return array_gather_oracle(array, index.flatten()).view((*index.shape, *array.shape[1:]))
    result = torch.zeros(sizes_with(array.shape, dim, index.shape[-1]), dtype=array.dtype)
    for slot, place in paired_slots(array, index, result, dim):
        place.copy_(slot)
    return result


def array_scatter_oracle(array, index, values, dim=0, **options):
    for slot, place in paired_slots(array, index, values.clone(), dim):
        slot.copy_(place)


def backward_oracle(grad, index, slots, dim, assume_unique=False):
    """Sums in order, in at least 32 bits."""
    terms = grad if grad.element_size() >= 4 else grad.float()
    sums = terms.new_zeros(sizes_with(grad.shape, dim, slots))
    for slot, place in paired_slots(sums, index, terms, dim):
        slot.add_(place)
    return sums.to(grad.dtype)


def slot_samples(dtype, layout, fill):
    def array(shape):
        return make(shape, dtype, layout, fill)

    yield Sample((array((2, 3, 4)), t([2, 0, 2, 1]), 1))
    yield Sample((array((2, 3, 4)), t([[3, -1, 3], [4, 0, 1]]), 2), DROP)
    yield Sample((array((3, 2, 4, 2)), t([[1, 1], [0, 3], [2, 1]], dtype=torch.int32), -2))
    yield Sample((array((4, 2)), t([3, 0, 1])), {"assume_unique": True})
    yield Sample((array((4, 2)), t([], dtype=torch.int64)))
    for shape, dim in SHAPES:
        slots = shape[dim]
        if slots > 0:
            yield Sample((array(shape), torch.randint(slots, (3,)), dim))
        index = (torch.arange(10, dtype=torch.int32) // 2 % (slots + 2) - 1)[::2]
        yield Sample((array(shape), index, dim), DROP)
    for shape in [(5, 2), (0, 3), (2, 3, 0), (2, 0, 3)]:
        yield Sample((array(shape), torch.randint(-1, shape[1] + 1, (2, shape[0])).T, 1), DROP)


def gather_samples(dtype, layout, fill):
    yield from slot_samples(dtype, layout, fill)
    yield Sample((make((3, 2), dtype, layout, fill), t([[2, 0, 2], [1, 1, 0]]).T))
    yield Sample((make((3,), dtype, layout, fill), t([[[2, -1]], [[3, 0]]]).int(), -1), DROP)
    yield Sample((make((3, 2), dtype, layout, fill), t(2)))
    yield Sample((make((3, 2), dtype, layout, fill), int_ones(2, 0)))


def scatter_samples(dtype, layout, fill):
    for sample in slot_samples(dtype, writable(layout), fill):
        array, index, *dim = sample.args
        shape = sizes_with(array.shape, dim[0] if dim else 0, index.shape[-1])
        # The generic tests vary an index, after which it need not be unique.
        options = {k: v for k, v in sample.kwargs.items() if k != "assume_unique"}
        yield Sample((array, index, make(shape, dtype, layout, fill), *dim), options)


def draw_slots(draw, *, writes):
    per_row = draw.rarely(0.4)
    shape, dtype = draw.shape(1 + per_row), draw.dtype()
    dim = draw.randrange(per_row, len(shape))
    # The oracle takes a step for each element of the index.
    places = draw.choice((0, 1, 2, 3, 5, 8) if per_row else (0, 1, 2, 3, 5, 8, 33, 70))
    index_shape, may_be_bad = [*shape[:per_row], places], draw.rarely(0.4)
    if not writes and dim == 0 and draw.rarely(0.4):
        index_shape = [draw.randint(0, 3) for _ in range(draw.choice((0, 2, 2, 3)))]
    slots = [
        draw.integer() if may_be_bad and draw.rarely(0.3) else draw.randrange(max(shape[dim], 1))
        for _ in range(math.prod(index_shape))
    ]
    args = {
        "array": draw.tensor(shape, dtype, is_written=writes),
        "index": draw.holding(slots, index_shape, draw.choice(INDEX_DTYPES)),
        "dim": draw.choice((dim, dim - len(shape))),
        "out_of_range": draw.choice(("error", "drop")),
    }
    if dtype in INDEX_DTYPES and draw.rarely(0.3):
        args["index"] = draw.view_of(args["array"], index_shape)
    if writes:
        shape[dim] = places
        view = draw.rarely(0.2)
        args["values"] = draw.view_of(args["array"], shape) if view else draw.tensor(shape, dtype)
    return args


def is_valid_gather(array, index, dim, *, out_of_range, any_rank=True):
    return (
        -array.dim() <= dim < array.dim()
        and index.dtype in INDEX_DTYPES
        and (
            index.dim() == 1
            or (any_rank and dim % array.dim() == 0)
            or (index.dim() == 2 and dim % array.dim() != 0 and len(index) == len(array))
        )
        and (
            all(0 <= slot < array.shape[dim] for slot in index.flatten().tolist())
            if out_of_range == "error"
            else out_of_range == "drop"
        )
    )


def is_valid_scatter(array, index, values, dim, **options):
    return (
        is_valid_gather(array, index, dim, any_rank=False, **options)
        and values.dtype == array.dtype
        and list(values.shape) == sizes_with(array.shape, dim, index.shape[-1])
        and not overlaps_itself(array)
    )


def bad_without_data():
    return [
        call(array_gather, ones(()), t([0])),
        call(array_gather, ones(3, 2), t([0]), -3),
        call(array_gather, ones(3, 2), t(0), 1),
        call(array_gather, ones(3, 2), t([[[0]]]), 1),
        call(array_gather, ones(3, 2), t([True, False, True])),
        call(array_gather, ones(3, 2), t([0.0])),
        call(array_gather, ones(1, 2), t([[0.0]])),
        call(array_gather, ones(3, 2), t([[0, 1]]), 1),
        call(array_gather, ones(3, 2), t([0]), out_of_range="wrap"),
        call(array_scatter, ones(3, 2), t([0], dtype=torch.int16), ones(1, 2)),
        call(array_scatter, ones(2, 2), t([[0], [1]]), ones(2, 1), -2),
        call(array_scatter, ones(3, 2), t(0), ones(2)),
        call(array_scatter, ones(3, 2), t([0, 1]), ones(1, 2)),
        call(array_scatter, ones(3, 2), t([9]), ones(2), out_of_range="drop"),
        call(array_scatter, ones(3, 2), t([0]), ones(1, 2).half()),
        call(array_scatter, ones(3, 2), t([0]), ones(1, 2), out_of_range="clamp"),
        call(array_scatter, ones(2).expand(3, 2), t([0]), ones(1, 2)),
        call(array_scatter, ones(3, 2), t([0]), ones(1, 2, requires_grad=True)),
    ]


def bad_values():
    return [
        call(array_gather, ones(3, 2), t([0, 3, -1])),
        call(array_gather, ones(2, 3), t([[0, 1], [2, -1]]), 1),
        call(array_gather, ones(3, 2), t([[[0, 1], [3, 2]]]).mT),
        call(array_gather, ones(3, 2), t(-1)),
        call(array_gather, ones(0, 2), t([0])),
        call(array_gather, ones(3, 0), t([2**40])),
        call(array_gather, ones(3, 2), t([0], device="meta")),
        call(array_scatter, ones(4), t([3, 0, -1]), t([5.0, 6.0, 99.0])),
        call(array_scatter, ones(2, 3), t([[0], [3]], dtype=torch.int32), 2 * ones(2, 1), 1),
        call(array_scatter, ones(3, 0), t([3]), ones(1, 0)),
        call(array_scatter, ones(3, 2), t([0]), ones(1, 2, device="meta")),
    ]


def impossible_sizes(vast):
    return [
        call(array_gather, vast[None], t([0])),
        call(array_gather, int_ones(2, 64), vast),
        call(array_gather, int_ones(2, 64), vast[None]),
    ]


def too_large(n):
    return [(call(array_gather, t([7]), expanded_zeros(n)), "ext::array_gather: cannot allocate")]


def long_calls(n):
    return [
        call(array_gather, int_ones(2), int_ones(n)),
        call(array_scatter, int_ones(2), int_ones(n), int_ones(n)),
    ]


def other_calls():
    def gradient(array):
        return torch.autograd.grad(array_gather(array, t([1, 1])).sum(), array)

    square = SQUARE % 2
    return [
        call(gradient, ones(3, requires_grad=True)),
        call(gradient, ones(3, dtype=torch.half, requires_grad=True)),
        call(array_scatter, square, square[0], square.T),
    ]


FAMILY = Family(
    name="gather",
    ops=[
        OpInfo(
            op=ext.array_gather.default,
            function=array_gather,
            reference=array_gather_oracle,
            generate=gather_samples,
            draw=functools.partial(draw_slots, writes=False),
            is_valid=is_valid_gather,
            differentiable=True,
            may_stay_on_cpu=(1,),
        ),
        OpInfo(
            op=ext.array_scatter.default,
            function=array_scatter,
            reference=array_scatter_oracle,
            generate=scatter_samples,
            draw=functools.partial(draw_slots, writes=True),
            is_valid=is_valid_scatter,
            may_stay_on_cpu=(1,),
        ),
    ],
    private_ops=[
        PrivateOp(
            ext._array_gather_backward.default,
            backward_oracle,
            lambda: Sample((t([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), t([2, -1, 2]), 4, 0, False)),
        ),
    ],
    schemas=[
        'ext::array_gather(Tensor array, Tensor index, int dim=0, *, str out_of_range="error", '
        "bool assume_unique=False) -> Tensor",
        "ext::array_scatter(Tensor(a!) array, Tensor index, Tensor values, int dim=0, *, "
        'str out_of_range="error", bool assume_unique=False) -> ()',
        "ext::_array_gather_backward(Tensor grad, Tensor index, SymInt slots, int dim, "
        "bool assume_unique) -> Tensor",
        "ext::_array_scatter_functional(SymInt[] array_window, Tensor array, Tensor index, "
        'Tensor values, int dim=0, *, str out_of_range="error", bool assume_unique=False) '
        "-> Tensor",
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    device_assertions=[
        DeviceAssertion(
            "array_gather(ones(3, 10**5), t([0, -1]))",
            "ext::array_gather: index[1] is -1, outside [0, 3)",
        ),
        DeviceAssertion(
            "array_gather(ones(2, 3, 0), t([[0], [2**40]]), 1)",
            "ext::array_gather: index.flatten()[1] is 1099511627776, outside [0, 3)",
        ),
        DeviceAssertion(
            "array_gather(ones(3, 2), t([[0, 1], [3, 2]]))",
            "ext::array_gather: index.flatten()[2] is 3, outside [0, 3)",
        ),
        DeviceAssertion(
            "array_scatter(ones(3), t([0] * 99 + [3]), ones(100))",
            "ext::array_scatter: index[99] is 3, outside [0, 3)",
        ),
    ],
    int_arguments={
        "array_gather: dim": lambda n: array_gather(SQUARE, t([1, 0]), n),
        "array_scatter: dim": lambda n: array_scatter(SQUARE + 0, t([1, 0]), SQUARE, n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
    other_calls=other_calls,
)
