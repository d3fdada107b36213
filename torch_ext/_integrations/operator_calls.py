"""Replaces the callable behind `torch.ops.ext.*`, for speed and to check int arguments.

An `OpOverloadPacket` and each `OpOverload` forward a call to their private attribute `_op`. Our
replacement first tries the operator's direct entry, a Python binding that skips boxing the
arguments. Before a boxed call, it raises if a floating-point tensor is passed for an int, since
PyTorch would truncate it.
"""

import sys
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ext._compiler.patch_table import OPERATOR_CALLS
from torch_ext._core.arguments import describe, is_numpy
from torch_ext._core.native import HAS_KERNELS, direct

_INT_TYPES = ("int", "Optional[int]", "List[int]", "Optional[List[int]]")


def use_direct_entries(packet: Any) -> None:
    with OPERATOR_CALLS.guard():
        from torch._C._dynamo import eval_frame
        from torch.jit._builtins import _register_builtin

        # After a graph break, Dynamo would try to compile `_BoxedCall.__call__`, and warn.
        skip = eval_frame._FrameAction.SKIP
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        eval_frame.set_code_exec_strategy(_BoxedCall.__call__.__code__, strategy)

        overloads = [getattr(packet, name) for name in packet.overloads()]
        call = _callable_for(packet._op, overloads)
        # TorchScript recognises an operator by the identity of its packet's callable.
        _register_builtin(call, packet._qualified_op_name)
        packet._op = call
        for overload in overloads:
            overload._op = _callable_for(overload._op, [overload])


def _callable_for(boxed: Any, overloads: Sequence[Any]) -> Any:
    checked = _BoxedCall(boxed, overloads)
    if not HAS_KERNELS:
        return checked
    return direct.operator_call(checked, tuple(map(_describe, overloads)))


class _BoxedCall:
    """Checks int arguments, then calls PyTorch's callable, whose hash and attributes it shares."""

    def __init__(self, boxed: Any, overloads: Sequence[Any]) -> None:
        self._boxed, self.__doc__ = boxed, boxed.__doc__
        self._ints = {
            (overload._schema.name, position, argument.name): None
            for overload in overloads
            for position, argument in enumerate(overload._schema.arguments)
            if argument.type.annotation_str in _INT_TYPES
        }

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for op, position, name in self._ints:
            given = args[position] if position < len(args) else kwargs.get(name)
            for value in given if isinstance(given, (list, tuple)) else (given,):
                if type(value) is not int and _would_be_truncated(value):
                    raise RuntimeError(f"{op}: {name} is {describe(value)}; it must be an int")
        return self._boxed(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._boxed, name)

    def __hash__(self) -> int:
        return hash(self._boxed)


def _would_be_truncated(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.is_floating_point() or value.is_complex()
    # NumPy's scalars and arrays convert themselves to an int as a tensor does.
    return is_numpy(value) and hasattr(value, "dtype") and value.dtype.kind in "fc"


def _describe(overload: Any) -> tuple[Any, ...]:
    """Describes the overload's arguments in the form that `csrc/python/operator_call.h` reads."""
    arguments = overload._schema.arguments
    return (
        overload.name(),
        sum(not each.kwarg_only for each in arguments),
        tuple(sys.intern(each.name) for each in arguments),
        tuple(each.default_value if each.has_default_value() else ... for each in arguments),
    )
