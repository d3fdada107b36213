"""Errors that name a sample and the path to its leaf, as in `batch[3]['ids']`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

OP = "ext::collate"

Result = TypeVar("Result")

Keys = tuple[Any, ...]  # the keys, names and positions that lead to a field

# What PyTorch raises for a sample that it cannot collate.
BAD_SAMPLE_ERRORS = (OverflowError, RuntimeError, TypeError, ValueError)


def name(position: int, path: str) -> str:
    return f"batch[{position}]{path}"


def nested_mapping(by_keys: Mapping[Keys, Any]) -> Any:
    """Returns the `pad` or `fields` that gives each field its value."""
    mapping: dict[Any, Any] = {}
    for keys, value in by_keys.items():
        if not keys:
            return value
        inner = mapping
        for key in keys[:-1]:
            inner = inner.setdefault(key, {})
        inner[keys[-1]] = value
    return mapping


def reword(error: Exception, path: str, fill_name: str = "pad") -> None:
    """Rewrites an operator's error in place, so that `tensors[3]` becomes `batch[3]['ids']`."""
    text = re.sub(r"^ext::\w+: ", "", str(error))
    text = re.sub(r"tensors\[(\d+)\]", lambda match: name(int(match[1]), path), text)
    if text.startswith("fill"):
        text = f"{fill_name}{text.removeprefix('fill')}, the dtype of batch[:]{path}"
    elif "batch[" not in text:
        text = f"batch[:]{path}: {text}"
    error.args = (f"{OP}: {text}",)


def prefix_with_sample(error: Exception, position: int, path: str) -> None:
    """Puts the sample's name before the message of one of PyTorch's errors, in place."""
    error.args = (f"{OP}: {name(position, path)} cannot be collated: {error}",)


def call_naming_bad_sample(
    function: Callable[[Sequence[Any]], Result], samples: Sequence[Any], path: str
) -> Result:
    """Returns `function(samples)`. If that raises, the error names the sample that caused it.

    That sample is the first for which `function` also raises when it is paired with sample 0.
    """
    try:
        return function(samples)
    except BAD_SAMPLE_ERRORS as error:
        for position, sample in enumerate(samples):
            try:
                function([samples[0], sample])
            except BAD_SAMPLE_ERRORS:
                prefix_with_sample(error, position, path)
                break
        else:
            reword(error, path)  # no pair with sample 0 reproduces the error
        raise
