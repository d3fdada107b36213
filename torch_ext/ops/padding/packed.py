"""`to_padded`, `to_packed` and `row_ids`, for rows of unequal length.

Packed rows lie end to end in `values`, of shape `[total, *item]`, and `offsets` marks where each
starts. Padded rows have shape `[rows, length, *item]`. An item is one element of a row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.types import IntLikeType

from torch_ext._core import arguments, checks, fills
from torch_ext._core.constants import data_dependent_size
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules.batching import batch_first
from torch_ext._core.rules.decomposing import (
    dense,
    element_is,
    offsets_reached,
    read_size,
    require,
    require_room,
)
from torch_ext.ops.padding import gradients, ragged

_TO_PADDED, _TO_PACKED, _ROW_IDS = "ext::to_padded", "ext::to_packed", "ext::row_ids"
_FROM_PADDED = "ext::_from_padded"


def to_padded(
    values: Tensor,
    offsets: Tensor,
    fill: complex = 0,
    *,
    length: int | None = None,
    side: ragged.Side = "right",
    on_overflow: Literal["error", "drop", "keep_last"] = "error",
) -> tuple[Tensor, Tensor]:
    """Pads the rows `values[offsets[r]:offsets[r + 1]]` to one length.

    Args:
        values: A dense tensor, whose rows lie along dim 0.
        offsets: int32 or int64, on the CPU or the device of `values`. They never decrease, and lie
            within `values`, which they need not cover.
        fill: What the padding holds. It must fit the dtype, exactly for an integer one.
        length: By default, that of the longest row. Giving it avoids a GPU synchronization.
        side: Where the padding goes.
        on_overflow: For a row longer than `length`, `"error"` raises, `"drop"` keeps its first
            `length` elements, and `"keep_last"` keeps its last.

    Returns:
        `(padded, mask)`, of shapes `[rows, length, ...]` and `[rows, length]`. `mask` is true on
        data.

    Raises:
        RuntimeError: An offset is bad, a row is too long, or `fill` does not fit the dtype.
        ValueError: `side` or `on_overflow` is none of its strings.

    Example:
        >>> padded, mask = torch_ext.to_padded(torch.tensor([1, 2, 3]), torch.tensor([0, 2, 3]))
        >>> padded.tolist(), mask.tolist()
        ([[1, 2], [3, 0]], [[True, True], [True, False]])
        >>> values, offsets = torch.tensor([1, 2, 3, 4]), torch.tensor([0, 3, 4])
        >>> torch_ext.to_padded(values, offsets, length=2, on_overflow="keep_last")[0].tolist()
        [[2, 3], [4, 0]]
    """
    if not is_dynamo_compiling():
        result = direct.to_padded(values, offsets, fill, length, side, on_overflow)
        if result is not NotImplemented:
            return result
    options = {"length": length, "side": side, "on_overflow": on_overflow}
    recorded = arguments.record_in_fx(to_padded, values, offsets, fill, **options)
    if recorded is not None:
        return recorded
    arguments.check_tensors(_TO_PADDED, values=values, offsets=offsets)
    options["length"] = _as_size(_TO_PADDED, "length", length)
    number = fills.as_number(_TO_PADDED, fill)
    return arguments.call(torch.ops.ext.to_padded.default, values, offsets, number, **options)


def to_packed(
    padded: Tensor, lengths: Tensor, *, output_size: int | None = None, side: ragged.Side = "right"
) -> tuple[Tensor, Tensor]:
    """Puts the rows of a padded tensor end to end, without their padding.

    Args:
        padded: A dense tensor of shape `[rows, length, ...]`.
        lengths: One int32 or int64 for each row, in `[0, length]`. Or else a boolean mask of shape
            `[rows, length]`, whose true places are kept in order, wherever they lie. Either is on
            the CPU or the device of `padded`.
        output_size: The length of `values`, whose tail is then zeros. Giving it avoids a GPU
            synchronization.
        side: Where the padding is. It has no effect with a mask.

    Returns:
        `(values, offsets)`, on the device of `padded`. Row `r` is
        `values[offsets[r]:offsets[r + 1]]`, and `offsets` has the dtype of `lengths`, or is int64
        for a mask.

    Raises:
        RuntimeError: A length or the mask's shape is bad, or the total exceeds `output_size` or the
            lengths' dtype.
        ValueError: `side` is neither of its two strings.

    Example:
        >>> torch_ext.to_packed(torch.tensor([[1, 2], [3, 0]]), torch.tensor([2, 1]))
        (tensor([1, 2, 3]), tensor([0, 2, 3]))
        >>> ids = torch.tensor([[1, 0, 2], [0, 3, 0]])
        >>> torch_ext.to_packed(ids, ids != 0)
        (tensor([1, 2, 3]), tensor([0, 2, 3]))
    """
    if not is_dynamo_compiling():
        result = direct.to_packed(padded, lengths, output_size, side)
        if result is not NotImplemented:
            return result
    arguments.check_tensors(_TO_PACKED, padded=padded, lengths=lengths)
    size = _as_size(_TO_PACKED, "output_size", output_size)
    op = torch.ops.ext.to_packed.default
    return arguments.call(op, padded, lengths, output_size=size, side=side)


def row_ids(offsets: Tensor, *, output_size: int | None = None, fill: int = -1) -> Tensor:
    """For each position among packed values, the row that holds it.

    Args:
        offsets: int32 or int64. They are not negative, and never decrease.
        output_size: The number of positions, by default the last offset. Giving it avoids a GPU
            synchronization.
        fill: The id of a position that no row holds. It must fit the dtype.

    Returns:
        A 1-D tensor with the dtype of `offsets`.

    Raises:
        RuntimeError: An offset is bad, or `fill` does not fit the dtype.

    Example:
        >>> torch_ext.row_ids(torch.tensor([0, 2, 2, 3]), output_size=4)
        tensor([ 0,  0,  2, -1])
    """
    if not is_dynamo_compiling():
        result = direct.row_ids(offsets, output_size, fill)
        if result is not NotImplemented:
            return result
    arguments.check_tensors(_ROW_IDS, offsets=offsets)
    return arguments.call(
        torch.ops.ext.row_ids.default,
        offsets,
        output_size=_as_size(_ROW_IDS, "output_size", output_size),
        fill=arguments.as_int(_ROW_IDS, "fill", fill),
    )


def _as_size(op: str, name: str, size: Any) -> Any:
    return None if size is None else arguments.as_int(op, name, size)


# Checks


def _check_data(op: str, name: str, data: Tensor, least_rank: int) -> None:
    checks.check_dense(op, name, data)
    if data.dim() < least_rank:
        wanted = "1 dim" if least_rank == 1 else f"{least_rank} dims"
        raise RuntimeError(
            f"{op}: {name} has shape {list(data.shape)}; it must have at least {wanted}"
        )


def _check_vector(op: str, name: str, vector: Tensor, alternative: str = "") -> None:
    if vector.dtype not in (torch.int32, torch.int64) or vector.dim() != 1:
        raise RuntimeError(
            f"{op}: {name} is {arguments.describe(vector)}; "
            f"it must be int32 or int64, and 1-D{alternative}"
        )


def _check_offsets(op: str, offsets: Tensor, data_name: str, data: Tensor) -> int:
    """Returns the number of rows."""
    checks.check_index_tensor(op, "offsets", offsets, data_name, data)
    _check_vector(op, "offsets", offsets)
    torch._check(
        offsets.shape[0] > 0, lambda: f"{op}: offsets is empty; it must have at least one element"
    )
    return offsets.shape[0] - 1


def _check_to_padded(
    values: Tensor,
    offsets: Tensor,
    fill: complex = 0,
    *,
    length: IntLikeType | None = None,
    side: str = "right",
    on_overflow: str = "error",
) -> None:
    op = _TO_PADDED
    ragged.check_side(op, side)
    checks.check_choice(op, "on_overflow", on_overflow)
    _check_data(op, "values", values, 1)
    _check_offsets(op, offsets, "values", values)
    checks.check_size(op, "length", length)
    fills.check_fill(op, fill, values.dtype)


def _check_to_packed(
    padded: Tensor, lengths: Tensor, *, output_size: IntLikeType | None = None, side: str = "right"
) -> None:
    op = _TO_PACKED
    ragged.check_side(op, side)
    _check_data(op, "padded", padded, 2)
    checks.check_index_tensor(op, "lengths", lengths, "padded", padded)
    if lengths.dtype == torch.bool:
        shape, wanted = padded.shape[:2], "have shape {} to be a mask of padded"
    else:
        _check_vector(op, "lengths", lengths, ", or else a bool mask")
        shape, wanted = padded.shape[:1], "have shape {}, one for each row of padded"
    checks.check_shape(op, "lengths", lengths, shape, wanted)
    checks.check_size(op, "output_size", output_size)


def _check_from_padded(padded: Tensor, offsets: Tensor, size: IntLikeType, side: str) -> None:
    op = _FROM_PADDED
    ragged.check_side(op, side)
    _check_data(op, "padded", padded, 2)
    torch._check(
        _check_offsets(op, offsets, "padded", padded) == padded.shape[0],
        lambda: (
            f"{op}: offsets has shape {list(offsets.shape)}; "
            f"it must have one element more than the {padded.shape[0]} rows of padded"
        ),
    )
    checks.check_size(op, "size", size)


def _check_row_ids(
    offsets: Tensor, output_size: IntLikeType | None = None, fill: IntLikeType = -1
) -> None:
    op = _ROW_IDS
    rows = _check_offsets(op, offsets, "offsets", offsets)
    if isinstance(rows, int) and offsets.dtype == torch.int32 and rows > 2**31:
        raise RuntimeError(
            f"{op}: offsets has {rows} rows, whose ids do not fit int32; it must be int64"
        )
    checks.check_size(op, "output_size", output_size)
    fills.check_fill(op, fill, offsets.dtype)


# Meta kernels


def _given_or_measured(size: Any, measure: Callable[[Tensor], Tensor], vector: Tensor) -> Any:
    if size is not None:
        return size
    return data_dependent_size(lambda values: max(int(measure(values)), 0), [vector])


def _each_previous(offsets: Tensor) -> Tensor:
    """Returns each offset's predecessor, and the first offset for itself.

    Slicing off one element instead would add a guard that there are several rows.
    """
    return offsets[(torch.arange(offsets.shape[0], device=offsets.device) - 1).clamp(min=0)]


def _longest_row(offsets: Tensor) -> Tensor:
    return (offsets - _each_previous(offsets)).max()


def _to_padded_meta(values: Tensor, offsets: Tensor, *args: Any, **options: Any) -> Any:
    _check_to_padded(values, offsets, *args, **options)
    grid = offsets.shape[0] - 1, _given_or_measured(options.get("length"), _longest_row, offsets)
    return values.new_empty((*grid, *values.shape[1:])), values.new_empty(grid, dtype=torch.bool)


def _to_packed_meta(padded: Tensor, lengths: Tensor, **options: Any) -> Any:
    _check_to_packed(padded, lengths, **options)
    size = _given_or_measured(options.get("output_size"), torch.sum, lengths)
    dtype = torch.int64 if lengths.dtype == torch.bool else lengths.dtype
    return (
        padded.new_empty((size, *padded.shape[2:])),
        padded.new_empty((padded.shape[0] + 1,), dtype=dtype),
    )


def _from_padded_meta(padded: Tensor, offsets: Tensor, size: IntLikeType, side: str) -> Tensor:
    _check_from_padded(padded, offsets, size, side)
    return padded.new_empty((size, *padded.shape[2:]))


def _row_ids_meta(
    offsets: Tensor, output_size: IntLikeType | None = None, fill: IntLikeType = -1
) -> Tensor:
    _check_row_ids(offsets, output_size, fill)
    return offsets.new_empty((_given_or_measured(output_size, lambda real: real[-1], offsets),))


# Decompositions


def _require_offsets(op: str, offsets: Tensor, most: int | None = None) -> None:
    def must(at: int, wanted: str) -> RuntimeError:
        return RuntimeError(f"{element_is(op, 'offsets', offsets, at)}; it must {wanted}")

    if most is not None:
        require(
            offsets <= most,
            f"{op}: an offset is past the end of values",
            lambda at: must(at, f"be at most {most}, the length of values"),
        )
    require(offsets >= 0, f"{op}: an offset is negative", lambda at: must(at, "not be negative"))
    require(
        offsets >= _each_previous(offsets),
        f"{op}: the offsets decrease",
        lambda at: must(at, f"be at least {int(offsets[at - 1])}, the offset before it"),
    )


def _decompose_to_padded(
    values: Tensor,
    offsets: Tensor,
    fill: complex = 0,
    *,
    length: int | None = None,
    side: str = "right",
    on_overflow: str = "error",
) -> tuple[Tensor, Tensor]:
    offsets = offsets.to(values.device, torch.int64)
    _require_offsets(_TO_PADDED, offsets, values.shape[0])
    lengths = offsets[1:] - offsets[:-1]
    if length is None:
        length = read_size(_longest_row(offsets).clamp(0, values.shape[0]))
    elif on_overflow == "error":
        require(
            lengths <= length,
            f"{_TO_PADDED}: a row is longer than length",
            lambda row: RuntimeError(
                f"{_TO_PADDED}: length is {length}, but row {row} has {int(lengths[row])} "
                "elements; on_overflow='drop' would cut it short"
            ),
        )

    kept = lengths.clamp(max=length)
    mask = ragged.data_mask(kept, length, side)
    starts = offsets[1:] - kept if on_overflow == "keep_last" else offsets[:-1]
    firsts = starts + kept - length if side == "left" else starts
    index = firsts[:, None] + torch.arange(length, device=values.device)
    return dense(ragged.take_or_fill(values, index, mask, fill)), dense(mask)


def _decompose_from_padded(padded: Tensor, offsets: Tensor, size: int, side: str) -> Tensor:
    offsets = offsets.to(padded.device, torch.int64)
    length = padded.shape[1]
    positions = torch.arange(size, device=padded.device)
    row = offsets_reached(offsets[1:], size)  # positions after the last row get `rows`
    kept = (torch.cat([offsets[1:], offsets[-1:]]) - offsets).clamp(max=length)[row]
    item = positions - offsets[row]
    index = row * length + (item + length - kept if side == "left" else item)
    return dense(ragged.take_or_fill(padded.flatten(0, 1), index, (item >= 0) & (item < kept), 0))


def _decompose_to_packed(
    padded: Tensor, lengths: Tensor, *, output_size: int | None = None, side: str = "right"
) -> tuple[Tensor, Tensor]:
    if lengths.dtype == torch.bool:
        return _decompose_by_mask(padded, lengths, output_size)
    op, (rows, length) = _TO_PACKED, padded.shape[:2]
    wide = lengths.to(padded.device, torch.int64)
    require(
        (wide >= 0) & (wide <= length),
        f"{op}: a length is outside its row of padded",
        lambda row: RuntimeError(f"{element_is(op, 'lengths', wide, row)}, outside [0, {length}]"),
    )
    offsets = torch.cat([wide.new_zeros(1), wide.cumsum(0)])
    if lengths.dtype == torch.int32:
        require(
            offsets[-1] < 2**31,
            f"{op}: the sum of the lengths does not fit int32",
            lambda: RuntimeError(
                f"{op}: lengths sum to {int(offsets[-1])}, which does not fit int32; "
                "they must be int64"
            ),
        )
    size = _packed_size(offsets, rows * length, output_size)
    return _decompose_from_padded(padded, offsets, size, side), offsets.to(lengths.dtype)


def _decompose_by_mask(
    padded: Tensor, mask: Tensor, output_size: int | None
) -> tuple[Tensor, Tensor]:
    flags, places = mask.to(padded.device, torch.int64), mask.numel()
    offsets = torch.cat([flags.new_zeros(1), flags.sum(1).cumsum(0)])
    # The number of places that end at or before a packed position is the place that it comes from.
    sources = offsets_reached(flags.flatten().cumsum(0), _packed_size(offsets, places, output_size))
    return dense(ragged.take_or_fill(padded.flatten(0, 1), sources, sources < places, 0)), offsets


def _packed_size(offsets: Tensor, places: int, output_size: int | None) -> int:
    if output_size is None:
        return read_size(offsets[-1].clamp(0, places))
    require_room(_TO_PACKED, offsets[-1], output_size)
    return output_size


def _decompose_row_ids(offsets: Tensor, output_size: int | None = None, fill: int = -1) -> Tensor:
    wide = offsets.long()
    _require_offsets(_ROW_IDS, wide)
    if output_size is None:
        output_size = read_size(wide[-1].clamp(min=0))
    positions = torch.arange(output_size, device=offsets.device)
    row = offsets_reached(wide, output_size) - 1
    return row.masked_fill((row < 0) | (positions >= wide[-1]), fill).to(offsets.dtype)


# Rules for vmap and DTensor


def _vmap_each_example(
    op: Any, size_name: str | None, info: Any, in_dims: Any, *args: Any, **options: Any
) -> Any:
    """Calls `op` once per example, which batched offsets or lengths require."""
    if size_name is not None and options.get(size_name) is None:
        raise RuntimeError(
            f"{op.name()}: {size_name} is None; it must be given if vmap batches the rows' bounds"
        )
    batched = [
        batch_first(info, arg, dim) if isinstance(arg, Tensor) else arg
        for arg, dim in zip(args, in_dims, strict=False)
    ]
    if info.batch_size == 0:  # run one example of empty rows, to get the results' shapes
        examples = [[x.new_zeros(x.shape[1:]) if isinstance(x, Tensor) else x for x in batched]]
    else:
        columns = [x.unbind() if isinstance(x, Tensor) else [x] * info.batch_size for x in batched]
        examples = [list(example) for example in zip(*columns, strict=True)]

    def stack(results: Any) -> Tensor:
        return torch.ops.ext.stack(results)[: info.batch_size]

    results = [op(*example, **options) for example in examples]
    if isinstance(results[0], Tensor):
        return stack(results), 0
    return tuple(map(stack, zip(*results, strict=True))), (0, 0)


def _vmap_items(
    op: Any,
    size_name: str | None,
    item_dims: tuple[int, int],
    info: Any,
    in_dims: Any,
    data: Tensor,
    *args: Any,
    **options: Any,
) -> Any:
    """Makes one call, with the batch as an extra item dim, if all examples have the same rows.

    `item_dims` holds the first item dim of the data, and that of the result.
    """
    before, after = item_dims
    if in_dims[1] is not None or data.dim() <= before:  # too few dims: let one example raise
        return _vmap_each_example(op, size_name, info, in_dims, data, *args, **options)
    result = op(data.movedim(in_dims[0], before), *args, **options)
    return result, after if isinstance(result, Tensor) else (after, None)


def _on_dtensor(
    op: Any, item_dims: tuple[int, int], data: Any, vector: Any, *args: Any, **options: Any
) -> Any:
    """Keeps the item dims sharded, and replicates the others.

    A sharding rule cannot be used, because the result's size may depend on data.
    """
    from torch.distributed.tensor import DTensor, Replicate

    from torch_ext._core.rules import sharding

    before, after = item_dims
    reference = data if isinstance(data, DTensor) else vector
    whole = [Replicate()] * reference.device_mesh.ndim
    items = {dim: dim + after - before for dim in range(before, data.dim())}
    kept, placements = ragged.renumbered(data.placements if data is reference else whole, items)
    local = sharding.to_local(data, reference, kept), sharding.to_local(vector, reference, whole)
    result = op(*local, *args, **options)

    def distributed(part: Tensor) -> Tensor:
        shape = (*part.shape[:after], *data.shape[before:])
        return sharding.from_local(part, reference, placements, shape)

    if isinstance(result, Tensor):
        return distributed(result)
    return distributed(result[0]), DTensor.from_local(result[1], reference.device_mesh)


def _vmap_row_ids(
    info: Any, in_dims: Any, offsets: Tensor, output_size: int | None = None, fill: int = -1
) -> Any:
    op, options = torch.ops.ext.row_ids.default, {"output_size": output_size, "fill": fill}
    return _vmap_each_example(op, "output_size", info, in_dims, offsets, **options)


def _row_ids_dtensor(offsets: Any, *args: Any, **options: Any) -> Tensor:
    ids = torch.ops.ext.row_ids.default(offsets.full_tensor(), *args, **options)
    return type(offsets).from_local(ids, offsets.device_mesh)


def _item_rules(op: Any, size_name: str | None, item_dims: tuple[int, int]) -> dict[str, Any]:
    return {
        "vmap": partial(_vmap_items, op, size_name, item_dims),
        "on_dtensor": partial(_on_dtensor, op, item_dims),
    }


register(
    torch.ops.ext.to_padded.default,
    check=_check_to_padded,
    meta=_to_padded_meta,
    decomposition=_decompose_to_padded,
    gradient=gradients.of_to_padded,
    needs_host=lambda node: node.kwargs.get("length") is None,
    **_item_rules(torch.ops.ext.to_padded.default, "length", (1, 2)),
)
register(
    torch.ops.ext.to_packed.default,
    check=_check_to_packed,
    meta=_to_packed_meta,
    decomposition=_decompose_to_packed,
    gradient=gradients.of_to_packed,
    needs_host=lambda node: node.kwargs.get("output_size") is None,
    **_item_rules(torch.ops.ext.to_packed.default, "output_size", (2, 1)),
)
register(
    torch.ops.ext._from_padded.default,
    check=_check_from_padded,
    meta=_from_padded_meta,
    decomposition=_decompose_from_padded,
    gradient=gradients.of_from_padded,
    **_item_rules(torch.ops.ext._from_padded.default, None, (2, 1)),
)
register(
    torch.ops.ext.row_ids.default,
    check=_check_row_ids,
    meta=_row_ids_meta,
    decomposition=_decompose_row_ids,
    needs_host=lambda node: (*node.args, node.kwargs.get("output_size"))[1] is None,
    vmap=_vmap_row_ids,
    on_dtensor=_row_ids_dtensor,
)
