"""What the package finds in place of the direct entries."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from torch_ext._core.storage import check_storage

# Listing the offsets of this many elements takes about a second.
_MOST_LISTED = 1 << 22


def _decline(*_: object) -> Any:
    return NotImplemented


class NoEntries:
    """Declines every call, so that it goes to `torch.ops`. It has no pool and serves nothing."""

    def __init__(self) -> None:
        self._is_accelerated = False

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _decline

    def try_array_write(self, *_: object) -> bool:
        return False

    def try_snapshot(self, value: Tensor) -> None:
        check_storage("ext::snapshot", "value", value)  # or the caller's `clone` would crash

    def set_accelerated(self, enabled: bool) -> bool:
        previous, self._is_accelerated = self._is_accelerated, enabled
        return previous

    def acceleration_counts(self) -> list[Any]:
        return []

    def overlap_refusal(self, sizes: Sequence[int], strides: Sequence[int]) -> str | None:
        """Worded as in `csrc/ops/support/overlap.cpp`."""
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
    """None if it is undecided."""
    dims = sorted((stride, size) for stride, size in zip(strides, sizes, strict=True) if size > 1)
    if dims and dims[0][0] == 0:
        return True
    # A dim whose stride is past all that the smaller ones reach cannot cause an overlap.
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
