"""Helpers of the decompositions that view a tensor's bits, for which ONNX needs another form."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
StandIns = Mapping[Any, Callable[..., Any]]

_stand_ins: contextvars.ContextVar[StandIns] = contextvars.ContextVar("stand_ins")


def replaceable(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return _stand_ins.get({}).get(call, function)(*args)

    return cast(Function, call)


@contextlib.contextmanager
def replaced_by(stand_ins: StandIns) -> Iterator[None]:
    """In this thread, a replaceable function that is a key calls its value."""
    token = _stand_ins.set(stand_ins)
    try:
        yield
    finally:
        _stand_ins.reset(token)
