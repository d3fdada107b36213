"""`collate`: PyTorch's default collation, with our `stack`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as stock  # what default_collate's docs point to

from torch_ext.ops.stack import stack


def collate(batch: Sequence[Any]) -> Any:
    """A `collate_fn` that gives what `torch.utils.data.default_collate` gives.

    In a worker it stacks straight into shared memory, and mixed dtypes are promoted there too.
    Types that were added to PyTorch's `default_collate_fn_map` keep their own functions.

    Returns:
        One sample's structure, with each leaf stacked along a new dim 0.

    Raises:
        RuntimeError: The samples differ in a leaf's shape or a sequence's length.
        TypeError: A leaf is of a type that PyTorch cannot collate.

    Example:
        >>> torch_ext.collate([{"id": torch.tensor(1)}, {"id": torch.tensor(2)}])
        {'id': tensor([1, 2])}
    """
    functions = {
        kind: _collate_tensors if function is stock.collate_tensor_fn else function
        for kind, function in stock.default_collate_fn_map.items()
    }
    return stock.collate(batch, collate_fn_map=functions)


def _collate_tensors(batch: Sequence[Tensor], *, collate_fn_map: Any = None) -> Tensor:
    first, in_worker = batch[0], get_worker_info() is not None
    is_dense = first.layout == torch.strided and not (first.is_nested or first.is_quantized)
    other_types = set(map(type, batch)) - {Tensor, torch.nn.Parameter}
    # `stack` itself refuses a later sample of another layout or device, or that is no tensor.
    if not is_dense or not first.is_cpu or any(issubclass(kind, Tensor) for kind in other_types):
        if in_worker and is_dense and (dtype := _common_dtype(batch)) != first.dtype:
            batch = [first.to(dtype), *batch[1:]]  # PyTorch gives its output the first one's dtype
        return stock.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    if not in_worker:
        return stack(batch)
    # Memory that is shared from the start spares the copy that sending the batch would make.
    dtype = _common_dtype(batch)
    storage = torch.UntypedStorage._new_shared(len(batch) * first.numel() * dtype.itemsize)
    out = first.new_empty(0, dtype=dtype).set_(storage).view(len(batch), *first.shape)
    return stack(batch, out=out)


def _common_dtype(batch: Sequence[Tensor]) -> torch.dtype:
    try:
        return functools.reduce(torch.promote_types, {sample.dtype: None for sample in batch})
    except (AttributeError, RuntimeError, TypeError):
        return batch[0].dtype  # there is none, and stacking will name the sample at fault
