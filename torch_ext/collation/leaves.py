"""Joins one leaf of every sample into a tensor.

Samples of one type and dtype are read where they lie, by `csrc/python/samples.h`. Any others become
tensors, and go to `stack` or `stack_padded`.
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
from torch_ext.collation.sending import Parcel
from torch_ext.ops.joining.stack import stack
from torch_ext.ops.padding.stack_padded import stack_padded

# Gives a part of the batch. It is called once all the parts have been planned.
Build: TypeAlias = Callable[[], Any]

# By the rank of a sample.
_CHANNELS_LAST = {3: torch.channels_last, 4: torch.channels_last_3d}

# Larger samples repay the checks before `stack`, whose loops suit large and strided copies better.
_MOST_ELEMENTS_WITHOUT_STACK = 4 << 10

# The operators promote pair by pair, which for these succeeds only if a float comes early enough.
_PROMOTE_ONLY_WITH_FLOATS = frozenset({torch.uint16, torch.uint32, torch.uint64})

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})


class Leaf(NamedTuple):
    """Each `plan_` method takes what the samples hold in this leaf."""

    path: str
    fill: complex | None
    options: Options
    parcel: Parcel | None  # in a worker

    def plan_numbers(self, samples: Sequence[Any]) -> Build:
        first = samples[0]
        if type(first) in (int, float) or not values.is_numpy_scalar(first):
            build = self._plan_direct(samples, None, None)
        else:
            dtype = values.NUMPY_DTYPES.get(first.dtype.char)
            build = self._plan_direct(samples, dtype, None) if dtype else None
        return build or self._plan_finished(
            errors.call_blaming_a_sample(values.numbers_as_tensor, samples, self.path)
        )

    def plan_lists(self, samples: Sequence[Any]) -> Build | None:
        """None unless all are flat lists of one type of Python number."""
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
        if self.parcel:
            self._refuse_gradients(samples)

        memory_format = self._format_for(samples)
        if is_padded:
            sizes = {"multiple_of": self.options.multiple_of, "side": self.options.side}
            result = self._call(stack_padded, list(samples), self.fill, **sizes)[0]
            result = _in_format(result, memory_format)
        elif self.parcel and memory_format != torch.preserve_format:
            shape = (len(samples), *first.shape)
            make_out = self.parcel.reserve(
                dtype or first.dtype, shape, _strides(shape, memory_format)
            )
            return lambda: self._call(stack, samples, out=make_out())
        else:
            result = self._call(stack, samples, memory_format=memory_format)
        return self._plan_finished(result) if is_plain else lambda: result

    def _plan_direct(
        self, samples: Sequence[Any], numpy_dtype: torch.dtype | None, fill: complex | None
    ) -> Build | None:
        """None if the samples are not for reading in place. Given a dtype, they are NumPy's."""
        if is_dynamo_compiling():
            return None
        call = (samples, numpy_dtype, fill, self.options.multiple_of, self.options.side == "left")
        try:
            found = (
                direct.measure_samples(*call) if self.parcel else direct.join_samples(*call, None)
            )
        except RuntimeError as error:
            errors.reword(error, self.path)
            raise
        if found is NotImplemented:
            return None
        if not self.parcel:
            return lambda: found
        make_out = self.parcel.reserve(*found)

        def build() -> Tensor:
            result = direct.join_samples(*call, make_out())
            if result is NotImplemented:
                raise RuntimeError(f"{OP}: batch[:]{self.path} changed while it was being collated")
            return result

        return build

    def _plan_finished(self, tensor: Tensor) -> Build:
        """For a dense result that could not be written straight into the parcel."""
        if not self.parcel or not tensor.is_cpu:
            return lambda: tensor
        make_out = self.parcel.reserve(tensor.dtype, tensor.shape, tensor.stride())
        return lambda: make_out().copy_(tensor)

    def _plan_by_stock(self, samples: Sequence[Tensor], dtype: torch.dtype | None) -> Build:
        if self.parcel and dtype and _is_dense(samples[0]):
            samples = [samples[0].to(dtype), *samples[1:]]  # PyTorch's output has the first's dtype
        result = errors.call_blaming_a_sample(stock.collate_tensor_fn, samples, self.path)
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

    def _refuse_gradients(self, samples: Sequence[Tensor]) -> None:
        for position, sample in enumerate(samples):
            if sample.requires_grad and torch.is_grad_enabled():
                raise RuntimeError(
                    f"{OP}: {name(position, self.path)} requires grad, which a worker cannot "
                    "send; detach it"
                )


def _common_dtype(samples: Sequence[Tensor]) -> torch.dtype | None:
    """Samples without elements have no say, unless all are empty."""
    counted = [sample for sample in samples if sample.numel() > 0] or samples
    try:
        return values.common_dtype(sample.dtype for sample in counted)
    except RuntimeError:
        return None  # stacking will name the sample at fault


def _with_empty_rows_reshaped(samples: Sequence[Tensor]) -> Sequence[Tensor]:
    """`torch.tensor([])` has one dim, whatever the rows that it lacks would have had."""
    model = max(samples, key=Tensor.dim)
    if model.dim() < 2 or not _is_dense(model):
        return samples
    return [x.view(0, *model.shape[1:]) if x.dim() == 1 and len(x) == 0 else x for x in samples]


def _is_dense(sample: Tensor) -> bool:
    return sample.layout == torch.strided and not (sample.is_nested or sample.is_quantized)


def _has_channels_last(sample: object) -> bool:
    """As an HWC image has once it is permuted to CHW, even if it was cropped."""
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
