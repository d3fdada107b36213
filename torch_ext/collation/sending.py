"""Moves a batch from a `DataLoader` worker to the main process.

PyTorch sends each tensor in its own shared-memory segment, which takes hundreds of microseconds to
create and hand over. Here all the large leaves of a batch share one segment, and the small ones are
sent as bytes through the queue's pipe.

The leaves are ordinary tensors, which the caller of `collate` may view, modify or drop. Only their
storages are marked, with an attribute that tells the worker's pickler how to send them.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.multiprocessing.reductions import reduce_storage
from torch.utils.data import get_worker_info

from torch_ext._core.native import direct

# Leaves up to this size go through the pipe. That copies them several times, but they then keep no
# segment or file descriptor open.
_MOST_BYTES_THROUGH_PIPE = 64 << 10

# A leaf that is this many times smaller than the largest in its segment is copied out on arrival.
# The copy is cheap, and otherwise holding on to a label would keep the whole segment alive.
_SMALLER_TO_COPY_OUT = 8

_ALIGNMENT = 64  # the same as PyTorch's CPU allocator

# The attribute that marks a storage. It holds None for the pipe, or `_receive_slice`'s arguments.
_TRANSFER = "_torch_ext_transfer"


class Arena:
    """Allocates the leaves of one batch in a worker. Reserve them all before making any."""

    def __init__(self) -> None:
        self._nbytes = self._largest = 0

    def reserve(
        self, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] | None = None
    ) -> Callable[[], Tensor]:
        """Returns a function that makes the uninitialised leaf. Any `strides` must be dense."""
        nbytes = math.prod(shape) * dtype.itemsize
        offset = None
        if nbytes > _MOST_BYTES_THROUGH_PIPE:
            offset = self._nbytes + -self._nbytes % _ALIGNMENT
            self._nbytes, self._largest = offset + nbytes, max(self._largest, nbytes)

        def make() -> Tensor:
            storage = _for_pipe(nbytes) if offset is None else self._slice(offset, nbytes)
            return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides or ())

        return make

    @functools.cached_property
    def _segment(self) -> UntypedStorage:
        segment = UntypedStorage._new_shared(self._nbytes)
        direct.map_pages(segment)
        return segment

    def _slice(self, offset: int, nbytes: int) -> UntypedStorage:
        if nbytes == self._nbytes:
            return self._segment
        # Each leaf gets its own storage object. `torch.save` raises if tensors of two dtypes share
        # a storage, and it would write the whole segment for one leaf.
        storage = self._segment[offset : offset + nbytes]
        is_copied = nbytes * _SMALLER_TO_COPY_OUT <= self._largest
        setattr(storage, _TRANSFER, (self._segment, offset, nbytes, is_copied))
        return storage


def arena_if_in_worker() -> Arena | None:
    if get_worker_info() is None:
        return None
    ForkingPickler.register(UntypedStorage, _reduce_storage)
    return Arena()


def _for_pipe(nbytes: int) -> UntypedStorage:
    storage = UntypedStorage(nbytes)
    setattr(storage, _TRANSFER, None)
    return storage


def _reduce_storage(storage: UntypedStorage) -> Any:
    # A marked storage is shared only if `share_memory_` has moved it to a segment of its own.
    if not hasattr(storage, _TRANSFER) or storage.is_shared():
        return reduce_storage(storage)
    transfer = getattr(storage, _TRANSFER)
    if transfer is not None:
        # Pickle memoizes the segment, so it is sent once for all of its slices.
        return _receive_slice, transfer
    if storage.nbytes() > _MOST_BYTES_THROUGH_PIPE:  # it has been resized
        return reduce_storage(storage)
    return _receive_bytes, (ctypes.string_at(storage.data_ptr(), storage.nbytes()),)


def _receive_bytes(content: bytes) -> UntypedStorage:
    storage = UntypedStorage(len(content))
    ctypes.memmove(storage.data_ptr(), content, len(content))
    return storage


def _receive_slice(
    segment: UntypedStorage, offset: int, nbytes: int, is_copied: bool
) -> UntypedStorage:
    storage = segment[offset : offset + nbytes]
    return storage.clone() if is_copied else storage
