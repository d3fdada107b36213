"""Lets `torch.cond` and `torch.while_loop` take and return an `Operand`, such as a `TensorArray`.

Both are documented to take pytrees, but three things fail for a pytree that is an object:

- Dynamo raises for an operand of `cond` that is not a tensor, a list, a tuple or a dict.
- Dynamo forgets the attributes of an object that a branch or a body made before it flattens it.
- A branch or a body may neither mutate nor return a tensor that it takes, so it needs a copy.
"""

import functools
import importlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from torch_ext._compiler.patch_table import CONTROL_FLOW
from torch_ext._core import private
from torch_ext._core.constants import constant_while_tracing
from torch_ext._core.imports import when_imported

_PATCHED = "torch._dynamo.variables.higher_order_ops"


class Operand:
    """The direct base of such a pytree type. A further subclass is not a pytree, and is ignored."""

    def _to_tensors(self) -> Sequence[Tensor]:
        raise NotImplementedError

    @staticmethod
    def _from_tensors(*tensors: Tensor) -> Any:
        raise NotImplementedError


class _Unpacked(NamedTuple):
    """An `Operand` as a tuple, whose items Dynamo does not forget."""

    tensors: Sequence[Tensor]


@constant_while_tracing
def _is_operand_type(kind: type) -> bool:
    return Operand in kind.__bases__


def prepare() -> None:
    """Installs the patch. Call it when an `Operand` is made, since a trace may come next."""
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
    """Returns the name of the traced function that called into pytree, or '' if it is a user's."""
    with private.or_raise("compiled code cannot take a TensorArray as a pytree"):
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

            # Dynamo may be in a branch already, which it entered without the patch.
            raise RestartAnalysis(restart_reason="torch_ext has hooked torch.cond")


@functools.cache
def _patch_now_or_at_import() -> None:
    when_imported(_PATCHED, lambda _: _install())


@CONTROL_FLOW.installer()
def _install() -> None:
    module = importlib.import_module(_PATCHED)
    _patch_operands(module.CondHigherOrderVariable)
    _patch_results(module)


def _patch_operands(tracer: Any) -> None:
    original = tracer._call_function

    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        # With a constant predicate Dynamo just calls one branch, as eager code does.
        if len(args) == 4 and _operand_type_in(args[3]) and not args[0].is_python_constant():
            return _inline(tx, _cond_on_copies, *args)
        return original(self, tx, args, kwargs)

    tracer._call_function = call_function


def _patch_results(module: Any) -> None:
    original = module.trace_hop_function

    def trace(*args: Any, **kwargs: Any) -> Any:
        target = getattr(args[2], "source_target", None) if len(args) > 2 else None
        if getattr(target, "__name__", "") not in ("cond", "while_loop"):
            return original(*args, **kwargs)
        function, tx, kind = args[0], args[1], None

        def call_function(*given: Any) -> Any:
            nonlocal kind
            result = function.call_function(*given)
            kind = _operand_type_in(result)
            return _inline(tx, _unpack, result) if kind else result

        caller = types.SimpleNamespace(call_function=call_function)
        result = original(caller, *args[1:], **kwargs)
        return _inline(tx, _repack, result, _as_variable(kind._from_tensors)) if kind else result

    module.trace_hop_function = trace


def _operand_type_in(variable: Any) -> type[Operand] | None:
    """Searches a `VariableTracker`, which may be a nest of lists, tuples and dicts."""
    with CONTROL_FLOW.guard():
        from torch._dynamo import variables

        nest = variables.LazyVariableTracker.realize_all(variable)
        for each in sys.modules[_PATCHED].find_mismatched_vars(nest, variables.TensorVariable):
            is_object = isinstance(each, variables.UserDefinedObjectVariable)
            if is_object and _is_operand_type(each.python_type()):
                return each.python_type()
    return None


def _as_variable(function: Callable[..., Any]) -> Any:
    from torch._dynamo.variables import UserFunctionVariable

    return UserFunctionVariable(function)  # type: ignore[arg-type]


def _inline(tx: Any, function: Callable[..., Any], *args: Any) -> Any:
    return _as_variable(function).call_function(tx, list(args), {})


# Dynamo traces the functions below.


def _cond_on_copies(pred: Any, true_fn: Any, false_fn: Any, operands: Any) -> Any:
    """The branches capture the operands, which Dynamo allows for any object."""

    def copies() -> Any:
        return _map_where(_is_operand_type, clone_operand, operands)

    return torch.cond(pred, lambda: true_fn(*copies()), lambda: false_fn(*copies()), ())


def clone_operand(operand: Operand) -> Any:
    return operand._from_tensors(*[tensor.clone() for tensor in operand._to_tensors()])


def _unpack(tree: Any) -> Any:
    return _map_where(_is_operand_type, lambda each: _Unpacked(each._to_tensors()), tree)


def _repack(tree: Any, from_tensors: Callable[..., Any]) -> Any:
    return _map_where(lambda kind: kind is _Unpacked, lambda x: from_tensors(*x.tensors), tree)


def _map_where(is_wanted: Callable[[type], bool], function: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(
        lambda leaf: function(leaf) if is_wanted(type(leaf)) else leaf,
        tree,
        is_leaf=lambda node: is_wanted(type(node)),
    )
