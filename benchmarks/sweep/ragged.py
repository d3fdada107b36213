"""Random cases of the operators on rows of unequal length, and of their backwards."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks.cases import padding, ranges
from benchmarks.cases.inputs import label, make
from benchmarks.sweep import cases
from benchmarks.sweep.cases import Case, Dice
from benchmarks.sweep.draws import MOST_PARTS

SPREADS = ("uniform", "uniform", "equal", "sorted", "one long row")

# Stock's backward of padding copies the whole batch for each input, so more would take minutes.
MOST_PARTS_WITH_GRAD = 64


def make_lengths(rows: int, longest: int, spread: str) -> Tensor:
    if spread == "equal":
        return torch.full((rows,), longest)
    lengths = torch.randint((longest // 8 if spread == "one long row" else longest) + 1, (rows,))
    lengths[rows // 2] = longest
    return lengths.sort().values if spread == "sorted" else lengths


def _contest(
    dice: Dice, calls: dict[str, h.Call], leaves: Sequence[Tensor], grad_layout: str
) -> h.Contest:
    if dice.is_backward:
        calls, _ = cases.backward_of(calls, leaves, grad_layout)
    return h.Contest(calls)


def draw_stack_padded(dice: Dice) -> Case:
    dtype, rank, spread = dice.dtype(), dice.randint(1, 3), dice.choice(SPREADS)
    elements = dice.elements(dtype)
    count = dice.size(1, min(MOST_PARTS_WITH_GRAD if dice.is_backward else MOST_PARTS, elements))
    shape, layout = dice.shape(elements / count, rank), dice.layout(rank)
    dims = [0] if dice.random() < 0.5 else sorted(dice.sample(range(rank), dice.randint(1, rank)))

    def prepare() -> h.Contest:
        sizes = torch.tensor(shape).repeat(count, 1)
        for dim in dims:
            sizes[:, dim] = make_lengths(count, shape[dim], spread).clamp(min=1)
        parts = [make(each, dtype, "" if dice.is_backward else layout) for each in sizes.tolist()]
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.stack_padded(parts, dims=dims),
            h.EAGER: partial(padding.pad_in_a_loop, parts, dims),
        }
        if dims == [0]:
            calls["pad_sequence"] = partial(padding.pad_with_mask, parts)
        return _contest(dice, calls, parts, layout)

    return dice.case(f"{count}x{label(shape, dtype, layout)} on dims {dims}, {spread}", prepare)


def draw_conversion(dice: Dice) -> Case:
    """to_padded or to_packed. The name gives the padded shape."""
    function, dtype, spread = dice.op.split()[0], dice.dtype(), dice.choice(SPREADS)
    shape = rows, longest, *item = dice.shape(dice.elements(dtype), dice.randint(2, 4))
    pads, index_dtype = function == "to_padded", dice.choice(cases.INDEX_DTYPES)
    layout = dice.layout(len(shape) - (pads != dice.is_backward))

    def prepare() -> h.Contest:
        lengths, ours = make_lengths(rows, longest, spread), getattr(torch_ext, function)
        data_shape = (int(lengths.sum()), *item) if pads else shape
        data = make(data_shape, dtype, "" if dice.is_backward else layout)
        stock_rows = padding.offsets_of(lengths) if pads else lengths
        our_rows = stock_rows.to(index_dtype if pads else torch.int64)
        by_mask = padding.pad_by_mask if pads else padding.pack_by_mask
        jagged = padding.pad_jagged if pads else padding.pack_jagged
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: ours(data, our_rows),
            h.EAGER: lambda: by_mask(data, stock_rows, None),
        }
        # ATen's jagged conversions take no complex numbers, and have no backward.
        if not dtype.is_complex and not dice.is_backward:
            calls[padding.JAGGED] = lambda: jagged(data, stock_rows, None)
        return _contest(dice, calls, [data], layout)

    return dice.case(f"{label(shape, dtype, layout)}, {spread}", prepare)


def draw_row_ids(dice: Dice) -> Case:
    dtype, spread = dice.choice(cases.INDEX_DTYPES), dice.choice(SPREADS)
    shape = dice.shape(dice.elements(dtype), 2)

    def prepare() -> h.Contest:
        offsets = padding.offsets_of(make_lengths(shape[0], shape[1], spread)).to(dtype)
        return h.versus(torch_ext.row_ids, lambda x: torch.repeat_interleave(x.diff()), offsets)

    return dice.case(f"{label(shape, dtype)}, {spread}", prepare)


def draw_ranges(dice: Dice) -> Case:
    shape, spread = dice.shape(dice.elements(torch.int64), 2), dice.choice(SPREADS)
    layout = dice.layout(1)

    def prepare() -> h.Contest:
        starts = make(shape[:1], torch.int64, layout)
        ends = starts + make_lengths(shape[0], shape[1], spread)
        return h.versus(torch_ext.ranges, partial(ranges.recipe, size=None), starts, ends)

    return dice.case(f"{label(shape, torch.int64, layout)}, {spread}", prepare)
