"""`collate`: PyTorch's default collation, with our `stack`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as stock  # what default_collate's docs point to

from torch_ext.ops.stack import stack


def collate(batch: Sequence[Any]) -> Any:
    """A `collate_fn` that gives what `torch.utils.data.default_collate` gives.

    In a worker it stacks straight into shared memory. Types that were added to PyTorch's
    `default_collate_fn_map` keep their own functions.
    """
    functions = {
        kind: _collate_tensors if function is stock.collate_tensor_fn else function
        for kind, function in stock.default_collate_fn_map.items()
    }
    return stock.collate(batch, collate_fn_map=functions)


def _collate_tensors(batch: Sequence[Tensor], *, collate_fn_map: Any = None) -> Tensor:
    first = batch[0]
    is_dense = first.layout == torch.strided and not (first.is_nested or first.is_quantized)
    if type(first) is not Tensor or not is_dense or not first.is_cpu:
        return stock.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    if get_worker_info() is None:
        return stack(batch)
    # Memory that is shared from the start spares the copy that sending the batch would make.
    storage = torch.UntypedStorage._new_shared(len(batch) * first.nbytes)
    out = first.new_empty(0).set_(storage).view(len(batch), *first.shape)
    return stack(batch, out=out)
