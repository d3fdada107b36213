"""The store of an array with a capacity. Its state is two tensors that are updated in place."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_ext._compiler.patches import control_flow
from torch_ext._core.native import direct
from torch_ext._core.symbols import is_plain_number
from torch_ext.ops.joining.stack import stack
from torch_ext.ops.slots.array import array_read
from torch_ext.ops.slots.gather import array_gather
from torch_ext.ops.slots.lengths import array_record, array_record_many, array_splice
from torch_ext.tensor_array import arguments
from torch_ext.tensor_array.arguments import Index, Values
from torch_ext.tensor_array.buffered import BufferedStore, copy_into


class FixedStore(BufferedStore):
    """Each change is one operator, so an error cannot leave contents and length inconsistent."""

    length: Tensor  # 0-dim int64, on the buffer's device

    def __init__(self, buffer: Tensor, length: Tensor) -> None:
        self.buffer = buffer
        self.length = length
        control_flow.prepare()

    def count(self) -> int:
        length = self.length.item()
        if not is_plain_number(length):  # an unbacked symbol, whose range the compiler must be told
            torch._check(length >= 0)
            torch._check(length <= self.buffer.shape[0])
        return length  # type: ignore[return-value]

    def new_length(self) -> Tensor:
        # Inductor would remove a `clone`. The result would then alias the length, which could not
        # be updated in place afterwards.
        return self.length.clamp(min=0)

    def written(self) -> Tensor:
        if torch.jit.is_tracing():
            return self.buffer[: self.new_length()]  # an int would be traced as a constant
        return self.buffer[: self.count()]

    def locate(self, op: str, index: Index) -> Index:
        """Like `arguments.locate`, but never synchronizes.

        If the host cannot check the index, a bad one becomes a negative tensor, which the operator
        then rejects.
        """
        if _is_on_host(self.length) and (not isinstance(index, Tensor) or _is_on_host(index)):
            return arguments.locate(op, index, self.count())
        if isinstance(index, Tensor):
            arguments.check_index_tensor(op, "index", index)
            slot = index.reshape(())
        else:
            asked = arguments.read_index(op, index)
            slot = self.length + asked if asked < 0 else torch.full_like(self.length, asked)
        return torch.where(slot < self.length, slot, -1)

    def read(self, op: str, index: Index) -> Tensor:
        if self.buffer.requires_grad:
            _check_no_grad(op, "buffer", self.buffer)
        slot = arguments.index_tensor(op, index, self.buffer)
        return arguments.call(op, array_read, self.buffer, slot)

    def gather(self, op: str, index: Tensor | list[int]) -> Tensor:
        if self.buffer.requires_grad:
            _check_no_grad(op, "buffer", self.buffer)
        slots = arguments.indices_tensor(index, self.buffer)
        return arguments.call(op, array_gather, self.buffer, slots)

    def try_write(self, index: Index, value: Tensor) -> bool:
        written = direct.try_array_write(self.buffer, self.length, index, value)
        return written is not None or self._try_record(index, value)

    def try_append(self, value: Tensor) -> bool:
        written = direct.try_array_write(self.buffer, self.length, self.length, value)
        return written is not None or self._try_record(self.length, value)

    def _try_record(self, index: Index, value: Tensor) -> bool:
        try:
            return direct.array_record(self.buffer, self.length, index, value) is None
        except (IndexError, RuntimeError):
            return False  # `write` raises it again, with the method's name

    def write(self, op: str, index: Index, value: Tensor) -> None:
        _check_no_grad(op, "value", value)
        slot = arguments.index_tensor(op, index, self.buffer)
        arguments.call(op, array_record, self.buffer, self.length, slot, value)

    def scatter(self, op: str, index: Tensor | list[int], values: Tensor) -> None:
        self._check_values(op, values)
        _check_no_grad(op, "values", values)
        slots = arguments.indices_tensor(index, self.buffer)
        arguments.call(op, array_record_many, self.buffer, self.length, slots, values)

    def append(self, op: str, value: Tensor) -> None:
        _check_no_grad(op, "value", value)
        state = self.buffer, self.length
        arguments.call(op, array_record, *state, self.length, value, if_no_slot="the array is full")

    def extend(self, op: str, values: Values) -> None:
        self._check_values(op, values)
        _check_no_grad(op, "values", values)
        if not isinstance(values, Tensor):
            if not values:
                return
            values = arguments.call(op, stack, values)
        arguments.call(op, array_splice, self.buffer, self.length, self.length, values)

    def fill(self, op: str, tensor: Tensor) -> None:
        """Like `extend` for a new, empty array, whose length need not be read."""
        _check_no_grad(op, "tensor", tensor)
        arguments.call(op, copy_into, self.buffer[: tensor.shape[0]], tensor)
        self.length.fill_(tensor.shape[0])

    def truncate(self, op: str, n: Index) -> None:
        if isinstance(n, Tensor) and not _is_on_host(n):
            arguments.check_index_tensor(op, "n", n)
        else:
            n = arguments.read_count(op, n, "n")
        self._keep(op, arguments.index_tensor(op, n, self.buffer))

    def pop(self, op: str) -> Tensor:
        _check_no_grad(op, "buffer", self.buffer)
        last = self.length - 1
        value = arguments.call(op, array_read, self.buffer, last, if_no_slot="the array is empty")
        self._keep(op, last)
        return value

    def map(self, convert: Callable[[Tensor], Tensor]) -> "FixedStore":
        buffer = convert(self.buffer)
        if buffer is self.buffer:
            return self
        return FixedStore(buffer, self.length.to(buffer.device, copy=True))

    def _keep(self, op: str, count: Tensor) -> None:
        nothing = self.buffer.new_empty((0, *self.shape))
        arguments.call(op, array_splice, self.buffer, self.length, count, nothing)


def _is_on_host(tensor: Tensor) -> bool:
    """Whether `item()` would neither synchronize nor bake a constant into a trace."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(tensor) is not Tensor:
        return False
    # Inside `torch.func` transforms such as vmap, tensors are wrappers.
    return tensor.is_cpu and torch.func.debug_unwrap(tensor) is tensor


def _check_no_grad(op: str, name: str, values: Values) -> None:
    if arguments.carries_gradient(values):
        raise RuntimeError(
            f"{op}: {name} requires grad or has a tangent, but an array with a capacity is not "
            "differentiable; make the array without a capacity to get gradients, or else detach "
            f"{name} or use torch.no_grad()"
        )
