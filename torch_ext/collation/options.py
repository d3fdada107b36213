"""Checks `collate`'s arguments, and finds the fill value that `pad` gives to each leaf."""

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
    """One fill value from `pad`, and the leaves that it applies to."""

    name: str  # for errors, such as "pad['ids']"
    number: complex
    is_named: bool  # whether it is under a key of `pad`, rather than `pad` itself
    # Set when the fill applies to a whole container. It lists the keys and the rank of each leaf
    # found inside, except for scalars, which need no padding.
    leaves: list[tuple[tuple[Any, ...], int]] | None = None


# A mapping in `pad`. Each key has its name for errors, and the padding of the field under it.
Entries: TypeAlias = dict[Any, tuple[str, "Padding"]]

# The padding of one field: a fill for all of it, entries for some of its keys, or none.
Padding: TypeAlias = Fill | Entries | None


class Options:
    """The arguments of one call. It records where `pad` has applied, so it cannot be reused."""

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
        self._unmatched: dict[str, None] = {}  # an ordered set of the keys of `pad` not yet found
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
                self._unmatched[inner_name] = None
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
        """Returns the fill for the fields inside a container, which records the leaves it reaches.

        One key of `pad` may match several containers. Each gets its own copy, and is checked alone.
        """
        if fill.leaves is None:
            fill = Fill(fill.name, fill.number, fill.is_named, leaves=[])
            self._fills.append(fill)
        return fill

    def padding_under(self, padding: Fill | Entries, keys: tuple[Any, ...]) -> Padding:
        """Returns a child's padding. In a named tuple, `keys` has its name and its position."""
        if isinstance(padding, Fill):
            return padding
        for key in keys:
            if key in padding:
                name, inner = padding[key]
                self._unmatched.pop(name, None)
                return inner
        # Names may still match in nested containers. Positions are not passed down, since they
        # would match in every nested sequence.
        return {key: x for key, x in padding.items() if not isinstance(key, numbers.Integral)}

    def check_pad_fits_batch(self) -> None:
        """Raises if a key of `pad` is unused or a fill is ambiguous. Call it after planning."""
        for name in self._unmatched:
            raise ValueError(f"{OP}: {name} is given, but batch[0] has no such key")
        for fill in self._fills:
            if fill.leaves and len(fill.leaves) > 1:
                self._check_shared_fill(fill, fill.leaves)

    def _check_shared_fill(self, fill: Fill, found: list[tuple[tuple[Any, ...], int]]) -> None:
        """Raises if applying one fill to several leaves is probably a mistake.

        A nonzero pad token would also fill the attention mask, and `multiple_of` would add channels
        to an image.
        """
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
    """Suggests a `pad` for an error: `number` for the first non-mask leaf, and 0 for the rest."""
    chosen = min(leaves, key=lambda keys: "mask" in str(keys[-1]).lower())
    mapping: dict[Any, Any] = {}
    for keys in leaves:
        inner = mapping
        for key in keys[:-1]:
            inner = inner.setdefault(key, {})
        inner[keys[-1]] = number if keys == chosen else 0
    return mapping
