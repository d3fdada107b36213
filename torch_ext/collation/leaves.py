"""Stacks or pads one leaf of every sample into a tensor.

When the samples share a type and a dtype, `csrc/python/samples.h` copies straight from their
memory, without making a tensor for each. That is the *direct* path. Other samples are converted to
tensors and passed to `stack` or `stack_padded`. Tensors that those do not handle here, such as
sparse ones, go to PyTorch's own `collate_tensor_fn`.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils.data._utils import collate as stock

from torch_ext._core.native import direct
from torch_ext.collation import errors, values
from torch_ext.collation.errors import OP, name
from torch_ext.collation.options import Options
from torch_ext.collation.sending import Arena
from torch_ext.ops.joining.stack import stack
from torch_ext.ops.padding.stack_padded import stack_padded

# Builds one field of the batch. It is called after all the fields have been planned.
Build: TypeAlias = Callable[[], Any]

# The channels-last format of a batch, by the rank of one sample.
_CHANNELS_LAST = {3: torch.channels_last, 4: torch.channels_last_3d}

# Unpadded tensors above this size go to `stack`. It has faster loops for large and strided copies,
# which outweigh the checks that must precede it.
_MOST_ELEMENTS_WITHOUT_STACK = 4 << 10

# These dtypes promote only with floating-point ones. The operators promote pair by pair, so they
# would fail unless a floating-point sample came early enough. Such samples are cast beforehand.
_PROMOTE_ONLY_WITH_FLOATS = frozenset({torch.uint16, torch.uint32, torch.uint64})

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})


class Leaf(NamedTuple):
    """Plans one leaf. Each `plan_` method takes that leaf from every sample."""

    path: str
    fill: complex | None
    options: Options
    arena: Arena | None  # None outside a DataLoader worker

    def plan_numbers(self, samples: Sequence[Any]) -> Build:
        first = samples[0]
        if type(first) in (int, float) or not values.is_numpy_scalar(first):
            build = self._plan_direct(samples, None, None)
        else:
            dtype = values.NUMPY_DTYPES.get(first.dtype.char)
            build = self._plan_direct(samples, dtype, None) if dtype else None
        return build or self._plan_finished(
            errors.call_naming_bad_sample(values.numbers_as_tensor, samples, self.path)
        )

    def plan_lists(self, samples: Sequence[Any]) -> Build | None:
        """Returns None unless the samples are flat lists of one type of Python number."""
        return self._plan_direct(samples, None, self.fill)

    def plan_arrays(self, samples: Sequence[Any]) -> Build:
        first, numpy = samples[0], sys.modules["numpy"]
        is_plain = type(first) in (numpy.ndarray, numpy.memmap) and first.dtype.isnative
        dtype = values.NUMPY_DTYPES.get(first.dtype.char) if is_plain else None
        if dtype and not self._may_need_format(first.ndim, first.flags.c_contiguous):
            build = self._plan_direct(samples, dtype, self.fill)
            if build:
                return build
        return self.plan_converted(samples)

    def plan_converted(self, samples: Sequence[Any]) -> Build:
        return self.plan_tensors(values.as_tensors(samples, self.path, self.fill))

    def plan_tensors(self, samples: Sequence[Any]) -> Build:
        if self.fill is None and samples[0].numel() > _MOST_ELEMENTS_WITHOUT_STACK:
            return self._plan_by_operators(samples)
        if self._format_for(samples) is not None:
            return self._plan_by_operators(samples)
        return self._plan_direct(samples, None, self.fill) or self._plan_by_operators(samples)

    def _plan_by_operators(self, samples: Sequence[Any]) -> Build:
        if self.fill is not None:
            samples = _with_empty_rows_reshaped(samples)
        dtypes = {sample.dtype for sample in samples}
        dtype = samples[0].dtype if len(dtypes) == 1 else _common_dtype(samples)
        if dtype and len(dtypes) > 1 and dtypes & _PROMOTE_ONLY_WITH_FLOATS:
            samples = [
                x.to(dtype) if x.numel() else x.new_empty(x.shape, dtype=dtype) for x in samples
            ]
        first = samples[0]
        is_dense = _is_dense(first)
        is_padded = self.fill is not None and is_dense and first.dim() > 0
        is_plain = is_dense and first.is_cpu and _PLAIN_TYPES.issuperset(map(type, samples))
        if not is_plain and not is_padded:
            return self._plan_by_stock(samples, dtype)
        if self.arena:
            self._check_no_grad(samples)

        memory_format = self._format_for(samples)
        if is_padded:
            sizes = {"multiple_of": self.options.multiple_of, "side": self.options.side}
            result = self._call(stack_padded, list(samples), self.fill, **sizes)[0]
            result = _in_format(result, memory_format)
        elif self.arena and memory_format != torch.preserve_format:
            shape = (len(samples), *first.shape)
            make_out = self.arena.reserve(
                dtype or first.dtype, shape, _strides(shape, memory_format)
            )
            return lambda: self._call(stack, samples, out=make_out())
        else:
            result = self._call(stack, samples, memory_format=memory_format)
        return self._plan_finished(result) if is_plain else lambda: result

    def _plan_direct(
        self, samples: Sequence[Any], numpy_dtype: torch.dtype | None, fill: complex | None
    ) -> Build | None:
        """Plans the direct path, or returns None if it cannot read these samples.

        `numpy_dtype` is given when the samples are NumPy arrays or scalars.
        """
        if is_dynamo_compiling():
            return None
        call = (samples, numpy_dtype, fill, self.options.multiple_of, self.options.side == "left")
        try:
            found = (
                direct.measure_samples(*call) if self.arena else direct.join_samples(*call, None)
            )
        except RuntimeError as error:
            errors.reword(error, self.path)
            raise
        if found is NotImplemented:
            return None
        if not self.arena:
            return lambda: found
        make_out = self.arena.reserve(*found)

        def build() -> Tensor:
            result = direct.join_samples(*call, make_out())
            if result is NotImplemented:
                raise RuntimeError(f"{OP}: batch[:]{self.path} changed while it was being collated")
            return result

        return build

    def _plan_finished(self, tensor: Tensor) -> Build:
        """Plans a leaf that is already computed. In a worker, it is copied into the arena."""
        if not self.arena or not tensor.is_cpu:
            return lambda: tensor
        make_out = self.arena.reserve(tensor.dtype, tensor.shape, tensor.stride())
        return lambda: make_out().copy_(tensor)

    def _plan_by_stock(self, samples: Sequence[Tensor], dtype: torch.dtype | None) -> Build:
        if self.arena and dtype and _is_dense(samples[0]):
            # In a worker, PyTorch allocates the output with the dtype of the first sample.
            samples = [samples[0].to(dtype), *samples[1:]]
        result = errors.call_naming_bad_sample(stock.collate_tensor_fn, samples, self.path)
        result = _in_format(result, self._format_for(samples))
        return lambda: result

    def _may_need_format(self, rank: int, is_contiguous: bool) -> bool:
        asked = self.options.memory_format
        if asked == torch.preserve_format:
            return rank in _CHANNELS_LAST and not is_contiguous
        return asked is not None and asked == _CHANNELS_LAST.get(rank)

    def _format_for(self, samples: Sequence[Tensor]) -> torch.memory_format | None:
        asked, first = self.options.memory_format, samples[0]
        if asked is None or not _is_dense(first):
            return None
        if not self._may_need_format(first.dim(), first.is_contiguous()):
            return None
        if asked == torch.preserve_format and all(map(_has_channels_last, samples)):
            return _CHANNELS_LAST[first.dim()]
        return asked

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            errors.reword(error, self.path)
            raise

    def _check_no_grad(self, samples: Sequence[Tensor]) -> None:
        for position, sample in enumerate(samples):
            if sample.requires_grad and torch.is_grad_enabled():
                raise RuntimeError(
                    f"{OP}: {name(position, self.path)} requires grad, which a worker cannot "
                    "send; detach it"
                )


def _common_dtype(samples: Sequence[Tensor]) -> torch.dtype | None:
    """Returns the promoted dtype. Empty samples are ignored, unless all are empty."""
    counted = [sample for sample in samples if sample.numel() > 0] or samples
    try:
        return values.common_dtype(sample.dtype for sample in counted)
    except RuntimeError:
        return None  # the stack that follows raises an error that names the bad sample


def _with_empty_rows_reshaped(samples: Sequence[Tensor]) -> Sequence[Tensor]:
    """Gives each sample of shape `[0]`, such as `torch.tensor([])`, the others' trailing dims."""
    template = max(samples, key=Tensor.dim)
    if template.dim() < 2 or not _is_dense(template):
        return samples
    return [x.view(0, *template.shape[1:]) if x.dim() == 1 and len(x) == 0 else x for x in samples]


def _is_dense(sample: Tensor) -> bool:
    return sample.layout == torch.strided and not (sample.is_nested or sample.is_quantized)


def _has_channels_last(sample: object) -> bool:
    """Whether it has the strides of an HWC image permuted to CHW, possibly cropped."""
    strides = sample.stride() if isinstance(sample, Tensor) and _is_dense(sample) else ()
    return len(strides) > 2 and strides[0] == 1 < strides[-1] <= strides[-2]


def _in_format(tensor: Tensor, memory_format: torch.memory_format | None) -> Tensor:
    if memory_format in (None, torch.preserve_format):
        return tensor
    return tensor.to(memory_format=memory_format)


def _strides(
    shape: tuple[int, ...], memory_format: torch.memory_format | None
) -> tuple[int, ...] | None:
    if memory_format is None:
        return None
    return torch.empty(shape, device="meta", memory_format=memory_format).stride()
