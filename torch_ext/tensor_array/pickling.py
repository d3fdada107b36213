"""Converts a store to and from tensors and plain values, which load with `weights_only=True`.

Pickles from every release must load, so keys may be added here but never changed.
"""

import math
from typing import Any

import torch

from torch_ext.ops.joining.cat import cat
from torch_ext.tensor_array.fixed import FixedStore
from torch_ext.tensor_array.growing import GrowingStore
from torch_ext.tensor_array.listed import ListStore
from torch_ext.tensor_array.origin import Origin
from torch_ext.tensor_array.stores import Store


def state_of(store: Store) -> dict[str, Any]:
    """Returns the state to pickle. Only a `FixedStore` is not copied first.

    A multiprocessing queue shares tensors but copies ints, so a receiver of any other store would
    share the contents and not the length.
    """
    if isinstance(store, FixedStore):
        buffer, length = store.buffer, store.length
        return {"_grows": False, "_buffer": buffer, "_fixed_length": length, "_grown_length": 0}
    snapshot = store.copy()
    with torch.no_grad():
        if isinstance(snapshot, ListStore) and not snapshot.has_one_shape:
            return _state_of_list(snapshot)
        buffer = snapshot.buffer
    unused, count = buffer.new_zeros((), dtype=torch.int64), snapshot.count()
    return {"_grows": True, "_buffer": buffer, "_fixed_length": unused, "_grown_length": count}


def take_store(state: dict[str, Any]) -> Store:
    """Builds a store, and removes its keys from `state`. The user's own attributes remain."""
    if "_element_shapes" in state:
        return _take_list(state)
    grows, buffer = state.pop("_grows"), state.pop("_buffer")
    fixed_length, grown_length = state.pop("_fixed_length"), state.pop("_grown_length")
    state.pop("_depth", None)  # written by 0.2.0
    if grows:
        return GrowingStore(buffer, grown_length, Origin(buffer))
    return FixedStore(buffer, fixed_length)


def _state_of_list(store: ListStore) -> dict[str, Any]:
    """Packs all elements into one tensor, since a queue uses a file descriptor for each tensor.

    That tensor also records the array's device, so that `map_location` applies to it.
    """
    flat = [element.reshape(-1) for element in store.elements]
    values = cat(flat) if flat else torch.empty(0, device=store.device)
    return {
        "_element_shape": store.shape,
        "_element_shapes": [tuple(element.shape) for element in store.elements],
        "_values": None if store.device is None else values,
        "_dtype": store.dtype,
    }


def _take_list(state: dict[str, Any]) -> ListStore:
    shapes, values = state.pop("_element_shapes"), state.pop("_values")
    parts = values.split([math.prod(shape) for shape in shapes]) if shapes else ()
    elements = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
    device = None if values is None else values.device
    shape, dtype = state.pop("_element_shape"), state.pop("_dtype")
    return ListStore(elements, shape, dtype, device, Origin(torch.empty(0)))
