"""Reads and writes of the slots of a tensor, chosen by a tensor: one in all, or one in each row."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Node

from torch_ext._core import arguments, checks
from torch_ext._core.checks import OutOfRange
from torch_ext._core.native import direct
from torch_ext._core.overlap import may_overlap_itself
from torch_ext._core.registry import Linear, register
from torch_ext._core.rules.batching import batch_first, written_batch_first
from torch_ext._core.rules.decomposing import dense, element_is, outside, require, select_bits
from torch_ext._core.storage import check_storage
from torch_ext._core.symbols import guard_or_false, statically_known_true
from torch_ext.ops.slots import slots

_SPLICE = "ext::_array_splice"


def array_write(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 0, *, out_of_range: OutOfRange = "error"
) -> None:
    """Copies `value` into slot `index` of `array`, in place.

    Args:
        array: Its slots lie along `dim`. It must not overlap itself.
        index: One int32 or int64 element, of any rank. Nothing wraps: -1 is out of range.
        value: Has a slot's shape and the array's dtype. It may be a view of the array.
        dim: The dim that `index` selects along.
        out_of_range: `"drop"` skips a write whose slot does not exist.

    Returns:
        None: the result is in `array`.

    Raises:
        IndexError: There is no such slot or `dim`.
        RuntimeError: An argument has the wrong shape, dtype or device, or needs a gradient.
        ValueError: `out_of_range` is neither `"error"` nor `"drop"`.

    Example:
        >>> array = torch.zeros(3)
        >>> torch_ext.array_write(array, torch.tensor(1), torch.tensor(5.0))
        >>> array
        tensor([0., 5., 0.])
    """
    if (
        is_dynamo_compiling()
        or direct.array_write(array, index, value, dim, out_of_range) is NotImplemented
    ):
        _call("array_write", dim, out_of_range, array=array, index=index, value=value)


def array_read(
    array: Tensor, index: Tensor, dim: int = 0, *, out_of_range: OutOfRange = "error"
) -> Tensor:
    """Copies slot `index` out of `array`. The arguments are those of `array_write`.

    Returns:
        A contiguous tensor. With `out_of_range="drop"`, a slot that does not exist gives zeros.

    Raises:
        IndexError, RuntimeError, ValueError: As for `array_write`, but a read is differentiable.

    Example:
        >>> torch_ext.array_read(torch.tensor([[1, 2], [3, 4]]), torch.tensor(1))
        tensor([3, 4])
    """
    if not is_dynamo_compiling():
        result = direct.array_read(array, index, dim, out_of_range)
        if result is not NotImplemented:
            return result
    return _call("array_read", dim, out_of_range, array=array, index=index)


def array_write_rows(
    array: Tensor, index: Tensor, value: Tensor, dim: int = 1, *, out_of_range: OutOfRange = "error"
) -> None:
    """Copies `value[r]` into slot `index[r]` of row `r` of `array`, for every row of dim 0.

    Args:
        array: Its slots lie along `dim`, as in a cache `[batch, heads, time, width]` with `dim=2`.
        index: 1-D, int32 or int64, with one element for each row. Nothing wraps.
        value: Has the array's dtype, and its shape without `dim`. It may be a view of the array.
        dim: Any dim but the first.
        out_of_range: `"drop"` skips the rows whose slot does not exist.

    Returns:
        None: the result is in `array`.

    Raises:
        IndexError, RuntimeError, ValueError: As for `array_write`, before any row is written.

    Example:
        >>> cache = torch.zeros(2, 3)
        >>> torch_ext.array_write_rows(cache, torch.tensor([2, 0]), torch.tensor([7.0, 8.0]))
        >>> cache
        tensor([[0., 0., 7.],
                [8., 0., 0.]])
    """
    if (
        is_dynamo_compiling()
        or direct.array_write_rows(array, index, value, dim, out_of_range) is NotImplemented
    ):
        _call("array_write_rows", dim, out_of_range, array=array, index=index, value=value)


def array_read_rows(
    array: Tensor, index: Tensor, dim: int = 1, *, out_of_range: OutOfRange = "error"
) -> Tensor:
    """Copies slot `index[r]` out of each row `r`. The arguments are those of `array_write_rows`.

    Returns:
        A contiguous tensor with the array's shape without `dim`. With `out_of_range="drop"`, a
        row whose slot does not exist gives zeros.

    Raises:
        IndexError, RuntimeError, ValueError: As for `array_read`.

    Example:
        >>> torch_ext.array_read_rows(torch.tensor([[1, 2], [3, 4]]), torch.tensor([1, 0]))
        tensor([2, 3])
    """
    if not is_dynamo_compiling():
        result = direct.array_read_rows(array, index, dim, out_of_range)
        if result is not NotImplemented:
            return result
    return _call("array_read_rows", dim, out_of_range, array=array, index=index)


def array_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    """For `TensorArray`: `array_write` along dim 0, after which `length` exceeds `index`.

    As two operators, compiled code could fail between them and leave the length behind.
    """
    if is_dynamo_compiling() or direct.array_record(array, length, index, value) is NotImplemented:
        torch.ops.ext._array_record.default(array, length, index, value)


def array_splice(array: Tensor, length: Tensor, keep: Tensor, values: Tensor) -> None:
    """For `TensorArray`: keeps at most `keep` of the first `length` slots, and appends `values`.

    The slots that this frees become zeros, and `length` the new count, in one operator as above.
    """
    if is_dynamo_compiling() or direct.array_splice(array, length, keep, values) is NotImplemented:
        torch.ops.ext._array_splice.default(array, length, keep, values)


def _call(name: str, dim: int, out_of_range: str, **tensors: Tensor) -> Any:
    arguments.check_tensors(f"ext::{name}", **tensors)
    dim = arguments.as_fixed_int(f"ext::{name}", "dim", dim)
    op = getattr(torch.ops.ext, name).default
    return arguments.call(op, *tensors.values(), dim, out_of_range=out_of_range)


# Checks and the meta kernel. `per_row` tells the forms for rows from those with one index.


def _check_index(op: str, array: Tensor, index: Tensor, *, per_row: bool) -> None:
    slots.check_index_readable(op, index, "array", array)

    def message() -> str:
        start, shape = f"{op}: index is {checks.dtype_name(index.dtype)} with", list(index.shape)
        if per_row:
            wanted = f"int32 or int64 with shape [{array.shape[0]}], one for each row"
            return f"{start} shape {shape}; it must be {wanted}"
        wanted = "one int32 or int64 element"
        return f"{start} {index.numel()} element(s) in shape {shape}; it must hold {wanted}"

    torch._check(index.dtype in (torch.int32, torch.int64), message)
    torch._check(not per_row or index.dim() == 1, message)
    torch._check(index.numel() == (array.shape[0] if per_row else 1), message)


def _check_slots(
    op: str, array: Tensor, index: Tensor, dim: int | None, out_of_range: str, *, per_row: bool
) -> int:
    checks.check_drop(op, "out_of_range", out_of_range)
    # The dispatcher leaves out a `dim` that is the default.
    asked = int(per_row) if dim is None else dim
    slot_dim = slots.wrap_slot_dim(op, asked, array.dim(), per_row=per_row)
    _check_index(op, array, index, per_row=per_row)
    return slot_dim


def _check_write(
    array: Tensor,
    index: Tensor,
    value: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> int:
    """Validates a write's arguments, and returns the non-negative slot dim."""
    op = "ext::array_write" + "_rows" * per_row
    checks.check_writable(op, "array", array)
    dim = _check_slots(op, array, index, dim, out_of_range, per_row=per_row)
    slots.check_like_array(op, "value", value, array)
    slot = checks.without_dim(array.shape, dim)
    checks.check_shape(op, "value", value, slot, "have a slot's shape, {}")
    return dim


def _check_read(
    array: Tensor,
    index: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> int:
    """Validates a read's arguments, and returns the non-negative slot dim."""
    op = "ext::array_read" + "_rows" * per_row
    checks.check_dense(op, "array", array)
    return _check_slots(op, array, index, dim, out_of_range, per_row=per_row)


def _check_length(op: str, length: Tensor, array: Tensor) -> None:
    checks.check_writable(op, "length", length)
    check_storage(op, "length", length)
    if length.dim() != 0 or length.dtype != torch.int64:
        raise RuntimeError(
            f"{op}: length is {arguments.describe(length)}; it must be a 0-dim int64 tensor"
        )
    checks.check_same_device(op, "length", length, "array", array)


def _check_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    _check_length("ext::_array_record", length, array)
    _check_write(array, index, value, per_row=False)


def _check_splice(array: Tensor, length: Tensor, keep: Tensor, values: Tensor) -> None:
    op = _SPLICE
    checks.check_writable(op, "array", array)
    checks.wrap_dim(op, 0, array.dim())
    _check_length(op, length, array)
    checks.check_dense(op, "keep", keep)
    if keep.device.type != "cpu":
        checks.check_same_device(op, "keep", keep, "array", array)

    def not_a_count() -> str:
        return f"{op}: keep is {arguments.describe(keep)}; it must hold one int32 or int64 element"

    def misfit() -> str:
        wanted = f"its slices must have a slot's shape, {list(array.shape[1:])}"
        return f"{op}: values has shape {list(values.shape)}; {wanted}"

    torch._check(keep.dtype in (torch.int32, torch.int64), not_a_count)
    torch._check(keep.numel() == 1, not_a_count)
    slots.check_like_array(op, "values", values, array)
    torch._check(values.dim() == array.dim(), misfit)
    for size, wanted in zip(values.shape[1:], array.shape[1:], strict=True):
        torch._check(size == wanted, misfit)


def _read_meta(array: Tensor, *args: Any, **options: Any) -> Tensor:
    return array.new_empty(checks.without_dim(array.shape, _check_read(array, *args, **options)))


# Decompositions, and the gradient that goes with them


class _ClampedSlots:
    """The slots that `index` names, clamped so that no stock operator wraps or overruns."""

    def __init__(self, array: Tensor, index: Tensor, dim: int | None, *, per_row: bool) -> None:
        self.dim = (int(per_row) if dim is None else dim) % array.dim()
        self.per_row = per_row
        count = array.shape[self.dim]
        self.array_has_none = guard_or_false(count == 0)
        asked = index.reshape(-1).to(array.device, torch.int64)
        self.asked, self.count = asked, count
        self.exist = (asked >= 0) & (asked < count)
        self.indices: list[Tensor | None] = [*[None] * self.dim, asked.clamp(0, count - 1)]
        if per_row:
            self.indices[0] = torch.arange(array.shape[0], device=array.device)

    def check(self, op: str) -> None:
        op += "_rows" * self.per_row
        asked, exist = (x if self.per_row else x[0] for x in (self.asked, self.exist))
        explain = outside(op, "index", asked, self.count)
        require(exist, f"{op}: index is outside [0, slots)", explain)

    def gather(self, array: Tensor) -> Tensor:
        found = slots.take(array, self.indices)
        return found if self.per_row else found.squeeze(self.dim)

    def choose(self, if_exists: Tensor, otherwise: Tensor) -> Tensor:
        shape = [-1] + [1] * (if_exists.dim() - 1) if self.per_row else []
        return select_bits(self.exist.view(shape), if_exists, otherwise)


def _decompose_read(
    array: Tensor,
    index: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> Tensor:
    named = _ClampedSlots(array, index, dim, per_row=per_row)
    if out_of_range == "error":
        named.check("ext::array_read")
    shape = checks.without_dim(array.shape, named.dim)
    if named.array_has_none:
        return array.new_zeros(shape)
    found = named.gather(array)
    return dense(named.choose(found, array.new_zeros(shape)) if out_of_range == "drop" else found)


def _decompose_write(
    array: Tensor,
    index: Tensor,
    value: Tensor,
    dim: int | None = None,
    *,
    out_of_range: str = "error",
    per_row: bool,
) -> None:
    named = _ClampedSlots(array, index, dim, per_row=per_row)
    if out_of_range == "error":
        named.check("ext::array_write")
    if named.array_has_none:
        return
    # A write that has no slot puts back what the nearest one holds.
    value = named.choose(value, named.gather(array))
    slots.put(array, named.indices, value if per_row else value.unsqueeze(named.dim))


def _decompose_record(array: Tensor, length: Tensor, index: Tensor, value: Tensor) -> None:
    end = (
        index.reshape(()).to(length.device, torch.int64) + 1
    )  # first, since the write may change `index`
    _decompose_write(array, index, value, per_row=False)
    length.copy_(torch.maximum(length, end))


def _decompose_splice(array: Tensor, length: Tensor, keep: Tensor, values: Tensor) -> None:
    capacity, count = array.shape[0], values.shape[0]
    kept = keep.reshape(()).to(length.device, torch.int64)
    start = torch.minimum(length, kept)
    end = start + count
    require(
        kept >= 0,
        f"{_SPLICE}: keep is negative",
        lambda: IndexError(f"{element_is(_SPLICE, 'keep', kept)}; it must not be negative"),
    )
    require(
        (length >= 0) & (length <= capacity),
        f"{_SPLICE}: length is outside [0, capacity]",
        lambda: RuntimeError(f"{element_is(_SPLICE, 'length', length)}, outside [0, {capacity}]"),
    )
    require(
        end <= capacity,
        f"{_SPLICE}: the values exceed the capacity",
        lambda: IndexError(
            f"{_SPLICE}: {count} value(s) after {int(start)} exceed the capacity, {capacity}"
        ),
    )
    positions = torch.arange(capacity, device=array.device)
    # A slot past the values gets the row of zeros that follows them.
    rows = torch.cat([values, values.new_zeros((1, *values.shape[1:]))])
    new = torch.ops.aten.index(rows, [(positions - start).clamp(0, count)])
    changes = (positions >= start) & (positions < torch.maximum(length, end))
    array.copy_(select_bits(changes.view([capacity] + [1] * (array.dim() - 1)), new, array))
    length.copy_(end)


def _read_gradient(
    result: Tensor, array: Tensor, index: Tensor, dim: int | None = None, *, per_row: bool, **_: str
) -> Linear:
    ext, slot_dim = torch.ops.ext, (int(per_row) if dim is None else dim) % array.dim()
    read, count = ext.array_read_rows if per_row else ext.array_read, array.shape[slot_dim]

    def transpose(grad: Tensor, saved: Tensor) -> Tensor:
        named = saved.unsqueeze(1) if per_row else saved.reshape(1)
        return ext._array_gather_backward(grad.unsqueeze(slot_dim), named, count, slot_dim, True)

    return Linear(index, lambda x: read(x, index, slot_dim, out_of_range="drop"), transpose)


# Rules for Inductor

# Compiled code widens other floats as it loads them, which can change a NaN's payload.
_SELECTED_EXACTLY = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float, torch.double),
)


def _slots_fuse(array: Tensor, index: Tensor, *others: Any, out_of_range: str = "error") -> bool:
    # Our kernel transposes better, and torch 2.11 cannot compile an indexed transposition.
    moved = [x for x in (array, *others) if isinstance(x, Tensor) and x.dim() > 0]
    return (
        out_of_range == "drop"
        and array.dtype in _SELECTED_EXACTLY
        and index.device == array.device
        and all(statically_known_true(tensor.stride(-1) == 1) for tensor in moved)
    )


def _write_fuses(array: Tensor, *others: Any, **options: Any) -> bool:
    return _slots_fuse(array, *others, **options) and not may_overlap_itself(array)


def _read_fuses(node: Node, *, ask_consumers: bool) -> bool:
    tensors = [arg.meta["val"] for arg in node.args if isinstance(arg, Node)]
    options: Any = node.kwargs
    return _slots_fuse(*tensors, **options)


# Rules for vmap


def _vmap_slots(
    op: Any, info: Any, in_dims: Any, *args: Any, writes: bool, per_row: bool, **options: Any
) -> tuple[Any, int | None]:
    """Serves all four operators. `values` holds a write's value, and nothing for a read."""
    (array, index, *values), dims = args[: 2 + writes], args[2 + writes :]
    examples = list(map(slots.one_example, (array, index, *values), in_dims))
    check: Any = _check_write if writes else _check_read
    dim = 1 + check(*examples, *dims, **options, per_row=per_row)
    if writes:
        arrays = written_batch_first(op.name(), "array", array, in_dims[0])
    else:
        arrays = batch_first(info, array, in_dims[0])
    values = [batch_first(info, value, in_dims[2]) for value in values]

    if in_dims[1] is None:
        # One index serves the batch, which then goes behind the rows.
        arrays, *values = (x.movedim(0, int(per_row)) for x in (arrays, *values))
        return op(arrays, index, *values, dim, **options), None if writes else int(per_row)
    indices = index.movedim(in_dims[1], 0)
    by_rows = torch.ops.ext.array_write_rows if writes else torch.ops.ext.array_read_rows
    if per_row:
        refuse = partial(refuse_bad_slots, op._opname)
        result = slots.by_batched_rows(op, [arrays, indices, *values], dim, options, refuse)
    else:
        result = by_rows(arrays, indices.reshape(info.batch_size), *values, dim, **options)
    return result, None if writes else 0


def refuse_bad_slots(name: str, index: Tensor, count: int) -> None:
    """Has the array operator `name` check a 1-D index, on an array that holds no data."""
    array = index.new_empty((len(index), count, 0))
    value = [index.new_empty((len(index), 0))] if "write" in name else []
    getattr(torch.ops.ext, name)(array, index, *value, 1)


# Rules for DTensor. The array keeps its placements, and the other arguments are moved to suit.


def _write_dtensor(op: Any, *args: Any, per_row: bool, **options: Any) -> None:
    from torch_ext._core.rules import sharding

    dim = _check_write(*args, **options, per_row=per_row)
    array = slots.check_written_dtensor(op.name(), args[0], dim)
    placements = array.placements
    value = sharding.local_part(args[2], array, sharding.without_sharded_dim(placements, dim)[1])
    index = slots.local_index(args[1], array, placements, per_row=per_row)
    op(array.to_local(), index, value, dim, **options)


def _read_dtensor(op: Any, *args: Any, per_row: bool, **options: Any) -> Tensor:
    from torch_ext._core.rules import sharding

    dim = _check_read(*args, **options, per_row=per_row)
    array = sharding.check_is_distributed(op.name(), "array", args[0])
    kept, renumbered = sharding.without_sharded_dim(array.placements, dim)
    local = sharding.local_part(array, array, kept)
    part = op(local, slots.local_index(args[1], array, kept, per_row=per_row), dim, **options)
    return sharding.from_slices(part, array, renumbered, checks.without_dim(array.shape, dim))


def _register_pair(write: Any, read: Any, *, per_row: bool) -> None:
    register(
        write,
        check=partial(_check_write, per_row=per_row),
        decomposition=partial(_decompose_write, per_row=per_row),
        write_fuses=_write_fuses,
        vmap=partial(_vmap_slots, write, writes=True, per_row=per_row),
        on_dtensor=partial(_write_dtensor, write, per_row=per_row),
    )
    register(
        read,
        check=partial(_check_read, per_row=per_row),
        meta=partial(_read_meta, per_row=per_row),
        decomposition=partial(_decompose_read, per_row=per_row),
        fuses=_read_fuses,
        gradient=partial(_read_gradient, per_row=per_row),
        vmap=partial(_vmap_slots, read, writes=False, per_row=per_row),
        on_dtensor=partial(_read_dtensor, read, per_row=per_row),
    )


_ext = torch.ops.ext
_register_pair(_ext.array_write.default, _ext.array_read.default, per_row=False)
_register_pair(_ext.array_write_rows.default, _ext.array_read_rows.default, per_row=True)
register(
    _ext._array_record.default,
    check=_check_record,
    decomposition=_decompose_record,
    speaks_as="ext::array_write",
)
register(_ext._array_splice.default, check=_check_splice, decomposition=_decompose_splice)
