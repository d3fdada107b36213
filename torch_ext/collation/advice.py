"""Adds to an error the rule that would take the samples, as in `fields={'ids': Pad()}`."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from torch_ext.collation import values
from torch_ext.collation.errors import Keys, nested_mapping
from torch_ext.collation.rules import Keep, Pad, Rule

Shape = Sequence[int]


def suggest(error: Exception, purpose: str, keys: Keys, rule: Any) -> Exception:
    """Puts the advice into the error's message, in place of any other, and returns the error."""
    message = re.sub(r"\. To [a-z ]+, pass fields=.*", "", error.args[0])
    error.args = (f"{message}. To {purpose}, pass fields={nested_mapping({keys: rule})}",)
    return error


def suggest_keeping(error: Exception, keys: Keys) -> Exception:
    return suggest(error, "get a list of the values", keys, Keep())


def suggest_for_shapes(
    error: Exception, shapes: Sequence[Shape] | None, keys: Keys, given: Rule | None
) -> Exception:
    """Suggests padding every dim in which the shapes differ, or `Keep` if that cannot work."""
    counted = [shape for shape in shapes or () if list(shape) != [0]]
    if not shapes or len(set(map(len, counted))) != 1 or not counted[0]:
        return suggest_keeping(error, keys)
    dims = [d for d, sizes in enumerate(zip(*counted, strict=True)) if len(set(sizes)) > 1] or [0]
    padded = dims[0] if len(dims) == 1 else tuple(dims)
    if isinstance(given, Pad) and given.length is None:
        return suggest(error, "pad it", keys, dataclasses.replace(given, dims=padded))
    fill = given.fill if isinstance(given, Pad) else 0
    return suggest(
        error, "pad it", keys, Pad(fill, dims=padded, dtype=getattr(given, "dtype", None))
    )


def suggest_for_uneven_lists(
    error: Exception, samples: Sequence[Any], keys: Keys, given: Rule | None
) -> None:
    """A tuple of lists that differ in length is probably a record, such as (source, target)."""
    if given and all(type(x) is tuple and len(x) == len(samples[0]) for x in samples):
        suggest(error, "take its items apart", keys, dict.fromkeys(range(len(samples[0])), given))
    else:
        suggest_keeping(error, keys)


def shapes_of_lists(samples: Sequence[Any]) -> list[Shape] | None:
    """Returns None unless each sample is a rectangular list or tuple of numbers."""
    shapes: list[Shape] = []
    for sample in samples:
        is_list = type(sample) in (list, tuple)
        flat = values.flatten_numbers(sample, is_nested=True) if is_list else None
        if flat is None or -1 in flat[0]:
            return None
        shapes.append(flat[0])
    return shapes
