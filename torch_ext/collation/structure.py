"""Walks the samples' mappings and sequences, and rebuilds them as `default_collate` does."""

import copy
import numbers
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils.data._utils import collate as stock  # what default_collate's docs point to

from torch_ext._native import direct
from torch_ext.collation import errors, sending
from torch_ext.collation.errors import OP, name
from torch_ext.collation.leaves import Build, Leaf
from torch_ext.collation.options import Options, Padding
from torch_ext.ops.support import arguments

_NUMBER_FUNCTIONS = (stock.collate_int_fn, stock.collate_float_fn, stock.collate_numpy_scalar_fn)


def plan(
    samples: Sequence[Any],
    path: str,
    padding: Padding,
    options: Options,
    parcel: sending.Parcel | None,
) -> Build:
    """Plans the part of the batch that each of `samples` is at `path` of."""
    first, fill = samples[0], None if isinstance(padding, dict) else padding
    function = _registered_function(first)
    if function is not None:
        return _plan_leaf(function, samples, Leaf(path, fill, options, parcel))
    if fill is not None and isinstance(first, list) and _hold_numbers(samples):
        return Leaf(path, fill, options, parcel).plan_lists(samples)

    def plan_child(column: Sequence[Any], step: str, *keys: Any) -> Build:
        inner = options.padding_under(padding, keys) if isinstance(padding, dict) else padding
        return plan(column, path + step, inner, options, parcel)

    if isinstance(first, (dict, Mapping)):  # a dict is much quicker to check for
        keys = tuple(first)
        columns = zip(keys, _columns_by_key(samples, keys, path), strict=True)
        builds = {key: plan_child(column, f"[{key!r}]", key) for key, column in columns}
        return lambda: _like_mapping(first, {key: build() for key, build in builds.items()})
    if isinstance(first, tuple) and hasattr(first, "_fields"):
        _check_lengths(samples, path, may_be_longer=True)
        fields = zip(first._fields, *samples, strict=False)
        children = [plan_child(x[1:], f".{x[0]}", x[0], i) for i, x in enumerate(fields)]
        return lambda: type(first)(*(build() for build in children))
    if isinstance(first, Sequence):
        _check_lengths(samples, path)
        children = [plan_child(x, f"[{i}]", i) for i, x in enumerate(zip(*samples, strict=False))]
        return lambda: _like_sequence(first, [build() for build in children])
    raise TypeError(
        f"{OP}: {name(0, path)} is {arguments.describe(first)}; it must be a tensor, a NumPy "
        "array, a number, a string, a mapping, a sequence, or of a type in default_collate_fn_map"
    )


def _registered_function(sample: Any) -> Callable[..., Any] | None:
    functions = stock.default_collate_fn_map
    if type(sample) in functions:
        return functions[type(sample)]
    for kind, function in functions.items():
        if isinstance(sample, kind):
            return function
    return None


def _plan_leaf(function: Callable[..., Any], samples: Sequence[Any], leaf: Leaf) -> Build:
    functions = stock.default_collate_fn_map
    if function is stock.collate_tensor_fn:
        return leaf.plan_tensors(samples)
    if function in _NUMBER_FUNCTIONS:
        return leaf.plan_numbers(samples, function)
    if function is stock.collate_str_fn:
        return lambda: samples
    # PyTorch hands arrays on to whatever function tensors have.
    if (
        function is stock.collate_numpy_array_fn
        and functions.get(Tensor) is stock.collate_tensor_fn
    ):
        return leaf.plan_arrays(samples)

    def collate_tensors(batch: Sequence[Tensor], *, collate_fn_map: Any = None) -> Tensor:
        # The caller needs these at once, so they cannot wait for the batch's segment.
        return leaf._replace(parcel=sending.parcel_if_in_worker()).plan_tensors(batch)()

    ours = {
        kind: collate_tensors if each is stock.collate_tensor_fn else each
        for kind, each in functions.items()
    }
    collated = function(samples, collate_fn_map=ours)
    return lambda: collated


def _hold_numbers(samples: Sequence[Any]) -> bool:
    """Judges by the first list that has items."""
    items = next((x for x in samples if isinstance(x, list) and x), [])
    return all(
        issubclass(kind, numbers.Number)
        or _registered_function(next(x for x in items if type(x) is kind)) in _NUMBER_FUNCTIONS
        for kind in set(map(type, items))
    )


def _columns_by_key(samples: Sequence[Any], keys: tuple[Any, ...], path: str) -> Sequence[Any]:
    if not is_dynamo_compiling():
        columns = direct.dict_columns(samples, keys)
        if columns is not NotImplemented:
            return columns
    columns = [[] for _ in keys]
    for position, sample in enumerate(samples):
        for key, column in zip(keys, columns, strict=True):
            try:
                column.append(sample[key])
            except KeyError as error:
                raise KeyError(
                    f"{OP}: {name(position, path)} lacks the key {key!r}, which {name(0, path)} has"
                ) from error
            except (IndexError, TypeError) as error:
                errors.quote(error, position, path)
                raise
    return columns


def _check_lengths(samples: Sequence[Any], path: str, may_be_longer: bool = False) -> None:
    """PyTorch cuts later samples to a named tuple's length, and its constructor refuses less."""
    length = len(samples[0])
    for position, sample in enumerate(samples):
        try:
            own = len(sample)
        except TypeError as error:
            errors.quote(error, position, path)
            raise
        if own < length or (own > length and not may_be_longer):
            hint = ". A list of numbers may differ if it is padded" * isinstance(sample, list)
            raise (TypeError if may_be_longer else RuntimeError)(
                f"{OP}: {name(position, path)} has length {own}; it must have length {length}, "
                f"like {name(0, path)}{hint}"
            )


def _like_mapping(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """A copy keeps a mapping's other attributes. A type that cannot be rebuilt gives a dict."""
    if type(model) is dict:
        return items
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)  # type: ignore[call-arg]
        result = copy.copy(model)
        result.update(items)
    except TypeError:
        return items
    return result


def _like_sequence(model: Sequence[Any], items: list[Any]) -> Any:
    """The same for a sequence. A tuple gives a list."""
    if type(model) is list or isinstance(model, tuple):
        return items
    try:
        if not isinstance(model, MutableSequence):
            return type(model)(items)  # type: ignore[call-arg]
        result = copy.copy(model)
        for position, item in enumerate(items):
            result[position] = item
    except TypeError:
        return items
    return result
