"""The store of an array with one element shape and no capacity, while it holds no gradients."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core.native import direct
from torch_ext._core.symbols import guard_or_false
from torch_ext.ops.joining.cat import cat
from torch_ext.ops.joining.stack import stack
from torch_ext.ops.slots.array import array_read, array_write
from torch_ext.ops.slots.gather import array_gather, array_scatter
from torch_ext.tensor_array import arguments
from torch_ext.tensor_array.arguments import Index, Values
from torch_ext.tensor_array.buffered import BufferedStore, copy_into
from torch_ext.tensor_array.origin import Origin, raise_needs_capacity


class GrowingStore(BufferedStore):
    """The buffer at least doubles when it is full. That needs the length on the host, as an int."""

    length: int

    def __init__(self, buffer: Tensor, length: int, origin: Origin) -> None:
        self.buffer = buffer
        self.length = length
        self.origin = origin

    def count(self) -> int:
        return self.length

    def new_length(self) -> Tensor:
        return self.buffer.new_full((), self.length, dtype=torch.int64)

    def written(self) -> Tensor:
        return self.buffer[: self.length]

    def locate(self, op: str, index: Index) -> Index:
        """Leaves a tensor index for `read` to check, which avoids synchronizing."""
        return index if isinstance(index, Tensor) else arguments.locate(op, index, self.length)

    def read(self, op: str, index: Index) -> Tensor:
        slot = arguments.index_tensor(op, index, self.buffer)
        return arguments.call(op, array_read, self.written(), slot)

    def gather(self, op: str, index: Tensor | list[int]) -> Tensor:
        slots = arguments.indices_tensor(index, self.buffer)
        return arguments.call(op, array_gather, self.written(), slots)

    def try_write(self, index: Index, value: Tensor) -> bool:
        if type(index) is not int or index > self.length:
            return False
        buffer = direct.try_array_write(self.buffer, None, index, value)
        if buffer is None:
            return False
        if index == self.length:
            self.buffer, self.length = buffer, index + 1
        return True

    def try_append(self, value: Tensor) -> bool:
        buffer = direct.try_array_write(self.buffer, None, self.length, value)
        if buffer is None:
            return False
        self.buffer, self.length = buffer, self.length + 1
        return True

    def write(self, op: str, index: Index, value: Tensor) -> None:
        slot, length = arguments.read_index(op, index), self.length
        if torch.compiler.is_compiling() or type(value) is not Tensor:
            self._check_can_be_traced(op, slot, value)
        if slot < 0:
            raise IndexError(f"{op}: index is {slot}; it must not be negative")
        buffer = self._with_room_for(op, slot)
        if is_dynamo_compiling() or direct.try_array_write(buffer, None, slot, value) is None:
            index = arguments.index_tensor(op, slot, buffer)
            arguments.call(op, array_write, buffer, index, value)
        if slot > length and buffer is self.buffer:
            # Zero the skipped slots, which a compiled graph may have written before it failed.
            buffer[length:slot].zero_()
        if slot >= length:
            self.buffer, self.length = buffer, slot + 1

    def scatter(self, op: str, index: Tensor | list[int], values: Tensor) -> None:
        self._check_values(op, values)
        if arguments.count_of(values) == 0:
            return
        last, length = _highest_slot(op, index), self.length
        if torch.compiler.is_compiling() or type(values) is not Tensor:
            self._check_can_be_traced(op, last, values)
        buffer = self._with_room_for(op, last)
        _check_can_write(op, buffer)
        if last > length and buffer is self.buffer:
            buffer[length:last].zero_()  # as in `write`
        arguments.call(op, array_scatter, buffer, arguments.indices_tensor(index, buffer), values)
        if last >= length:
            self.buffer, self.length = buffer, last + 1

    def append(self, op: str, value: Tensor) -> None:
        self.write(op, self.length, value)

    def extend(self, op: str, values: Values) -> None:
        self._check_values(op, values)
        end = self.length + arguments.count_of(values)
        if end == self.length:
            return
        self.origin.check_can_change(op, values if isinstance(values, Tensor) else values[0])
        buffer = self._with_room_for(op, end - 1)
        _check_can_write(op, buffer)
        arguments.call(op, copy_into, buffer[self.length : end], values)
        self.buffer, self.length = buffer, end

    def truncate(self, op: str, n: Index) -> None:
        self.origin.check_can_change(op)
        kept = arguments.read_count(op, n, "n")
        if kept >= self.length:
            return
        if torch.compiler.is_compiling():
            # Do not zero in place: if the graph fails later, the array keeps its old length, and so
            # it must keep its old contents.
            self.buffer = self._copy_of(kept, self.buffer.shape[0])
        else:
            _check_can_write(op, self.buffer)
            self.buffer[kept : self.length].zero_()
        self.length = kept

    def pop(self, op: str) -> Tensor:
        if self.length == 0:
            raise IndexError(f"{op}: the array is empty")
        value = self.read(op, self.length - 1)
        self.truncate(op, self.length - 1)
        return value

    def map(self, convert: Callable[[Tensor], Tensor]) -> "GrowingStore":
        buffer = convert(self.buffer)
        return self if buffer is self.buffer else GrowingStore(buffer, self.length, Origin(buffer))

    def copy(self) -> "GrowingStore":
        """Copies only the slots in use, so that a pickle does not hold the spare ones."""
        buffer = self._copy_of(self.length, self.length)
        return GrowingStore(buffer, self.length, Origin(buffer))

    def _with_room_for(self, op: str, slot: int) -> Tensor:
        """Returns the buffer if it has that slot, and otherwise a larger copy."""
        if slot < self.buffer.shape[0]:
            return self.buffer
        try:
            return self._copy_of(self.length, max(slot + 1, 2 * self.buffer.shape[0]))
        except RuntimeError as error:
            raise type(error)(f"{op}: index is {slot}, and growing to it failed: {error}") from None

    def _copy_of(self, kept: int, slots: int) -> Tensor:
        """Returns a new buffer of `slots` slots: the first `kept` of this one, then zeros."""
        old = self.buffer.detach() if self.buffer.requires_grad else self.buffer
        if torch.compiler.is_compiling() or type(old) is not Tensor or torch.jit.is_tracing():
            buffer = old.new_zeros((slots, *old.shape[1:]))
            if not guard_or_false(kept == 0):
                copy_into(buffer[:kept], old[:kept])
            return buffer
        # Concatenating with an expanded zero fills the new buffer in one pass.
        parts = [old[:kept], old.new_zeros(()).expand(slots - kept, *old.shape[1:])]
        if old.is_inference() == torch.is_inference_mode_enabled():
            return cat(parts)
        # The new buffer is an inference tensor only if the old one was. Otherwise, growing in
        # inference mode would make the array read-only outside it.
        with torch.inference_mode(old.is_inference()):
            return cat(parts)

    def _check_can_be_traced(self, op: str, slot: int, value: Tensor) -> None:
        """Raises if the write needs a graph to change the length, which is a Python int."""
        if guard_or_false(slot < self.length):
            return
        if guard_or_false(slot >= self.length) and not self.origin.is_outside_trace(value):
            return
        places = "in a traced loop, in an exported program, or to an index that depends on data"
        raise_needs_capacity(op, f"grow {places}")


def _highest_slot(op: str, index: Tensor | list[int]) -> int:
    """Raises if a slot is negative. It synchronizes once if the index is on the GPU."""
    if isinstance(index, Tensor):
        lowest, highest = stack(index.aminmax()).tolist()
        if guard_or_false(lowest < 0):
            arguments.read_slots(op, index)
        return highest
    return max(arguments.read_slots(op, index))


def _check_can_write(op: str, buffer: Tensor) -> None:
    """Raises for an inference tensor. PyTorch would too, but only after changing the data."""
    if torch.compiler.is_compiling():
        return
    if buffer.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(
            f"{op}: the array was made in inference mode; it can be written only there"
        )
