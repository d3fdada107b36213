"""`unbind` and `unbind_copy`."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._native import direct
from torch_ext.ops import checks


def unbind(input: Tensor, dim: int = 0) -> list[Tensor]:
    """The slices of `input` along `dim`, as views: a write through one reaches `input`.

    Autograd and inference mode treat them as they treat the views of `torch.unbind`.
    """
    if not is_dynamo_compiling() and (views := direct.unbind(input, dim)) is not NotImplemented:
        return views
    return torch.ops.ext.unbind.default(input, dim)


def unbind_copy(input: Tensor, dim: int = 0) -> list[Tensor]:
    """The slices of `input` along `dim`, as contiguous tensors that share no memory."""
    if not is_dynamo_compiling():
        copies = direct.unbind_copy(input, dim)
        if copies is not NotImplemented:
            return copies
    return torch.ops.ext.unbind_copy.default(input, dim)


def check_unbind(op: str, tensor: Tensor, dim: int = 0) -> int:
    checks.check_dense(op, "self", tensor)
    return checks.wrap_dim(op, dim, tensor.dim())


@torch.library.register_fake("ext::unbind")
def _unbind_meta(self: Tensor, dim: int = 0) -> list[Tensor]:
    dim = check_unbind("ext::unbind", self, dim)
    return [self.select(dim, index) for index in range(self.shape[dim])]


@torch.library.register_fake("ext::unbind_copy")
def _unbind_copy_meta(self: Tensor, dim: int = 0) -> list[Tensor]:
    dim = check_unbind("ext::unbind_copy", self, dim)
    return [self.new_empty(checks.without_dim(self.shape, dim)) for _ in range(self.shape[dim])]
