"""Checks and prepares one leaf's tensors for the operators, and joins them.

This is the path for samples that `leaves` cannot read where they lie, such as those that differ in
dtype or need gradients, and the one that finds out what is wrong with bad samples.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data._utils import collate as stock

from torch_ext.collation import advice, values
from torch_ext.collation.errors import OP, Keys, name
from torch_ext.collation.layouts import Layout
from torch_ext.collation.options import Choice
from torch_ext.collation.rules import Pad
from torch_ext.collation.transport.arena import Arena
from torch_ext.ops.joining.cat import cat
from torch_ext.ops.padding.stack_padded import stack_padded

# These dtypes promote only with floating-point ones. The operators promote pair by pair, so they
# would fail unless a floating-point sample came early enough. Such samples are cast beforehand.
_PROMOTE_ONLY_WITH_FLOATS = frozenset({torch.uint16, torch.uint32, torch.uint64})

_MOST_OFFSET = 2**31 - 1


def with_one_shape(
    samples: Sequence[Tensor], layout: Layout, keys: Keys, path: str, choice: Choice | None
) -> Sequence[Tensor]:
    """Returns the samples, cut to `layout.lengths`. Raises if they differ outside `layout.dims`."""
    dims: list[int] = []
    if choice and layout.dims:
        template = max(samples, key=lambda x: (x.dim(), x.shape != (0,)))
        dims = _wrap_dims(layout.dims, template.dim(), path, choice)
        # A sample of shape [0], such as `torch.tensor([])`, takes its other dims from the rest.
        empty = [0 if d in dims else size for d, size in enumerate(template.shape)]
        samples = [x.view(empty) if x.shape == (0,) else x for x in samples]
    wanted = _fixed_sizes(samples[0], dims)
    for position, sample in enumerate(samples):
        if _fixed_sizes(sample, dims) != wanted:
            error = RuntimeError(
                f"{OP}: {name(position, path)} has shape {list(sample.shape)}; it must have shape "
                f"{list(samples[0].shape)}, like {name(0, path)}"
                + f", except along dims {dims}"
                * bool(dims)
            )
            shapes = [x.shape for x in samples]
            raise advice.suggest_for_shapes(error, shapes, keys, choice.rule if choice else None)
    for dim, length in zip(dims, layout.lengths, strict=False):
        assert choice is not None
        samples = _cut(samples, dim, length, keys, path, choice)
    return samples


def _fixed_sizes(sample: Tensor, dims: Sequence[int]) -> Sequence[int | None]:
    return [None if d in dims else x for d, x in enumerate(sample.shape)] if dims else sample.shape


def _wrap_dims(dims: Sequence[int], rank: int, path: str, choice: Choice) -> list[int]:
    wrapped = [dim + rank if dim < 0 else dim for dim in dims]
    if not all(0 <= dim < rank for dim in wrapped) or len(set(wrapped)) < len(wrapped):
        allowed = f"different dims in [{-rank}, {rank})" if rank else "a dim"
        raise IndexError(
            f"{OP}: {choice.name} is {choice.rule}, and {name(0, path)} has {rank} dims; the rule "
            f"needs {allowed}"
        )
    return wrapped


def _cut(
    samples: Sequence[Tensor], dim: int, length: int, keys: Keys, path: str, choice: Choice
) -> list[Tensor]:
    rule, cut = choice.rule, []
    assert isinstance(rule, Pad)
    for position, sample in enumerate(samples):
        excess = sample.shape[dim] - length
        if excess > 0 and rule.on_overflow == "error":
            error = RuntimeError(
                f"{OP}: {name(position, path)} has size {sample.shape[dim]} along dim {dim}; it "
                f"must be at most {length}, the length of {choice.name}"
            )
            raise advice.suggest(
                error, "cut it", keys, dataclasses.replace(rule, on_overflow="drop")
            )
        start = excess if rule.on_overflow == "keep_last" else 0
        cut.append(sample.narrow(dim, start, length) if excess > 0 else sample)
    return cut


def with_joinable_dtypes(
    samples: Sequence[Tensor], layout: Layout
) -> tuple[Sequence[Tensor], torch.dtype | None]:
    """Returns the samples, cast where the operators would not, and the result's dtype, if any."""
    dtypes = {sample.dtype for sample in samples}
    if len(dtypes) == 1 and layout.dtype is None:
        return samples, samples[0].dtype
    dtype = layout.dtype or _common_dtype(samples)
    if dtype and (layout.dtype or layout.packs or dtypes & _PROMOTE_ONLY_WITH_FLOATS):
        samples = [x.to(dtype) if x.numel() else x.new_empty(x.shape, dtype=dtype) for x in samples]
    return samples, dtype


def _common_dtype(samples: Sequence[Tensor]) -> torch.dtype | None:
    """Returns the promoted dtype. Empty samples are ignored, unless all are empty."""
    counted = [sample for sample in samples if sample.numel() > 0] or samples
    try:
        return values.common_dtype(sample.dtype for sample in counted)
    except RuntimeError:
        return None  # the operator that follows raises an error that names the bad sample


def pad_or_pack(samples: Sequence[Tensor], layout: Layout) -> list[Tensor]:
    """Returns the values, and then their mask or offsets if the layout asks for those."""
    if not layout.packs:
        assert layout.fill is not None
        padded, mask = stack_padded(
            list(samples),
            layout.fill,
            dims=layout.dims,
            length=layout.lengths or None,
            multiple_of=layout.multiple_of,
            side="left" if layout.pads_left else "right",
        )
        return [padded, mask] if layout.has_extra else [padded]
    if not layout.has_extra:
        return [cat(list(samples)).contiguous()]
    offsets = [0, *itertools.accumulate(sample.shape[0] for sample in samples)]
    if offsets[-1] > _MOST_OFFSET:
        raise RuntimeError(
            f"the samples have {offsets[-1]} rows; int32 offsets allow at most {_MOST_OFFSET}"
        )
    packed = cat(list(samples)).contiguous()
    return [packed, torch.tensor(offsets, dtype=torch.int32, device=packed.device)]


def plan_as_stock(samples: Sequence[Any], arena: Arena | None) -> Callable[[], Any]:
    """Plans what PyTorch's `collate_tensor_fn` does, in the arena if the result can lie there."""
    first = samples[0]
    if not arena or not all(_has_own_memory(x) and x.shape == first.shape for x in samples):
        result = stock.collate_tensor_fn(samples)
        return lambda: result
    shape = (len(samples), *first.shape)
    make = arena.reserve(first.dtype, shape)
    # As in PyTorch, the first sample makes the output, so that it decides the type and the dtype.
    return lambda: torch.stack(
        list(samples), 0, out=first.new(make()._typed_storage()).resize_(shape)
    )


def _has_own_memory(sample: Any) -> bool:
    if not isinstance(sample, Tensor) or not (values.is_dense(sample) and sample.is_cpu):
        return False
    return type(sample).__torch_dispatch__ is Tensor.__torch_dispatch__
