"""Lets the ONNX exporter replace the helpers of a decomposition that ONNX cannot express.

Some helpers view a tensor's bits as another dtype. They are marked `@replaceable`, and the exporter
substitutes its own versions with `replaced_by`.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Replacements = Mapping[Any, Callable[..., Any]]

_replacements: contextvars.ContextVar[Replacements] = contextvars.ContextVar("replacements")


def replaceable(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return _replacements.get({}).get(call, function)(*args)

    return cast(Function, call)


@contextlib.contextmanager
def replaced_by(replacements: Replacements) -> Iterator[None]:
    """Within the block and in this thread, a call of each key goes to its value."""
    token = _replacements.set(replacements)
    try:
        yield
    finally:
        _replacements.reset(token)
