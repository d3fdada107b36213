"""`collate`: a `default_collate` that can pad and pack, and that spends less time on each sample.

A *field* is what the samples hold at one path, such as `batch[:]['ids']`. It is either a container
(a mapping, a sequence or a dataclass) or a *leaf* (tensors, arrays, numbers or strings).

Collation has two passes. The first plans each field, and returns a function that builds it. The
second calls those functions. A `DataLoader` worker therefore knows the size of every leaf before it
allocates one shared-memory segment for them.

- `options` finds the fill or the rule of `rules` for each field, and `layouts` gives them one form.
- `structure` walks the samples by their `kinds`, `containers` rebuilds their containers, and `kept`
  builds a field under `Keep`. Without rules or a worker, `plain` has native code do the walk.
- `leaves` joins each leaf where its samples lie. Otherwise `values` converts the samples to
  tensors, and `joining` passes them to the operators. `extras` adds masks and offsets.
- `errors` names the bad sample in an error, and `advice` shows the rule that would take it.
- `transport` moves the batch from a worker to the loader, and `unchanged` offers that to loaders
  that do not use `collate`.
"""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ext._core.arguments import describe
from torch_ext.collation import extras, plain
from torch_ext.collation.errors import OP
from torch_ext.collation.options import Fields, Fills, Options
from torch_ext.collation.structure import Planner
from torch_ext.collation.transport.arena import arena_if_in_worker
from torch_ext.ops.padding.ragged import Side


def collate(
    batch: Sequence[Any],
    *,
    fields: Fields = None,
    pad: Fills = None,
    side: Side = "right",
    multiple_of: int = 1,
    memory_format: torch.memory_format | None = None,
) -> Any:
    """A `collate_fn` that gives what PyTorch's `default_collate` gives, and can pad and pack.

    A leaf is a tensor, array, number or string inside a sample. Reordering the samples changes only
    the order of the rows and the containers' types, which follow the first sample. No sample is
    modified. A `DataLoader` worker sends each batch in one shared-memory segment, and reuses that
    once nothing holds the batch. Types that were added to PyTorch's `default_collate_fn_map` keep
    their own functions.

    Args:
        batch: The samples: tensors, NumPy arrays, numbers and strings, in mappings, sequences and
            dataclasses.
        fields: A mapping from key to `Pad`, `Pack`, `Stack`, `Keep` or another such mapping, or one
            such rule for the whole sample. Other fields are stacked.
        pad: The short form of `Pad` along the first dim: a mapping from key to fill value, or a
            single fill value, which must be 0 if it applies to several leaves.
        side: Where the padding of `pad` goes.
        multiple_of: Each size that `pad` pads is rounded up to a multiple of this.
        memory_format: `torch.channels_last` applies to 4-D results, and `torch.channels_last_3d` to
            5-D ones. `torch.preserve_format` makes a result channels-last if its samples are.

    Returns:
        One sample's structure, with each leaf stacked along a new dim 0, or as its rule says.

    Raises:
        IndexError: The batch is empty, or a leaf lacks a dim that its rule names.
        KeyError: A sample lacks a key that another one has.
        RuntimeError: The samples differ in a leaf's shape or a sequence's length, or a fill does
            not fit its leaf's dtype.
        TypeError: A leaf is of a type that PyTorch cannot collate, or the samples hold
            incompatible types in one field.
        ValueError: `pad` or `fields` has a key that the samples lack, both name one field, one fill
            cannot apply to all its leaves, a rule's new key exists, an array has masked elements,
            or `side` is neither "left" nor "right".
        torch.OutOfMemoryError: A worker has no memory for the batch.

    Example:
        >>> torch_ext.collate([{"id": torch.tensor(1)}, {"id": torch.tensor(2)}])
        {'id': tensor([1, 2])}
        >>> torch_ext.collate([{"ids": [1, 2]}, {"ids": [3]}], pad={"ids": -1})["ids"].tolist()
        [[1, 2], [3, -1]]
    """
    options = Options(fields, pad, side, multiple_of, memory_format)
    if not hasattr(type(batch), "__getitem__") or isinstance(batch, dict):
        raise TypeError(f"{OP}: batch is {describe(batch)}; it must be a sequence of samples")
    if len(batch) == 0:
        raise IndexError(f"{OP}: batch is empty; it must hold at least one sample")
    if plain.suits(options):
        return plain.collate(batch, options)
    build = Planner(options, arena_if_in_worker()).plan(batch, (), "", options.scope)
    options.check_they_fit_batch()
    return extras.without_new_keys(build())
