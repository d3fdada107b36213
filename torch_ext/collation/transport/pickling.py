"""Pickles a worker's leaves, and their views, as places in a segment.

The leaves are ordinary tensors, which the caller of `collate` may view, modify or drop. Any other
tensor is left to the function that was registered before, which is normally PyTorch's.
"""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch import Tensor

from torch_ext._core.native import direct
from torch_ext.collation.transport import descriptors, pool


@functools.cache
def install() -> None:
    previous = ForkingPickler._extra_reducers[Tensor]  # type: ignore[attr-defined]
    ForkingPickler.register(Tensor, functools.partial(_reduce, previous))


def _reduce(previous: Callable[[Tensor], Any], tensor: Tensor) -> Any:
    place = direct.send_leaf(tensor)
    if place is None:
        return previous(tensor)
    if place is NotImplemented:
        if tensor.numel() == 0:
            return previous(torch.empty_like(tensor))
        try:
            place = direct.send_leaf(_copy_to_segment(tensor))
        except (OSError, RuntimeError) as error:
            # The queue would print the error and drop the batch, and the loader would wait for it.
            return _raise, (error,)
    return _receive, (pool.of_this_process().server.address, *place)


def _copy_to_segment(tensor: Tensor) -> Tensor:
    lease = pool.of_this_process().lease(tensor.nbytes, is_for_sending=True)
    strides = torch.empty_like(tensor, device="meta").stride()
    return lease.empty(tensor.dtype, tensor.shape, strides).copy_(tensor)


def _receive(address: str, segment_id: int, generation: int, *place: Any) -> Tensor:
    return descriptors.mapped_segment(address, segment_id, generation).receive(generation, *place)


def _raise(error: Exception) -> NoReturn:
    raise error
