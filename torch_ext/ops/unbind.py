"""`unbind` and `unbind_copy`."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._compat.meta import readies_compiler
from torch_ext._native import direct
from torch_ext.ops import arguments, checks


def unbind(input: Tensor, dim: int = 0, *, axis: int | None = None) -> list[Tensor]:
    """The slices of `input` along `dim`, as views: a write through one reaches `input`.

    Autograd and inference mode treat them as they treat the views of `torch.unbind`, to which a
    type with a `__torch_function__` of its own is handed. `axis` is another name for `dim`.
    """
    if axis is None and not is_dynamo_compiling():
        views = direct.unbind(input, dim)
        if views is not NotImplemented:
            return views
    return _call("unbind", input, dim, axis)


def unbind_copy(input: Tensor, dim: int = 0, *, axis: int | None = None) -> list[Tensor]:
    """The slices of `input` along `dim`, as contiguous tensors that share no memory."""
    if axis is None and not is_dynamo_compiling():
        copies = direct.unbind_copy(input, dim)
        if copies is not NotImplemented:
            return copies
    return _call("unbind_copy", input, dim, axis)


def _call(name: str, input: Tensor, dim: int, axis: int | None) -> list[Tensor]:
    arguments.check_tensor(f"ext::{name}", "self", input)
    dim = arguments.as_dim(f"ext::{name}", dim, axis)
    if arguments.is_foreign(input):
        return list(getattr(torch, name)(input, dim))
    return getattr(torch.ops.ext, name).default(input, dim)


def check_unbind(op: str, tensor: Tensor, dim: int = 0) -> int:
    checks.check_dense(op, "self", tensor)
    return checks.wrap_dim(op, dim, tensor.dim())


@torch.library.register_fake("ext::unbind")
def _unbind_meta(self: Tensor, dim: int = 0) -> list[Tensor]:
    dim = check_unbind("ext::unbind", self, dim)
    return [self.select(dim, index) for index in range(self.shape[dim])]


@torch.library.register_fake("ext::unbind_copy")
@readies_compiler
def _unbind_copy_meta(self: Tensor, dim: int = 0) -> list[Tensor]:
    dim = check_unbind("ext::unbind_copy", self, dim)
    return [self.new_empty(checks.without_dim(self.shape, dim)) for _ in range(self.shape[dim])]
