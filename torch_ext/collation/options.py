"""`collate`'s arguments, checked, and which fill each leaf gets from `pad`."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch

from torch_ext._core import arguments, fills
from torch_ext.collation.errors import OP
from torch_ext.ops.padding import ragged

Pad: TypeAlias = complex | Mapping[Any, "Pad"] | None


@dataclasses.dataclass(slots=True)
class Fill:
    """One number of `pad`, and the leaves that it has been found to apply to."""

    name: str  # for errors, such as "pad['ids']"
    number: complex
    is_named: bool  # whether `pad` has it under a key
    # Within a container: for each leaf that has a dim, the keys that lead to it, and its rank.
    leaves: list[tuple[tuple[Any, ...], int]] | None = None


# For each key: a name for errors, and what holds under the key.
Entries: TypeAlias = dict[Any, tuple[str, "Padding"]]

# What holds for a part of the samples: one fill, entries for some of its keys, or no padding.
Padding: TypeAlias = Fill | Entries | None


class Options:
    """For one call, since it keeps track of what `pad` has applied to."""

    def __init__(self, pad: Pad, side: ragged.Side, multiple_of: int, memory_format: Any) -> None:
        ragged.check_side(OP, side)
        self.side = side
        is_int = type(multiple_of) is int
        self.multiple_of = (
            multiple_of if is_int else arguments.as_int(OP, "multiple_of", multiple_of)
        )
        if not 0 < self.multiple_of < 2**63:
            given = arguments.describe(self.multiple_of)
            raise RuntimeError(f"{OP}: multiple_of is {given}; it must be a positive int64")
        if memory_format is not None:
            arguments.check_option(OP, "memory_format", memory_format, torch.memory_format)
        self.memory_format: torch.memory_format | None = memory_format
        self._unmet: dict[str, None] = {}  # an ordered set
        self._fills: list[Fill] = []
        self.padding = self._parse(pad, "pad")

    def _parse(self, pad: Any, name: str) -> Padding:
        if pad is None:
            return None
        is_ordinary = type(pad) is float or (type(pad) is int and abs(pad) < 2**63)
        if not is_ordinary and isinstance(pad, (dict, Mapping)):
            entries = {}
            for key, inner in pad.items():
                inner_name = f"{name}[{key!r}]"
                self._unmet[inner_name] = None
                entries[key] = (inner_name, self._parse(inner, inner_name))
            return entries
        try:
            return Fill(name, pad if is_ordinary else fills.as_number(OP, pad), name != "pad")
        except (RuntimeError, ValueError):
            raise RuntimeError(
                f"{OP}: {name} is {arguments.describe(pad)}; it must be a number of up to 64 bits, "
                "a mapping from key to fill, or None"
            ) from None

    def for_container(self, fill: Fill) -> Fill:
        """The fill with a list of leaves. A key may be met in several places, each judged alone."""
        if fill.leaves is None:
            fill = Fill(fill.name, fill.number, fill.is_named, leaves=[])
            self._fills.append(fill)
        return fill

    def padding_under(self, padding: Fill | Entries, keys: tuple[Any, ...]) -> Padding:
        """For the child that goes by any of `keys`."""
        if isinstance(padding, Fill):
            return padding
        for key in keys:
            if key in padding:
                name, inner = padding[key]
                self._unmet.pop(name, None)
                return inner
        # A name is looked for further down. A position is not, since any sequence has it.
        return {key: x for key, x in padding.items() if not isinstance(key, numbers.Integral)}

    def check_padding_was_meant(self) -> None:
        """Call it once every field has been planned."""
        for name in self._unmet:
            raise ValueError(f"{OP}: {name} is given, but batch[0] has no such key")
        for fill in self._fills:
            if fill.leaves and len(fill.leaves) > 1:
                self._check_suits_all(fill, fill.leaves)

    def _check_suits_all(self, fill: Fill, found: list[tuple[tuple[Any, ...], int]]) -> None:
        """A token's id would fill its mask too, and `multiple_of` would add image channels."""
        leaves = [keys for keys, _ in found]
        flat = [keys for keys, rank in found if rank == 1]
        if self.multiple_of > 1 and len(flat) < len(leaves):
            fault = f"multiple_of is {self.multiple_of}, and not all of them are 1-D"
            leaves = flat or leaves[:1]
        elif fill.number != 0:
            fault = "only 0 may serve several"
        else:
            return
        raise ValueError(
            f"{OP}: {fill.name} is {fill.number} for {len(found)} leaves, but {fault}. Name "
            f"each leaf to pad with its own fill, as in pad={_mapping_for(leaves, fill.number)}"
        )


def _mapping_for(leaves: list[tuple[Any, ...]], number: complex) -> dict[Any, Any]:
    """An example of `pad`, which gives `number` to the first leaf that is not called a mask."""
    chosen = min(leaves, key=lambda keys: "mask" in str(keys[-1]).lower())
    mapping: dict[Any, Any] = {}
    for keys in leaves:
        inner = mapping
        for key in keys[:-1]:
            inner = inner.setdefault(key, {})
        inner[keys[-1]] = number if keys == chosen else 0
    return mapping
