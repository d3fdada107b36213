"""Tells what kind of value a field holds.

`default_collate` decides from the first sample. Here all the samples are considered, so the result
does not depend on their order.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils.data._utils import collate as stock  # default_collate's docs name this module

from torch_ext._core import arguments
from torch_ext.collation.errors import OP, name

# The kinds of value that a field can hold, worded for errors. They are strings because enum members
# are slow to look up. The kind of a type that a user has registered is its function.
NUMBER, ARRAY, TENSOR, STRING = "a number", "a NumPy array", "a tensor", "a string"
MAPPING, SEQUENCE, DATACLASS, UNKNOWN = "a mapping", "a sequence", "a dataclass", "unknown"

# Keyed by `id`, since a user's collate function may be an unhashable object.
KIND_OF_FUNCTION = {
    id(stock.collate_int_fn): NUMBER,
    id(stock.collate_float_fn): NUMBER,
    id(stock.collate_numpy_scalar_fn): NUMBER,
    id(stock.collate_numpy_array_fn): ARRAY,
    id(stock.collate_tensor_fn): TENSOR,
    id(stock.collate_str_fn): STRING,
}


def kind_of(sample: Any) -> Any:
    """Returns one of the kinds above, or the collate function registered for the sample's type."""
    functions = stock.default_collate_fn_map
    function = functions.get(type(sample))
    if function is None and isinstance(sample, tuple(functions)):
        function = next(x for kind, x in functions.items() if isinstance(sample, kind))
    if function is not None:
        return KIND_OF_FUNCTION.get(id(function), function)
    if isinstance(sample, (dict, Mapping)):  # a dict is much quicker to check for
        return MAPPING
    if isinstance(sample, (list, tuple, Sequence)):
        return SEQUENCE
    return DATACLASS if dataclasses.is_dataclass(type(sample)) else UNKNOWN


def common_kind(
    samples: Sequence[Any], examples: Sequence[Any], path: str, *, takes_lists: bool
) -> Any:
    """Returns the kind of a field whose samples differ in type. `examples` has one of each type."""
    kinds = list(map(kind_of, examples))
    deciding = [kind for kind in kinds if not isinstance(kind, str)] or kinds
    if deciding.count(deciding[0]) == len(deciding):
        return deciding[0]
    if all(x is None or kind_of(x) is STRING for x in examples):
        return STRING
    # A list can be mixed with arrays only under a rule or a fill. Otherwise it is a container.
    convertible = (NUMBER, ARRAY, TENSOR, *[SEQUENCE] * takes_lists)
    if all(kind in convertible for kind in kinds) and (ARRAY in kinds or TENSOR in kinds):
        return ARRAY

    each = list(map(kind_of, samples))
    leader = next(at for at, kind in enumerate(each) if kind is not UNKNOWN)
    wanted = each[leader]
    others = [at for at, kind in enumerate(each) if kind is not wanted]
    position = min(others, key=lambda at: each[at] in convertible)
    raise TypeError(
        f"{OP}: {name(position, path)} is {arguments.describe(samples[position])}; it must be "
        f"{wanted if isinstance(wanted, str) else 'of one type'}, like {name(leader, path)}"
    )


def rank_of_leaf(samples: Sequence[Any], examples: Sequence[Any]) -> int:
    """Returns the samples' rank. A sample of shape `[0]` is compatible with any rank."""
    rank = getattr(samples[0], "ndim", 0)
    if len(examples) > 1 or (rank == 1 and samples[0].shape[0] == 0):
        return max(getattr(sample, "ndim", 0) for sample in samples)
    return rank
