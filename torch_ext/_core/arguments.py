"""Validates and converts the arguments of a call that goes through `torch.ops`.

A public function first tries its direct entry, a C++ binding that skips `torch.ops` and declines
whatever it cannot handle. The helpers here then give the arguments the same meaning under every
tracer. They also raise short errors for wrong types, where `torch.ops` would print the schema and
the whole value.
"""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from torch_ext._core import checks
from torch_ext._core.constants import constant_while_tracing
from torch_ext._core.symbols import guard_scalar, is_plain_number

_LONGEST_QUOTE = 40


def describe(value: object) -> str:
    """Describes a value for an error message, in a few words however large the value is."""
    if isinstance(value, Tensor):
        return f"{checks.dtype_name(value.dtype)} with shape {list(value.shape)}"
    if value is None or isinstance(value, (numbers.Number, str)):
        return repr(value)[:_LONGEST_QUOTE]
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return f"of type {type(value).__name__}"


def check_tensors(op: str, **named: object) -> None:
    for name, value in named.items():
        check_tensor(op, name, value)


def check_tensor(op: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor) and not hasattr(type(value), "__torch_function__"):
        raise RuntimeError(f"{op}: {name} is {describe(value)}; it must be a tensor")


def as_tensor_list(op: str, tensors: Any) -> Any:
    """Returns a list or tuple of tensors, or an FX proxy for one. Other sequences become lists."""
    kind = type(tensors)
    if not isinstance(tensors, (list, tuple)):
        if hasattr(kind, "__torch_function__") and not isinstance(tensors, Tensor):
            return tensors
        is_sequence = hasattr(kind, "__getitem__") and hasattr(kind, "__iter__")
        if not is_sequence or isinstance(tensors, (str, bytes, Mapping, Tensor)):
            raise RuntimeError(
                f"{op}: tensors is {describe(tensors)}; it must be a list or a tuple"
            )
        tensors = list(tensors)
    for position, part in enumerate(tensors):
        check_tensor(op, f"tensors[{position}]", part)
    return tensors


def check_option(op: str, name: str, value: Any, kind: type) -> None:
    """Checks an optional dtype or memory format. The error suggests the one probably meant."""
    if value is None or isinstance(value, (kind, Proxy)):
        return
    spelled = (value.__name__ if isinstance(value, type) else str(value)).removeprefix("torch.")
    meant = vars(torch).get(spelled)
    example = f", such as {meant}" if isinstance(meant, kind) else ""
    raise RuntimeError(f"{op}: {name} is {describe(value)}; it must be a torch.{name}{example}")


def as_device(op: str, device: Any) -> Any:
    if device is None or isinstance(device, (torch.device, Proxy)):
        return device
    try:
        return torch.device(device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise RuntimeError(
            f"{op}: device is {describe(device)}; it must be a torch.device, or the name or the "
            "number of one, such as 'cpu' or 'cuda:0'"
        ) from error


def is_numpy(value: object) -> bool:
    """Checks the type's module, as Dynamo presents NumPy scalars as arrays, not as `numbers`."""
    return _is_numpy_type(type(value))


@constant_while_tracing
def _is_numpy_type(kind: type) -> bool:
    return kind.__module__ == "numpy"


def as_int(op: str, name: str, value: Any) -> Any:
    """Returns an int, or a tracer's stand-in for one. A tensor of one integer gives its value."""
    if isinstance(value, (int, torch.SymInt, Proxy)):
        if is_plain_number(value) and not -(2**63) <= value < 2**63:  # type: ignore[operator]
            raise RuntimeError(f"{op}: {name} is {describe(value)}, which does not fit int64")
        return value
    if isinstance(value, numbers.Integral):
        return as_int(op, name, int(value))
    if is_numpy(value) and not isinstance(value, (numbers.Number, str)):
        value = torch.as_tensor(value)
    if isinstance(value, Tensor):
        if value.numel() == 1 and not (value.is_floating_point() or value.is_complex()):
            return value if torch.jit.is_tracing() else value.item()
    elif hasattr(type(value), "__index__"):
        return value.__index__()
    raise RuntimeError(f"{op}: {name} is {describe(value)}; it must be an int")


def as_fixed_int(op: str, name: str, value: Any) -> Any:
    """`as_int` for an `int` in the schema. A `SymInt` is specialized to its present value."""
    number = as_int(op, name, value)
    return guard_scalar(number) if isinstance(number, (int, torch.SymInt)) else number


def as_dim(op: str, dim: Any, axis: Any) -> Any:
    """Returns `dim` or `axis`, which is NumPy's name for it and which PyTorch accepts too."""
    if axis is None:
        return as_fixed_int(op, "dim", dim)
    if dim != 0:
        raise RuntimeError(f"{op}: dim is {dim} and axis is {axis}; give only one of them")
    return as_fixed_int(op, "axis", axis)


def overrides_torch_function(value: object) -> bool:
    """Whether the type has its own `__torch_function__`, which knows only PyTorch's functions."""
    return _has_own_handler(type(value))


@constant_while_tracing
def _has_own_handler(kind: type) -> bool:
    def handler_of(owner: type) -> object:
        handler = getattr(owner, "__torch_function__", None)
        return getattr(handler, "__func__", handler)

    # These do not count: Tensor's handler only preserves the subclass, and Parameter's disables
    # `__torch_function__`.
    usual = (None, handler_of(Tensor), handler_of(torch.nn.Parameter), handler_of(Proxy))
    # A jagged tensor does not count either, so that our checks raise their error for nested ones.
    return handler_of(kind) not in usual and not kind.__module__.startswith("torch.nested")


def record_in_fx(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Records a call of `function` if an argument is an FX proxy, and otherwise returns None.

    Under `fx.symbolic_trace` a proxy hides the argument's type, so it cannot be converted yet.
    """
    for value in (*args, *kwargs.values()):
        if isinstance(value, Proxy):
            return value.tracer.create_proxy("call_function", function, args, kwargs)
    return None


def call(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `op`. Under `jit.trace`, a size that is traced as a tensor stays dynamic."""
    for name, value in kwargs.items():
        if name in checks.CHOICES and not isinstance(value, (str, Proxy)):
            choices = checks.list_choices(name, op.name())
            raise RuntimeError(f"{op.name()}: {name} is {describe(value)}; it must be {choices}")
    if not torch.jit.is_tracing():
        return op(*args, **kwargs)
    parameters = op._schema.arguments
    values = [*args, *(kwargs[each.name] for each in parameters[len(args) :])]
    return _scripted(op, tuple(isinstance(value, Tensor) for value in values))(*values)


@functools.cache
def _scripted(op: Any, are_tensors: Sequence[bool]) -> Callable[..., Any]:
    """Wraps `op` in TorchScript, which converts a tensor to an int on every run of the trace."""
    declared, passed = [], []
    for parameter, is_tensor in zip(op._schema.arguments, are_tensors, strict=True):
        name, kind = parameter.name, parameter.type.annotation_str
        declared.append(f"{name}: {'Tensor' if is_tensor else kind}")
        read = f"[int(each) for each in {name}]" if "List[int]" in kind else f"int({name})"
        passed.append(f"{name}={read if is_tensor and 'int' in kind else name}")
    body = f"return torch.ops.ext.{op._opname}({', '.join(passed)})"
    return torch.jit.CompilationUnit(f"def call({', '.join(declared)}):\n  {body}\n").call
