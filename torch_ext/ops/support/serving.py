"""Serves a call from the operator's decomposition, with the checks that a kernel makes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from torch_ext.ops.support.registry import Kind, Operator


def run(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    operator.check(*args, **kwargs)
    if operator.kind is not Kind.VIEW:
        for name, tensor in named_tensors(operator, args, kwargs):
            _check_storage(operator.name_in_errors, name, tensor)
    out = kwargs.get("out")
    layout = None if out is None else (out.shape, out.stride())
    try:
        return operator.decomposition(*args, **kwargs)
    except RuntimeError as error:
        if out is not None:
            out.as_strided_(*layout)  # it may have been resized
        if str(error).startswith("ext::"):
            raise
        # Its type stays, since callers retry on an OutOfMemoryError.
        raise type(error)(
            f"{operator.name_in_errors}: cannot be run from stock operators: {error}"
        ) from error


def named_tensors(
    operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[str, Tensor]]:
    """Each tensor argument, with the name that an error gives it."""
    names = (parameter.name for parameter in operator.op._schema.arguments)
    for name, value in (*zip(names, args, strict=False), *kwargs.items()):
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, list):
            yield from ((f"{name}[{at}]", x) for at, x in enumerate(value) if isinstance(x, Tensor))


def written_names(operator: Operator) -> list[str]:
    arguments = operator.op._schema.arguments
    return [each.name for each in arguments if each.alias_info and each.alias_info.is_write]


def _check_storage(op: str, name: str, tensor: Tensor) -> None:
    """A stock operator would read past a storage that has been freed, as FSDP's are."""
    is_real = type(tensor) in (Tensor, Parameter) and not torch._is_functional_tensor(tensor)
    if not is_real or not (tensor.is_cpu or tensor.is_cuda) or tensor.numel() == 0:
        return
    reach = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    needed = (tensor.storage_offset() + reach + 1) * tensor.element_size()
    if needed > (available := tensor.untyped_storage().nbytes()):
        raise RuntimeError(
            f"{op}: {name} needs {needed} bytes of storage, but its storage has {available}"
        )
