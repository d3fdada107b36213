"""Keeps the sign of a zero that compiled code passes to one of our operators, such as a `fill`.

Dynamo guards a float with `==`, so a graph made for 0.0 is also used for -0.0. Once the float is
dynamic it becomes a SymPy number, which has no negative zero at all. This patch makes such an
argument a constant of the graph, and guards the floats that it may come from by their `hex()`.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import Node, map_arg

from torch_ext._compiler.patch_table import SIGNED_ZEROS
from torch_ext._core import private


def keep_sign_of_zeros(arguments: Sequence[Any]) -> None:
    """Runs in a meta kernel, which Dynamo calls just after it has added the call to its graph."""
    zeros = [x for x in arguments if _value_of(x) == 0]
    if not zeros or not SIGNED_ZEROS.is_needed or "torch._dynamo.utils" not in sys.modules:
        return
    is_negative = any(math.copysign(1, _value_of(zero)) < 0 for zero in zeros)
    guard = private.or_raise if is_negative else private.or_warn
    with guard(SIGNED_ZEROS.consequence):
        from torch._dynamo.utils import get_current_node

        if (node := get_current_node()) is not None:
            node.args, node.kwargs = map_arg((node.args, node.kwargs), _constant_if_zero)
            _guard_by_bits(zeros)


def _value_of(argument: Any) -> Any:
    """Returns the argument's value in the call being traced if it is a float, and else None."""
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
