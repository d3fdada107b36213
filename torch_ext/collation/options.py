"""`collate`'s arguments, checked, and which fill each leaf gets from `pad`."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import torch

from torch_ext.collation.errors import OP
from torch_ext.ops.support import arguments, fills, ragged

Pad: TypeAlias = complex | Mapping[Any, "Pad"] | None


class Entry(NamedTuple):
    name: str  # as in pad['ids']
    padding: "Padding"


# What holds for a part of the samples: no padding, one fill, or an entry for some of its keys.
Padding: TypeAlias = complex | dict[Any, Entry] | None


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
        if pad is None:
            return None
        if isinstance(pad, Mapping):
            names = {key: f"{name}[{key!r}]" for key in pad}
            self._unmet.update(dict.fromkeys(names.values()))
            return {key: Entry(each, self._parse(pad[key], each)) for key, each in names.items()}
        try:
            return fills.as_number(OP, pad)
        except (RuntimeError, ValueError):
            raise RuntimeError(
                f"{OP}: {name} is {arguments.describe(pad)}; it must be a number of up to 64 bits, "
                "a mapping from key to fill, or None"
            ) from None

    def padding_under(self, padding: Padding, *keys: Any) -> Padding:
        """For the child that goes by any of `keys`."""
        if not isinstance(padding, dict):
            return padding
        for key in keys:
            if key in padding:
                self._unmet.pop(padding[key].name, None)
                return padding[key].padding
        # A name is looked for further down. A position is not, since any sequence has it.
        return {key: x for key, x in padding.items() if not isinstance(key, numbers.Integral)}

    def check_all_keys_were_met(self) -> None:
        for name in self._unmet:
            raise ValueError(f"{OP}: {name} is given, but batch[0] has no such key")


def fill_of(padding: Padding) -> complex | None:
    return None if isinstance(padding, dict) else padding
