"""Chooses the *store* that holds an array's elements, and switches it for gradients.

There are three stores, with the same methods.

| Store | For | Holds |
| `fixed.FixedStore` | A capacity | A buffer, and the length as a tensor |
| `growing.GrowingStore` | One shape, no capacity | A buffer that doubles, and an int length |
| `listed.ListStore` | An open shape, or gradients | A tensor for each element |

A method that can fail takes `op`, the public method's name for errors, and raises before it changes
anything. Each `try_` method is a fast path, which either completes the call or returns False or
None. `try_read` is `array[index]` for an int.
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

# `torch.zeros` accepts these Python types as dtypes.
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
        probe = torch.empty(0, dtype=dtype, device=device)  # resolves "cuda" to "cuda:0"
        target_device = None if device is None else probe.device
        return ListStore(
            [], shape, None if dtype is None else probe.dtype, target_device, Origin(probe)
        )

    sizes = [arguments.as_size(x) for x in (0 if capacity is None else capacity, *element_shape)]
    buffer = torch.zeros(sizes, dtype=dtype, device=device)
    if capacity is None:
        return GrowingStore(buffer, 0, Origin(buffer))
    return FixedStore(buffer, buffer.new_zeros((), dtype=torch.int64))


def one_shape_of(op: str, store: Store) -> Sequence[int | None]:
    """Returns the elements' shape, and raises if it is open."""
    if store.shape is None or any(size is None for size in store.shape):
        raise RuntimeError(
            f"{op}: element_shape is {store.shape}; it must give every size, "
            "so that the elements have one shape"
        )
    return store.shape


def suited_to(op: str, store: Store, values: Values) -> Store:
    """Returns `store`, or a `ListStore` copy if its buffer would lose the gradients of `values`."""
    if not isinstance(store, GrowingStore) or not arguments.carries_gradient(values):
        return store
    # Dynamo cannot extend the list that an operator returns, so it is copied.
    elements = list(store.copies(op, range(store.length)))
    return ListStore(elements, store.shape, store.dtype, store.device, store.origin)


def after_shortening(store: Store) -> Store:
    """Returns `store`, or a `GrowingStore` if it was a list only for gradients and is now empty."""
    if not isinstance(store, ListStore) or store.elements or not store.has_one_shape:
        return store
    if torch.compiler.is_compiling():
        return GrowingStore(store.buffer, 0, store.origin)
    with torch.inference_mode(False):  # like the list, it must be writable in any mode
        return GrowingStore(store.buffer, 0, store.origin)


def converted(store: Store, *args: object, **kwargs: object) -> Store:
    """Applies `Tensor.to`. A dtype or device that is still None is set only if it is given."""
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
