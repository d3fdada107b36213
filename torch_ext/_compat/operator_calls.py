"""Gives `torch.ops.ext.*` the direct entries, which spare a call the boxing of its arguments.

A packet and each of its overloads forward a call to their private attribute `_op`. This replaces
it by a callable that tries the direct entry first. Without that, calls are boxed, and slower.
"""

import sys
from typing import Any

from torch_ext._compat import private
from torch_ext._native import direct


def use_direct_entries(packet: Any) -> None:
    with private.or_warn("calls of torch.ops.ext are slower"):
        from torch.jit._builtins import _register_builtin

        overloads = [getattr(packet, name) for name in packet.overloads()]
        call = direct.operator_call(packet._op, tuple(map(_describe, overloads)))
        # TorchScript knows an operator by the identity of its packet's callable.
        _register_builtin(call, packet._qualified_op_name)
        packet._op = call
        for overload in overloads:
            overload._op = direct.operator_call(overload._op, (_describe(overload),))


def _describe(overload: Any) -> tuple[Any, ...]:
    """In the form that `csrc/python/operator_call.h` sets out."""
    arguments = overload._schema.arguments
    return (
        overload.name(),
        sum(not each.kwarg_only for each in arguments),
        tuple(sys.intern(each.name) for each in arguments),
        tuple(each.default_value if each.has_default_value() else ... for each in arguments),
    )
