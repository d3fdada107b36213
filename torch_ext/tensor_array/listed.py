"""The store of an array whose elements differ in shape, or carry gradients."""

from collections.abc import Callable
from threading import RLock

import torch
from torch import Tensor

from torch_ext._core.native import direct
from torch_ext.ops.joining.cat import cat
from torch_ext.ops.joining.stack import stack
from torch_ext.ops.unbind import unbind_copy
from torch_ext.tensor_array import arguments
from torch_ext.tensor_array.arguments import ElementShape, Index, Values
from torch_ext.tensor_array.origin import Origin


class ListStore:
    """Keeps a private copy of each element, which it never mutates or returns.

    Autograd therefore sees only clones, stacks and cats, and a step's cost does not depend on the
    length. With in-place writes to one buffer, each step's gradient would be as large as the array.
    """

    lock: "RLock | None" = None  # see locks.py

    def __init__(
        self,
        elements: list[Tensor],
        shape: ElementShape,
        dtype: torch.dtype | None,
        device: torch.device | None,
        origin: Origin,
    ) -> None:
        self.elements = elements
        self.shape = shape
        self.dtype = dtype  # dtype and device may be None until the first value sets them
        self.device = device
        self.origin = origin

    @property
    def has_one_shape(self) -> bool:
        return self.shape is not None and not any(size is None for size in self.shape)

    @property
    def buffer(self) -> Tensor:
        op = "TensorArray.buffer"
        if not self.has_one_shape:
            raise RuntimeError(
                f"{op}: element_shape is {self.shape}, so the array has no buffer; "
                "use stack(), concat() or a slice"
            )
        return self.stack(op, 0)

    def count(self) -> int:
        return len(self.elements)

    def new_length(self) -> Tensor:
        return torch.full((), len(self.elements), dtype=torch.int64, device=self.device)

    def locate(self, op: str, index: Index) -> int:
        return arguments.locate(op, index, len(self.elements))

    def read(self, op: str, index: Index) -> Tensor:
        return self.elements[arguments.locate(op, index, self.count(), from_end=False)].clone()

    def try_read(self, index: int) -> Tensor | None:
        if not -len(self.elements) <= index < len(self.elements):
            return None
        element = self.elements[index]
        copy = None if element.requires_grad else direct.try_snapshot(element)
        return element.clone() if copy is None else copy

    def gather(self, op: str, index: Tensor | list[int]) -> Tensor:
        found = [self.elements[slot] for slot in arguments.read_slots(op, index, self.count())]
        sizes = [*arguments.indices_shape(index), *self._sizes_if_empty(op)]
        if not found:
            return self._new_empty(op, sizes)
        stacked = arguments.call(op, stack, found)
        return stacked if isinstance(index, list) or index.dim() == 1 else stacked.view(sizes)

    def copies(self, op: str, slots: range) -> list[Tensor]:
        return [self.elements[slot].clone() for slot in slots]

    def try_write(self, index: Index, value: Tensor) -> bool:
        return type(index) is int and index == len(self.elements) and self.try_append(value)

    def try_append(self, value: Tensor) -> bool:
        is_ordinary = (
            type(value) is Tensor  # not a fake tensor or another subclass
            and value.dtype is self.dtype
            and value.layout is torch.strided
            and not value.is_nested
            and value.device == self.device
            and (self.shape is None or value.shape == self.shape)
            and not torch.compiler.is_compiling()
        )
        if is_ordinary:
            try:
                self.elements.append(_copy(value))
            except RuntimeError:
                return False  # `append` raises it again, with the method's name
        return is_ordinary

    def write(self, op: str, index: Index, value: Tensor) -> None:
        self.origin.check_can_change(op, value)
        slot = arguments.read_count(op, index)
        dtype, device = self._dtype_and_device_with(value)
        arguments.check_element(op, "value", value, self.shape, dtype, device)
        element = arguments.call(op, _copy, value)
        if slot < len(self.elements):
            self.elements[slot] = element
        else:
            self.elements.extend([*self._skipped(op, slot, element), element])
        self.dtype, self.device = dtype, device

    def scatter(self, op: str, index: Tensor | list[int], values: Tensor) -> None:
        self.origin.check_can_change(op, values)
        arguments.check_values(op, values, self.shape, *self._dtype_and_device_with(values))
        slots = arguments.read_slots(op, index)
        if not slots:
            return
        elements, last = arguments.call(op, unbind_copy, values), max(slots)
        if last >= len(self.elements):
            self.elements.extend([*self._skipped(op, last, elements[0]), elements[0]])
        for slot, element in zip(slots, elements, strict=True):
            self.elements[slot] = element

    def append(self, op: str, value: Tensor) -> None:
        self.write(op, len(self.elements), value)

    def extend(self, op: str, values: Values) -> None:
        if not isinstance(values, Tensor) and not values:
            return
        first = values if isinstance(values, Tensor) else values[0]
        self.origin.check_can_change(op, first)
        dtype, device = self._dtype_and_device_with(first)
        arguments.check_values(op, values, self.shape, dtype, device)
        if isinstance(values, Tensor):
            self.elements.extend(arguments.call(op, unbind_copy, values))
        else:
            self.elements.extend([arguments.call(op, _copy, value) for value in values])
        self.dtype, self.device = dtype, device

    def truncate(self, op: str, n: Index) -> None:
        self.origin.check_can_change(op)
        del self.elements[arguments.read_count(op, n, "n") :]

    def pop(self, op: str) -> Tensor:
        if not self.elements:
            raise IndexError(f"{op}: the array is empty")
        self.origin.check_can_change(op)
        value = self.elements[-1].clone()  # a copy of the array may share the element
        self.elements.pop()
        return value

    def stack(self, op: str, dim: int) -> Tensor:
        if self.elements:
            return arguments.call(op, stack, self.elements, dim)
        sizes = self._sizes_if_empty(op)
        sizes.insert(arguments.wrap_dim(op, dim, len(sizes) + 1), 0)
        return self._new_empty(op, sizes)

    def concat(self, op: str, dim: int) -> tuple[Tensor, Tensor]:
        if self.elements:
            values = arguments.call(op, cat, self.elements, dim)
        else:
            shape = self._sizes_if_empty(op)
            shape[arguments.wrap_dim(op, dim, len(shape))] = 0
            values = self._new_empty(op, shape)
        # `cat` accepts an element of shape (0,) among elements of any rank.
        sizes = [each.shape[dim] if each.dim() == values.dim() else 0 for each in self.elements]
        if any(type(size) is not int for size in sizes):
            # `torch.tensor` would turn a traced size into a constant.
            return values, stack([values.new_full((), x, dtype=torch.int64) for x in sizes])
        on_host = torch.tensor(sizes, dtype=torch.int64, device="cpu")
        return values, on_host.to(values.device, non_blocking=True)

    def map(self, convert: Callable[[Tensor], Tensor]) -> "ListStore":
        """Converts each element. A dtype or device that is still None stays None."""
        before = torch.empty(0, dtype=self.dtype, device=self.device)
        after = convert(before)
        if after is before:
            return self
        dtype = None if self.dtype is None else after.dtype
        device = None if self.device is None else after.device
        elements = [convert(element) for element in self.elements]
        return ListStore(elements, self.shape, dtype, device, Origin(after))

    def copy(self) -> "ListStore":
        origin = Origin(torch.empty(0))
        return ListStore(list(self.elements), self.shape, self.dtype, self.device, origin)

    def _dtype_and_device_with(self, value: Tensor) -> tuple[torch.dtype, torch.device]:
        return (
            value.dtype if self.dtype is None else self.dtype,
            value.device if self.device is None else self.device,
        )

    def _skipped(self, op: str, slot: int, element: Tensor) -> list[Tensor]:
        """Returns the zero elements for the slots between the last element and `slot`."""
        length = len(self.elements)
        if slot == length:
            return []
        if not self.has_one_shape:
            raise IndexError(
                f"{op}: index is {slot}, past the length, {length}; an array whose element_shape "
                f"is {self.shape} cannot skip a slot"
            )
        try:
            return [element.new_zeros(element.shape)] * (slot - length)
        except MemoryError:
            raise RuntimeError(
                f"{op}: index is {slot}, and growing to it failed: cannot allocate that many slots"
            ) from None

    def _sizes_if_empty(self, op: str) -> list[int | None]:
        if self.shape is None:
            raise RuntimeError(f"{op}: the array is empty, and its element_shape is None")
        return list(self.shape)

    def _new_empty(self, op: str, sizes: list[int | None]) -> Tensor:
        known = [size for size in sizes if size is not None]
        if len(known) < len(sizes):
            raise RuntimeError(
                f"{op}: the array is empty, and its element_shape, {self.shape}, leaves the "
                "result's shape open"
            )
        return torch.empty(known, dtype=self.dtype, device=self.device)


def _copy(value: Tensor) -> Tensor:
    """Returns a copy for the store to keep.

    It may share `value`'s gradient edge and hooks (see `csrc/python/array.h`), so the user must
    only ever get a clone of it.
    """
    copy = None if torch.compiler.is_dynamo_compiling() else direct.try_snapshot(value)
    return value.clone(memory_format=torch.contiguous_format) if copy is None else copy
