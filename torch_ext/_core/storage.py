"""Checks that a tensor fits its storage, as the C++ kernels do, for calls that bypass them."""

import torch
from torch import Tensor
from torch.nn import Parameter


def check_storage(op: str, name: str, tensor: Tensor) -> None:
    """Without this, an ATen operator would read a storage that was freed, as FSDP frees them."""
    is_plain = type(tensor) in (Tensor, Parameter) and not _is_wrapper(tensor)
    if not is_plain or not (tensor.is_cpu or tensor.is_cuda) or tensor.numel() == 0:
        return
    reach = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    needed = (tensor.storage_offset() + reach + 1) * tensor.element_size()
    if needed > (available := tensor.untyped_storage().nbytes()):
        raise RuntimeError(
            f"{op}: {name} needs {needed} bytes of storage, but its storage has {available}"
        )


def _is_wrapper(tensor: Tensor) -> bool:
    """The wrapper tensors of `torch.func` and of batched gradients have no storage of their own."""
    transforms = torch._C._functorch
    return transforms.is_functorch_wrapped_tensor(tensor) or transforms.is_legacy_batchedtensor(
        tensor
    )
