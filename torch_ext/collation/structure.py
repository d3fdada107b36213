"""Walks the samples, and decides for each field whether it is a leaf or a container.

`default_collate` decides from the first sample. Here all the samples are considered, so the result
does not depend on their order.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.utils.data._utils import collate as stock  # default_collate's docs name this module

from torch_ext._core import arguments
from torch_ext.collation import containers, sending, values
from torch_ext.collation.errors import OP, name
from torch_ext.collation.leaves import Build, Leaf
from torch_ext.collation.options import Fill, Options, Padding

# The kinds of value that a field can hold, worded for errors. They are strings because enum members
# are slow to look up. The kind of a type that a user has registered is its function.
_NUMBER, _ARRAY, _TENSOR, _STRING = "a number", "a NumPy array", "a tensor", "a string"
_MAPPING, _SEQUENCE, _UNKNOWN = "a mapping", "a sequence", "unknown"

# Keyed by `id`, since a user's collate function may be an unhashable object.
_KIND_OF_FUNCTION = {
    id(stock.collate_int_fn): _NUMBER,
    id(stock.collate_float_fn): _NUMBER,
    id(stock.collate_numpy_scalar_fn): _NUMBER,
    id(stock.collate_numpy_array_fn): _ARRAY,
    id(stock.collate_tensor_fn): _TENSOR,
    id(stock.collate_str_fn): _STRING,
}


def plan(
    samples: Sequence[Any],
    keys: tuple[Any, ...],
    path: str,
    padding: Padding,
    options: Options,
    arena: sending.Arena | None,
) -> Build:
    """Plans one field of the batch.

    `samples` holds that field from each sample. `keys` lead to it, and `path` names it in errors.
    """
    first, fill = samples[0], padding if isinstance(padding, Fill) else None
    examples = values.one_of_each_type(samples)
    if len(examples) == 1:
        kind = _kind_of(first)
    else:
        kind = _common_kind(samples, examples, path, is_padded=fill is not None)

    if kind is _STRING:
        return lambda: samples
    if kind is _MAPPING:
        inner = options.for_container(fill) if fill else padding
        return _plan_mapping(samples, keys, path, inner, options, arena)
    leaf = Leaf(path, None if fill is None else fill.number, options, arena)
    if kind is not _SEQUENCE:
        if fill and fill.leaves is not None and (rank := _rank_of_leaf(samples, examples)):
            fill.leaves.append((keys, rank))
        return _plan_leaf(kind, samples, examples, leaf)

    fields = containers.common_fields(samples, examples, path)
    if fill and not fields and (build := _plan_padded_lists(samples, examples, keys, fill, leaf)):
        return build
    containers.check_lengths(samples, path, has_fields=bool(fields))
    padding, children = options.for_container(fill) if fill else padding, []
    for at, column in enumerate(zip(*samples, strict=False)):
        names, step = ((fields[at], at), f".{fields[at]}") if fields else ((at,), f"[{at}]")
        inner = options.padding_under(padding, names) if padding else None
        children.append(plan(column, (*keys, names[0]), path + step, inner, options, arena))
    return functools.partial(_build_sequence, first, children)


def _build_sequence(template: Sequence[Any], children: list[Build]) -> Any:
    return containers.like_sequence(template, [build() for build in children])


def _plan_mapping(
    samples: Sequence[Any],
    keys: tuple[Any, ...],
    path: str,
    padding: Padding,
    options: Options,
    arena: sending.Arena | None,
) -> Build:
    first, builds = samples[0], {}
    own = tuple(first)
    for key, column in zip(own, containers.columns_by_key(samples, own, path), strict=True):
        inner = options.padding_under(padding, (key,)) if padding else None
        builds[key] = plan(column, (*keys, key), f"{path}[{key!r}]", inner, options, arena)
    return lambda: containers.like_mapping(first, {key: build() for key, build in builds.items()})


def _kind_of(sample: Any) -> Any:
    """Returns one of the kinds above, or the collate function registered for the sample's type."""
    functions = stock.default_collate_fn_map
    function = functions.get(type(sample))
    if function is None:
        for registered, each in functions.items():
            if isinstance(sample, registered):
                function = each
                break
    if function is not None:
        return _KIND_OF_FUNCTION.get(id(function), function)
    if isinstance(sample, (dict, Mapping)):  # a dict is much quicker to check for
        return _MAPPING
    return _SEQUENCE if isinstance(sample, (list, tuple, Sequence)) else _UNKNOWN


def _common_kind(
    samples: Sequence[Any], examples: Sequence[Any], path: str, *, is_padded: bool
) -> Any:
    """Returns the kind of a field whose samples differ in type. `examples` has one of each type."""
    kinds = list(map(_kind_of, examples))
    deciding = [kind for kind in kinds if not isinstance(kind, str)] or kinds
    if deciding.count(deciding[0]) == len(deciding):
        return deciding[0]
    if all(x is None or _kind_of(x) is _STRING for x in examples):
        return _STRING
    # A list can be mixed with arrays only under padding. Otherwise it is a container.
    convertible = (_NUMBER, _ARRAY, _TENSOR, *[_SEQUENCE] * is_padded)
    if all(kind in convertible for kind in kinds) and (_ARRAY in kinds or _TENSOR in kinds):
        return _ARRAY

    each = list(map(_kind_of, samples))
    leader = next(at for at, kind in enumerate(each) if kind is not _UNKNOWN)
    wanted = each[leader]
    others = [at for at, kind in enumerate(each) if kind is not wanted]
    position = min(others, key=lambda at: each[at] in convertible)
    raise TypeError(
        f"{OP}: {name(position, path)} is {arguments.describe(samples[position])}; it must be "
        f"{wanted if isinstance(wanted, str) else 'of one type'}, like {name(leader, path)}"
    )


def _rank_of_leaf(samples: Sequence[Any], examples: Sequence[Any]) -> int:
    """Returns the samples' rank. A sample of shape `[0]` is compatible with any rank."""
    rank = getattr(samples[0], "ndim", 0)
    if len(examples) > 1 or (rank == 1 and samples[0].shape[0] == 0):
        return max(getattr(sample, "ndim", 0) for sample in samples)
    return rank


def _plan_padded_lists(
    samples: Sequence[Any], examples: Sequence[Any], keys: tuple[Any, ...], fill: Fill, leaf: Leaf
) -> Build | None:
    """Plans sequences of numbers as one padded leaf, or returns None if they are containers.

    Under a key that `pad` names, nested lists and tuples of numbers count as one leaf. Otherwise
    only a flat list does, since a tuple or a list of lists is often a record of unrelated fields.
    The positions of a container are then padded one by one.
    """
    rank, build = 1, leaf.plan_lists(samples)
    if build is None:
        if not all(isinstance(x, (list, tuple)) for x in examples):
            return None
        if not fill.is_named and not any(isinstance(x, list) for x in examples):
            return None
        flat = [values.flatten_numbers(x, is_nested=fill.is_named) for x in samples]
        found = [each for each in flat if each is not None]
        if len(found) < len(flat) and not any(items for _, items in found):
            return None
        rank = max(len(shape) for shape, _ in found)
        build = leaf.plan_converted(samples)
    if fill.leaves is not None:
        fill.leaves.append((keys, rank))
    return build


def _plan_leaf(kind: Any, samples: Sequence[Any], examples: Sequence[Any], leaf: Leaf) -> Build:
    if kind is _TENSOR:
        return leaf.plan_tensors(samples)
    if kind is _NUMBER:
        return leaf.plan_numbers(samples)
    if kind is _UNKNOWN:
        raise TypeError(
            f"{OP}: {name(0, leaf.path)} is {arguments.describe(samples[0])}; it must be a tensor, "
            "a NumPy array, a number, a string, a mapping, a sequence, or of a type in "
            "default_collate_fn_map"
        )
    if kind is _ARRAY:
        # `default_collate` converts arrays to tensors, and calls the function registered for those.
        kind = stock.default_collate_fn_map.get(Tensor)
        if kind is stock.collate_tensor_fn:
            return leaf.plan_arrays(samples) if len(examples) == 1 else leaf.plan_converted(samples)
        samples = values.as_tensors(samples, leaf.path, leaf.fill)
    collated = kind(samples, collate_fn_map=_with_our_functions(leaf))
    return lambda: collated


def _with_our_functions(leaf: Leaf) -> dict[Any, Callable[..., Any]]:
    """Returns the `collate_fn_map` to pass to a user's collate function.

    That function may recurse into the parts of its samples, so PyTorch's entries are replaced by
    ours.
    """

    def collate_parts(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        fill = None if leaf.fill is None else Fill("pad", leaf.fill, is_named=False)
        # The user's function needs the result now, so it gets an arena apart from the batch's.
        return plan(batch, (), leaf.path, fill, leaf.options, sending.arena_if_in_worker())()

    functions = stock.default_collate_fn_map.items()
    return {kind: collate_parts if id(x) in _KIND_OF_FUNCTION else x for kind, x in functions}
