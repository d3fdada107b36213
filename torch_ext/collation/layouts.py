"""The one form that `pad` and the rules take once they are parsed."""

from typing import NamedTuple

import torch

from torch_ext.collation.rules import Pack, Pad, Stack


class Layout(NamedTuple):
    """How a leaf's samples lie in the batch. `csrc/python/field.cpp` reads it by position."""

    dtype: torch.dtype | None = None
    dims: tuple[int, ...] = ()  # along which the samples may differ; none if they are stacked
    has_extra: bool = False  # whether the mask, or the offsets of packed samples, are needed
    packs: bool = False
    fill: complex | None = None
    lengths: tuple[int, ...] = ()  # one for each of `dims`, or none
    multiple_of: int = 1
    pads_left: bool = False
    on_overflow: str = "error"


STACKED = Layout()

# Each extra that a rule asks for, such as "mask", with its new key or True.
Extras = tuple[tuple[str, str | bool], ...]


def extras_of(rule: Pad | Pack | Stack) -> Extras:
    names = ("mask",) if isinstance(rule, Pad) else ("offsets", "positions", "row_ids")
    return tuple([(name, key) for name in names if (key := getattr(rule, name, None)) is not None])


def layout_of(rule: Pad | Pack | Stack, *, has_extra: bool) -> Layout:
    if isinstance(rule, Stack):
        return Layout(rule.dtype)
    if isinstance(rule, Pack):
        return Layout(rule.dtype, (0,), has_extra, packs=True)
    dims = (rule.dims,) if isinstance(rule.dims, int) else tuple(rule.dims)
    lengths = (rule.length,) if isinstance(rule.length, int) else tuple(rule.length or ())
    lengths *= len(dims) if len(lengths) == 1 else 1
    padding = (rule.fill, lengths, rule.multiple_of, rule.side == "left", rule.on_overflow)
    return Layout(rule.dtype, dims, has_extra, False, *padding)
