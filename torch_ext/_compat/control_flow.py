"""Lets `torch.cond` and `torch.while_loop` take and return a pytree that is an object of ours.

They are documented to take pytrees, but three things stand in the way:

- Dynamo refuses an operand of `cond` that is no tensor, list, tuple or dict.
- It forgets the attributes of an object that a branch or a body made, and only then flattens it.
- Such code may neither change nor return a tensor that it takes, so it needs a copy.

Without the hooks there is a warning, and PyTorch refuses those calls in its own words. To see
whether a torch still needs them, run `tests/test_tensor_array_graphs.py` without `_patch`.
"""

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from torch_ext._compat import private
from torch_ext._compat.constants import constant_while_tracing
from torch_ext._compat.imports import when_imported

_PATCHED = "torch._dynamo.variables.higher_order_ops"


class Kind(NamedTuple):
    """A pytree type, how to get the tensors of one, and how to make one from them."""

    type: type
    open: Callable[[Any], Sequence[Tensor]]
    close: Callable[..., Any]


class _Opened(NamedTuple):
    """An object as a tuple, which Dynamo does not forget."""

    tensors: Sequence[Tensor]


_kind: Kind


def admit(kind: Kind) -> None:
    """Names the one such type. Its module imports this one, so this one cannot import it."""
    global _kind
    _kind = kind


def prepare() -> None:
    """Call it when such an object is made: none of our code need run between then and a trace."""
    if torch.compiler.is_dynamo_compiling():
        _prepare_in_trace()
    else:
        _patch_now_or_at_import()


def is_entering_loop() -> bool:
    """Whether the pytree that is being flattened is what a traced `torch.while_loop` carries."""
    return torch.compiler.is_dynamo_compiling() and _caller_of_pytree() == "while_loop"


def is_entering_loop_body() -> bool:
    """Whether the pytree that is being unflattened is what such a loop hands to its body."""
    return torch.compiler.is_dynamo_compiling() and _caller_of_pytree() == "flat_body_fn"


@constant_while_tracing
def _caller_of_pytree() -> str:
    """The name of the traced function that has called a pytree function, if it is PyTorch's."""
    with private.or_refuse("compiled code cannot take a TensorArray as a pytree"):
        from torch._dynamo.symbolic_convert import InstructionTranslator

        frame: Any = InstructionTranslator.current_tx().output.current_tx
        while frame is not None:
            module = frame.f_globals.get("__name__", "")
            if module != __name__ and "pytree" not in module:
                return frame.f_code.co_name if module.startswith("torch.") else ""
            frame = getattr(frame, "parent", None)
        return ""


@constant_while_tracing
def _prepare_in_trace() -> None:
    if _patch_now_or_at_import.cache_info().currsize == 0:
        _patch_now_or_at_import()
        with private.or_warn("a branch cannot return the first TensorArray that a process makes"):
            from torch._dynamo.exc import RestartAnalysis

            # Dynamo may be in a branch already, which it entered without the hooks.
            raise RestartAnalysis(restart_reason="torch_ext has hooked torch.cond")


@functools.cache
def _patch_now_or_at_import() -> None:
    when_imported(_PATCHED, _patch)


def _patch(module: Any) -> None:
    with private.or_warn("torch.cond takes no TensorArray as an operand"):
        _patch_operands(module.CondHigherOrderVariable)
    with private.or_warn("torch.cond and torch.while_loop return no TensorArray"):
        _patch_results(module)


def _patch_operands(tracer: Any) -> None:
    usual = tracer._call_function

    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        # With a constant predicate Dynamo just calls one branch, as eager code does.
        if len(args) == 4 and _holds_ours(args[3]) and not args[0].is_python_constant():
            return _inline(tx, _cond_on_copies, *args)
        return usual(self, tx, args, kwargs)

    tracer._call_function = call_function


def _patch_results(module: Any) -> None:
    usual = module.trace_hop_function

    def trace(*args: Any, **kwargs: Any) -> Any:
        target = getattr(args[2], "source_target", None) if len(args) > 2 else None
        if getattr(target, "__name__", "") not in ("cond", "while_loop"):
            return usual(*args, **kwargs)
        function, tx, was_opened = args[0], args[1], False

        def call_function(*given: Any) -> Any:
            nonlocal was_opened
            result = function.call_function(*given)
            was_opened = _holds_ours(result)
            return _inline(tx, _opened, result) if was_opened else result

        caller = types.SimpleNamespace(call_function=call_function)
        result = usual(caller, *args[1:], **kwargs)
        return _inline(tx, _closed, result) if was_opened else result

    module.trace_hop_function = trace


def _holds_ours(variable: Any) -> bool:
    """For Dynamo's stand-in for a value, which may be a nest of lists, tuples and dicts."""
    with private.or_warn("torch.cond and torch.while_loop take and return no TensorArray"):
        from torch._dynamo import variables

        nest = variables.LazyVariableTracker.realize_all(variable)
        return any(
            isinstance(each, variables.UserDefinedObjectVariable)
            and each.python_type() is _kind.type
            for each in sys.modules[_PATCHED].find_mismatched_vars(nest, variables.TensorVariable)
        )
    return False


def _inline(tx: Any, function: Callable[..., Any], *args: Any) -> Any:
    from torch._dynamo.variables import UserFunctionVariable

    return UserFunctionVariable(function).call_function(tx, list(args), {})  # type: ignore[arg-type]


# Dynamo traces these.


def _cond_on_copies(pred: Any, true_fn: Any, false_fn: Any, operands: Any) -> Any:
    """The branches capture the operands, which Dynamo allows for any object."""

    def copies() -> Any:
        return _map_type(_kind.type, own_copy, operands)

    return torch.cond(pred, lambda: true_fn(*copies()), lambda: false_fn(*copies()), ())


def own_copy(operand: Any) -> Any:
    return _kind.close(*[tensor.clone() for tensor in _kind.open(operand)])


def _opened(tree: Any) -> Any:
    return _map_type(_kind.type, lambda each: _Opened(_kind.open(each)), tree)


def _closed(tree: Any) -> Any:
    return _map_type(_Opened, lambda each: _kind.close(*each.tensors), tree)


def _map_type(wanted: type, function: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(
        lambda leaf: function(leaf) if type(leaf) is wanted else leaf,
        tree,
        is_leaf=lambda node: type(node) is wanted,
    )
