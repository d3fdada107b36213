"""The padding family: oracles, samples, generated calls and bad inputs."""

import functools
import itertools
import math

import torch
from torch import ones
from torch import tensor as t

from tests.fuzz.validity import TooLargeToCheckError, is_possible
from tests.support.entries import (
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
from tests.support.helpers import INDEX_DTYPES, LAYOUTS, make
from torch_ext import row_ids, stack_padded, to_packed, to_padded

ext = torch.ops.ext

SIDES, OVERFLOWS = ("right", "left"), ("error", "drop", "keep_last")
FIVE = torch.arange(5)


# Oracles


def filled(shape, fill, dtype):
    exact = {complex: torch.cdouble, float: torch.double}.get(type(fill), torch.int64)
    return t(fill, dtype=exact).to(dtype).expand(shape).clone()


def corner(size, length, side):
    return slice(length - size, length) if side == "left" else slice(size)


def padded_shape(tensors, dims, length, multiple_of):
    shape = list(tensors[0].shape)
    for position, dim in enumerate(dims):
        largest = max(tensor.shape[dim] for tensor in tensors)
        wanted = largest if length is None else length[position % len(length)]
        shape[dim] = -(-wanted // multiple_of) * multiple_of
    return shape


def padded_dtype(tensors):
    counted = [tensor for tensor in tensors if tensor.numel()] or tensors
    return functools.reduce(torch.promote_types, [tensor.dtype for tensor in counted])


def stack_padded_oracle(tensors, fill=0, *, dims=(0,), length=None, multiple_of=1, side="right"):
    dtype = padded_dtype(tensors)
    shape = padded_shape(tensors, dims, length, multiple_of)
    padded = filled([len(tensors), *shape], fill, dtype)
    mask = torch.zeros([len(tensors), *(shape[dim] for dim in dims)], dtype=torch.bool)
    for index, tensor in enumerate(tensors):
        box = [corner(*sizes, side) for sizes in zip(tensor.shape, shape, strict=True)]
        if tensor.numel():
            padded[(index, *box)].copy_(tensor.clone().to(dtype))
        mask[(index, *(box[dim] for dim in dims))] = True
    return padded, mask


def to_padded_oracle(values, offsets, fill=0, *, length=None, side="right", on_overflow="error"):
    rows = [values[start:end] for start, end in itertools.pairwise(offsets.tolist())]
    if length is not None:
        keeps_last = on_overflow == "keep_last"
        rows = [row[max(len(row) - length, 0) :] if keeps_last else row[:length] for row in rows]
    lengths = None if length is None else [length]
    padded, mask = stack_padded_oracle([values[:0], *rows], fill, length=lengths, side=side)
    return padded[1:], mask[1:]


def from_padded_oracle(padded, offsets, size, side):
    values = filled((size, *padded.shape[2:]), 0, padded.dtype)
    for row, (start, end) in enumerate(itertools.pairwise(offsets.tolist())):
        kept = min(end - start, padded.shape[1])
        values[start : start + kept].copy_(padded[row, corner(kept, padded.shape[1], side)])
    return values


def by_mask_oracle(padded, mask, output_size):
    places = mask.nonzero().tolist()
    size = len(places) if output_size is None else output_size
    values = filled((size, *padded.shape[2:]), 0, padded.dtype)
    for position, (row, place) in enumerate(places):
        values[position].copy_(padded[row, place])
    return values, t([0, *itertools.accumulate(mask.sum(1).tolist())])


def to_packed_oracle(padded, lengths, *, output_size=None, side="right"):
    if lengths.dtype == torch.bool:
        return by_mask_oracle(padded, lengths, output_size)
    offsets = t([0, *itertools.accumulate(lengths.tolist())], dtype=lengths.dtype)
    size = int(offsets[-1]) if output_size is None else output_size
    return from_padded_oracle(padded, offsets, size, side), offsets


def row_ids_oracle(offsets, *, output_size=None, fill=-1):
    ids = torch.full((int(offsets[-1]) if output_size is None else output_size,), fill)
    for row, (start, end) in enumerate(itertools.pairwise(offsets.tolist())):
        ids[start:end] = row
    return ids.to(offsets.dtype)


# Samples


def vector(values, layout, dtype=torch.int64):
    return make((len(values),), dtype, writable(layout)).copy_(t(values, dtype=dtype))


def random_lengths(rows, longest, dtype=torch.int64):
    """Empty and full rows are common."""
    spare = 1 + longest // 8
    return torch.randint(-spare, longest + spare + 1, (rows,), dtype=dtype).clamp(0, longest)


def offsets_of(lengths, first=0):
    return torch.cat([lengths.new_tensor([first]), lengths]).cumsum(0, dtype=lengths.dtype)


def stack_padded_samples(dtype, layout, fill):
    def parts(*shapes):
        return [make(shape, dtype, layout, fill) for shape in shapes]

    yield Sample((parts((2, 3), (5, 3), (4, 3)),))
    yield Sample((parts((3,), (0,), (6,)), 1), {"side": "left", "multiple_of": 4})
    yield Sample((parts((2, 3, 2), (2, 1, 4)), 1.0), {"dims": [-1, 1], "length": [5, 3]})
    yield Sample((parts((2, 2), (2, 3)),), {"dims": [1], "length": [4], "side": "left"})
    yield Sample((parts((1, 2), (3, 1), (0, 2)),), {"dims": [0, 1], "length": [3], "side": "left"})
    yield Sample((parts((2, 0), (1, 0)),))
    yield Sample((parts((0,), (0,)), True), {"length": [2]})
    yield Sample((parts((1, 1), (0, 1)), 1))
    yield Sample((parts((), ()),), {"dims": []})
    yield Sample(([make((n, 3), dtype, each, fill) for n, each in enumerate(LAYOUTS, 1)], 1))


def to_padded_samples(dtype, layout, fill):
    def rows(shape, *offsets, index=torch.int64):
        return make(shape, dtype, layout, fill), vector(offsets, layout, index)

    yield Sample(rows((7, 3), 0, 2, 2, 7))
    yield Sample((*rows((9,), 1, 4, 4, 8, index=torch.int32), 1), {"length": 5, "side": "left"})
    for side in SIDES:
        options = {"length": 2, "side": side, "on_overflow": "drop"}
        yield Sample((*rows((7, 2, 2), 1, 2, 6), 1.0), options)
    yield Sample(rows((3, 2), 2, 2, 2))
    yield Sample(rows((3, 2), 1))
    yield Sample(rows((3, 2), 0, 3), {"length": 0, "on_overflow": "drop"})
    yield Sample((*rows((0, 2), 0, 0, 0), 1), {"length": 2})
    yield Sample(rows((4, 0), 0, 1, 4), {"length": 3})
    yield Sample(rows((1,), 0, 0, 1), {"length": 1})
    for side in SIDES:
        options = {"length": 2, "side": side, "on_overflow": "keep_last"}
        yield Sample((*rows((8, 2), 1, 2, 6, 6), 1), options)
    yield Sample(rows((3,), 0, 3), {"length": 0, "on_overflow": "keep_last"})


def to_packed_samples(dtype, layout, fill):
    def rows(shape, *lengths, index=torch.int64):
        return make(shape, dtype, layout, fill), vector(lengths, layout, index)

    yield Sample(rows((3, 4, 2), 2, 0, 4))
    yield Sample(rows((4, 3), 3, 1, 0, 2, index=torch.int32), {"output_size": 8, "side": "left"})
    yield Sample(rows((2, 3, 2, 2), 1, 3), {"output_size": 4})
    yield Sample(rows((3, 1), 1, 0, 1), {"side": "left"})
    yield Sample(rows((2, 3), 0, 0))
    yield Sample(rows((0, 3)), {"output_size": 2})
    yield Sample(rows((2, 0, 2), 0, 0), {"output_size": 1})
    yield Sample(rows((2, 3, 0), 1, 3), {"output_size": 4})

    def masked(shape, *flags):
        mask = make(shape[:2], torch.bool, writable(layout)).copy_(t(flags).view(shape[:2]))
        return make(shape, dtype, layout, fill), mask

    yield Sample(masked((3, 3, 2), 1, 0, 1, 0, 0, 0, 0, 1, 0))
    yield Sample(masked((2, 3), 0, 1, 0, 1, 0, 1), {"output_size": 5, "side": "left"})
    yield Sample(masked((2, 2, 2), 0, 1, 1, 1), {"output_size": 3})
    yield Sample(masked((0, 3)), {"output_size": 2})
    yield Sample(masked((2, 0, 2)))
    yield Sample(masked((1, 3, 0), 1, 0, 1), {"output_size": 2})


def row_ids_samples(dtype, layout, fill):
    def offsets(*values):
        return (vector(values, layout, dtype),)

    yield Sample(offsets(0, 2, 2, 7))
    yield Sample(offsets(2, 2, 3, 6, 6), {"output_size": 9, "fill": 4})
    yield Sample(offsets(0, 3, 9), {"output_size": 4})
    yield Sample(offsets(0, 0))
    yield Sample(offsets(3))
    yield Sample(offsets(0, 1), {"output_size": 0})
    yield Sample((offsets(2)[0].expand(3),), {"output_size": 3})


# Generated calls


def draw_options(draw, **choices):
    return {name: draw.choice(values) for name, values in choices.items() if draw.rarely(0.5)}


def draw_fill(draw):
    return draw.choice((0, 0, 1, 1, 1.0, 1.0, -1, 0.5, 300))


def draw_lengths(draw, most):
    rows = draw.choice((0, 17, 40)) if draw.rarely(0.2) else draw.randint(1, 4)
    return [draw.randint(0, most) for _ in range(rows)]


def draw_vector(draw, values):
    if values and draw.rarely(0.05):
        values[draw.randrange(len(values))] = draw.integer()
    return draw.holding(values, [len(values)], draw.choice(INDEX_DTYPES))


def draw_offsets(draw):
    """And the last of them, had none been spoiled."""
    offsets = [*itertools.accumulate(draw_lengths(draw, 5), initial=draw.choice((0, 0, 2)))]
    return offsets[-1], draw_vector(draw, offsets)


def draw_stack_padded(draw):
    shape, dtype = draw.shape(least_rank=1), draw.dtype()
    dims = tuple(draw.dim(len(shape)) for _ in range(draw.choice((0, 1, 1, 1, 2))))
    dtypes, tensors = [dtype, draw.dtype()] if draw.is_tame else [dtype], []
    for _ in range(draw.choice((9, 17)) if draw.rarely(0.05) else draw.randint(1, 4)):
        sizes = list(shape)
        for dim in dims:
            sizes[dim] = draw.randint(0, shape[dim])
        tensors.append(draw.tensor(sizes, draw.choice(dtypes)))
    options = draw_options(draw, multiple_of=(1, 2, 8), side=SIDES)
    if dims and draw.rarely(0.4):
        enough = tuple(shape[dim] + draw.randrange(2) for dim in dims)
        options["length"] = (draw.integer(),) if draw.rarely(0.3) else enough
    return {"tensors": tensors, "fill": draw_fill(draw), "dims": dims, **options}


def draw_to_padded(draw):
    end, offsets = draw_offsets(draw)
    values = draw.tensor([end + draw.choice((0, 0, 3)), *draw.shape()[:2]], draw.dtype())
    options = draw_options(draw, length=(0, 3, 5, 5, 9), side=SIDES, on_overflow=OVERFLOWS)
    return {"values": values, "offsets": offsets, "fill": draw_fill(draw), **options}


def draw_to_packed(draw):
    length = draw.randint(0, 6)
    lengths = draw_lengths(draw, length)
    padded = draw.tensor([len(lengths), length, *draw.shape()[:2]], draw.dtype())
    sizes = [sum(lengths) + extra for extra in (-1, 0, 0, 1, 9)]
    options = draw_options(draw, output_size=sizes, side=SIDES)
    if draw.rarely(0.6):
        return {"padded": padded, "lengths": draw_vector(draw, lengths), **options}
    arrange = draw.choice((sorted, list, lambda row: draw.sample(row, length)))
    flags = [list(arrange([1] * n + [0] * (length - n))) for n in lengths]
    mask = draw.holding(flags, padded.shape[:2], torch.bool)
    return {"padded": padded, "lengths": mask, **options}


def draw_row_ids(draw):
    end, offsets = draw_offsets(draw)
    options = draw_options(draw, output_size=(0, end // 2, end, end + 70), fill=(0, -1, 2**31))
    return {"offsets": offsets, **options}


def fill_fits(fill, dtype):
    if dtype == torch.bool:
        return fill in (0, 1)
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.iinfo(dtype).min <= fill <= torch.iinfo(dtype).max and fill == int(fill)
    if not math.isfinite(fill):
        return math.isnan(fill) or dtype != torch.float8_e4m3fn
    if dtype.itemsize == 1:  # whose casts may saturate
        return abs(fill) < (464 if dtype == torch.float8_e4m3fn else 61440)
    return bool(filled((), fill, dtype).isfinite())


def is_vector(tensor):
    return tensor.dim() == 1 and tensor.dtype in INDEX_DTYPES


def are_offsets(offsets):
    if not is_vector(offsets) or len(offsets) == 0:
        return False
    return all(a <= b for a, b in itertools.pairwise([0, *offsets.tolist()]))


def is_valid_stack_padded(tensors, fill, *, dims, length=None, multiple_of=1, side="right"):
    if not tensors or side not in SIDES or multiple_of < 1:
        return False
    rank = tensors[0].dim()
    if not all(-rank <= dim < rank for dim in dims) or any(x.dim() != rank for x in tensors):
        return False
    others = set(range(rank)) - {dim % rank for dim in dims}
    if len(others) + len(dims) != rank or any(
        len({x.size(d) for x in tensors}) > 1 for d in others
    ):
        return False
    try:
        dtype = padded_dtype(tensors)
    except RuntimeError:
        return False
    unrounded = padded_shape(tensors, dims, length, 1)
    if any(tensor.shape[dim] > unrounded[dim] for tensor in tensors for dim in dims):
        return False
    shape = padded_shape(tensors, dims, length, multiple_of)
    if 0 in shape and max(shape) > 2**20:
        raise TooLargeToCheckError  # whether its strides overflow is torch's business
    return fill_fits(fill, dtype) and all(is_possible(size) for size in shape)


def is_valid_to_padded(values, offsets, fill, *, length=None, side="right", on_overflow="error"):
    if side not in SIDES or on_overflow not in OVERFLOWS or values.dim() == 0:
        return False
    if not are_offsets(offsets) or offsets[-1] > len(values) or not fill_fits(fill, values.dtype):
        return False
    if length is None:
        return True
    if len(offsets) == 1 and length > 2**20:
        raise TooLargeToCheckError
    least = max(offsets.diff().tolist(), default=0) if on_overflow == "error" else 0
    return length >= least and is_possible(length)


def is_valid_to_packed(padded, lengths, *, output_size=None, side="right"):
    if lengths.dtype == torch.bool and lengths.dim() == 2 and lengths.shape == padded.shape[:2]:
        lengths = lengths.sum(1)
    if side not in SIDES or padded.dim() < 2 or not is_vector(lengths):
        return False
    if len(lengths) != len(padded) or not all(0 <= n <= padded.size(1) for n in lengths.tolist()):
        return False
    if output_size is None:
        return True
    if 0 in padded.shape[2:] and output_size > 2**20:
        raise TooLargeToCheckError
    return output_size >= sum(lengths.tolist()) and is_possible(output_size)


def is_valid_row_ids(offsets, *, output_size=None, fill=-1):
    if not are_offsets(offsets) or not fill_fits(fill, offsets.dtype):
        return False
    size = int(offsets[-1]) if output_size is None else output_size
    return size >= 0 and is_possible(size)


# Bad inputs


def bad_without_data():
    bounds = t([0, 2, 5])
    return [
        call(stack_padded, []),
        call(stack_padded, [ones(2, 3), ones(1, 1)]),
        call(stack_padded, [ones(2), ones(2, 1)]),
        call(stack_padded, [ones(())]),
        call(stack_padded, [ones(2)], dims=[1]),
        call(stack_padded, [ones(2, 2)], dims=[1, -1]),
        call(stack_padded, [ones(2), ones(2).to(torch.float8_e5m2)]),
        call(stack_padded, [ones(1, 2), ones(1, 3)], dims=[-1], length=[2]),
        call(stack_padded, [ones(0)], length=[-1]),
        call(stack_padded, [ones(2)], length=[2, 2]),
        call(stack_padded, [ones(2)], multiple_of=0),
        call(stack_padded, [ones(2)], length=[2**63 - 1], multiple_of=2),
        call(stack_padded, [ones(2)], side="both"),
        call(stack_padded, [FIVE], 1.5),
        call(stack_padded, [FIVE], 2**63),
        call(stack_padded, [FIVE.byte()], -1),
        call(stack_padded, [FIVE.bool()], 2),
        call(stack_padded, [ones(2).half()], 65520),
        call(stack_padded, [ones(2).to(torch.float8_e4m3fn)], -math.inf),
        call(stack_padded, [ones(2)], 1j),
        call(stack_padded, [ones(2).cfloat()], 1e39j),
        call(to_padded, ones(()), bounds),
        call(to_padded, FIVE, bounds.float()),
        call(to_padded, FIVE, bounds[None]),
        call(to_padded, FIVE, bounds[:0]),
        call(to_padded, FIVE, bounds, math.nan),
        call(to_padded, FIVE, bounds, length=-1),
        call(to_padded, FIVE, bounds, side="Left"),
        call(to_padded, FIVE, bounds, on_overflow="wrap"),
        call(to_packed, FIVE, FIVE),
        call(to_packed, ones(2, 3), t([1, 2], dtype=torch.int16)),
        call(to_packed, ones(2, 3), t([1, 2, 3])),
        call(to_packed, ones(2, 3), t([1, 2]), output_size=-1),
        call(to_packed, ones(2, 3), t([1, 2]), side=""),
        call(to_packed, ones(2, 3), t([True, False])),
        call(to_packed, ones(2, 3), ones(3, 2).bool()),
        call(to_packed, ones(2, 3, 1), ones(2, 3, 1).bool()),
        call(to_packed, ones(2, 3), int_ones(2, 3)),
        call(row_ids, t(3)),
        call(row_ids, bounds[:0]),
        call(row_ids, bounds, output_size=-1),
        call(row_ids, bounds.int(), fill=2**31),
    ]


def bad_values():
    wide = expanded_zeros(2, 2**31)
    return [
        call(stack_padded, [ones(2), ones(2, device="meta")]),
        call(to_padded, FIVE, t([0, 2], device="meta"), length=2),
        call(to_padded, FIVE, t([-1, 2])),
        call(to_padded, FIVE, t([0, 2, 6])),
        call(to_padded, FIVE, t([6])),
        call(to_padded, FIVE, t([0, 3, 2, 5], dtype=torch.int32)),
        call(to_padded, FIVE, t([0, 2**63 - 1, -(2**63), 5]), length=1, on_overflow="drop"),
        call(to_padded, FIVE, t([0, 2, 5]), length=2),
        call(to_padded, FIVE, t([0, 0, 1]), length=0),
        call(to_packed, ones(2, 3), t([1, 4])),
        call(to_packed, ones(2, 3), t([-1, 1], dtype=torch.int32)),
        call(to_packed, ones(2, 3), t([2**63 - 1] * 2), output_size=9),
        call(to_packed, ones(2, 3), t([3, 2]), output_size=4),
        call(to_packed, ones(1, 3), t([[True, False, True]]), output_size=1),
        call(to_packed, ones(2, 3), ones(3, 2).bool().T, output_size=5),
        call(to_packed, ones(2, 3), ones(2, 3, dtype=torch.bool, device="meta")),
        call(to_packed, wide[..., None][..., :0], t([2**31 - 1, 1], dtype=torch.int32)),
        call(row_ids, t([-1, 2])),
        call(row_ids, t([0, 3, 2])),
        call(row_ids, t([0, 3, 2]), output_size=0),
    ]


def impossible_sizes(vast):
    return [
        call(stack_padded, [vast, FIVE]),
        call(stack_padded, [FIVE] * 4, length=2**62),
        call(to_padded, vast, t([0, 2**58])),
        call(to_padded, FIVE, vast, length=2),
        call(to_packed, vast[None], t([2**58])),
        call(to_packed, vast[:, None], vast),
        call(to_packed, vast[None], t(True).expand(1, 2**58)),
        call(to_packed, vast[:, None], t(True).expand(2**58, 1)),
        call(row_ids, t([0, 2**62])),
        call(row_ids, vast, output_size=2**62),
    ]


def too_large(n):
    calls = [
        call(stack_padded, [FIVE], length=n),
        call(to_padded, FIVE, t([0, 5]), length=n),
        call(to_packed, FIVE[None], t([5]), output_size=n),
        call(to_packed, FIVE[None], FIVE[None] != 2, output_size=n),
        call(row_ids, t([0, n])),
    ]
    return [(each, f"ext::{each.function.__name__}: cannot allocate") for each in calls]


def long_calls(n):
    return [
        call(stack_padded, [int_ones(n), int_ones(3)]),
        call(to_padded, int_ones(n), torch.arange(n + 1)),
        call(to_packed, int_ones(n, 1), int_ones(n)),
        call(to_packed, int_ones(n, 2), torch.rand(n, 2) < 0.5),
        call(row_ids, torch.arange(n)),
        call(row_ids, t([0, n])),
    ]


def other_calls():
    leaf = ones(2, 3, requires_grad=True)
    return [
        call(stack_padded, [leaf, leaf[:1]], dims=0, length=4),
        call(stack_padded, [FIVE, FIVE.float()[:2]] * 9),
        call(stack_padded, [FIVE] * 20, t(1)),
        call(to_padded, leaf, t([0, 2])),
        call(to_packed, leaf, t([1, 2])),
        call(to_packed, leaf, t([[True, False, True]] * 2)),
        call(to_padded, leaf, t([0, 2]), length=1, on_overflow="keep_last"),
    ]


FAMILY = Family(
    name="padding",
    ops=[
        OpInfo(
            op=ext.stack_padded.default,
            function=stack_padded,
            reference=stack_padded_oracle,
            generate=stack_padded_samples,
            draw=draw_stack_padded,
            is_valid=is_valid_stack_padded,
            takes_numbers=True,
            differentiable=True,
            launches=2,
        ),
        OpInfo(
            op=ext.to_padded.default,
            function=to_padded,
            reference=to_padded_oracle,
            generate=to_padded_samples,
            draw=draw_to_padded,
            is_valid=is_valid_to_padded,
            takes_numbers=True,
            differentiable=True,
            shape_depends_on_data=True,
            size_argument="length",
            launches=3,
            may_stay_on_cpu=(1,),
        ),
        OpInfo(
            op=ext.to_packed.default,
            function=to_packed,
            reference=to_packed_oracle,
            generate=to_packed_samples,
            draw=draw_to_packed,
            is_valid=is_valid_to_packed,
            takes_numbers=True,
            differentiable=True,
            shape_depends_on_data=True,
            size_argument="output_size",
            launches=3,
            may_stay_on_cpu=(1,),
        ),
        OpInfo(
            op=ext.row_ids.default,
            function=row_ids,
            reference=row_ids_oracle,
            generate=row_ids_samples,
            draw=draw_row_ids,
            is_valid=is_valid_row_ids,
            dtypes=INDEX_DTYPES,
            typical_dtype=torch.int64,
            takes_numbers=True,
            shape_depends_on_data=True,
            size_argument="output_size",
            launches=2,
        ),
    ],
    private_ops=[
        PrivateOp(
            op=ext._from_padded.default,
            reference=from_padded_oracle,
            sample=lambda: Sample((torch.arange(12.0).view(3, 2, 2), t([1, 2, 2, 5]), 6, "left")),
        )
    ],
    schemas=[
        "ext::stack_padded(Tensor[] tensors, Scalar fill=0, int[] dims=[0], "
        'SymInt[]? length=None, SymInt multiple_of=1, *, str side="right") -> '
        "(Tensor padded, Tensor mask)",
        "ext::to_padded(Tensor values, Tensor offsets, Scalar fill=0, *, SymInt? length=None, "
        'str side="right", str on_overflow="error") -> (Tensor padded, Tensor mask)',
        "ext::to_packed(Tensor padded, Tensor lengths, *, SymInt? output_size=None, "
        'str side="right") -> (Tensor values, Tensor offsets)',
        "ext::row_ids(Tensor offsets, SymInt? output_size=None, SymInt fill=-1) -> Tensor",
        "ext::_from_padded(Tensor padded, Tensor offsets, SymInt size, str side) -> Tensor",
    ],
    bad_without_data=bad_without_data,
    bad_values=bad_values,
    # A later launch of each call may meet the assertion of an earlier one.
    device_assertions=[
        DeviceAssertion(code, text, returns_first=False)
        for code, text in {
            "to_padded(ones(5), t([0, 2, 6]), length=4)": (
                "ext::to_padded: offsets[2] is 6; it must be at most 5"
            ),
            "to_padded(ones(5), t([0, 2, 5]), length=2)": (
                "ext::to_padded: length is 2, but row 1 has 3 elements"
            ),
            "to_packed(ones(2, 3), t([1, 4]), output_size=9)": (
                "ext::to_packed: lengths[1] is 4, outside [0, 3]"
            ),
            "to_packed(ones(2, 3), t([3, 2]), output_size=4)": (
                "ext::to_packed: output_size is 4; it must be at least 5"
            ),
            "to_packed(ones(2, 3), ones(2, 3).bool(), output_size=4)": (
                "ext::to_packed: output_size is 4; it must be at least 6"
            ),
            "row_ids(t([0, 3, 2]), output_size=3)": (
                "ext::row_ids: offsets[2] is 2; it must be at least 3"
            ),
        }.items()
    ],
    int_arguments={
        "stack_padded: dims": lambda n: stack_padded([FIVE[None], FIVE[None, :2]], dims=[n]),
        "stack_padded: length": lambda n: stack_padded([FIVE[:1], FIVE[:0]], length=n),
        "stack_padded: multiple_of": lambda n: stack_padded([FIVE], multiple_of=n),
        "to_padded: length": lambda n: to_padded(FIVE, FIVE, length=n),
        "to_packed: output_size": lambda n: to_packed(FIVE[None], FIVE[1:2], output_size=n),
        "row_ids: output_size": lambda n: row_ids(FIVE, output_size=n),
        "row_ids: fill": lambda n: row_ids(FIVE, output_size=6, fill=n),
    },
    impossible_sizes=impossible_sizes,
    too_large=too_large,
    long_calls=long_calls,
    other_calls=other_calls,
)
