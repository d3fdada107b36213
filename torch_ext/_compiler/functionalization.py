"""Replaces our in-place operators by their functional variants while a tracer functionalizes.

That is under the compiler and export, and under `torch.func.functionalize`. One dispatcher kernel
for the Functionalize key would cover all of them. But programs that 0.1.0 saved wrap our writes in
`auto_functionalized`, which raises for an operator that has such a kernel.
"""

import contextvars
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_ext._compiler import patch_table
from torch_ext._compiler.patch_table import FUNCTIONALIZATION
from torch_ext._compiler.preparation import prepare_compiler, prepares_compiler
from torch_ext._compiler.writes import our_nodes, view_metadata
from torch_ext._compiler.writes.variants import FunctionalVariant, define_variant
from torch_ext._core import private
from torch_ext._core.registry import OPERATORS

_TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"

VARIANTS = our_nodes.VARIANT_OF_OP.values()

# The errors to raise when a write is traced, if its rules could not be registered.
_failures: list[RuntimeError] = []

_library = torch.library.Library("ext", "IMPL")


def functionalize(write: Any, check: Callable[..., Any]) -> None:
    """Defines the functional variant of `write`, whose arguments `check` validates."""
    variant = define_variant(write, prepares_compiler)
    our_nodes.VARIANT_OF_OP[variant.op] = variant
    if FUNCTIONALIZATION.is_needed:
        with private.on_changed_api(FUNCTIONALIZATION.consequence, _failures.append):
            _register_for_compiler(variant, check)
            _register_for_transforms(variant, check)


def decompose_under_transforms(op: Any, decomposition: Callable[..., Any]) -> None:
    """An `out=` overload returns an alias, which neither `vmap` nor `functionalize` can follow."""
    _library.impl(op, decomposition, _TRANSFORMS_KEY)


def check_traceable(destination: Tensor) -> None:
    """Raises if our rules are lost, since PyTorch's own could write at the wrong offset."""
    if _failures and type(destination) is not Tensor:
        raise _failures[0]


def _register_for_compiler(variant: FunctionalVariant, check: Callable[..., Any]) -> None:
    from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

    def rule(mode: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        tensors = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
        # A subclass such as DTensor dispatches first, and calls again with its inner tensors.
        if all(isinstance(tensor, FunctionalTensor) for tensor in tensors):
            with mode:
                if decomposition := _asked_decomposition(func) or _fused(func, args, kwargs):
                    return decomposition(*args, **kwargs)
                if func is variant.write:
                    check(*args, **kwargs)
                    return _call_variant(variant, args, kwargs)
        return mode.__torch_dispatch__(func, types, args, kwargs)

    for op in (variant.write, variant.op):
        torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)


def _call_variant(
    variant: FunctionalVariant, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    operands, packed = list(args), []
    for position in variant.written:
        operands[position], view = view_metadata.locate(args[position])
        packed.append(view)
    results = tree_leaves(variant.op(*packed, *operands, **kwargs))
    # A stock copy keeps the base's storage offset for later views, and Inductor drops it.
    for position, result in zip(variant.written, results, strict=True):
        operands[position].copy_(result)


def _register_for_transforms(variant: FunctionalVariant, check: Callable[..., Any]) -> None:
    """The bodies of `torch.while_loop` are functionalized this way too."""
    transforms = torch._C._functorch
    innermost, wanted = transforms.peek_interpreter_stack, transforms.TransformType.Functionalize
    original: Any = torch.library.get_kernel(variant.write, _TRANSFORMS_KEY)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> None:
        if innermost().key() != wanted:
            original.call_boxed(keys, *args, **kwargs)
            return
        check(*args, **kwargs)
        _call_variant(variant, args, kwargs)

    _library.impl(variant.write, kernel, _TRANSFORMS_KEY, with_keyset=True)
    _library.impl(variant.op, partial(variant.run, variant.write), "FuncTorchBatchedDecomposition")


def _asked_decomposition(op: Any) -> Callable[..., Any] | None:
    """Reads the table of `run_decompositions`, which PyTorch applies only to functional graphs."""
    with FUNCTIONALIZATION.guard():
        from torch.fx.experimental import proxy_tensor

        if (tracer := proxy_tensor.get_proxy_mode()) is None:
            return None
        if hasattr(tracer, "decomposition_table"):
            return (tracer.decomposition_table or {}).get(op)
        # A dict in torch 2.11, and a context variable in 2.12.
        table: Any = proxy_tensor.CURRENT_DECOMPOSITION_TABLE  # type: ignore[attr-defined]
        return (table.get({}) if isinstance(table, contextvars.ContextVar) else table).get(op)


def _fused(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., None] | None:
    """Returns the write's decomposition, if Inductor should fuse this call."""
    operator = OPERATORS.get(op)
    if operator is None or operator.write_fuses is None or torch.compiler.is_exporting():
        return None
    prepare_compiler()
    if patch_table.is_a_patch_missing():
        return None  # a variant's meta kernel can then raise for the graph, and stock ones cannot
    with private.or_warn("compiled code calls its writes where it would fuse them"):
        # A stock write into a view may copy its whole base, or cast where the view reinterprets.
        if args[0].is_base_tensor() and operator.write_fuses(*args, **kwargs):
            return our_nodes.mark_as_fused(operator.decomposition)
    return None
