"""What the operators of the padding family share."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from torch_ext._core import checks, fills

Side = Literal["left", "right"]


def check_side(op: str, side: str) -> None:
    checks.check_choice(op, "side", side)


def data_mask(kept: Tensor, length: int, side: str) -> Tensor:
    """For rows of `length` places, of which `kept` hold data."""
    places = torch.arange(length, device=kept.device)
    return places >= length - kept[:, None] if side == "left" else places < kept[:, None]


def take_or_fill(items: Tensor, index: Tensor, is_taken: Tensor, fill: Any) -> Tensor:
    """`items[index]` where `is_taken`, with their very bits. No index can be out of bounds."""
    count = items.shape[0]
    one_more = [0, 0] * (items.dim() - 1) + [0, 1]
    extended = torch.constant_pad_nd(items, one_more, fills.as_element(fill, items.dtype))
    return extended[index.clamp(0, count).masked_fill(~is_taken, count)]


def renumbered(placements: Sequence[Any], new_dims: dict[int, int]) -> tuple[list[Any], list[Any]]:
    """A DTensor's nearest placements that shard only the keys of `new_dims`, and a result's."""
    from torch.distributed.tensor import Replicate, Shard

    # A fill would be summed once for each rank, so a partial tensor is reduced first.
    kept = [x if type(x) is Shard and x.dim in new_dims else Replicate() for x in placements]
    return kept, [Shard(new_dims[x.dim]) if isinstance(x, Shard) else x for x in kept]
