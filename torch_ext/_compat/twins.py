"""The functional twin of each write: it returns a written copy, and changes nothing.

PyTorch's own wrapper for a custom write records where a view lies as an absolute storage offset.
That is wrong once Inductor has dropped a copy of the base, or a later call passes a tensor with
another offset. A twin takes the base, and a `Window` that is relative to it.

Reported as pytorch/pytorch#197489 and #198068. The twins serve every version of torch. To see
whether one still needs them, run `tests/test_compiled_writes.py` without `writes.functionalize`.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Window(NamedTuple):
    """Where a view lies in its base, were that laid out with `base_strides`."""

    offset: Any
    base_strides: Sequence[Any]
    sizes: Sequence[Any]
    strides: Sequence[Any]

    def pack(self) -> list[Any]:
        return [self.offset, *self.base_strides, *self.sizes, *self.strides]

    @classmethod
    def unpack(cls, numbers: Sequence[Any], base: Tensor) -> "Window":
        """No numbers stand for the whole base, as it is laid out."""
        if not numbers:
            return cls(0, base.stride(), base.shape, base.stride())
        view = numbers[1 + base.dim() :]
        rank = len(view) // 2
        return cls(numbers[0], numbers[1 : 1 + base.dim()], view[:rank], view[rank:])


@dataclasses.dataclass(frozen=True)
class Twin:
    """`op` takes a packed window for each written argument, and then the write's arguments."""

    write: Any
    op: Any
    written: tuple[int, ...]  # positions among the write's arguments

    def split(self, args: Sequence[Any]) -> tuple[dict[int, Any], list[Any]]:
        """The window for each written position, and the write's arguments."""
        windows = dict(zip(self.written, args, strict=False))
        return windows, list(args[len(windows) :])

    def results(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    def run(self, write: Callable[..., None], *args: Any, **kwargs: Any) -> Any:
        """Copies the bases, and has `write` write their windows."""
        windows, operands = self.split(args)
        copies = []
        for position, numbers in windows.items():
            base = operands[position]
            window = Window.unpack(numbers, base)
            copies.append(base.new_empty_strided(base.shape, window.base_strides).copy_(base))
            operands[position] = copies[-1].as_strided(window.sizes, window.strides, window.offset)
        write(*operands, **kwargs)
        return self.results(copies)

    def meta(self, *args: Any, **kwargs: Any) -> Any:
        windows, operands = self.split(args)
        bases = [(operands[at], Window.unpack(x, operands[at])) for at, x in windows.items()]
        return self.results([x.new_empty_strided(x.shape, w.base_strides) for x, w in bases])


def written_positions(write: Any) -> tuple[int, ...]:
    return tuple(at for at, each in enumerate(write._schema.arguments) if each.alias_info)


def define_twin(write: Any, wrap_meta: Callable[[Any], Any]) -> Twin:
    """Saved programs name the twins, so the schemas that this derives are fixed."""
    arguments, written = write._schema.arguments, written_positions(write)
    windows = "".join(f"SymInt[] {arguments[at].name}_window, " for at in written)
    parameters = re.sub(r"\(\w!\)", "", str(write._schema)).partition("(")[2].rpartition(" ->")[0]
    name = "_" + write._opname.lstrip("_") + "_functional"

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return twin.run(write, *args, **kwargs)

    definition = torch.library.custom_op(
        f"ext::{name}",
        kernel,
        mutates_args=(),
        schema=f"({windows}{parameters} -> ({', '.join(['Tensor'] * len(written))})",
    )
    twin = Twin(write, getattr(torch.ops.ext, name).default, written)
    definition.register_fake(wrap_meta(twin.meta))
    return twin
