"""`collate`: PyTorch's default collation, with padding, and without its cost for each sample.

A batch is first planned and then built, so that a worker knows the size of every leaf before it
allocates their shared segment. `structure` walks the samples, and `containers` rebuilds their
mappings and sequences. `leaves` joins what they hold, which `values` first converts if it must.
`options` holds the arguments, `errors` names the sample at fault, and `sending` gets the result
out of a worker.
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

    The order of the samples decides only that of the rows, and the containers' types. No sample is
    changed. A worker sends all of a batch's large leaves in one shared segment. Types that were
    added to PyTorch's `default_collate_fn_map` keep their own functions.

    Args:
        batch: The samples: tensors, NumPy arrays, numbers and strings, in mappings and sequences.
        pad: A mapping from key to fill, or one fill, which must be 0 if it serves several leaves. A
            padded leaf may differ in its first dim, and may be a list of numbers.
        side: Where the padding goes.
        multiple_of: Each padded size is rounded up to a multiple of this.
        memory_format: A channels-last format is given to the results of its rank.
            `torch.preserve_format` gives it to those whose samples have their channels last.

    Returns:
        One sample's structure, with each leaf stacked along a new dim 0.

    Raises:
        KeyError: A sample lacks a key that another one has.
        RuntimeError: The samples differ in a leaf's shape or a sequence's length, or a fill does
            not fit its leaf's dtype.
        TypeError: A leaf is of a type that PyTorch cannot collate, or the samples hold unlike
            things in one field.
        ValueError: `pad` has a key that the samples lack or one fill for unlike leaves, an array
            has masked elements, or `side` is neither of its two strings.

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
    build = structure.plan(batch, (), "", options.padding, options, sending.parcel_if_in_worker())
    options.check_padding_was_meant()
    return build()
