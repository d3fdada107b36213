"""Checks the arguments of `TensorArray`'s methods. `op` is the method's name, for errors."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from torch_ext._core import arguments, checks
from torch_ext._core.symbols import guard_or_false
from torch_ext.ops.slots.rules import merge_dims

Index = Tensor | int

# Many slots: a tensor of any rank, or a sequence of ints.
Indices = Tensor | Sequence[int]

# Several elements: a list of tensors, or one tensor whose slices along dim 0 are the elements.
Values = Tensor | list[Tensor]

# A size of None allows any size, and a shape of None allows any shape.
ElementShape = tuple[int | None, ...] | None


def call(op: str, function: Callable[..., Any], *args: Any, if_no_slot: str = "") -> Any:
    """Calls an operator, and replaces its name in any error by `op`.

    `if_no_slot`, such as "the array is full", is added to the message of an `IndexError`.
    """
    if torch.compiler.is_dynamo_compiling():
        return function(*args)
    try:
        return function(*args)
    except (IndexError, RuntimeError) as error:
        name, _, cause = str(error).partition(": ")
        if not name.startswith("ext::"):
            raise
        if if_no_slot and isinstance(error, IndexError):
            cause = f"{if_no_slot}: {cause}"
        raise type(error)(f"{op}: {cause}") from None


# Ints and indices


def is_int(value: Any) -> bool:
    if arguments.is_numpy(value) and torch.compiler.is_dynamo_compiling():
        return value.ndim == 0 and not torch.as_tensor(value).is_floating_point()
    if isinstance(value, Tensor):
        return torch.jit.is_tracing() and value.dtype == torch.int64  # how jit.trace holds a size
    return isinstance(value, (int, torch.SymInt, numbers.Integral)) and not isinstance(value, bool)


def is_size(value: Any) -> bool:
    return is_int(value) and as_size(value) >= 0


def as_size(value: Any) -> int:
    return arguments.as_int("TensorArray", "a size", value)


def check_index_tensor(op: str, name: str, index: Tensor) -> None:
    checks.check_dense(op, name, index)
    if index.numel() != 1 or index.dtype not in (torch.int32, torch.int64):
        raise RuntimeError(
            f"{op}: {name} is {checks.dtype_name(index.dtype)} with {index.numel()} element(s) "
            f"in shape {list(index.shape)}; it must hold one int32 or int64 element"
        )


def read_index(op: str, index: Index, name: str = "index") -> int:
    """Returns the index as an int, which synchronizes if it is on the GPU."""
    if type(index) is int and not torch.compiler.is_compiling() and -(2**63) <= index < 2**63 - 1:
        return index
    if isinstance(index, Tensor):
        check_index_tensor(op, name, index)
        return index.item()  # type: ignore[return-value]
    if not is_int(index):
        raise RuntimeError(f"{op}: {name} is {index!r}; it must be an int or a tensor")
    if not torch.compiler.is_compiling() and not -(2**63) <= index < 2**63 - 1:
        raise IndexError(f"{op}: {name} is {index}, outside what any array can hold")
    return arguments.as_int(op, name, index)


def read_count(op: str, index: Index, name: str = "index") -> int:
    """Like `read_index`, but raises if the value is negative."""
    count = read_index(op, index, name)
    if count < 0:
        raise IndexError(f"{op}: {name} is {count}; it must not be negative")
    return count


def index_tensor(op: str, index: Index, buffer: Tensor) -> Tensor:
    """Returns the index as a tensor, for an operator that indexes `buffer`."""
    if isinstance(index, Tensor):
        return index
    # In eager mode the index stays on the CPU, where the operator can check it at once. In compiled
    # code, a CPU tensor would prevent CUDA graph capture.
    target_device = buffer.device if torch.compiler.is_compiling() else "cpu"
    return torch.scalar_tensor(read_index(op, index), dtype=torch.int64, device=target_device)


def locate(op: str, index: Index, length: int, *, from_end: bool = True) -> int:
    """Returns the slot in `[0, length)`. A negative int counts from the end; a tensor cannot."""
    asked = read_index(op, index)
    lowest = -length if from_end and not isinstance(index, Tensor) else 0
    if not lowest <= asked < length:
        raise IndexError(f"{op}: index is {asked}, outside [{lowest}, {length})")
    return asked + length if asked < 0 else asked


def as_indices(op: str, index: Indices) -> Tensor | list[int]:
    if isinstance(index, (list, tuple, range)):
        for position, slot in enumerate(index):
            if not is_int(slot):
                given = arguments.describe(slot)
                raise RuntimeError(f"{op}: index[{position}] is {given}; it must be an int")
        return [read_index(op, slot, f"index[{position}]") for position, slot in enumerate(index)]
    if isinstance(index, Tensor):
        checks.check_dense(op, "index", index)
        if index.dtype in (torch.int32, torch.int64):
            return index
    raise RuntimeError(
        f"{op}: index is {arguments.describe(index)}; "
        "it must be an int32 or int64 tensor, or a list, tuple or range of ints"
    )


def indices_shape(index: Tensor | list[int]) -> list[int]:
    return list(index.shape) if isinstance(index, Tensor) else [len(index)]


def indices_tensor(index: Tensor | list[int], buffer: Tensor) -> Tensor:
    """Like `index_tensor`, for many slots."""
    if isinstance(index, Tensor):
        return index
    target_device = buffer.device if torch.compiler.is_compiling() else "cpu"
    return torch.tensor(index, dtype=torch.int64, device=target_device)


def read_slots(op: str, index: Tensor | list[int], length: int | None = None) -> list[int]:
    """Returns the flattened index as ints, which synchronizes if it is on the GPU.

    Raises if one is negative, or is not below a `length` that is given.
    """
    slots = index.flatten().tolist() if isinstance(index, Tensor) else index
    for position, slot in enumerate(slots):
        if slot < 0 or (length is not None and slot >= length):
            at: list[int] = []
            for size in reversed(indices_shape(index)):
                position, within = divmod(position, size)
                at.insert(0, within)
            rule = "; it must not be negative" if length is None else f", outside [0, {length})"
            raise IndexError(f"{op}: index{at or ''} is {slot}{rule}")
    return slots


def slots_of(op: str, part: slice, length: int) -> range:
    try:
        return range(length)[part]
    except (TypeError, ValueError) as error:
        raise RuntimeError(f"{op}: index is {part}; {error}") from None


def wrap_dim(op: str, dim: int, rank: int) -> int:
    return checks.wrap_dim(op, arguments.as_fixed_int(op, "dim", dim), rank)


# Values


def check_is_tensor(op: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise RuntimeError(f"{op}: {name} is {arguments.describe(value)}; it must be a tensor")


def check_has_slices(op: str, name: str, tensor: Tensor) -> None:
    check_is_tensor(op, name, tensor)
    checks.check_dense(op, name, tensor)
    if tensor.dim() == 0:
        raise RuntimeError(f"{op}: {name} has shape []; it must have at least one dim")


def as_values(op: str, values: Tensor | Iterable[Tensor]) -> Values:
    if isinstance(values, Tensor):
        check_has_slices(op, "values", values)
        return values
    if not isinstance(values, (list, tuple)) and not hasattr(values, "__iter__"):
        raise RuntimeError(
            f"{op}: values is {arguments.describe(values)}; "
            "it must be a tensor or a sequence of tensors"
        )
    listed = list(values)
    for position, value in enumerate(listed):
        if not isinstance(value, Tensor):
            check_is_tensor(op, f"values[{position}]", value)
    return listed


def count_of(values: Values) -> int:
    """Returns the number of elements. Unlike `len`, it does not specialize a symbolic size."""
    return values.shape[0] if isinstance(values, Tensor) else len(values)


def check_element(
    op: str,
    name: str,
    value: Tensor,
    shape: ElementShape,
    dtype: torch.dtype,
    device: torch.device,
    *,
    sliced: bool = False,
) -> None:
    """Raises unless `value` can be an element or, if `sliced`, its slices along dim 0 can."""
    checks.check_dense(op, name, value)
    if value.device != device:
        raise RuntimeError(
            f"{op}: {name} is on {value.device}; it must be on {device}, like the array"
        )
    if value.dtype != dtype:
        raise RuntimeError(
            f"{op}: {name} is {checks.dtype_name(value.dtype)}; "
            f"it must be {checks.dtype_name(dtype)}, like the array"
        )
    if shape is not None and not _fits(value.shape[1:] if sliced else value.shape, shape):
        raise RuntimeError(
            f"{op}: {name} has shape {list(value.shape)}; {'its slices' if sliced else 'it'} "
            f"must have the elements' shape, {list(shape)}"
        )


def check_values(
    op: str, values: Values, shape: ElementShape, dtype: torch.dtype, device: torch.device
) -> None:
    if isinstance(values, Tensor):
        check_element(op, "values", values, shape, dtype, device, sliced=True)
        return
    for position, value in enumerate(values):
        check_element(op, f"values[{position}]", value, shape, dtype, device)


def as_scattered(
    op: str, index: Tensor | list[int], values: Tensor, shape: Sequence[int | None]
) -> tuple[Tensor | list[int], Tensor]:
    """Checks that `values` has an element for each index, and flattens the dims of the index."""
    check_is_tensor(op, "values", values)
    checks.check_dense(op, "values", values)
    sizes = indices_shape(index)
    if not _fits(values.shape, [*sizes, *shape]):
        raise RuntimeError(
            f"{op}: values has shape {list(values.shape)}; it must have the shape of index "
            f"followed by the elements', {[*sizes, *shape]}"
        )
    if isinstance(index, Tensor) and len(sizes) != 1:
        return index.flatten(), merge_dims(values, 0, len(sizes))
    return index, values


def _fits(sizes: Sequence[int], shape: Sequence[int | None]) -> bool:
    if len(sizes) != len(shape):
        return False
    for size, wanted in zip(sizes, shape, strict=True):
        if wanted is None:
            continue
        differs = size != wanted
        # Under jit.trace, sizes are tensors.
        if differs if isinstance(differs, Tensor) else guard_or_false(differs):
            return False
        if differs is not False and not isinstance(differs, Tensor):
            torch._check(size == wanted)  # an unbacked size is checked at run time
    return True


def carries_gradient(values: Values) -> bool:
    """Whether a copy that autograd does not see would lose a gradient or a tangent."""
    if not isinstance(values, Tensor):
        return any(carries_gradient(value) for value in values)
    if values.requires_grad and torch.is_grad_enabled():
        return True
    return not torch.compiler.is_compiling() and unpack_dual(values).tangent is not None
