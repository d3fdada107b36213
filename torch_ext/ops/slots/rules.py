"""The checks, meta kernel, decompositions and rules that all reads and writes of slots share.

The operators come in three pairs, which differ in the shape of their index:

    array_gather, array_scatter          [n] or [rows, n]    the values have `n` on `dim`
    array_read, array_write              one element         the values lack `dim`
    array_read_rows, array_write_rows    [rows]              the values lack `dim`

The last two pairs are the first with `n = 1` and that dim squeezed, so `SlotRules` implements all
three. Along dim 0, `array_gather` also takes an index of any rank, whose dims replace dim 0. The
errors must equal those of `csrc/ops/support/slots.h`.
"""

import abc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from torch_ext._core import arguments, checks
from torch_ext._core.registry import Linear, register
from torch_ext._core.rules.batching import batch_first, written_batch_first
from torch_ext._core.rules.decomposing import dense
from torch_ext.ops.slots.slots import ClampedIndex


def call(name: str, dim: int, options: dict[str, Any], **tensors: Tensor) -> Any:
    """Calls the operator through `torch.ops`, after its direct entry has declined the call."""
    op = f"ext::{name}"
    arguments.check_tensors(op, **tensors)
    dim = arguments.as_fixed_int(op, "dim", dim)
    if not isinstance(unique := options.get("assume_unique", False), bool):
        raise RuntimeError(
            f"{op}: assume_unique is {arguments.describe(unique)}; it must be a bool"
        )
    return arguments.call(getattr(torch.ops.ext, name).default, *tensors.values(), dim, **options)


def wrap_slot_dim(op: str, dim: int, rank: int, *, per_row: bool) -> int:
    slot_dim = checks.wrap_dim(op, dim, rank)
    if per_row and slot_dim == 0:
        raise IndexError(f"{op}: dim is {dim}, which holds the rows; it must be a later dim")
    return slot_dim


def check_like_array(op: str, name: str, value: Tensor, array: Tensor) -> None:
    checks.check_dense(op, name, value)
    checks.check_same_device(op, name, value, "array", array)
    if value.dtype != array.dtype:
        raise RuntimeError(
            f"{op}: {name} is {checks.dtype_name(value.dtype)}; "
            f"it must be {checks.dtype_name(array.dtype)}, like array"
        )


class SlotRules(abc.ABC):
    """The registry's entries for one read and its matching write. A subclass describes the index.

    A `dim` of None stands for the schema's default, which the dispatcher leaves out of a call.
    """

    one_slot: ClassVar[bool]  # whether the index lacks its last dim, and the values lack `dim`
    values_rule: ClassVar[str]  # ends the error about values of the wrong shape

    def __init__(self, read: Any, write: Any) -> None:
        self.read, self.write = read, write
        _, _, values, dim, *_ = write._schema.arguments
        self._values_name, self._default_dim = values.name, dim.default_value

    @abc.abstractmethod
    def has_rows(self, index: Tensor, dim: int) -> bool:
        """Whether each row of the array has its own part of `index`. `dim` is non-negative."""

    @abc.abstractmethod
    def check_index(self, op: str, array: Tensor, index: Tensor, dim: int) -> int:
        """Validates `index` and `dim`, and returns the non-negative dim."""

    @abc.abstractmethod
    def batch_as_rows(self, op: Any, indices: Tensor) -> tuple[Any, Tensor]:
        """Returns the operator and the index that treat a batch of indices as one for each row."""

    def register(self, *, read_fuses: Any = None, write_fuses: Any = None) -> None:
        register(
            self.read,
            check=self.check_read,
            meta=self._read_meta,
            decomposition=self._decompose_read,
            fuses=read_fuses,
            gradient=self._read_gradient,
            vmap=partial(self._vmap, self.read),
            on_dtensor=partial(self.read_dtensor, self.read, self.check_read),
        )
        register(
            self.write,
            check=self.check_write,
            decomposition=self.decompose_write,
            write_fuses=write_fuses,
            vmap=partial(self._vmap, self.write),
            on_dtensor=self._write_dtensor,
        )

    # Conversions to the shapes of a gather

    def _dim(self, dim: int | None) -> int:
        return self._default_dim if dim is None else dim

    def _gather_index(self, index: Tensor, dim: int) -> Tensor:
        if not self.has_rows(index, dim):
            return index.flatten()
        return index.unsqueeze(1) if self.one_slot else index

    def _index_sizes(self, index: Tensor, dim: int) -> Sequence[int]:
        """The sizes that the values have in place of `dim`."""
        return () if self.one_slot else index.shape[self.has_rows(index, dim) :]

    def _gather_values(self, values: Tensor, dim: int) -> Tensor:
        return values.unsqueeze(dim) if self.one_slot else values

    def _values_shape(self, array: Tensor, index: Tensor, dim: int) -> list[int]:
        return [*array.shape[:dim], *self._index_sizes(index, dim), *array.shape[dim + 1 :]]

    # Checks and the meta kernel. Each check returns the non-negative dim.

    def check_read(
        self, array: Tensor, index: Tensor, dim: int | None = None, **options: Any
    ) -> int:
        op = self.read.name()
        checks.check_dense(op, "array", array)
        checks.check_choice(op, "out_of_range", options.get("out_of_range", "error"))
        return self.check_index(op, array, index, self._dim(dim))

    def check_write(
        self, array: Tensor, index: Tensor, values: Tensor, dim: int | None = None, **options: Any
    ) -> int:
        op, name = self.write.name(), self._values_name
        checks.check_writable(op, "array", array)
        checks.check_choice(op, "out_of_range", options.get("out_of_range", "error"))
        dim = self.check_index(op, array, index, self._dim(dim))
        check_like_array(op, name, values, array)
        shape = self._values_shape(array, index, dim)
        checks.check_shape(op, name, values, shape, self.values_rule)
        return dim

    def _read_meta(self, array: Tensor, index: Tensor, *args: Any, **options: Any) -> Tensor:
        dim = self.check_read(array, index, *args, **options)
        return array.new_empty(self._values_shape(array, index, dim))

    # Decompositions, and the gradient for use without the native library

    def _clamp(
        self, op: Any, array: Tensor, index: Tensor, dim: int | None, options: dict[str, Any]
    ) -> ClampedIndex:
        dim = self._dim(dim) % array.dim()
        clamped = ClampedIndex(array, self._gather_index(index, dim), dim, array.shape[dim])
        if not _may_drop(options):
            is_single = self.one_slot and not self.has_rows(index, dim)
            clamped.require_in_range(op.name(), () if is_single else index.shape)
        return clamped

    def _decompose_read(
        self, array: Tensor, index: Tensor, dim: int | None = None, **options: Any
    ) -> Tensor:
        clamped = self._clamp(self.read, array, index, dim, options)
        found = clamped.gather(array, may_drop=_may_drop(options))
        if self.one_slot:
            return dense(found.squeeze(clamped.dim))
        return dense(found.reshape(self._values_shape(array, index, clamped.dim)))

    def decompose_write(
        self, array: Tensor, index: Tensor, values: Tensor, dim: int | None = None, **options: Any
    ) -> None:
        clamped = self._clamp(self.write, array, index, dim, options)
        clamped.scatter(array, self._gather_values(values, clamped.dim))

    def _read_gradient(
        self, result: Tensor, array: Tensor, index: Tensor, dim: int | None = None, **options: Any
    ) -> Linear:
        slot_dim = self._dim(dim) % array.dim()
        count, unique = array.shape[slot_dim], options.get("assume_unique", self.one_slot)
        options["out_of_range"] = "drop"

        def vjp(grad: Tensor, saved: Tensor) -> Tensor:
            if self.one_slot:
                grad, saved = grad.unsqueeze(slot_dim), self._gather_index(saved, slot_dim)
            return torch.ops.ext._array_gather_backward(grad, saved, count, slot_dim, unique)

        return Linear(index, lambda tangent: self.read(tangent, index, slot_dim, **options), vjp)

    # The rule for vmap

    def _vmap(
        self, op: Any, info: Any, in_dims: Any, *args: Any, **options: Any
    ) -> tuple[Any, int | None]:
        writes = op is self.write
        # `values` is a list that holds a write's values, and is empty for a read.
        (array, index, *values), dims = args[: 2 + writes], args[2 + writes :]
        examples = list(map(one_example, (array, index, *values), in_dims))
        check: Any = self.check_write if writes else self.check_read
        dim = 1 + check(*examples, *dims, **options)
        per_row = self.has_rows(examples[1], dim - 1)
        if not (self.one_slot or per_row or examples[1].dim() == 1):  # an index of any rank
            flat, flat_dim = flatten_examples(index, in_dims[1], examples[1].dim())
            found, _ = self._vmap(op, info, (in_dims[0], flat_dim), array, flat, **options)
            return found.view([info.batch_size, *examples[1].shape, *found.shape[2:]]), 0
        if writes:
            arrays = written_batch_first(op.name(), "array", array, in_dims[0])
        else:
            arrays = batch_first(info, array, in_dims[0])
        values = [batch_first(info, each, in_dims[2]) for each in values]

        if in_dims[1] is None:
            # All examples use the same index. Any rows stay on dim 0, with the batch after them.
            arrays, *values = (x.movedim(0, int(per_row)) for x in (arrays, *values))
            return op(arrays, index, *values, dim, **options), None if writes else int(per_row)
        indices = index.movedim(in_dims[1], 0)
        if not per_row:
            by_rows, indices = self.batch_as_rows(op, indices)
            result = by_rows(arrays, indices, *values, dim, **options)
        elif in_dims[0] is None and not self.one_slot:
            # All examples read the same array, so each row gathers for all of them at once.
            options["assume_unique"] = False  # two examples may name the same slot
            joined = op(array, indices.movedim(0, 1).flatten(1), dim - 1, **options)
            return joined.unflatten(dim - 1, (info.batch_size, indices.shape[2])), dim - 1
        else:
            result = _call_on_batched_rows(op, [arrays, indices, *values], dim, options)
        return result, None if writes else 0

    # Rules for DTensor. Each rank needs every slot, and keeps its shard of the other dims.

    def read_dtensor(
        self,
        op: Any,
        check: Callable[..., int],
        source: Tensor,
        index: Tensor,
        *args: Any,
        **options: Any,
    ) -> Tensor:
        """Also runs a gather's gradient, whose `source` has the index's dims in place of `dim`."""
        from torch.distributed.tensor import Shard

        from torch_ext._core.rules import sharding

        dim = check(source, index, *args, **options)
        whole = sharding.check_is_distributed(op.name(), op._schema.arguments[0].name, source)
        end = dim + (1 if op is self.read else len(self._index_sizes(index, dim)))
        kept = sharding.without_sharded_dims(whole.placements, range(dim, end))
        local = sharding.to_local(whole, whole, kept)
        part = op(local, self._local_index(index, dim, whole, kept), *args, **options)
        added = part.dim() - whole.dim()
        moved = [Shard(x.dim + added) if isinstance(x, Shard) and x.dim >= end else x for x in kept]
        shape = [*whole.shape[:dim], *part.shape[dim : end + added], *whole.shape[end:]]
        return sharding.from_local(part, whole, moved, shape)

    def _write_dtensor(
        self, array: Tensor, index: Tensor, values: Tensor, *args: Any, **options: Any
    ) -> None:
        """The array keeps its placements, and the other arguments are redistributed to match."""
        from torch.distributed.tensor import Shard

        from torch_ext._core.rules import sharding

        op, dim = self.write.name(), self.check_write(array, index, values, *args, **options)
        whole = sharding.check_is_distributed(op, "array", array)
        placements = whole.placements
        if not all(x.is_replicate() or (type(x) is Shard and x.dim != dim) for x in placements):
            raise RuntimeError(
                f"{op}: array has placements {placements}; it is written, so each must be "
                f"replicated, or sharded on another dim than {dim}"
            )
        kept, squeezed = sharding.without_sharded_dim(placements, dim)
        index = self._local_index(index, dim, whole, kept)
        values = sharding.to_local(values, whole, squeezed if self.one_slot else kept)
        self.write(whole.to_local(), index, values, dim, **options)

    def _local_index(
        self, index: Tensor, dim: int, array: Any, placements: Sequence[Any]
    ) -> Tensor:
        """An index with rows is sharded where the array's rows are, and otherwise replicated."""
        from torch.distributed.tensor import Replicate

        from torch_ext._core.rules import sharding

        per_row = self.has_rows(index, dim)
        wanted = [each if per_row and each.is_shard(0) else Replicate() for each in placements]
        return sharding.to_local(index, array, wanted)


def _may_drop(options: dict[str, Any]) -> bool:
    return options.get("out_of_range") == "drop"


def one_example(tensor: Tensor, batch_dim: int | None) -> Tensor:
    """A meta tensor like one example, for the checks. It exists even if the batch is empty."""
    shape = tensor.shape if batch_dim is None else checks.without_dim(tensor.shape, batch_dim)
    return torch.empty(shape, dtype=tensor.dtype, device="meta")


def merge_dims(tensor: Tensor, start: int, count: int) -> Tensor:
    """Merges `count` dims from `start` on into one. If `count` is 0, it has size 1."""
    return tensor.flatten(start, start + count - 1) if count else tensor.unsqueeze(start)


def flatten_examples(
    tensor: Tensor, batch_dim: int | None, count: int
) -> tuple[Tensor, int | None]:
    """Merges the first `count` dims of each example. Also returns the result's batch dim."""
    if batch_dim is None:
        return merge_dims(tensor, 0, count), None
    return merge_dims(tensor.movedim(batch_dim, 0), 1, count), 0


def _call_on_batched_rows(
    op: Any, operands: Sequence[Tensor], dim: int, options: dict[str, Any]
) -> Tensor | None:
    """Makes one call if the batch and the rows can be viewed as one dim, or else one per example.

    `operands` are the arrays, the indices and a write's values, each with the batch on dim 0.
    """
    arrays, indices, *values = operands
    batch, rows = indices.shape[:2]
    if batch * rows == 0 or 1 in (batch, rows) or arrays.stride(0) == rows * arrays.stride(1):
        result = op(*(x.flatten(0, 1) for x in operands), dim - 1, **options)
        return None if values else result.unflatten(0, (batch, rows))
    if not _may_drop(options):
        # Check every index before the first write, by calling `op` on tensors without elements.
        index = indices.flatten(0, 1)
        no_values = [index.new_empty((*index.shape, 0)) for _ in values]
        op(index.new_empty((len(index), arrays.shape[dim], 0)), index, *no_values, 1)
    # The clones keep an earlier example's write from changing a later example's arguments.
    examples = zip(arrays, *(x.clone() for x in (indices, *values)), strict=True)
    results = [op(*each, dim - 1, **options) for each in examples]
    return None if values else torch.ops.ext.stack(results)
