"""Takes the samples' mappings and sequences apart, and builds the batch's like the first one's."""

import copy
from collections import OrderedDict
from collections.abc import Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling

from torch_ext._core.native import direct
from torch_ext.collation.errors import OP, name


def columns_by_key(samples: Sequence[Any], keys: tuple[Any, ...], path: str) -> Sequence[Any]:
    """For each key, what every sample holds under it. All must have exactly those keys."""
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


def common_fields(samples: Sequence[Any], examples: Sequence[Any], path: str) -> tuple[str, ...]:
    """The fields of the named tuples among the samples. `examples` has a sample of each type."""
    fields = {x._fields for x in examples if is_named_tuple(x)}
    if len(fields) > 1:
        named = [(at, x._fields) for at, x in enumerate(samples) if is_named_tuple(x)]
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
    hint = ". To pad it, name its key in pad and have it hold only numbers" * (not has_fields)
    # PyTorch's error for a named tuple is that of its constructor.
    raise (TypeError if has_fields else RuntimeError)(
        f"{OP}: {name(position, path)} has length {len(samples[position])}; it must have length "
        f"{length}, like {name(0, path)}{hint}"
    )


def like_mapping(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """A copy keeps a mapping's other attributes. A type that cannot be rebuilt gives a dict."""
    if type(model) is dict:
        return items
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)  # type: ignore[call-arg]
        result = _independent_copy(model, model.values())
        result.update(items)
    except Exception:  # whatever a user's class raises; the dict has all the data
        return items
    return result


def like_sequence(model: Sequence[Any], items: list[Any]) -> Any:
    """The same for a sequence. A tuple gives a list, unless it is a named one."""
    if is_named_tuple(model):
        return type(model)(*items)
    if type(model) is list or isinstance(model, tuple):
        return items
    try:
        if not isinstance(model, MutableSequence):
            return type(model)(items)  # type: ignore[call-arg]
        result = _independent_copy(model, model)
        for position, item in enumerate(items):
            result[position] = item
    except Exception:
        return items
    return result


def _independent_copy(model: Any, contents: Iterable[Any]) -> Any:
    """A copy whose items can be replaced without changing `model`. `contents` are not copied.

    A shallow copy of a class that wraps a dict would share that dict. So it serves only if the
    class that stores the items is a builtin, or says how it is copied.
    """
    for kind in type(model).__mro__:
        if "__copy__" in vars(kind) or kind in (dict, OrderedDict, list):
            return copy.copy(model)
        if "__setitem__" in vars(kind):
            break
    return copy.deepcopy(model, {id(value): value for value in contents})
