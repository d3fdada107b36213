"""Chooses an array's store, and moves it to another when gradients come and go.

There is a store for each kind of array, and all have the same methods.

| Store | For | Holds |
| `fixed.FixedStore` | A capacity | A buffer, and its length as a tensor beside it |
| `growing.GrowingStore` | One shape, no capacity | A buffer that doubles, and an int |
| `listed.ListStore` | Free sizes, or gradients | A tensor for each element |

A method that can fail takes `op`, the member's name for its errors, and fails before it changes
anything. Each `try_` method is a shortcut, which either does the whole call or returns False.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext._core.arguments import as_device, check_option
from torch_ext.tensor_array import arguments
from torch_ext.tensor_array.arguments import Values
from torch_ext.tensor_array.fixed import FixedStore
from torch_ext.tensor_array.growing import GrowingStore
from torch_ext.tensor_array.listed import ListStore
from torch_ext.tensor_array.origin import Origin

Store = FixedStore | GrowingStore | ListStore

_OP = "TensorArray"

# `torch.zeros` takes these for a dtype.
_PYTHON_DTYPES: tuple[object, ...] = (bool, int, float, complex)


def new_store(
    element_shape: Sequence[int | None] | None,
    capacity: int | None,
    dtype: torch.dtype | None,
    device: torch.device | str | int | None,
) -> Store:
    if element_shape is not None and not (
        isinstance(element_shape, Sequence)
        and all(size is None or arguments.is_size(size) for size in element_shape)
    ):
        raise RuntimeError(
            f"{_OP}: element_shape is {element_shape!r}; it must be a sequence of sizes, in which "
            "None stands for any size, or else None"
        )
    if capacity is not None and not arguments.is_size(capacity):
        raise RuntimeError(
            f"{_OP}: capacity is {capacity!r}; it must be None or an int of at least 0"
        )
    if not any(dtype is each for each in _PYTHON_DTYPES):
        check_option(_OP, "dtype", dtype, torch.dtype)
    device = as_device(_OP, device)

    if element_shape is None or any(size is None for size in element_shape):
        if capacity is not None:
            raise RuntimeError(
                f"{_OP}: capacity is {capacity}; it must be None, since element_shape is "
                f"{element_shape!r} and only elements of one shape fit a buffer"
            )
        shape = None
        if element_shape is not None:
            shape = tuple(None if x is None else arguments.as_size(x) for x in element_shape)
        model = torch.empty(0, dtype=dtype, device=device)  # which names "cuda" as "cuda:0"
        home = None if device is None else model.device
        return ListStore([], shape, None if dtype is None else model.dtype, home, Origin(model))

    sizes = [arguments.as_size(x) for x in (0 if capacity is None else capacity, *element_shape)]
    buffer = torch.zeros(sizes, dtype=dtype, device=device)
    if capacity is None:
        return GrowingStore(buffer, 0, Origin(buffer))
    return FixedStore(buffer, buffer.new_zeros((), dtype=torch.int64))


def suited_to(op: str, store: Store, values: Values) -> Store:
    """`store`, or a list of its elements if its buffer would lose the gradients of `values`."""
    if not isinstance(store, GrowingStore) or not arguments.carries_gradient(values):
        return store
    elements = list(store.copies(op, range(store.length)))  # Dynamo cannot extend a result
    return ListStore(elements, store.shape, store.dtype, store.device, store.origin)


def after_shortening(store: Store) -> Store:
    """`store`, or a buffer again if it was a list only for the gradients that it has lost."""
    if not isinstance(store, ListStore) or store.elements or not store.has_one_shape:
        return store
    if torch.compiler.is_compiling():
        return GrowingStore(store.buffer, 0, store.origin)
    with torch.inference_mode(False):  # the list could be written anywhere
        return GrowingStore(store.buffer, 0, store.origin)


def converted(store: Store, *args: object, **kwargs: object) -> Store:
    """`Tensor.to` of each element. It settles an open dtype or device only if it names one."""
    if isinstance(store, ListStore) and (store.dtype is None or store.device is None):
        given = [*args, *kwargs.values()]
        names_dtype = any(isinstance(each, (torch.dtype, Tensor)) for each in given)
        names_device = any(
            isinstance(each, (torch.device, str, int, Tensor)) and not isinstance(each, bool)
            for each in given
        )
        before = torch.empty(0, dtype=store.dtype, device=store.device)
        after = before.to(*args, **kwargs)  # type: ignore[call-overload]
        dtype = after.dtype if names_dtype else store.dtype
        device = after.device if names_device else store.device
        if after is before and (dtype, device) == (store.dtype, store.device):
            return store
        return ListStore([], store.shape, dtype, device, Origin(after))
    return store.map(lambda tensor: tensor.to(*args, **kwargs))  # type: ignore[call-overload]
