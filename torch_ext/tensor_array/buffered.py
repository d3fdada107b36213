"""The base of `FixedStore` and `GrowingStore`, which keep their elements in one buffer."""

import abc
from threading import RLock

import torch
from torch import Tensor

from torch_ext._core.native import direct
from torch_ext.ops.joining.stack import stack
from torch_ext.ops.unbind import unbind_copy
from torch_ext.tensor_array import arguments
from torch_ext.tensor_array.arguments import Values


class BufferedStore(abc.ABC):
    buffer: Tensor  # the slots, along dim 0; those past the length are zeros
    length: Tensor | int
    lock: "RLock | None" = None  # see locks.py

    @abc.abstractmethod
    def count(self) -> int:
        """Returns the length as an int."""

    @abc.abstractmethod
    def written(self) -> Tensor:
        """A view of the first `length` slots."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.buffer.shape[1:])

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def device(self) -> torch.device:
        return self.buffer.device

    def try_read(self, index: int) -> Tensor | None:
        return direct.try_array_read(self.buffer, self.length, index)

    def copies(self, op: str, slots: range) -> list[Tensor]:
        if not slots:
            return []
        rising = slots if slots.step > 0 else slots[::-1]
        found = arguments.call(
            op, unbind_copy, self.buffer[rising[0] : rising[-1] + 1 : rising.step]
        )
        return found if slots.step > 0 else found[::-1]

    def stack(self, op: str, dim: int) -> Tensor:
        return self._copy_with_slots_on(op, arguments.wrap_dim(op, dim, self.buffer.dim()))

    def concat(self, op: str, dim: int) -> tuple[Tensor, Tensor]:
        dim = arguments.wrap_dim(op, dim, self.buffer.dim() - 1)
        whole = self._copy_with_slots_on(op, dim)
        sizes = whole.new_full((whole.shape[dim],), whole.shape[dim + 1], dtype=torch.int64)
        return whole.flatten(dim, dim + 1), sizes

    def _copy_with_slots_on(self, op: str, dim: int) -> Tensor:
        # Inductor would remove a `clone`, so `unbind_copy` of a single slice makes the copy.
        return arguments.call(op, unbind_copy, self.written().movedim(0, dim)[None])[0]

    def _check_values(self, op: str, values: Values) -> None:
        arguments.check_values(op, values, self.shape, self.dtype, self.device)


def copy_into(destination: Tensor, values: Values) -> None:
    """Copies `values` into as many slots of `destination`, which they may alias."""
    if isinstance(values, Tensor):
        stack([values], out=destination[None])
    else:
        stack(values, out=destination)
