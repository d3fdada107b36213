"""`TensorArray`: a list of tensors that tensors can index, and that compiled code can change.

A *store* holds the elements. The methods here lock it and forward the call; see `stores.py`.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._compiler.patches import control_flow
from torch_ext._core.arguments import as_dim
from torch_ext.tensor_array import arguments, pickling, stores
from torch_ext.tensor_array.arguments import Index, Indices, Values
from torch_ext.tensor_array.fixed import FixedStore
from torch_ext.tensor_array.locks import assign_lock
from torch_ext.tensor_array.origin import CROSSING, raise_needs_capacity


class TensorArray(control_flow.Operand):
    """A list of tensors of one dtype and device. Values are copied when written and when read.

    Each position is a *slot*. With a `capacity`, the slots are one buffer that is never reallocated
    and the length is a tensor, so the array suits compiled loops, exported programs and CUDA
    graphs. Without one, the array grows and gradients flow through it, but the host must read each
    index that is written.

    A call that fails leaves the array as it was. A slot that was skipped or freed reads as zero.
    Each eager call is atomic, so threads may share an array as they may a list.

    Args:
        element_shape: The shape of every element. A size of `None` allows any size, and
            `element_shape=None` allows any shape. An array with such an *open* shape has no
            capacity, and cannot skip a slot.
        capacity: The number of slots. An index past it is an error.
        dtype, device: As for `torch.zeros`. With an open shape, they default to the first value's.

    Raises:
        RuntimeError: A size or the capacity is not an int >= 0, or an open shape has a capacity.

    Example:
        >>> history = torch_ext.TensorArray((2,), capacity=8)
        >>> history.append(torch.tensor([1.0, 2.0]))
        >>> history.write(torch.tensor(2), history.read(0) * 2)
        >>> history.stack().tolist()
        [[1.0, 2.0], [0.0, 0.0], [2.0, 4.0]]
    """

    _store: stores.Store

    def __init__(
        self,
        element_shape: Sequence[int | None] | None,
        capacity: int | None = None,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        self._store = stores.new_store(element_shape, capacity, dtype, device)

    @classmethod
    def from_tensor(cls, tensor: Tensor, capacity: int | None = None) -> "TensorArray":
        """An array that holds a copy of each slice of `tensor` along dim 0.

        Raises:
            RuntimeError: `tensor` has no dims or, with a `capacity`, exceeds it or needs gradients.
        """
        op = "TensorArray.from_tensor"
        arguments.check_has_slices(op, "tensor", tensor)
        array = cls(tensor.shape[1:], capacity, dtype=tensor.dtype, device=tensor.device)
        _check_capacity_holds(op, capacity, tensor.shape[0])
        if isinstance(array._store, FixedStore):
            array._store.fill(op, tensor)
        else:
            array._extend(op, tensor)
        return array

    @classmethod
    def from_list(cls, values: Iterable[Tensor], capacity: int | None = None) -> "TensorArray":
        """An array that holds a copy of each of `values`.

        Elements may have any shape. With a `capacity`, all must have the first value's shape.

        Raises:
            RuntimeError: The values differ in dtype or device. With a `capacity`: there are none or
                too many, they differ in shape, or one needs a gradient.
        """
        op = "TensorArray.from_list"
        listed = arguments.as_values(op, values)
        if isinstance(listed, Tensor):
            raise RuntimeError(f"{op}: values is one tensor; use from_tensor for its slices")
        if capacity is None:
            array = cls(None)
        elif listed:
            first = listed[0]
            array = cls(first.shape, capacity, dtype=first.dtype, device=first.device)
            _check_capacity_holds(op, capacity, len(listed))
        else:
            raise RuntimeError(f"{op}: values is empty; with a capacity it must give the shape")
        array._extend(op, listed)
        return array

    # Properties

    @property
    def buffer(self) -> Tensor:
        """The array's own memory: all the slots, written or not. Growing reallocates it.

        An array with an open shape has no buffer. While an array records gradients, this returns
        `stack()`.
        """
        with self._lock():
            return self._store.buffer

    @property
    def length(self) -> Tensor:
        """One past the highest slot in use, as a new int64 tensor on the array's device."""
        with self._lock():
            return self._store.new_length()

    @property
    def capacity(self) -> int | None:
        """The number of slots, or None for an array that grows."""
        return self._store.buffer.shape[0] if isinstance(self._store, FixedStore) else None

    @property
    def dtype(self) -> torch.dtype | None:
        """The elements' dtype, or None until the first value determines it."""
        return self._store.dtype

    @property
    def device(self) -> torch.device | None:
        """The elements' device, or None until the first value determines it."""
        return self._store.device

    # Writing

    def write(self, index: Index, value: Tensor) -> None:
        """Copies `value` into a slot.

        Raises:
            IndexError: `index` is negative, is not below the capacity, or skips a slot of an array
                whose shape is open.
            RuntimeError: `value` does not have the elements' shape, dtype and device, or it
                requires grad and the array has a capacity.
        """
        if is_dynamo_compiling():
            return self._write("TensorArray.write", index, value)
        # A `with` statement would add half again to the time of writing a small element.
        lock = self._store.lock or assign_lock(self._store)
        try:
            lock.acquire()
            if not self._store.try_write(index, value):
                self._write("TensorArray.write", index, value)
        finally:
            lock.release()

    def append(self, value: Tensor) -> None:
        """Writes at `length`, in amortised constant time. It raises what `write` raises."""
        if is_dynamo_compiling():
            return self._append("TensorArray.append", value)
        lock = self._store.lock or assign_lock(self._store)
        try:
            lock.acquire()
            if not self._store.try_append(value):
                self._append("TensorArray.append", value)
        finally:
            lock.release()

    def extend(self, values: Tensor | Iterable[Tensor]) -> None:
        """Appends a sequence's tensors, or a tensor's slices along dim 0.

        It raises what `write` raises, and then appends none of them.
        """
        op = "TensorArray.extend"
        self._extend(op, arguments.as_values(op, values))

    def scatter(self, index: Indices, values: Tensor) -> None:
        """Writes many slots at once, each as `write` does. The last write to a slot wins.

        Args:
            index: An int32 or int64 tensor of any rank, or a list, tuple or range of ints. An error
                gives a position in the flattened index.
            values: A tensor of shape `[*index.shape, *element_shape]`.

        Raises:
            IndexError: An index is negative, or is not below the capacity. Nothing is written.
            RuntimeError: As for `write`, or the array's shape is open.

        Example:
            >>> array = torch_ext.TensorArray((), dtype=torch.int64)
            >>> array.scatter([3, 0], torch.tensor([5, 6]))
            >>> array.stack()
            tensor([6, 0, 0, 5])
        """
        op = "TensorArray.scatter"
        with self._lock():
            shape = stores.one_shape_of(op, self._store)
            slots, rows = arguments.as_scattered(op, arguments.as_indices(op, index), values, shape)
            store = stores.suited_to(op, self._store, rows)
            store.scatter(op, slots, rows)
            self._adopt(store)

    def __setitem__(self, index: Index, value: Tensor) -> None:
        """Writes one of the first `length` slots. A negative int counts from the end."""
        op = "TensorArray.__setitem__"
        with self._lock():
            store = self._store
            if isinstance(store, FixedStore):
                slot = store.locate(op, index)
            else:
                slot = arguments.locate(op, index, store.count())
            if is_dynamo_compiling() or not store.try_write(slot, value):
                self._write(op, slot, value)

    # Shortening. With a capacity, none of these synchronizes with the GPU.

    def pop(self) -> Tensor:
        """Removes the last element, and returns it.

        Raises:
            IndexError: The array is empty.
        """
        with self._lock():
            value = self._store.pop("TensorArray.pop")
            self._adopt(stores.after_shortening(self._store))
        return value

    def truncate(self, n: Index) -> None:
        """Keeps the first `n` elements, or all if there are fewer.

        Raises:
            IndexError: `n` is negative.
        """
        self._truncate("TensorArray.truncate", n)

    def clear(self) -> None:
        """Removes every element. The dtype, the device and any buffer stay."""
        self._truncate("TensorArray.clear", 0)

    # Reading

    def read(self, index: Index) -> Tensor:
        """A copy of a slot.

        Raises:
            IndexError: `index` is outside the capacity or, for an array that grows, `length`.
            RuntimeError: The array has a capacity, and its `buffer` needs a gradient.
        """
        with self._lock():
            if type(index) is int and not is_dynamo_compiling() and index >= 0:
                element = self._store.try_read(index)
                if element is not None:
                    return element
            return self._store.read("TensorArray.read", index)

    def gather(self, index: Indices) -> Tensor:
        """Copies many slots at once, each as `read` does.

        Args:
            index: An int32 or int64 tensor of any rank, or a list, tuple or range of ints.

        Returns:
            A new, contiguous tensor of shape `[*index.shape, *element_shape]`.

        Raises:
            IndexError: An index is outside the capacity or, for an array that grows, `length`.
            RuntimeError: As for `read`, or the array's shape is open.

        Example:
            >>> array = torch_ext.TensorArray.from_tensor(torch.tensor([[1, 2], [3, 4]]))
            >>> array.gather(torch.tensor([1, 1, 0])).tolist()
            [[3, 4], [3, 4], [1, 2]]
        """
        op = "TensorArray.gather"
        with self._lock():
            stores.one_shape_of(op, self._store)
            return self._store.gather(op, arguments.as_indices(op, index))

    @overload
    def __getitem__(self, index: Index) -> Tensor: ...

    @overload
    def __getitem__(self, index: slice) -> list[Tensor]: ...

    def __getitem__(self, index: Index | slice) -> Tensor | list[Tensor]:
        """Copies from the first `length` slots. A negative int counts from the end."""
        with self._lock():
            op, store = "TensorArray.__getitem__", self._store
            if isinstance(index, slice):
                return store.copies(op, arguments.slots_of(op, index, store.count()))
            if type(index) is int and not is_dynamo_compiling():
                element = store.try_read(index)
                if element is not None:
                    return element
            return store.read(op, store.locate(op, index))

    def __iter__(self) -> Iterator[Tensor]:
        op, slot = "TensorArray.__iter__", 0
        if is_dynamo_compiling():
            while slot < self._store.count():
                yield self._store.read(op, slot)
                slot += 1
            return
        while True:
            lock = self._store.lock or assign_lock(self._store)
            try:
                lock.acquire()
                element = self._store.try_read(slot)
                if element is None:
                    if slot >= self._store.count():  # like a list's iterator, it sees later changes
                        return
                    element = self._store.read(op, slot)
            finally:
                lock.release()
            yield element
            slot += 1

    def __len__(self) -> int:
        """`length` as an int. With a capacity, this and `if array:` synchronize with the GPU."""
        return self._store.count()

    def stack(self, dim: int = 0, *, axis: int | None = None) -> Tensor:
        """Stacks the elements along a new `dim`, into a new contiguous tensor.

        `axis` is an alias of `dim`. With a capacity, this synchronizes with the GPU.

        Raises:
            IndexError: The result has no such `dim`.
            RuntimeError: The elements differ in shape, or there are none and the shape is open.
        """
        op = "TensorArray.stack"
        with self._lock():
            return self._store.stack(op, as_dim(op, dim, axis))

    def concat(self, dim: int = 0, *, axis: int | None = None) -> tuple[Tensor, Tensor]:
        """Concatenates the elements along `dim`, and also returns their int64 sizes along it.

        Both results are new tensors. It takes `axis`, synchronizes and raises as `stack` does.
        """
        op = "TensorArray.concat"
        with self._lock():
            return self._store.concat(op, as_dim(op, dim, axis))

    # Copying

    def to(self, *args: Any, **kwargs: Any) -> "TensorArray":
        """Takes the arguments of `Tensor.to`. Like it, returns `self` if nothing is to be done."""
        with self._lock():
            try:
                store = stores.converted(self._store, *args, **kwargs)
            except (RuntimeError, TypeError) as error:
                raise type(error)(f"TensorArray.to: {error}") from None
            return self if store is self._store else self._like_self(store)

    def __copy__(self) -> "TensorArray":
        """With a capacity, the copy shares the contents and length. Otherwise it is independent."""
        with self._lock():
            store = self._store
            return self._like_self(store if isinstance(store, FixedStore) else store.copy())

    def __getstate__(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self).items() if name != "_store"}
        with self._lock():
            return others | pickling.state_of(self._store)

    def __setstate__(self, state: dict[str, Any]) -> None:
        others = dict(state)
        self._store = pickling.take_store(others)
        vars(self).update(others)

    def __repr__(self) -> str:
        device = None if self.device is None else f"'{self.device}'"
        shape = self._store.shape
        return f"TensorArray({shape}, {self.capacity}, dtype={self.dtype}, device={device})"

    def _lock(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the lock, which arrays with shared state share. Traced code takes none."""
        if is_dynamo_compiling():
            return contextlib.nullcontext()
        return self._store.lock or assign_lock(self._store)

    def _write(self, op: str, index: Index, value: Tensor) -> None:
        arguments.check_is_tensor(op, "value", value)
        store = stores.suited_to(op, self._store, value)
        store.write(op, index, value)
        self._adopt(store)

    def _append(self, op: str, value: Tensor) -> None:
        arguments.check_is_tensor(op, "value", value)
        store = stores.suited_to(op, self._store, value)
        store.append(op, value)
        self._adopt(store)

    def _extend(self, op: str, values: Values) -> None:
        with self._lock():
            store = stores.suited_to(op, self._store, values)
            store.extend(op, values)
            self._adopt(store)

    def _truncate(self, op: str, n: Index) -> None:
        with self._lock():
            self._store.truncate(op, n)
            self._adopt(stores.after_shortening(self._store))

    def _adopt(self, store: stores.Store) -> None:
        # Dynamo forbids assigning an attribute in a loop's body, even to the same object.
        if store is not self._store:
            self._store = store

    def _to_tensors(self) -> tuple[Tensor, Tensor]:
        store = self._store
        if not isinstance(store, FixedStore):
            raise_needs_capacity("TensorArray", CROSSING)
        return store.buffer, store.length

    @staticmethod
    def _from_tensors(*tensors: Tensor) -> "TensorArray":
        """Returns an array with a capacity, whose buffer and length are `tensors`, not copies."""
        array = object.__new__(TensorArray)
        array._store = FixedStore(*tensors)
        return array

    def _like_self(self, store: stores.Store) -> "TensorArray":
        array = object.__new__(type(self))
        # Copy the user's attributes. Dynamo in torch 2.11 cannot trace `vars`, so compiled code
        # does this only for a subclass, which may depend on them.
        if type(self) is not TensorArray or not is_dynamo_compiling():
            for name, value in vars(self).items():
                setattr(array, name, value)
        array._store = store
        return array


def _check_capacity_holds(op: str, capacity: int | None, count: int) -> None:
    if capacity is not None and capacity < count:
        raise RuntimeError(f"{op}: capacity is {capacity}; it must be at least {count}")


# As a (class, name) pair, this entry survives the exit of a user's `safe_globals([TensorArray])`.
torch.serialization.add_safe_globals([(TensorArray, f"{__name__}.TensorArray")])
