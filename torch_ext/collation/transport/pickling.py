"""Pickles a worker's leaves, and their views, as places in a segment.

The leaves are ordinary tensors, which the caller of `collate` may view, modify or drop. Any other
tensor or storage is left to the function that was registered before, which is normally PyTorch's.
"""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch import Tensor, UntypedStorage

from torch_ext._core.native import direct
from torch_ext.collation.transport import descriptors, pool


@functools.cache
def install() -> None:
    for kind, reduce in ((Tensor, _reduce_tensor), (UntypedStorage, _reduce_storage)):
        previous = ForkingPickler._extra_reducers[kind]  # type: ignore[attr-defined]
        ForkingPickler.register(kind, functools.partial(reduce, previous))


def _reduce_tensor(previous: Callable[[Tensor], Any], tensor: Tensor) -> Any:
    return _reduce_leaf(tensor) or previous(tensor)


def _reduce_storage(previous: Callable[[UntypedStorage], Any], storage: UntypedStorage) -> Any:
    """PyTorch pickles the storage of a tensor subclass, and of a tensor that requires grad."""
    if storage.device.type == "cpu":
        reduced = _reduce_leaf(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage))
        if reduced:
            return _storage_of, reduced
    return previous(storage)


def _reduce_leaf(tensor: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]] | None:
    place = direct.send_leaf(tensor)
    if place is None:
        return None
    if place is NotImplemented:
        if tensor.numel() == 0:
            return functools.partial(torch.empty, dtype=tensor.dtype, device="cpu"), (tensor.shape,)
        try:
            place = direct.send_leaf(_copy_to_segment(tensor))
        except (OSError, RuntimeError) as error:
            # The queue would print the error and drop the batch, and the loader would wait for it.
            return _raise, (error,)
    return _receive, (pool.of_this_process().server.address, *place)


def _copy_to_segment(tensor: Tensor) -> Tensor:
    lease = pool.of_this_process().lease(tensor.nbytes, is_for_sending=True)
    return lease.empty(tensor.dtype, tensor.shape, strides_of_clone(tensor)).copy_(tensor)


def strides_of_clone(tensor: Tensor) -> tuple[int, ...]:
    return (tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")).stride()


def _receive(address: str, segment_id: int, generation: int, *place: Any) -> Tensor:
    return descriptors.mapped_segment(address, segment_id, generation).receive(generation, *place)


def _storage_of(rebuild: Callable[..., Tensor], arguments: tuple[Any, ...]) -> UntypedStorage:
    return rebuild(*arguments).untyped_storage()


def _raise(error: Exception) -> NoReturn:
    raise error
