"""Puts the mask of `Pad`, and the offsets, positions and row ids of `Pack`, into the batch."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from torch_ext.collation.errors import OP
from torch_ext.collation.options import Choice
from torch_ext.ops.padding.packed import row_ids
from torch_ext.ops.ranges.batched import ranges


class Extended(NamedTuple):
    """A built field that brings new keys, which the mapping around it must take."""

    value: Any
    new_items: list[tuple[str, Tensor | None]]
    choice: Choice
    path: str


def from_offsets(name: str, offsets: Tensor, total: int) -> Tensor:
    """Computes the "positions" or the "row_ids" of packed samples."""
    if name == "positions":
        return ranges(0, offsets.diff().long(), output_size=total)[0]
    return row_ids(offsets.long(), output_size=total)


def attach(value: Any, extra: Callable[[str], Tensor | None], choice: Choice, path: str) -> Any:
    """Returns the field with the extras of its rule. `extra` gives each one by its name."""
    found = [(key, extra(name)) for name, key in choice.extras]
    if value is not None and (inline := [x for key, x in found if key is True]):
        value = (value, *inline)
    new_items = [(key, x) for key, x in found if isinstance(key, str)]
    return Extended(value, new_items, choice, path) if new_items else value


def with_new_keys(items: Mapping[Any, Any]) -> dict[Any, Any]:
    """Returns a mapping's items, with the new keys of each field right after it."""
    result: dict[Any, Any] = {}
    for key, field in items.items():
        result[key] = field.value if type(field) is Extended else field
        for new_key, extra in field.new_items if type(field) is Extended else ():
            if new_key in items or new_key in result:
                raise ValueError(
                    f"{OP}: {field.choice.name} is {field.choice.rule}, but the key {new_key!r} "
                    f"exists already beside batch[:]{field.path}; it must name a new key"
                )
            result[new_key] = extra
    return result


def without_new_keys(field: Any) -> Any:
    """Returns a field that is not in a mapping, and raises if it brings new keys."""
    if type(field) is Extended:
        raise ValueError(
            f"{OP}: {field.choice.name} is {field.choice.rule}, but batch[:]{field.path} is not in "
            f"a mapping that could take the key {field.new_items[0][0]!r}; pass True in its place"
        )
    return field
