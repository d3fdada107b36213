"""Helpers that the padding operators share."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from torch_ext._core import checks, fills

Side = Literal["left", "right"]


def check_side(op: str, side: str) -> None:
    checks.check_choice(op, "side", side)


def data_mask(kept: Tensor, length: int, side: str) -> Tensor:
    """Returns the `[rows, length]` mask of data, where row `r` has `kept[r]` elements."""
    positions = torch.arange(length, device=kept.device)
    return positions >= length - kept[:, None] if side == "left" else positions < kept[:, None]


def take_or_fill(items: Tensor, index: Tensor, is_taken: Tensor, fill: Any) -> Tensor:
    """Returns `items[index]` bit for bit where `is_taken`, and `fill` elsewhere.

    The fill is appended as one more item and the index is clamped, so no read is out of bounds.
    """
    count = items.shape[0]
    one_more = [0, 0] * (items.dim() - 1) + [0, 1]
    extended = torch.constant_pad_nd(items, one_more, fills.as_element(fill, items.dtype))
    return extended[index.clamp(0, count).masked_fill(~is_taken, count)]


def renumbered(placements: Sequence[Any], new_dims: dict[int, int]) -> tuple[list[Any], list[Any]]:
    """Returns the placements for an input and for the result.

    `new_dims` maps each input dim that may stay sharded to its dim in the result. All else is
    replicated.
    """
    from torch.distributed.tensor import Replicate, Shard

    # A partial tensor is reduced first, or else the fill would be summed once for each rank.
    kept = [x if type(x) is Shard and x.dim in new_dims else Replicate() for x in placements]
    return kept, [Shard(new_dims[x.dim]) if isinstance(x, Shard) else x for x in kept]
