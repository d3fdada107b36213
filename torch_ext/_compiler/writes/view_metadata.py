"""Finds the base and the `ViewMetadata` of a view that is written under functionalization."""

from typing import Any

import torch
from torch import Tensor

from torch_ext._compiler.writes.variants import ViewMetadata
from torch_ext._core import private


def _wrapper_of(tensor: Tensor) -> Tensor:
    """Returns the C++ `FunctionalTensorWrapper`, which a Python `FunctionalTensor` holds."""
    return getattr(tensor, "elem", tensor)


def locate(destination: Tensor) -> tuple[Tensor, list[Any]]:
    """Returns the base to pass to a functional variant, and the packed metadata of `destination`.

    If the metadata could be wrong for a later call, the destination is returned as its own base.
    Stock operators then scatter the written copy back, which is correct but not in place.
    """
    with private.or_warn("compiled writes into a view go through a copy of it"):
        base = _base_of(destination)
        if base is not None and (metadata := _find_metadata(destination, base)) is not None:
            return base, [_from_symbols(number) for number in metadata.pack()]
    return destination, []


def _base_of(tensor: Tensor) -> Tensor | None:
    if torch.is_inference_mode_enabled():
        return getattr(tensor, "_inference_mode_base", None)
    return tensor._base


def _value_of(tensor: Tensor) -> Tensor:
    """Unwraps the tensor, whose wrappers keep stale strides after an earlier write."""
    torch._sync(_wrapper_of(tensor))
    return torch._from_functional_tensor(_wrapper_of(tensor))


def _find_metadata(destination: Tensor, base: Tensor) -> ViewMetadata | None:
    from torch._subclasses.fake_tensor import FakeTensor
    from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

    whole, view = _value_of(base), _value_of(destination)
    if not isinstance(whole, FakeTensor) or view.untyped_storage() is not whole.untyped_storage():
        return None
    if view.dtype != whole.dtype or any(x.is_conj() or x.is_neg() for x in (view, whole)):
        return None
    # An offset from `as_strided`, or one that depends on data, is not relative to the base.
    views: Any = torch._C._functionalization
    steps = views.get_view_meta_sequence(_wrapper_of(destination))
    if any(isinstance(step, views.as_strided_ViewMeta) for step in steps):
        return None
    if free_unbacked_symbols(view.storage_offset()):
        return None
    # An exported program does not check its inputs' strides, so it must not compute with them.
    if torch.compiler.is_exporting() and free_symbols(whole.stride()) - free_symbols(whole.shape):
        return None
    offset = view.storage_offset() - whole.storage_offset()
    return ViewMetadata(offset, whole.stride(), view.shape, view.stride())


def _from_symbols(number: Any) -> Any:
    """Rebuilds a `SymInt` from sizes, so the graph does not ask some tensor for its strides."""
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    if not isinstance(number, torch.SymInt):
        return number
    expression = number.node.expr
    shape_env: Any = number.node.shape_env
    symbols = {x: shape_env.create_symintnode(x, hint=None) for x in expression.free_symbols}
    return sympy_interp(PythonReferenceAnalysis, symbols, expression)
