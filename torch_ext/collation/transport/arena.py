"""Allocates the leaves of one batch in a worker."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from torch_ext._core.native import HAS_KERNELS, direct
from torch_ext.collation.transport import memory, pickling, pool

_ALIGNMENT = 64  # of each leaf in its segment

# If the leaves outgrow their segment, the next one is as large as they are so far, up to this many
# bytes. Many small leaves then take few segments.
_MOST_BYTES_AHEAD = 1 << 20


class Arena:
    """Leaves share one segment if all are reserved before the first is made.

    A caller that cannot reserve them all beforehand gives its guess of their `expected` bytes.
    """

    def __init__(self, expected: int = 0) -> None:
        self.reserved = 0
        self._expected = expected
        self._made = 0
        self._lease: Any = None

    def reserve(
        self, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] | None = None
    ) -> Callable[[], Tensor]:
        """Returns a function that makes the uninitialised leaf. Any `strides` must be dense."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes == 0 or not HAS_KERNELS:
            return functools.partial(_ordinary_tensor, dtype, shape, strides)
        nbytes += -nbytes % _ALIGNMENT
        self.reserved += nbytes
        return functools.partial(self._make, nbytes, dtype, shape, strides)

    def reserve_copy(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Returns a function that copies a CPU tensor into a leaf, with `clone`'s strides."""
        make = self.reserve(tensor.dtype, tensor.shape, pickling.strides_of_clone(tensor))
        return lambda: make().copy_(tensor)

    def _make(self, nbytes: int, *metadata: Any) -> Tensor:
        leaf = self._lease.empty(*metadata) if self._lease else None
        if leaf is None:
            pickling.install()
            remaining = max(self.reserved, self._expected) - self._made
            ahead = min(self._made, _MOST_BYTES_AHEAD)
            self._lease = pool.of_this_process().lease(max(remaining, ahead))
            if self._lease:
                leaf = self._lease.empty(*metadata)
            else:
                with memory.making_room_for(nbytes):
                    leaf = direct.private_leaf(*metadata)
        self._made += nbytes
        return leaf


def arena_if_in_worker() -> Arena | None:
    return None if get_worker_info() is None else Arena()


def _ordinary_tensor(
    dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] | None
) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    return tensor if strides is None else tensor.set_(tensor.untyped_storage(), 0, shape, strides)
