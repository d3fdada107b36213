"""Gets a batch out of a `DataLoader`'s worker.

PyTorch sends each tensor in a shared segment of its own, and a segment costs hundreds of
microseconds to make and to hand over. Here a batch's large leaves lie in one segment, and its small
ones go through the pipe.

The leaves are ordinary tensors, which the caller of `collate` may view, change or drop. Only their
storages are marked, and the worker's pickler sends a marked storage by its own route.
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

# The pipe copies a leaf several times, but then it holds no segment and no file descriptor.
_MOST_BYTES_THROUGH_PIPE = 64 << 10

# A leaf that is this many times smaller than its segment's largest is copied out on arrival. That
# costs little, and keeping it would otherwise keep the whole segment.
_SMALLER_TO_COPY_OUT = 8

_ALIGNMENT = 64  # that of PyTorch's own allocations

# The attribute of a marked storage: None for the pipe, or the arguments of `_receive_slice`.
_ROUTE = "_torch_ext_route"


class Parcel:
    """The memory of one batch. All of it is reserved before any is made."""

    def __init__(self) -> None:
        self._nbytes = self._largest = 0

    def reserve(
        self, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] | None = None
    ) -> Callable[[], Tensor]:
        """Returns what makes the uninitialised leaf. Any `strides` must be dense."""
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
        # A storage of its own, since torch.save refuses two dtypes on one, and writes all of it.
        storage = self._segment[offset : offset + nbytes]
        is_copied = nbytes * _SMALLER_TO_COPY_OUT <= self._largest
        setattr(storage, _ROUTE, (self._segment, offset, nbytes, is_copied))
        return storage


def parcel_if_in_worker() -> Parcel | None:
    if get_worker_info() is None:
        return None
    ForkingPickler.register(UntypedStorage, _reduce_storage)
    return Parcel()


def _for_pipe(nbytes: int) -> UntypedStorage:
    storage = UntypedStorage(nbytes)
    setattr(storage, _ROUTE, None)
    return storage


def _reduce_storage(storage: UntypedStorage) -> Any:
    # `share_memory_` moves a marked storage to a segment of its own.
    if not hasattr(storage, _ROUTE) or storage.is_shared():
        return reduce_storage(storage)
    route = getattr(storage, _ROUTE)
    if route is not None:
        return _receive_slice, route  # a pickle holds the segment once, however many slices name it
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
