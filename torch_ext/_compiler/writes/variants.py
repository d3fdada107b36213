"""The functional variant of each in-place operator, which returns a written copy instead.

PyTorch's `auto_functionalized` describes a written view by its absolute storage offset. That is
wrong once Inductor has dropped a copy of the base, or when a later call passes a tensor with
another offset. Our variants take the view's base, and `ViewMetadata` that is relative to that base.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class ViewMetadata(NamedTuple):
    """Where a view lies in its base, assuming that the base has `base_strides`."""

    offset: Any
    base_strides: Sequence[Any]
    sizes: Sequence[Any]
    strides: Sequence[Any]

    def pack(self) -> list[Any]:
        return [self.offset, *self.base_strides, *self.sizes, *self.strides]

    @classmethod
    def unpack(cls, numbers: Sequence[Any], base: Tensor) -> "ViewMetadata":
        """An empty list means that the view is the whole base, with the strides that it has."""
        if not numbers:
            return cls(0, base.stride(), base.shape, base.stride())
        layout = numbers[1 + base.dim() :]
        rank = len(layout) // 2
        return cls(numbers[0], numbers[1 : 1 + base.dim()], layout[:rank], layout[rank:])


@dataclasses.dataclass(frozen=True)
class FunctionalVariant:
    """`op` takes packed `ViewMetadata` for each mutated argument, then the arguments of `write`."""

    write: Any
    op: Any
    written: tuple[int, ...]  # positions among the write's arguments

    def split(self, args: Sequence[Any]) -> tuple[dict[int, Any], list[Any]]:
        """Splits `op`'s arguments into packed metadata by position, and the write's arguments."""
        views = dict(zip(self.written, args, strict=False))
        return views, list(args[len(views) :])

    def results(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    def run(self, write: Callable[..., None], *args: Any, **kwargs: Any) -> Any:
        """Copies the bases, calls `write` on the views of those copies, and returns the copies."""
        views, operands = self.split(args)
        copies = []
        for position, numbers in views.items():
            base = operands[position]
            view = ViewMetadata.unpack(numbers, base)
            copies.append(base.new_empty_strided(base.shape, view.base_strides).copy_(base))
            operands[position] = copies[-1].as_strided(view.sizes, view.strides, view.offset)
        write(*operands, **kwargs)
        return self.results(copies)

    def meta(self, *args: Any, **kwargs: Any) -> Any:
        views, operands = self.split(args)
        bases = [(operands[at], ViewMetadata.unpack(x, operands[at])) for at, x in views.items()]
        return self.results([x.new_empty_strided(x.shape, w.base_strides) for x, w in bases])


def written_positions(write: Any) -> tuple[int, ...]:
    return tuple(at for at, each in enumerate(write._schema.arguments) if each.alias_info)


def define_variant(write: Any, wrap_meta: Callable[[Any], Any]) -> FunctionalVariant:
    """Saved programs name the variants, so the schemas that this derives must never change."""
    arguments, written = write._schema.arguments, written_positions(write)
    views = "".join(f"SymInt[] {arguments[at].name}_window, " for at in written)
    parameters = re.sub(r"\(\w!\)", "", str(write._schema)).partition("(")[2].rpartition(" ->")[0]
    name = "_" + write._opname.lstrip("_") + "_functional"

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return variant.run(write, *args, **kwargs)

    definition = torch.library.custom_op(
        f"ext::{name}",
        kernel,
        mutates_args=(),
        schema=f"({views}{parameters} -> ({', '.join(['Tensor'] * len(written))})",
    )
    variant = FunctionalVariant(write, getattr(torch.ops.ext, name).default, written)
    definition.register_fake(wrap_meta(variant.meta))
    return variant
