"""`TensorArray`: a list of tensors of one shape, kept in one buffer and indexed by tensors."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from torch_ext._compat.scopes import is_fake, traced_depth
from torch_ext.ops.array import array_read, array_record, array_write
from torch_ext.ops.stack import stack
from torch_ext.ops.support import arguments, checks

Index = Tensor | int

_NAME = "TensorArray"


class TensorArray:
    """Slots of one shape and dtype, in which whatever was never written reads as zero.

    With a `capacity` the buffer never moves, and only `stack` makes the host wait for the GPU, so
    the array suits compiled loops and CUDA graphs. Without one it grows by doubling, for which the
    host must read each index.

    Args:
        element_shape: The shape of every element.
        capacity: The number of slots. An index past it is an error.
        dtype, device: As for `torch.zeros`.

    Raises:
        RuntimeError: A size or the capacity is negative, or no int.

    Example:
        >>> history = torch_ext.TensorArray((2,), capacity=8)
        >>> history.append(torch.tensor([1.0, 2.0]))
        >>> history.write(torch.tensor(2), history.read(0) * 2)
        >>> history.stack().tolist()
        [[1.0, 2.0], [0.0, 0.0], [2.0, 4.0]]
    """

    # How deep in traced code the array was made. Arrays that were pickled earlier lack it.
    _depth = 0

    def __init__(
        self,
        element_shape: Sequence[int],
        capacity: int | None = None,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        if not isinstance(element_shape, Sequence) or not all(map(_is_size, element_shape)):
            raise RuntimeError(
                f"{_NAME}: element_shape is {element_shape!r}; it must be a sequence of sizes"
            )
        if capacity is not None and not _is_size(capacity):
            raise RuntimeError(
                f"{_NAME}: capacity is {capacity!r}; it must be None or an int of at least 0"
            )
        self._grows = capacity is None
        sizes = (0 if capacity is None else capacity, *element_shape)
        shape = [arguments.as_int(_NAME, "a size", size) for size in sizes]
        self._buffer = torch.zeros(shape, dtype=dtype, device=device)
        # Each kind of array keeps its length where it needs it, and leaves the other at 0.
        self._fixed_length = self._buffer.new_zeros((), dtype=torch.int64)
        self._grown_length = 0
        self._depth = traced_depth()

    @classmethod
    def from_tensor(cls, tensor: Tensor, capacity: int | None = None) -> "TensorArray":
        """An array that holds a copy of each slice of `tensor` along dim 0.

        Raises:
            RuntimeError: `tensor` has no dims, needs a gradient, or exceeds `capacity`.
        """
        op = f"{_NAME}.from_tensor"
        _check_is_tensor(op, "tensor", tensor)
        checks.check_dense(op, "tensor", tensor)
        if tensor.dim() == 0:
            raise RuntimeError(f"{op}: tensor has shape []; it must have at least one dim")
        length = tensor.shape[0]
        array = cls(tensor.shape[1:], capacity, dtype=tensor.dtype, device=tensor.device)
        if capacity is None:
            array._buffer, array._grown_length = array._new_buffer(length), length
        elif capacity < length:
            raise RuntimeError(f"{op}: capacity is {capacity}; it must be at least {length}")
        else:
            array._fixed_length.fill_(length)
        _check_needs_no_gradient(op, "tensor", tensor)
        stack([tensor], out=array._buffer[None, :length])
        return array

    @property
    def buffer(self) -> Tensor:
        """All the slots, written or not. Growing replaces it; earlier views keep the old one."""
        return self._buffer

    @property
    def length(self) -> Tensor:
        """One past the highest slot written so far, as a new int64 tensor on the array's device."""
        if self._grows:
            return torch.full_like(self._fixed_length, self._grown_length)
        # Not a clone, which Inductor would drop, and then have to keep the length unwritten.
        return self._fixed_length.clamp(min=0)

    def write(self, index: Index, value: Tensor) -> None:
        """Copies `value` into a slot. If that fails, the array is as it was.

        Raises:
            IndexError: `index` is negative, or not below the capacity.
            RuntimeError: `value` does not have the elements' shape, dtype and device.
        """
        op = f"{_NAME}.write"
        _check_is_tensor(op, "value", value)
        if self._grows:
            self._write_growing(op, _read_index(op, index), value)
            return
        array_record(self._buffer, self._fixed_length, self._as_tensor(op, index), value)

    def append(self, value: Tensor) -> None:
        """Writes at `length`, in amortised constant time. It raises what `write` raises."""
        op = f"{_NAME}.append"
        _check_is_tensor(op, "value", value)
        if self._grows:
            self._write_growing(op, self._grown_length, value)
            return
        array_record(self._buffer, self._fixed_length, self._fixed_length, value)

    def read(self, index: Index) -> Tensor:
        """A copy of a slot.

        Raises:
            IndexError: `index` is not below the capacity or, without one, below `length`.
            RuntimeError: `buffer` needs a gradient.
        """
        op = f"{_NAME}.read"
        _check_needs_no_gradient(op, "buffer", self._buffer)
        slots = self.stack() if self._grows else self._buffer
        return array_read(slots, self._as_tensor(op, index))

    def stack(self) -> Tensor:
        """A view of the first `length` slots. With a capacity, this waits for the GPU."""
        if self._grows:
            return self._buffer[: self._grown_length]
        if torch.jit.is_tracing():
            return self._buffer[: self.length]  # a number would be frozen
        length = self._fixed_length.item()
        torch._check(length >= 0)  # what a compiler cannot know of a value that it has not seen
        torch._check(length <= self._buffer.shape[0])
        return self._buffer[:length]

    def __repr__(self) -> str:
        buffer = self._buffer
        capacity = None if self._grows else buffer.shape[0]
        shape = tuple(buffer.shape[1:])
        return f"{_NAME}({shape}, {capacity}, dtype={buffer.dtype}, device='{buffer.device}')"

    def _as_tensor(self, op: str, index: Index) -> Tensor:
        if isinstance(index, Tensor):
            return index
        # On the CPU it is checked at once, but there it would keep a graph from being captured.
        device = self._buffer.device if torch.compiler.is_compiling() else "cpu"
        return torch.scalar_tensor(_read_index(op, index), dtype=torch.int64, device=device)

    def _new_buffer(self, slots: int) -> Tensor:
        shape = (slots, *self._buffer.shape[1:])
        if torch.compiler.is_compiling():
            return self._buffer.new_zeros(shape)
        # Growing in inference mode must not leave a buffer that can be written only there.
        with torch.inference_mode(self._buffer.is_inference()):
            return self._buffer.new_zeros(shape)

    def _write_growing(self, op: str, slot: int, value: Tensor) -> None:
        buffer, length = self._buffer, self._grown_length
        if torch.compiler.is_compiling() or type(value) is not Tensor:
            self._check_can_be_traced(op, slot, value)
        if slot < 0:
            raise IndexError(f"{op}: index is {slot}; it must not be negative")
        if slot >= buffer.shape[0]:
            try:
                buffer = self._new_buffer(max(slot + 1, 2 * buffer.shape[0]))
            except RuntimeError as error:
                raise type(error)(
                    f"{op}: index is {slot}, and growing to it failed: {error}"
                ) from None
            stack([self.stack()], out=buffer[None, :length])
        array_write(buffer, self._as_tensor(op, slot), value)
        if slot > length and buffer is self._buffer:
            buffer[length:slot].zero_()  # compiled code that failed may have written there
        if slot >= length:
            self._buffer, self._grown_length = buffer, slot + 1

    def _check_can_be_traced(self, op: str, slot: int, value: Tensor) -> None:
        """The length is a Python number, which no graph can change from one run to the next."""
        outlives_trace = traced_depth() > self._depth or (
            is_fake(value) and not is_fake(self._buffer)
        )
        if guard_or_false(slot < self._grown_length):
            return
        if guard_or_false(slot >= self._grown_length) and not outlives_trace:
            return
        raise RuntimeError(
            f"{op}: an array without a capacity cannot grow in a traced loop, in an exported "
            "program, or to an index that depends on data; give it a capacity"
        )


def _is_int(value: Any) -> bool:
    if arguments.is_numpy(value) and torch.compiler.is_dynamo_compiling():
        return value.ndim == 0 and not torch.as_tensor(value).is_floating_point()
    if isinstance(value, Tensor):
        return torch.jit.is_tracing() and value.dtype == torch.int64  # a traced size
    return isinstance(value, (int, torch.SymInt, numbers.Integral)) and not isinstance(value, bool)


def _is_size(value: int) -> bool:
    return _is_int(value) and arguments.as_int(_NAME, "a size", value) >= 0


def _check_is_tensor(op: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise RuntimeError(f"{op}: {name} is {arguments.describe(value)}; it must be a tensor")


def _check_needs_no_gradient(op: str, name: str, tensor: Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            f"{op}: {name} requires grad, but a {_NAME} is not differentiable; "
            "detach it or use torch.no_grad()"
        )


def _read_index(op: str, index: Index) -> int:
    if isinstance(index, Tensor):
        if index.numel() != 1 or index.dtype not in (torch.int32, torch.int64):
            raise RuntimeError(
                f"{op}: index is {checks.dtype_name(index.dtype)} with {index.numel()} element(s) "
                f"in shape {list(index.shape)}; it must hold one int32 or int64 element"
            )
        return index.item()  # type: ignore[return-value]
    if not _is_int(index):
        raise RuntimeError(f"{op}: index is {index!r}; it must be an int or a tensor")
    if not torch.compiler.is_compiling() and not -(2**63) <= index < 2**63 - 1:
        raise IndexError(f"{op}: index is {index}, outside what any array can hold")
    return arguments.as_int(op, "index", index)
