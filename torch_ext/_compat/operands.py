"""Lets `torch.cond` take an object of ours, and tells when `torch.while_loop` hands one to a body.

`torch.cond` is documented to take pytrees, but Dynamo refuses all but lists, tuples and dicts. And
neither function lets traced code change or return a tensor that it takes, so that needs a copy.
Without the hooks there is a warning, and PyTorch refuses those calls in its own words.

To see whether a torch still needs them, run `tests/test_tensor_array_graphs.py` without them.
"""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from torch_ext._compat import private
from torch_ext._compat.constants import constant_while_tracing

_TRACES_COND = "torch._dynamo.variables.higher_order_ops"

# For each admitted type, how to copy one.
_copiers: dict[type, Callable[[Any], Any]] = {}


def admit_to_cond(kind: type, copy: Callable[[Any], Any]) -> None:
    """Each branch will get a `copy` of an operand of that type, once `prepare_cond` has run."""
    _copiers[kind] = copy


@constant_while_tracing
def prepare_cond() -> None:
    """Call it when such an object is made: none of our code need run between then and a trace."""
    _patch_now_or_at_import()


def is_entering_loop_body() -> bool:
    """Whether the pytree that is being unflattened is what `torch.while_loop` carries."""
    return torch.compiler.is_dynamo_compiling() and _is_called_for_loop_body()


@constant_while_tracing
def _is_called_for_loop_body() -> bool:
    with private.or_warn("a loop's body cannot change a TensorArray that it carries"):
        from torch._dynamo.symbolic_convert import InstructionTranslator

        frame: Any = InstructionTranslator.current_tx().output.current_tx
        while frame is not None and (
            frame.f_code.co_filename == __file__ or "pytree" in frame.f_globals.get("__name__", "")
        ):
            frame = getattr(frame, "parent", None)
        return frame is not None and frame.f_code.co_name == "flat_body_fn"
    return False


@functools.cache
def _patch_now_or_at_import() -> None:
    if _TRACES_COND in sys.modules:
        _patch(sys.modules[_TRACES_COND])
    else:
        sys.meta_path.insert(0, _PatchAtImport())  # importing Dynamo here would take seconds


class _PatchAtImport(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != _TRACES_COND:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_patch(module: Any) -> None:
                run(module)
                _patch(module)

            spec.loader.exec_module = run_and_patch
        return spec


def _patch(module: Any) -> None:
    with private.or_warn("torch.cond takes no TensorArray as an operand"):
        tracer, find_others = module.CondHigherOrderVariable, module.find_mismatched_vars
        usual = tracer._call_function

        def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
            from torch._dynamo import variables

            # With a constant predicate Dynamo just calls one branch, as eager code does.
            if len(args) == 4 and not args[0].is_python_constant():
                given = variables.LazyVariableTracker.realize_all(args[3])
                others = find_others(given, variables.TensorVariable)
                if any(_is_admitted(each, variables) for each in others):
                    replacement = variables.UserFunctionVariable(_cond_on_copies)
                    return replacement.call_function(tx, args, kwargs)
            return usual(self, tx, args, kwargs)

        tracer._call_function = call_function


def _is_admitted(variable: Any, variables: Any) -> bool:
    is_object = isinstance(variable, variables.UserDefinedObjectVariable)
    return is_object and variable.python_type() in _copiers


def _cond_on_copies(pred: Any, true_fn: Any, false_fn: Any, operands: Any) -> Any:
    """The branches capture the operands, which Dynamo allows for any object."""

    def copy(leaf: Any) -> Any:
        return _copiers[type(leaf)](leaf) if type(leaf) in _copiers else leaf

    def copies() -> Any:
        return tree_map(copy, operands, is_leaf=lambda node: type(node) in _copiers)

    return torch.cond(pred, lambda: true_fn(*copies()), lambda: false_fn(*copies()), ())
