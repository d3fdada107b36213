"""`unbind` and `unbind_copy`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core import arguments, checks
from torch_ext._core.native import direct
from torch_ext._core.registry import register
from torch_ext._core.rules import fusing

# The approximate memory that one result takes apart from its data, and the total below which a call
# is assumed to fit in memory.
_BYTES_PER_SLICE, _MIN_CHECKED_BYTES = 600, 16 << 20


def unbind(input: Tensor, dim: int = 0, *, axis: int | None = None) -> list[Tensor]:
    """The slices of `input` along `dim`, as views: a write through one reaches `input`.

    Autograd and inference mode treat them like the views of `torch.unbind`. A type with its own
    `__torch_function__` is passed to `torch.unbind`. `axis` is another name for `dim`.

    Returns:
        A list with one view for each position along `dim`.

    Raises:
        IndexError: `input` has no such `dim`.
        RuntimeError: `input` is not a dense tensor, or memory cannot hold that many views.

    Example:
        >>> square = torch.tensor([[1, 2], [3, 4]])
        >>> left, right = torch_ext.unbind(square, dim=1)
        >>> left += 10
        >>> square.tolist()
        [[11, 2], [13, 4]]
    """
    if axis is None and not is_dynamo_compiling():
        views = direct.unbind(input, dim)
        if views is not NotImplemented:
            return views
    return _call("unbind", input, dim, axis)


def unbind_copy(input: Tensor, dim: int = 0, *, axis: int | None = None) -> list[Tensor]:
    """The slices of `input` along `dim`, as copies. The arguments are those of `unbind`.

    Returns:
        A list of contiguous tensors that share no memory.

    Raises:
        IndexError: `input` has no such `dim`.
        RuntimeError: `input` is not a dense tensor, or memory cannot hold that many tensors.

    Example:
        >>> torch_ext.unbind_copy(torch.tensor([[1, 2], [3, 4]]), dim=1)
        [tensor([1, 3]), tensor([2, 4])]
    """
    if axis is None and not is_dynamo_compiling():
        copies = direct.unbind_copy(input, dim)
        if copies is not NotImplemented:
            return copies
    return _call("unbind_copy", input, dim, axis)


def _call(name: str, input: Tensor, dim: int, axis: int | None) -> list[Tensor]:
    arguments.check_tensor(f"ext::{name}", "self", input)
    dim = arguments.as_dim(f"ext::{name}", dim, axis)
    if arguments.overrides_torch_function(input):
        return list(getattr(torch, name)(input, dim))
    return getattr(torch.ops.ext, name).default(input, dim)


def _check_unbind(op: str, tensor: Tensor, dim: int = 0) -> int:
    """Validates the arguments, and returns the non-negative dim."""
    checks.check_dense(op, "self", tensor)
    return checks.wrap_dim(op, dim, tensor.dim())


def _unbind_meta(self: Tensor, dim: int = 0) -> list[Tensor]:
    dim = _check_unbind("ext::unbind", self, dim)
    return [self.select(dim, index) for index in range(self.shape[dim])]


def _unbind_copy_meta(self: Tensor, dim: int = 0) -> list[Tensor]:
    dim = _check_unbind("ext::unbind_copy", self, dim)
    return [self.new_empty(checks.without_dim(self.shape, dim)) for _ in range(self.shape[dim])]


def _check_fits_in_memory(op: str, self: Tensor, dim: int, data_bytes: int = 0) -> None:
    """Raises a short error if the results cannot fit in memory.

    Allocating them one by one could exhaust memory first. One untouched allocation of the total
    size fails at once instead.
    """
    count = self.shape[dim]
    if type(self) is not Tensor or count * _BYTES_PER_SLICE + data_bytes < _MIN_CHECKED_BYTES:
        return
    for size, error in (
        (
            count * _BYTES_PER_SLICE,
            f"dim {dim % self.dim()} has {count} slices, more than memory can list",
        ),
        (data_bytes, f"cannot allocate {count} outputs of {data_bytes // count} bytes each"),
    ):
        try:
            torch.empty(min(size, 2**62), dtype=torch.uint8, device="cpu")
        except RuntimeError:
            raise RuntimeError(f"{op}: {error}") from None


def _decompose_unbind(self: Tensor, dim: int = 0) -> list[Tensor]:
    _check_fits_in_memory("ext::unbind", self, dim)
    return list(self.unbind(dim))


def _decompose_unbind_copy(self: Tensor, dim: int = 0) -> list[Tensor]:
    _check_fits_in_memory(
        "ext::unbind_copy", self, dim, self.numel() * self.element_size() * int(self.is_cpu)
    )
    views = self.unbind(dim)
    return [view.clone(memory_format=torch.contiguous_format) for view in views]


def _vmap_unbind(op: Any, info: Any, in_dims: Any, self: Tensor, dim: int = 0) -> Any:
    whole = self.movedim(in_dims[0], 0)
    return op(whole, 1 + checks.wrap_dim(op.name(), dim, whole.dim() - 1)), 0


def _unbind_copy_dtensor(whole: Any, dim: int = 0) -> list[Tensor]:
    """A sharding rule cannot be used, because it has a fixed number of outputs."""
    from torch_ext._core.rules import sharding

    dim = checks.wrap_dim("ext::unbind_copy", dim, whole.dim())
    kept, renumbered = sharding.without_sharded_dim(whole.placements, dim)
    shape = checks.without_dim(whole.shape, dim)
    parts = torch.ops.ext.unbind_copy.default(sharding.to_local(whole, whole, kept), dim)
    return [sharding.from_local(part, whole, renumbered, shape) for part in parts]


# On any tensor subclass, DTensor included, unbind calls ATen's view operators, so it needs no rule.
register(
    torch.ops.ext.unbind.default,
    check=partial(_check_unbind, "ext::unbind"),
    meta=_unbind_meta,
    decomposition=_decompose_unbind,
    vmap=partial(_vmap_unbind, torch.ops.ext.unbind.default),
)
register(
    torch.ops.ext.unbind_copy.default,
    check=partial(_check_unbind, "ext::unbind_copy"),
    meta=_unbind_copy_meta,
    decomposition=_decompose_unbind_copy,
    fuses=fusing.one_to_many_fuses,
    gradient="decomposition",
    vmap=partial(_vmap_unbind, torch.ops.ext.unbind_copy.default),
    on_dtensor=_unbind_copy_dtensor,
)
