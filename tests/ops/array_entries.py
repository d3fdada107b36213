"""The reads and writes of an array's slots: oracles, samples, generated calls and bad inputs."""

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
from torch_ext import array_read, array_read_rows, array_write, array_write_rows

ext = torch.ops.ext

TEN = torch.arange(10)
SQUARE = torch.arange(4).view(2, 2)


def array_write_oracle(array, index, value, dim=0, *, out_of_range="error"):
    if 0 <= index.item() < array.shape[dim]:
        array.select(dim, index.item()).copy_(value.clone())


def array_read_oracle(array, index, dim=0, *, out_of_range="error"):
    if 0 <= index.item() < array.shape[dim]:
        return array.select(dim, index.item()).clone()
    shape = list(array.shape)
    del shape[dim]
    return torch.zeros(shape, dtype=array.dtype)


def array_write_rows_oracle(array, index, value, dim=1, *, out_of_range="error"):
    for row, (slot, part) in enumerate(zip(index.clone(), value.clone(), strict=True)):
        array_write_oracle(array[row], slot, part, dim % array.dim() - 1)


def array_read_rows_oracle(array, index, dim=1, *, out_of_range="error"):
    result = array_read_oracle(array, torch.tensor(-1), dim)
    for row, slot in enumerate(index):
        result[row] = array_read_oracle(array[row], slot, dim % array.dim() - 1)
    return result


def array_record_oracle(array, length, index, value):
    array_write_oracle(array, index, value)
    length.clamp_(min=index.item() + 1)


def array_record_many_oracle(array, length, index, values):
    for slot, value in zip(index.clone(), values.clone(), strict=True):
        array_record_oracle(array, length, slot, value)


def array_splice_oracle(array, length, keep, values):
    start, values = min(length.item(), keep.item()), values.clone()
    array[start : length.item()] = 0
    array[start : start + len(values)] = values
    length.fill_(start + len(values))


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
        value = make(array_read_oracle(array, index, dim).shape, dtype, layout, fill)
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
        value = make(array_read_rows_oracle(array, index, dim).shape, dtype, layout, fill)
        yield Sample((array, index, value, dim), sample.kwargs)


def draw_array(draw, *, writes, per_row):
    shape, dtype = draw.shape(1 + per_row), draw.dtype()
    dim = draw.randrange(per_row, len(shape))
    index_shape = shape[:1] if per_row else [1] * draw.randrange(3)
    slots = [
        draw.integer() if draw.rarely(0.2) else draw.randrange(max(shape[dim], 1))
        for _ in range(math.prod(index_shape))
    ]
    args = {
        "array": draw.tensor(shape, dtype, is_written=writes),
        "index": draw.holding(slots, index_shape, draw.choice(INDEX_DTYPES)),
        "dim": draw.choice((dim, dim - len(shape))),
        "out_of_range": draw.choice(("error", "drop")),
    }
    if writes:
        del shape[dim]
        is_view = draw.rarely(0.2)
        args["value"] = draw.view_of(args["array"], shape) if is_view else draw.tensor(shape, dtype)
    return args


def is_valid_read(array, index, dim, *, out_of_range, per_row=False):
    return (
        -array.dim() <= dim < array.dim()
        and index.dtype in INDEX_DTYPES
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


def is_valid_write(array, index, value, dim, **options):
    return (
        is_valid_read(array, index, dim, **options)
        and value.dtype == array.dtype
        and list(value.shape) == [x for d, x in enumerate(array.shape) if d != dim % array.dim()]
        and not overlaps_itself(array)
    )


def bad_without_data():
    return [
        call(array_write, ones(3, 2), t([0, 1]), ones(2)),
        call(array_write, ones(3, 2), t(1.0), ones(2)),
        call(array_write, ones(3, 2), t(True), ones(2)),
        call(array_write, ones(3, 2), t(0), ones(3)),
        call(array_write, ones(3, 2), t(9), ones(()), out_of_range="drop"),
        call(array_write, ones(3, 2), t(0), ones(2).double()),
        call(array_write, ones(3, 2), t(0), ones(2), 2),
        call(array_write, ones(3, 2), t(0), ones(2), out_of_range="clamp"),
        call(array_write, ones(2).expand(3, 2), t(0), ones(2)),
        call(array_write, ones(3, 2), t(0), ones(2, requires_grad=True)),
        call(array_read, ones(()), t(0)),
        call(array_read, ones(3, 2), t([], dtype=torch.int64)),
        call(array_read, ones(3, 2), t(1, dtype=torch.int16)),
        call(array_read, ones(3, 2), t(0), out_of_range="wrap"),
        call(array_write_rows, ones(2, 3), t([0, 1]), ones(3), 0),
        call(array_write_rows, ones(2, 3), t([0]), ones(2)),
        call(array_write_rows, ones(2, 3), t([[0, 1]]), ones(2)),
        call(array_write_rows, ones(2, 3), t([0, 1]), ones(2, 1)),
        call(array_write_rows, ones(2, 3), t([0, 1]), ones(2).half()),
        call(array_write_rows, ones(3).expand(2, 3), t([0, 1]), ones(2)),
        call(array_read_rows, ones(2), t([0, 1])),
        call(array_read_rows, ones(2, 3), t([0, 1]), -2),
        call(array_read_rows, ones(1, 3), t(0)),
        call(array_read_rows, ones(2, 3), t([True, False])),
        call(array_read_rows, ones(2, 3), t([0, 1]), out_of_range="clamp"),
    ]


def bad_values():
    return [
        call(array_write, ones(3, 2), t(-1), 2 * ones(2)),
        call(array_write, ones(3, 0), t(3), ones(0)),
        call(array_read, ones(3, 2), t([[3]])),
        call(array_read, ones(0, 2), t(0)),
        call(array_write_rows, ones(3, 2), t([0, 1, 2]), 2 * ones(3)),
        call(array_write_rows, ones(2, 2, 0), t([0, -1]), ones(2, 0)),
        call(array_read_rows, ones(2, 2), t([-1, 2])),
        call(array_write, ones(3, 2), t(0), ones(2, device="meta")),
        call(array_read, ones(3, 2), t(0, device="meta")),
    ]


def impossible_sizes(vast):
    return [
        call(array_read, vast[None], t(0)),
        call(array_read_rows, vast[None, None], t([0])),
        call(array_read_rows, vast[:, None], t([0]).expand(2**58)),
    ]


def too_large(n):
    index, wide, tall = expanded_zeros(n), expanded_zeros(1, n), expanded_zeros(n, 1)
    return [
        (call(array_read, wide, t(0)), "ext::array_read: cannot allocate"),
        (call(array_read_rows, tall, index), "ext::array_read_rows: cannot allocate"),
    ]


def long_calls(n):
    return [
        call(array_write, int_ones(2, n), int_ones(), int_ones(n)),
        call(array_read, int_ones(2, n), int_ones()),
        call(array_write_rows, int_ones(n, 2), int_ones(n), int_ones(n)),
        call(array_read_rows, int_ones(n, 2), int_ones(n)),
    ]


FAMILY = Family(
    name="array",
    ops=[
        OpInfo(
            op=ext.array_write.default,
            function=array_write,
            reference=array_write_oracle,
            generate=array_write_samples,
            draw=functools.partial(draw_array, writes=True, per_row=False),
            is_valid=is_valid_write,
            may_stay_on_cpu=(1,),
        ),
        OpInfo(
            op=ext.array_read.default,
            function=array_read,
            reference=array_read_oracle,
            generate=array_read_samples,
            draw=functools.partial(draw_array, writes=False, per_row=False),
            is_valid=is_valid_read,
            differentiable=True,
            may_stay_on_cpu=(1,),
        ),
        OpInfo(
            op=ext.array_write_rows.default,
            function=array_write_rows,
            reference=array_write_rows_oracle,
            generate=array_write_rows_samples,
            draw=functools.partial(draw_array, writes=True, per_row=True),
            is_valid=functools.partial(is_valid_write, per_row=True),
            may_stay_on_cpu=(1,),
        ),
        OpInfo(
            op=ext.array_read_rows.default,
            function=array_read_rows,
            reference=array_read_rows_oracle,
            generate=array_read_rows_samples,
            draw=functools.partial(draw_array, writes=False, per_row=True),
            is_valid=functools.partial(is_valid_read, per_row=True),
            differentiable=True,
            may_stay_on_cpu=(1,),
        ),
    ],
    private_ops=[
        PrivateOp(
            ext._array_record.default,
            array_record_oracle,
            lambda: Sample((torch.zeros(4, 2), t(1), t(2), t([5.0, 6.0]))),
        ),
        PrivateOp(
            ext._array_record_many.default,
            array_record_many_oracle,
            lambda: Sample((torch.zeros(4, 1), t(1), t([2, 0, 2]), t([[5.0], [6.0], [7.0]]))),
        ),
        PrivateOp(
            ext._array_splice.default,
            array_splice_oracle,
            lambda: Sample((torch.ones(5, 2), t(4), t(1), t([[5.0, 6.0]]))),
        ),
        PrivateOp(
            ext._checked_index.default,
            lambda index, slots, per_row: index.clone(),
            lambda: Sample((t([2, 0]), 3, True)),
            has_decomposition=False,
        ),
    ],
    schemas=[
        "ext::array_write(Tensor(a!) array, Tensor index, Tensor value, int dim=0, *, "
        'str out_of_range="error") -> ()',
        "ext::array_read(Tensor array, Tensor index, int dim=0, *, "
        'str out_of_range="error") -> Tensor',
        "ext::array_write_rows(Tensor(a!) array, Tensor index, Tensor value, int dim=1, *, "
        'str out_of_range="error") -> ()',
        "ext::array_read_rows(Tensor array, Tensor index, int dim=1, *, "
        'str out_of_range="error") -> Tensor',
        "ext::_array_record(Tensor(a!) array, Tensor(b!) length, Tensor index, Tensor value) -> ()",
        "ext::_array_record_many(Tensor(a!) array, Tensor(b!) length, Tensor index, "
        "Tensor values) -> ()",
        "ext::_array_splice(Tensor(a!) array, Tensor(b!) length, Tensor keep, Tensor values) -> ()",
        "ext::_checked_index(Tensor index, SymInt slots, bool per_row) -> Tensor",
        "ext::_array_record_functional(SymInt[] array_window, SymInt[] length_window, "
        "Tensor array, Tensor length, Tensor index, Tensor value) -> (Tensor, Tensor)",
        "ext::_array_record_many_functional(SymInt[] array_window, SymInt[] length_window, "
        "Tensor array, Tensor length, Tensor index, Tensor values) -> (Tensor, Tensor)",
        "ext::_array_splice_functional(SymInt[] array_window, SymInt[] length_window, "
        "Tensor array, Tensor length, Tensor keep, Tensor values) -> (Tensor, Tensor)",
        "ext::_array_write_functional(SymInt[] array_window, Tensor array, Tensor index, "
        'Tensor value, int dim=0, *, str out_of_range="error") -> Tensor',
        "ext::_array_write_rows_functional(SymInt[] array_window, Tensor array, Tensor index, "
        'Tensor value, int dim=1, *, str out_of_range="error") -> Tensor',
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    device_assertions=[
        DeviceAssertion(
            "array_write(ones(3, 10**6), t(-1), ones(10**6))",
            "ext::array_write: index is -1, outside [0, 3)",
        ),
        DeviceAssertion(
            "array_read(ones(3, 0), t(2**40))",
            "ext::array_read: index is 1099511627776, outside [0, 3)",
        ),
        DeviceAssertion(
            "array_write_rows(ones(2, 3), t([0, 3]), ones(2))",
            "ext::array_write_rows: index[1] is 3, ",
        ),
        DeviceAssertion(
            "array_read_rows(ones(2, 3), t([-7, 0]))", "ext::array_read_rows: index[0] is -7, "
        ),
    ],
    int_arguments={
        "array_read: dim": lambda n: array_read(SQUARE, t(0), n),
        "array_read_rows: dim": lambda n: array_read_rows(SQUARE, t([1, 0]), n),
        "array_write: dim": lambda n: array_write(SQUARE + 0, t(0), TEN[:2], n),
        "array_write_rows: dim": lambda n: array_write_rows(SQUARE + 0, TEN[:2], TEN[:2], n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
)
