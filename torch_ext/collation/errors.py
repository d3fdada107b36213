"""Errors that name a sample and the path to its leaf, as in `batch[3]['ids']`."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

OP = "ext::collate"

Result = TypeVar("Result")

# What PyTorch raises for a sample that it cannot take.
REFUSALS = (OverflowError, RuntimeError, TypeError, ValueError)


def name(position: int, path: str) -> str:
    return f"batch[{position}]{path}"


def reword(error: Exception, path: str) -> None:
    """Has an error of our operators speak of the samples, instead of its own arguments."""
    text = re.sub(r"^ext::\w+: ", "", str(error))
    text = re.sub(r"tensors\[(\d+)\]", lambda match: name(int(match[1]), path), text)
    if text.startswith("fill"):
        text = f"pad{text.removeprefix('fill')}, the dtype of batch[:]{path}"
    elif "batch[" not in text:
        text = f"batch[:]{path}: {text}"
    error.args = (f"{OP}: {text}",)


def quote(error: Exception, position: int, path: str) -> None:
    """Puts the sample's name before PyTorch's own words."""
    error.args = (f"{OP}: {name(position, path)} cannot be collated: {error}",)


def call_blaming_a_sample(
    function: Callable[[Sequence[Any]], Result], samples: Sequence[Any], path: str
) -> Result:
    """If it fails, blames the first sample that it also refuses beside sample 0."""
    try:
        return function(samples)
    except REFUSALS as error:
        for position, sample in enumerate(samples):
            try:
                function([samples[0], sample])
            except REFUSALS:
                quote(error, position, path)
                break
        else:
            reword(error, path)  # no pair with sample 0 shows the fault
        raise
