"""Gives a `DataLoader` with the default `collate_fn` the transport of `collate`.

PyTorch's own code still walks the samples, builds the containers and converts arrays and numbers.
Only the memory of the results differs, so their values, dtypes, strides and errors are PyTorch's.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.utils.data import dataloader, get_worker_info
from torch.utils.data._utils import collate as stock

from torch_ext._core import private
from torch_ext._core.native import HAS_KERNELS
from torch_ext.collation import joining, kinds
from torch_ext.collation.leaves import Leaf
from torch_ext.collation.transport.arena import Arena

_is_enabled = False


def set_enabled(enabled: bool) -> None:
    """Decides for the workers that are started from here on."""
    global _is_enabled
    _is_enabled = enabled
    if enabled and HAS_KERNELS:
        _patch_iterators()


@functools.cache
def _patch_iterators() -> None:
    """Replaces the function that an iterator hands to its workers.

    Entries in `default_collate_fn_map` would not reach a spawned worker, and would not see where
    one batch ends and the next begins.
    """
    with private.or_warn("a DataLoader's workers do not reuse shared memory under accelerate"):
        initialize = dataloader._BaseDataLoaderIter.__init__

        @functools.wraps(initialize)
        def initialize_with_transport(self: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            initialize(self, loader, *args, **kwargs)
            if (
                _is_enabled
                and loader.num_workers > 0
                and loader.collate_fn is stock.default_collate
            ):
                self._collate_fn = _DefaultCollate()

        dataloader._BaseDataLoaderIter.__init__ = initialize_with_transport  # type: ignore[method-assign]


class _DefaultCollate:
    """`default_collate` into reused segments. A spawned worker imports it when it is unpickled."""

    def __init__(self) -> None:
        self._batch_bytes = 0  # the next batch is probably as large as the last

    def __call__(self, batch: Any) -> Any:
        if get_worker_info() is None:
            return stock.default_collate(batch)
        arena = Arena(self._batch_bytes)
        functions = {kind: _in_arena(x, arena) for kind, x in stock.default_collate_fn_map.items()}
        result = stock.collate(batch, collate_fn_map=functions)
        self._batch_bytes = arena.reserved
        return result


def _in_arena(function: Callable[..., Any], arena: Arena) -> Callable[..., Any]:
    """Returns the counterpart of one of PyTorch's functions. A user's function stays."""
    kind = kinds.KIND_OF_FUNCTION.get(id(function))
    if kind is kinds.TENSOR:
        return functools.partial(_collate_tensors, arena)
    if kind is kinds.NUMBER:
        return functools.partial(_collate_numbers, function, arena)
    return function


def _collate_numbers(function: Callable[..., Tensor], arena: Arena, batch: Any, **rest: Any) -> Any:
    result = function(batch, **rest)
    return arena.reserve_copy(result)() if result.is_cpu else result


def _collate_tensors(arena: Arena, batch: Sequence[Any], **_: Any) -> Any:
    if build := Leaf((), "", arena).plan_direct(batch):
        return build()
    return joining.plan_as_stock(batch, arena)()
