"""Chooses the segment for a worker's next batch, and gives up those that it does not need."""

import os
import threading
from typing import Any

from torch_ext._core.native import HAS_KERNELS, direct
from torch_ext.collation.transport import descriptors, memory

# Each segment takes a file descriptor in the worker. Beyond this many, the pool gives up the oldest
# one that the loader has kept, which is then freed with its last tensor and not reused.
_MOST_SEGMENTS = 32

# A worker that itself keeps this many batches, as a shuffle buffer does, gets no further segment.
_MOST_LEASED = 16

# More free segments than this are given up, once that has been so for several batches in a row. The
# delay spares those that are all free at the start of an epoch.
_MOST_SPARE, _BATCHES_WITH_TOO_MANY = 2, 4

# A batch takes a segment of up to this many times its size. A segment is given up, whether or not
# it was taken, once several batches in a row would not even have filled half of it.
_MOST_OVERSIZE, _BATCHES_TOO_SMALL = 16, 32

# When batches outgrow a segment, the next one is made this much larger than needed.
_GROWTH = 1.125

_PAGE_BYTES = 64 << 10  # at most; a segment is rounded up to whole pages


class Pool:
    def __init__(self) -> None:
        self._segments: dict[int, Any] = {}  # by id, least recently used first
        self._small_batches: dict[int, int] = {}
        self._batches_with_too_many = 0
        self._lock = threading.Lock()  # the queue's thread takes segments too
        self.server = descriptors.Server(self._segments)

    def lease(self, nbytes: int, *, is_for_sending: bool = False) -> Any:
        """Returns a `Lease` with room for `nbytes`, or None if the worker holds too many."""
        with self._lock:
            free = self._free_segments()
            largest = nbytes * _MOST_OVERSIZE + _PAGE_BYTES
            fitting = [x for x in reversed(free) if nbytes <= x.capacity <= largest]
            if fitting:
                segment = min(fitting, key=lambda x: x.capacity)
                free.remove(segment)
                del self._segments[segment.id]
            elif is_for_sending or self._count_leased() < _MOST_LEASED:
                segment = self._create(nbytes, free)
            else:
                return None
            self._segments[segment.id] = segment
            for key, each in self._segments.items():
                is_small = 2 * nbytes + _PAGE_BYTES < each.capacity
                self._small_batches[key] = self._small_batches.get(key, 0) + 1 if is_small else 0
            self._drop_spare(free)
            return direct.Lease(segment)

    def _free_segments(self) -> list[Any]:
        free = []
        for segment in list(self._segments.values()):
            if segment.is_free and self._small_batches[segment.id] < _BATCHES_TOO_SMALL:
                free.append(segment)
            elif segment.is_free or (segment.is_retired and not segment.is_on_its_way):
                self._drop(segment)
        return free

    def _count_leased(self) -> int:
        return sum(segment.is_leased for segment in self._segments.values())

    def _create(self, nbytes: int, free: list[Any]) -> Any:
        if outgrown := [x for x in free if nbytes // 2 <= x.capacity < nbytes]:
            free.remove(outgrown[0])
            self._drop(outgrown[0])
            nbytes = int(nbytes * _GROWTH)
        delivered = [x for x in self._segments.values() if not x.is_on_its_way and x not in free]
        for segment in delivered[: max(0, len(self._segments) + 1 - _MOST_SEGMENTS)]:
            self._drop(segment)
        with memory.making_room_for(nbytes):
            return direct.Segment.create(nbytes)

    def _drop_spare(self, free: list[Any]) -> None:
        surplus = free[:-_MOST_SPARE]
        self._batches_with_too_many = self._batches_with_too_many + 1 if surplus else 0
        if self._batches_with_too_many >= _BATCHES_WITH_TOO_MANY:
            for segment in surplus:
                self._drop(segment)

    def _drop(self, segment: Any) -> None:
        del self._segments[segment.id], self._small_batches[segment.id]
        segment.retire()

    def abandon(self) -> None:
        """Closes a forked child's copies of the descriptors, without touching the segments."""
        self.server.close()
        self._segments.clear()


_pool: Pool | None = None
_first_use = threading.Lock()  # a dataset's own threads may collate


def of_this_process() -> Pool:
    global _pool
    with _first_use:
        _pool = _pool or Pool()
        return _pool


def _leave_to_parent() -> None:
    global _pool, _first_use
    if _pool:
        _pool.abandon()
    _pool, _first_use = None, threading.Lock()


if HAS_KERNELS:
    os.register_at_fork(after_in_child=_leave_to_parent)
