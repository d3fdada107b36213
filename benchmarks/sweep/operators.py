"""Every operator and backward that the sweep times, and how each one's cases are drawn."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import torch

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import make
from benchmarks.sweep import cases, draws, ids, ragged, slots
from benchmarks.sweep.cases import Case, Dice


def _draw_join(dice: Dice) -> Case:
    return draws.draw_one(dice, dice.op, dice.most_bytes)


def _draw_like_a_join(dice: Dice) -> Case:
    """unbind, or a backward of stack, cat, unbind or unbind_copy. The layout is the gradients'."""
    function = dice.op.split()[0]
    splits, dtype = function.startswith("unbind"), dice.dtype()
    kin = draws.UNBIND_COPY if splits else function
    draw = replace(draws.draw_one(dice, kin, dice.most_bytes, (dtype,)), op=function)

    def prepare() -> h.Contest:
        layout = "" if dice.is_backward else draw.layout
        shapes = [draw.whole_shape()] if splits else draw.part_shapes()
        leaves = [make(shape, dtype, layout) for shape in shapes]
        calls: dict[str, h.Call] = {
            name: partial(getattr(library, function), leaves[0] if splits else leaves, draw.dim)
            for name, library in ((h.DIRECT, torch_ext), (h.EAGER, torch))
        }
        if dice.is_backward:
            calls, _ = cases.backward_of(calls, leaves, draw.layout)
        return h.Contest(calls)

    return dice.case(str(draw).removeprefix(f"{function} "), prepare)


_JOINS = (draws.STACK, draws.CAT, draws.UNBIND_COPY)

_PADDING = {
    "stack_padded": ragged.draw_stack_padded,
    "to_padded": ragged.draw_conversion,
    "to_packed": ragged.draw_conversion,
}

OPERATORS: dict[str, Callable[[Dice], Case]] = {
    **dict.fromkeys(_JOINS, _draw_join),
    "unbind": _draw_like_a_join,
    **_PADDING,
    "row_ids": ragged.draw_row_ids,
    "range": ids.draw_range,
    "ranges": ragged.draw_ranges,
    **dict.fromkeys(("shard_index", "shard_range", "shard_route"), ids.draw_shard),
    **dict.fromkeys((*slots.READS, *slots.WRITES), slots.draw),
    **{f"{op} backward": _draw_like_a_join for op in (*_JOINS, "unbind")},
    **{f"{op} backward": draw for op, draw in _PADDING.items()},
    **{f"{op} backward": slots.draw for op in slots.READS},
}


def draw_cases(ops: Iterable[str], seed: int, count: int, most_bytes: int) -> list[Case]:
    """`count` cases of each operator. They do not depend on which other operators are swept."""
    all_dice = [Dice(seed, op, most_bytes) for op in ops]
    return [OPERATORS[dice.op](dice) for dice in all_dice for _ in range(count)]
