"""`collate`'s arguments, checked, and which fill each leaf gets from `pad`."""

import numbers
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch

from torch_ext.collation.errors import OP
from torch_ext.ops.support import arguments, fills, ragged

Pad: TypeAlias = complex | Mapping[Any, "Pad"] | None


# For each key: a name for errors, such as "pad['ids']", and what holds under the key.
Entries: TypeAlias = dict[Any, tuple[str, "Padding"]]

# What holds for a part of the samples: one fill, entries for some of its keys, or no padding.
Padding: TypeAlias = complex | Entries | None


class Options:
    """For one call, since it keeps track of the keys of `pad` that the samples have."""

    def __init__(self, pad: Pad, side: ragged.Side, multiple_of: int, memory_format: Any) -> None:
        ragged.check_side(OP, side)
        self.side = side
        self.multiple_of = arguments.as_int(OP, "multiple_of", multiple_of)
        if not 0 < self.multiple_of < 2**63:
            given = arguments.describe(self.multiple_of)
            raise RuntimeError(f"{OP}: multiple_of is {given}; it must be a positive int64")
        if memory_format is not None and not isinstance(memory_format, torch.memory_format):
            given = arguments.describe(memory_format)
            raise RuntimeError(f"{OP}: memory_format is {given}; it must be a torch.memory_format")
        self.memory_format: torch.memory_format | None = memory_format
        self._unmet: dict[str, None] = {}  # an ordered set
        self.padding = self._parse(pad, "pad")

    def _parse(self, pad: Any, name: str) -> Padding:
        if pad is None or type(pad) is float or (type(pad) is int and abs(pad) < 2**63):
            return pad
        if isinstance(pad, (dict, Mapping)):
            entries = {}
            for key, inner in pad.items():
                inner_name = f"{name}[{key!r}]"
                self._unmet[inner_name] = None
                entries[key] = (inner_name, self._parse(inner, inner_name))
            return entries
        try:
            return fills.as_number(OP, pad)
        except (RuntimeError, ValueError):
            raise RuntimeError(
                f"{OP}: {name} is {arguments.describe(pad)}; it must be a number of up to 64 bits, "
                "a mapping from key to fill, or None"
            ) from None

    def padding_under(self, padding: Entries, keys: tuple[Any, ...]) -> Padding:
        """For the child that goes by any of `keys`."""
        for key in keys:
            if key in padding:
                name, inner = padding[key]
                self._unmet.pop(name, None)
                return inner
        # A name is looked for further down. A position is not, since any sequence has it.
        return {key: x for key, x in padding.items() if not isinstance(key, numbers.Integral)}

    def check_all_keys_were_met(self) -> None:
        for name in self._unmet:
            raise ValueError(f"{OP}: {name} is given, but batch[0] has no such key")
