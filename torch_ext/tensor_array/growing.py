"""The store of an array of one shape without a capacity, while no element carries a gradient."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core.native import direct
from torch_ext._core.symbols import guard_or_false
from torch_ext.ops.joining.cat import cat
from torch_ext.ops.slots.array import array_read, array_write
from torch_ext.tensor_array import arguments
from torch_ext.tensor_array.arguments import Index, Values
from torch_ext.tensor_array.buffered import BufferedStore, copy_into
from torch_ext.tensor_array.origin import Origin, refuse


class GrowingStore(BufferedStore):
    """The buffer at least doubles when it is outgrown, for which the host must know the length."""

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
        """A tensor is left to `read`, so that no one waits for it."""
        return index if isinstance(index, Tensor) else arguments.locate(op, index, self.length)

    def read(self, op: str, index: Index) -> Tensor:
        slot = arguments.index_tensor(op, index, self.buffer)
        return arguments.call(op, array_read, self.written(), slot)

    def try_write(self, index: Index, value: Tensor) -> bool:
        if type(index) is not int or index > self.length:
            return False
        if not direct.try_array_write(self.buffer, None, index, value):
            return False
        if index == self.length:
            self.length += 1
        return True

    def try_append(self, value: Tensor) -> bool:
        if not direct.try_array_write(self.buffer, None, self.length, value):
            return False
        self.length += 1
        return True

    def write(self, op: str, index: Index, value: Tensor) -> None:
        slot, length = arguments.read_index(op, index), self.length
        if torch.compiler.is_compiling() or type(value) is not Tensor:
            self._check_can_be_traced(op, slot, value)
        if slot < 0:
            raise IndexError(f"{op}: index is {slot}; it must not be negative")
        buffer = self._with_room_for(op, slot)
        if is_dynamo_compiling() or not direct.try_array_write(buffer, None, slot, value):
            index = arguments.index_tensor(op, slot, buffer)
            arguments.call(op, array_write, buffer, index, value)
        if slot > length and buffer is self.buffer:
            buffer[length:slot].zero_()  # compiled code that failed may have written there
        if slot >= length:
            self.buffer, self.length = buffer, slot + 1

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
            # If the graph fails later, the old length stays, and so must the old contents.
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
        """Without the spare slots, which a pickle would hold too."""
        buffer = self._copy_of(self.length, self.length)
        return GrowingStore(buffer, self.length, Origin(buffer))

    def _with_room_for(self, op: str, slot: int) -> Tensor:
        """The buffer if it has that slot, and otherwise a larger copy."""
        if slot < self.buffer.shape[0]:
            return self.buffer
        try:
            return self._copy_of(self.length, max(slot + 1, 2 * self.buffer.shape[0]))
        except RuntimeError as error:
            raise type(error)(f"{op}: index is {slot}, and growing to it failed: {error}") from None

    def _copy_of(self, kept: int, slots: int) -> Tensor:
        """A new buffer that starts with the first `kept` slots."""
        old = self.buffer.detach() if self.buffer.requires_grad else self.buffer
        if torch.compiler.is_compiling() or type(old) is not Tensor or torch.jit.is_tracing():
            buffer = old.new_zeros((slots, *old.shape[1:]))
            if not guard_or_false(kept == 0):
                copy_into(buffer[:kept], old[:kept])
            return buffer
        # Joined to a broadcast zero, the slots make the new buffer in one pass.
        parts = [old[:kept], old.new_zeros(()).expand(slots - kept, *old.shape[1:])]
        if old.is_inference() == torch.is_inference_mode_enabled():
            return cat(parts)
        # Growing in inference mode must not leave a buffer that can be written only there.
        with torch.inference_mode(old.is_inference()):
            return cat(parts)

    def _check_can_be_traced(self, op: str, slot: int, value: Tensor) -> None:
        """The length is a Python number, which no graph can change from one run to the next."""
        if guard_or_false(slot < self.length):
            return
        if guard_or_false(slot >= self.length) and not self.origin.is_outside_trace(value):
            return
        places = "in a traced loop, in an exported program, or to an index that depends on data"
        refuse(op, f"grow {places}")


def _check_can_write(op: str, buffer: Tensor) -> None:
    """A stock write would refuse too, but only after it has changed the data."""
    if torch.compiler.is_compiling():
        return
    if buffer.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(
            f"{op}: the array was made in inference mode; it can be written only there"
        )
