"""Makes an array with a capacity a pytree of its buffer and length. Any other stays one leaf."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torch_ext._compiler.patches import control_flow
from torch_ext.tensor_array import TensorArray
from torch_ext.tensor_array.fixed import FixedStore
from torch_ext.tensor_array.origin import CROSSING, refuse
from torch_ext.tensor_array.stores import Store

# Arrays that were flattened, by the id of their length. Export rebuilds a module's attributes from
# their leaves, and must leave it the very arrays that it had.
_flattened: "weakref.WeakValueDictionary[int, TensorArray]" = weakref.WeakValueDictionary()


class ArrayWithoutCapacity(TensorArray):
    """The leaf for such an array, whose Python state no graph can take or return.

    Pytrees go by type, so the array cannot be its own leaf. This one acts for it, and its name
    and `repr` explain PyTorch's refusals.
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
        refuse("TensorArray", CROSSING)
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
            # A map has replaced the buffer alone, as a cast of the floating-point leaves does.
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
