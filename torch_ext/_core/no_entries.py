"""A substitute for the native library's Python module, for when the library is not loaded."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from torch_ext._core.storage import check_storage

# The overlap check lists at most this many elements' offsets, which takes about a second.
_MOST_LISTED = 1 << 22


def _decline(*_: object) -> Any:
    return NotImplemented


class NoEntries:
    """Returns `NotImplemented` from each direct entry, so that the call goes to `torch.ops`.

    It has no arena, and `accelerate` only records its setting.
    """

    def __init__(self) -> None:
        self._is_accelerated = False

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _decline

    def try_array_write(self, *_: object) -> None:
        return None

    try_array_read = try_array_write

    def try_snapshot(self, value: Tensor) -> None:
        check_storage("ext::snapshot", "value", value)  # or the caller's `clone` would crash

    def set_accelerated(self, enabled: bool) -> bool:
        previous, self._is_accelerated = self._is_accelerated, enabled
        return previous

    def arena_usage(self) -> tuple[int, ...]:
        return (0,) * 5

    def acceleration_counts(self) -> list[Any]:
        return []

    def overlap_error(self, sizes: Sequence[int], strides: Sequence[int]) -> str | None:
        """Returns the error text for a self-overlapping layout, or None.

        The text matches `csrc/ops/support/overlap.cpp`.
        """
        overlaps = 0 not in sizes and _overlaps(sizes, strides)
        if overlaps is False:
            return None
        rule = (
            f"has shape {list(sizes)} and strides {list(strides)}; "
            "it is written, so it must not overlap itself"
        )
        if overlaps:
            return rule
        return (
            f"{rule}, and a search of {_MOST_LISTED} steps, the limit, cannot rule that out; "
            "write into a contiguous tensor"
        )


def _overlaps(sizes: Sequence[int], strides: Sequence[int]) -> bool | None:
    """Whether two elements share an offset, or None if the layout is too large to decide."""
    dims = sorted((stride, size) for stride, size in zip(strides, sizes, strict=True) if size > 1)
    if dims and dims[0][0] == 0:
        return True
    # A dim cannot cause an overlap if its stride exceeds the span of all smaller-stride dims.
    while dims and dims[-1][0] > sum(stride * (size - 1) for stride, size in dims[:-1]):
        dims.pop()
    if not dims:
        return False
    count = math.prod(size for _, size in dims)
    reach = sum(stride * (size - 1) for stride, size in dims)
    if count - 1 > reach:
        return True
    if count > _MOST_LISTED or reach >= 2**63:
        return None
    offsets = [0]  # not a tensor, since a tracer may be running
    for stride, size in dims:
        offsets = [offset + stride * index for offset in offsets for index in range(size)]
    return len(set(offsets)) < count
