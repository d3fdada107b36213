"""Functionalizes our writes into their twins, for the compiler and for `torch.func.functionalize`.

A dispatcher kernel for the Functionalize key would serve both, but programs that earlier releases
saved wrap the writes in `auto_functionalized`, which refuses an operator that has one.
"""

import contextvars
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_ext._compat import marks, private, windows
from torch_ext._compat.meta import readies_compiler, ready_compiler
from torch_ext._compat.twins import Twin, define_twin

_REFUSAL = "its writes cannot be compiled or functionalized"
_TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"

TWINS = marks.TWIN_OF_OP.values()

# For each write that can be fused: when, and its decomposition.
_fused_writes: dict[Any, tuple[Callable[..., bool], Callable[..., None]]] = {}

# Why writes must not be traced, if a hook could not be registered.
_failures: list[RuntimeError] = []

_library = torch.library.Library("ext", "IMPL")


def functionalize(write: Any, check: Callable[..., Any]) -> None:
    """Has tracers replace `write`, whose arguments `check` validates, by a twin."""
    twin = define_twin(write, readies_compiler)
    marks.TWIN_OF_OP[twin.op] = twin
    try:
        with private.or_refuse(_REFUSAL):
            _register_for_compiler(twin, check)
            _register_for_transforms(twin, check)
    except RuntimeError as failure:
        _failures.append(failure)


def decompose_under_transforms(op: Any, decomposition: Callable[..., Any]) -> None:
    """For an `out=` form, whose returned alias neither `vmap` nor `functionalize` can follow."""
    _library.impl(op, decomposition, _TRANSFORMS_KEY)


def check_traceable(destination: Tensor) -> None:
    """For a write's meta kernel. PyTorch's own wrapper could send the write elsewhere."""
    if _failures and type(destination) is not Tensor:
        raise _failures[0]


def fuse_write_when(
    write: Any, wanted: Callable[..., bool], decomposition: Callable[..., None]
) -> None:
    """Has the compiler trace `decomposition` in place of each call that is `wanted`."""
    _fused_writes[write] = (wanted, marks.mark_as_fused(decomposition))


def _register_for_compiler(twin: Twin, check: Callable[..., Any]) -> None:
    from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

    def rule(mode: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        tensors = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
        # A subclass such as DTensor goes first, and comes back with what it holds.
        if all(isinstance(tensor, FunctionalTensor) for tensor in tensors):
            with mode:
                if decomposition := _asked_decomposition(func) or _fused(func, args, kwargs):
                    return decomposition(*args, **kwargs)
                if func is twin.write:
                    check(*args, **kwargs)
                    return _call_twin(twin, args, kwargs)
        return mode.__torch_dispatch__(func, types, args, kwargs)

    for op in (twin.write, twin.op):
        torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)


def _call_twin(twin: Twin, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    operands, packed = list(args), []
    for position in twin.written:
        operands[position], window = windows.locate(args[position])
        packed.append(window)
    results = tree_leaves(twin.op(*packed, *operands, **kwargs))
    # A stock copy keeps the base's storage offset for later views, and Inductor drops it.
    for position, result in zip(twin.written, results, strict=True):
        operands[position].copy_(result)


def _register_for_transforms(twin: Twin, check: Callable[..., Any]) -> None:
    """The bodies of `torch.while_loop` are functionalized this way too."""
    transforms = torch._C._functorch
    innermost, wanted = transforms.peek_interpreter_stack, transforms.TransformType.Functionalize
    usual: Any = torch.library.get_kernel(twin.write, _TRANSFORMS_KEY)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> None:
        if innermost().key() != wanted:
            usual.call_boxed(keys, *args, **kwargs)
            return
        check(*args, **kwargs)
        _call_twin(twin, args, kwargs)

    _library.impl(twin.write, kernel, _TRANSFORMS_KEY, with_keyset=True)
    _library.impl(twin.op, partial(twin.run, twin.write), "FuncTorchBatchedDecomposition")


def _asked_decomposition(op: Any) -> Callable[..., Any] | None:
    """`run_decompositions` looks in its table only after functionalization, which is too late."""
    with private.or_refuse(_REFUSAL):
        from torch.fx.experimental import proxy_tensor

        if (tracer := proxy_tensor.get_proxy_mode()) is None:
            return None
        if hasattr(tracer, "decomposition_table"):
            return (tracer.decomposition_table or {}).get(op)
        # A dict in torch 2.11, and a context variable in 2.12.
        table: Any = proxy_tensor.CURRENT_DECOMPOSITION_TABLE  # type: ignore[attr-defined]
        return (table.get({}) if isinstance(table, contextvars.ContextVar) else table).get(op)


def _fused(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., None] | None:
    if op not in _fused_writes or torch.compiler.is_exporting():
        return None
    ready_compiler()
    if private.is_a_patch_missing():
        return None  # a twin's meta kernel can refuse the graph, and stock operators cannot
    wanted, decomposition = _fused_writes[op]
    with private.or_warn("compiled code calls its writes where it would fuse them"):
        # A stock write into a view may copy its whole base, or convert values that were bits.
        if args[0].is_base_tensor() and wanted(*args, **kwargs):
            return decomposition
    return None
