"""Makes an array with a capacity a pytree of its buffer and length. Any other stays one leaf."""

from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from torch_ext._arrays.fixed import FixedStore
from torch_ext._arrays.stores import Store
from torch_ext._compat import operands
from torch_ext.tensor_array import TensorArray


class ArrayWithoutCapacity(TensorArray):
    """The leaf for such an array, whose Python state no graph can take or return.

    Pytrees go by type, so the array cannot be its own leaf. This one acts for it, and its name
    explains PyTorch's refusal.
    """

    def __init__(self, array: TensorArray) -> None:
        self.array = array

    @property
    def _store(self) -> Store:
        return self.array._store

    @_store.setter
    def _store(self, store: Store) -> None:
        self.array._store = store

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayWithoutCapacity, (self.array,)

    def _like_self(self, store: Store) -> TensorArray:
        return self.array._like_self(store)


def array_over(buffer: Tensor, length: Tensor) -> TensorArray:
    """An array with a capacity, whose state is these very tensors."""
    array = object.__new__(TensorArray)
    array._store = FixedStore(buffer, length)
    return array


def _flatten(array: TensorArray) -> tuple[list[Any], None]:
    store = array._store
    if isinstance(store, FixedStore):
        return [store.buffer, store.length], None
    return [ArrayWithoutCapacity(array)], None


def _flatten_with_keys(array: TensorArray) -> tuple[list[Any], None]:
    leaves, context = _flatten(array)
    names = ("buffer", "length") if len(leaves) == 2 else ("_store",)
    return [(pytree.GetAttrKey(x), leaf) for x, leaf in zip(names, leaves, strict=True)], context


def _unflatten(children: Any, context: None) -> Any:
    leaves = list(children)
    if len(leaves) == 1:
        return leaves[0].array if isinstance(leaves[0], ArrayWithoutCapacity) else leaves[0]
    array = array_over(*leaves)
    return _own_copy(array) if operands.is_entering_loop_body() else array


def _own_copy(array: TensorArray) -> TensorArray:
    """A branch or a loop's body may neither change nor return what it takes, so it gets this."""
    store = array._store
    if not isinstance(store, FixedStore):
        raise RuntimeError(
            "TensorArray: an array without a capacity cannot be an operand of torch.cond; "
            "give it a capacity"
        )
    return array_over(store.buffer.clone(), store.length.clone())


pytree.register_pytree_node(
    TensorArray,
    _flatten,
    _unflatten,
    serialized_type_name="torch_ext.TensorArray",  # saved programs hold this name
    flatten_with_keys_fn=_flatten_with_keys,
)
operands.admit_to_cond(TensorArray, _own_copy)
