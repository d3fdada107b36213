"""Registers `TensorArray` as a pytree: a buffer and a length, or one leaf without a capacity."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torch_ext._compiler.patches import control_flow
from torch_ext.tensor_array import TensorArray
from torch_ext.tensor_array.fixed import FixedStore
from torch_ext.tensor_array.origin import CROSSING, raise_needs_capacity
from torch_ext.tensor_array.stores import Store

# The arrays that were flattened, keyed by the id of their length. Export rebuilds a module's
# attributes from their leaves, and the module must get its original array objects back.
_flattened: "weakref.WeakValueDictionary[int, TensorArray]" = weakref.WeakValueDictionary()


class ArrayWithoutCapacity(TensorArray):
    """The pytree leaf of an array without a capacity, which no graph can take or return.

    Pytree nodes are registered by type, so the array itself would be flattened again. This proxy
    forwards to it, and its name and `repr` explain the problem in PyTorch's errors.
    """

    def __init__(self, array: TensorArray) -> None:
        self.array = array

    @property
    def _store(self) -> Store:
        return self.array._store

    @_store.setter
    def _store(self, store: Store) -> None:
        self.array._store = store

    def __repr__(self) -> str:
        return f"<a TensorArray without a capacity, which cannot {CROSSING}; give it a capacity>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayWithoutCapacity, (self.array,)

    def _like_self(self, store: Store) -> TensorArray:
        return self.array._like_self(store)


def _flatten(array: TensorArray) -> tuple[list[Any], None]:
    store = array._store
    if isinstance(store, FixedStore):
        if not torch.compiler.is_dynamo_compiling():
            _flattened[id(store.length)] = array
        return [store.buffer, store.length], None
    if control_flow.is_entering_loop():
        raise_needs_capacity("TensorArray", CROSSING)
    return [ArrayWithoutCapacity(array)], None


def _flatten_with_keys(array: TensorArray) -> tuple[list[Any], None]:
    leaves, context = _flatten(array)
    names = ("buffer", "length") if len(leaves) == 2 else ("_store",)
    return [(pytree.GetAttrKey(x), leaf) for x, leaf in zip(names, leaves, strict=True)], context


def _unflatten(children: Any, context: None) -> Any:
    leaves = list(children)
    if len(leaves) == 1:
        return leaves[0].array if isinstance(leaves[0], ArrayWithoutCapacity) else leaves[0]
    if not torch.compiler.is_dynamo_compiling():
        original = _flattened.get(id(leaves[1]))
        if original is not None and original.buffer is leaves[0]:
            return original
        if original is not None and _is_other_memory(leaves[0], original.buffer):
            # A `tree_map` replaced only the buffer, as a cast of the floating-point leaves does.
            # The new array must not share its length with the original.
            leaves[1] = leaves[1].to(leaves[0].device, copy=True)
    array = TensorArray._from_tensors(*leaves)
    return control_flow.clone_operand(array) if control_flow.is_entering_loop_body() else array


def _is_other_memory(leaf: object, buffer: Tensor) -> bool:
    if type(leaf) is not Tensor or type(buffer) is not Tensor:
        return False
    first, second = (torch.func.debug_unwrap(x).untyped_storage() for x in (leaf, buffer))
    return first is not second


pytree.register_pytree_node(
    TensorArray,
    _flatten,
    _unflatten,
    serialized_type_name="torch_ext.TensorArray",  # saved programs hold this name
    flatten_with_keys_fn=_flatten_with_keys,
)
