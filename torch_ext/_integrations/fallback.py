"""The fallback: runs an operator's decomposition, after the checks that its kernel would make."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from torch_ext._core.registry import Kind, Operator
from torch_ext._core.storage import check_storage


def run(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    operator.check(*args, **kwargs)
    if operator.kind is not Kind.VIEW:
        for name, tensor in named_tensors(operator, args, kwargs):
            check_storage(operator.name_in_errors, name, tensor)
    out = kwargs.get("out")
    layout = () if out is None else (out.shape, out.stride())
    try:
        return operator.decomposition(*args, **kwargs)
    except RuntimeError as error:
        if out is not None:
            out.as_strided_(*layout)  # undoes any resize by the decomposition
        if str(error).startswith("ext::"):
            raise
        # Keep the exception's type, since callers retry on an OutOfMemoryError.
        raise type(error)(
            f"{operator.name_in_errors}: cannot be run from stock operators: {error}"
        ) from error


def named_tensors(
    operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[str, Tensor]]:
    """Yields each tensor argument with its name in errors, such as `tensors[2]`."""
    names = (parameter.name for parameter in operator.op._schema.arguments)
    for name, value in (*zip(names, args, strict=False), *kwargs.items()):
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, list):
            yield from ((f"{name}[{at}]", x) for at, x in enumerate(value) if isinstance(x, Tensor))


def written_names(operator: Operator) -> list[str]:
    arguments = operator.op._schema.arguments
    return [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
