"""Keeps the sign of a zero that compiled code passes to one of our operators, such as a `fill`.

Dynamo guards a float with `==`, so a graph made for 0.0 also serves -0.0. Once the float is dynamic
it becomes a SymPy number, which has no negative zero at all. Here such an argument is made a
constant of the graph, and the floats that it may come from are also guarded by their `hex()`.

Needed on torch 2.11 to 2.16. Without the hook -0.0 is refused, and 0.0 gives a warning.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import Node, map_arg

from torch_ext._compat import private


def keep_sign_of_zeros(arguments: Sequence[Any]) -> None:
    """For a meta kernel, which Dynamo calls just after it has added the call to its graph."""
    zeros = [x for x in arguments if _value_of(x) == 0]
    if not zeros or "torch._dynamo.utils" not in sys.modules:
        return
    is_negative = any(math.copysign(1, _value_of(zero)) < 0 for zero in zeros)
    guard = private.or_refuse if is_negative else private.or_warn
    with guard("compiled code cannot tell an argument of -0.0 from 0.0"):
        from torch._dynamo.utils import get_current_node

        if (node := get_current_node()) is not None:
            node.args, node.kwargs = map_arg((node.args, node.kwargs), _constant_if_zero)
            _guard_by_bits(zeros)


def _value_of(argument: Any) -> Any:
    """The float that it is in the call being traced, or None."""
    if isinstance(argument, torch.SymFloat):
        return argument.node.hint
    return argument if type(argument) is float else None


def _constant_if_zero(node: Node) -> Any:
    value = _value_of(node.meta.get("example_value"))
    return value if value == 0 else node


def _guard_by_bits(zeros: Sequence[Any]) -> None:
    from torch._dynamo import source
    from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
    from torch._dynamo.symbolic_convert import InstructionTranslator

    output = InstructionTranslator.current_tx().output
    # A constant does not know where it came from, so every float that is guarded as 0 counts.
    by_value = (GuardBuilder.CONSTANT_MATCH, GuardBuilder.EQUALS_MATCH)
    guarded = [x.originating_source for x in output.guards if x.create_fn in by_value]
    scopes = {"L": output.local_scope, "G": output.global_scope}
    reading: Any = scopes, dict(_get_closure_vars()), WeakKeyDictionary()
    origins = [x for x in guarded if _value_of(x.get_value(*reading)) == 0]
    for zero in (x.node for x in zeros if isinstance(x, torch.SymFloat)):
        for symbol in zero._expr.free_symbols:
            origins += zero.shape_env.var_to_sources[symbol]
    for origin in origins:
        # Dynamo passes a dynamic float as a tensor, and reads its item.
        while isinstance(origin, (source.CallMethodItemSource, source.FloatTensorSource)):
            origin = origin.base
        spelled = source.CallFunctionNoArgsSource(source.AttrSource(origin, "hex"))
        install_guard(spelled.make_guard(GuardBuilder.EQUALS_MATCH))
