"""What the `torch.vmap` rules share. A rule moves the batch to dim 0, and makes one call."""

from typing import Any

from torch import Tensor


def batch_first(info: Any, tensor: Tensor, batch_dim: int | None) -> Tensor:
    """Moves the batch to dim 0. A tensor that is not batched is expanded to the batch size."""
    if batch_dim is None:
        return tensor.expand(info.batch_size, *tensor.shape)
    return tensor.movedim(batch_dim, 0)


def written_batch_first(op: str, name: str, tensor: Tensor, batch_dim: int | None) -> Tensor:
    if batch_dim is None:
        raise RuntimeError(
            f"{op}: {name} is not batched, but another argument is; it is written, so under vmap "
            "it must be batched too"
        )
    return tensor.movedim(batch_dim, 0)
