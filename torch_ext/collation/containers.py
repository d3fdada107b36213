"""Splits the samples' containers into fields, and rebuilds them for the batch."""

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling

from torch_ext._core.native import direct
from torch_ext.collation.errors import OP, name


def columns_by_key(samples: Sequence[Any], keys: tuple[Any, ...], path: str) -> Sequence[Any]:
    """Returns each key's values across the samples, which must all have exactly those keys."""
    if not is_dynamo_compiling():
        columns = direct.dict_columns(samples, keys)
        if columns is not NotImplemented:
            return columns
    # The keys are compared first, because looking one up in a defaultdict would add it.
    wanted = set(keys)
    for position, sample in enumerate(samples):
        own = set(sample)
        if own != wanted:
            lacking, having = (position, 0) if wanted - own else (0, position)
            key = next(x for x in samples[having] if x not in own & wanted)
            raise KeyError(
                f"{OP}: {name(lacking, path)} lacks the key {key!r}, which {name(having, path)} has"
            )
    return [[sample[key] for sample in samples] for key in keys]


def is_named_tuple(sample: object) -> bool:
    return isinstance(sample, tuple) and hasattr(sample, "_fields")


def _field_names(sample: Any) -> tuple[str, ...] | None:
    if isinstance(sample, (list, tuple, Sequence)):
        return sample._fields if is_named_tuple(sample) else None  # type: ignore[attr-defined]
    return tuple([field.name for field in dataclasses.fields(sample)])


def common_fields(samples: Sequence[Any], examples: Sequence[Any], path: str) -> tuple[str, ...]:
    """Returns the field names that the named tuples or dataclasses share, or () if there are none.

    `examples` holds one sample of each type.
    """
    fields = {names for x in examples if (names := _field_names(x)) is not None}
    if len(fields) > 1:
        named = [(at, x) for at, x in enumerate(map(_field_names, samples)) if x is not None]
        first, wanted = named[0]
        position, own = next(each for each in named if each[1] != wanted)
        raise TypeError(
            f"{OP}: {name(position, path)} has the fields {own}; it must have {wanted}, like "
            f"{name(first, path)}"
        )
    return next(iter(fields), ())


def check_lengths(samples: Sequence[Any], path: str, *, has_fields: bool) -> None:
    if len(set(map(len, samples))) == 1:
        return
    length = len(samples[0])
    position = next(at for at, sample in enumerate(samples) if len(sample) != length)
    # For named tuples, `default_collate` raises the TypeError of their constructor.
    raise (TypeError if has_fields else RuntimeError)(
        f"{OP}: {name(position, path)} has length {len(samples[position])}; it must have length "
        f"{length}, like {name(0, path)}"
    )


def like_mapping(template: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """Returns `items` in a mapping of `template`'s type, or as a dict if that cannot be built.

    A mutable mapping is copied and updated, so that it keeps its other attributes.
    """
    if type(template) is dict:
        return items
    try:
        if not isinstance(template, MutableMapping):
            return type(template)(items)  # type: ignore[call-arg]
        result = _independent_copy(template, template.values())
        result.update(items)
    except Exception:  # a user's class may raise anything, and the dict has all the data
        return items
    return result


def like_sequence(template: Sequence[Any], items: list[Any]) -> Any:
    """Like `like_mapping`. As in `default_collate`, a tuple becomes a list unless it is named."""
    if is_named_tuple(template):
        return type(template)(*items)
    if type(template) is list or isinstance(template, tuple):
        return items
    try:
        if not isinstance(template, MutableSequence):
            return type(template)(items)  # type: ignore[call-arg]
        result = _independent_copy(template, template)
        for position, item in enumerate(items):
            result[position] = item
    except Exception:
        return items
    return result


def like_dataclass(template: Any, items: Mapping[str, Any]) -> Any:
    """Returns an instance of `template`'s class that has only these fields.

    `__init__` and `__post_init__` do not run: they have converted and checked each sample already,
    and would do so wrongly for a batch.
    """
    result = object.__new__(type(template))
    for field, value in items.items():
        object.__setattr__(result, field, value)  # the class may be frozen
    return result


def _independent_copy(template: Any, contents: Iterable[Any]) -> Any:
    """Returns a copy whose items can be replaced without changing `template`.

    A shallow copy of a class that wraps a dict would share that dict. So `copy.copy` is used only
    if the class that stores the items is a builtin or defines `__copy__`. Any other class is
    deep-copied, except for `contents`, its items.
    """
    for kind in type(template).__mro__:
        if "__copy__" in vars(kind) or kind in (dict, OrderedDict, list):
            return copy.copy(template)
        if "__setitem__" in vars(kind):
            break
    return copy.deepcopy(template, {id(value): value for value in contents})
