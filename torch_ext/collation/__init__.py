"""`collate`: a `default_collate` that can pad, and that spends less time on each sample.

A *field* is what the samples hold at one path, such as `batch[:]['ids']`. It is either a container
(a mapping or a sequence) or a *leaf* (tensors, arrays, numbers or strings).

Collation has two passes. The first plans each field, and returns a function that builds it. The
second calls those functions. A `DataLoader` worker therefore knows the size of every leaf before it
allocates one shared-memory segment for them.

- `structure` walks the samples, and `containers` rebuilds their mappings and sequences.
- `leaves` stacks or pads each leaf, after `values` has converted it to tensors if necessary.
- `options` checks the arguments, and `errors` names the bad sample in an error.
- `sending` moves the batch from a worker to the main process.
"""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ext._core.arguments import describe
from torch_ext.collation import sending, structure
from torch_ext.collation.errors import OP
from torch_ext.collation.options import Options, Pad
from torch_ext.ops.padding.ragged import Side


def collate(
    batch: Sequence[Any],
    *,
    pad: Pad = None,
    side: Side = "right",
    multiple_of: int = 1,
    memory_format: torch.memory_format | None = None,
) -> Any:
    """A `collate_fn` that gives what `torch.utils.data.default_collate` gives, and can pad.

    A leaf is a tensor, array, number or string inside a sample. Reordering the samples changes only
    the order of the rows and the containers' types, which follow the first sample. No sample is
    modified. A `DataLoader` worker sends all of a batch's large leaves in one shared-memory
    segment. Types that were added to PyTorch's `default_collate_fn_map` keep their own functions.

    Args:
        batch: The samples: tensors, NumPy arrays, numbers and strings, in mappings and sequences.
        pad: A mapping from key to fill value, or a single fill value, which must be 0 if it applies
            to several leaves. A padded leaf may differ between samples in its first dim, and may be
            a list of numbers.
        side: Where the padding goes.
        multiple_of: Each padded size is rounded up to a multiple of this.
        memory_format: `torch.channels_last` applies to 4-D results, and `torch.channels_last_3d` to
            5-D ones. `torch.preserve_format` makes a result channels-last if its samples are.

    Returns:
        One sample's structure, with each leaf stacked along a new dim 0.

    Raises:
        KeyError: A sample lacks a key that another one has.
        RuntimeError: The samples differ in a leaf's shape or a sequence's length, or a fill does
            not fit its leaf's dtype.
        TypeError: A leaf is of a type that PyTorch cannot collate, or the samples hold
            incompatible types in one field.
        ValueError: `pad` has a key that the samples lack or one fill that cannot apply to all its
            leaves, an array has masked elements, or `side` is neither "left" nor "right".

    Example:
        >>> torch_ext.collate([{"id": torch.tensor(1)}, {"id": torch.tensor(2)}])
        {'id': tensor([1, 2])}
        >>> torch_ext.collate([{"ids": [1, 2]}, {"ids": [3]}], pad={"ids": -1})["ids"].tolist()
        [[1, 2], [3, -1]]
    """
    options = Options(pad, side, multiple_of, memory_format)
    if not hasattr(type(batch), "__getitem__") or isinstance(batch, dict):
        raise TypeError(f"{OP}: batch is {describe(batch)}; it must be a sequence of samples")
    if len(batch) == 0:
        raise IndexError(f"{OP}: batch is empty; it must hold at least one sample")
    build = structure.plan(batch, (), "", options.padding, options, sending.arena_if_in_worker())
    options.check_pad_fits_batch()
    return build()
