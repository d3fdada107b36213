"""Joins one leaf of every sample into a tensor.

Samples of one type and dtype are read where they lie, by `csrc/python/samples.h`. Any others become
tensors, and go to `stack` or `stack_padded`.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils.data._utils import collate as stock

from torch_ext._native import direct
from torch_ext.collation import errors
from torch_ext.collation.errors import OP, name
from torch_ext.collation.options import Options
from torch_ext.collation.sending import Parcel
from torch_ext.ops.padded_stack import stack_padded
from torch_ext.ops.stack import stack
from torch_ext.ops.support import arguments

# Gives a part of the batch. It is called once all the parts have been planned.
Build: TypeAlias = Callable[[], Any]

# By the rank of a sample.
_CHANNELS_LAST = {3: torch.channels_last, 4: torch.channels_last_3d}

# By NumPy's one-letter codes, on 64-bit Linux.
_NUMPY_DTYPES = {
    **{"?": torch.bool, "b": torch.int8, "h": torch.int16, "i": torch.int32},
    **{"l": torch.int64, "q": torch.int64},
    **{"B": torch.uint8, "H": torch.uint16, "I": torch.uint32, "L": torch.uint64},
    **{"e": torch.half, "f": torch.float, "d": torch.double, "F": torch.cfloat, "D": torch.cdouble},
}

# Larger samples repay the checks before `stack`, whose loops suit large and strided copies better.
_MOST_ELEMENTS_WITHOUT_STACK = 4 << 10

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})


class Leaf(NamedTuple):
    """Each `plan_` method takes the samples of this leaf, by the kind of the first."""

    path: str
    fill: complex | None
    options: Options
    parcel: Parcel | None  # in a worker

    def plan_numbers(self, samples: Sequence[Any], function: Callable[..., Tensor]) -> Build:
        first = samples[0]
        if not arguments.is_numpy(first):
            build = self._plan_direct(samples, None, None)
        elif dtype := _NUMPY_DTYPES.get(first.dtype.char):
            build = self._plan_direct(samples, dtype, None)
            if not build and dtype == torch.uint64 and len(set(map(type, samples))) == 1:
                # PyTorch takes an array of these, but not the scalars.
                build = self._plan_finished(torch.from_numpy(sys.modules["numpy"].array(samples)))
        else:
            build = None
        return build or self._plan_finished(errors.call_stock(function, samples, self.path))

    def plan_lists(self, samples: Sequence[Any]) -> Build:
        return self._plan_direct(samples, None, self.fill) or self._plan_converted(samples)

    def plan_arrays(self, samples: Sequence[Any]) -> Build:
        first, numpy = samples[0], sys.modules["numpy"]
        is_plain = type(first) in (numpy.ndarray, numpy.memmap) and first.dtype.isnative
        dtype = _NUMPY_DTYPES.get(first.dtype.char) if is_plain else None
        if dtype and not self._may_need_format(first.ndim, first.flags.c_contiguous):
            build = self._plan_direct(samples, dtype, self.fill)
            if build:
                return build
        return self._plan_converted(samples)

    def plan_tensors(self, samples: Sequence[Any]) -> Build:
        if self.fill is None and samples[0].numel() > _MOST_ELEMENTS_WITHOUT_STACK:
            return self._plan_by_operators(samples)
        if self._format_for(samples) is not None:
            return self._plan_by_operators(samples)
        return self._plan_direct(samples, None, self.fill) or self._plan_by_operators(samples)

    def _plan_by_operators(self, samples: Sequence[Any]) -> Build:
        first = samples[0]
        is_dense = _is_dense(first)
        is_padded = self.fill is not None and is_dense and first.dim() > 0
        other_types = set(map(type, samples)) - _PLAIN_TYPES
        if not all(issubclass(kind, Tensor) for kind in other_types):
            if is_padded:
                return self._plan_converted(samples)
            self._refuse_other_types(samples)
        is_plain = is_dense and first.is_cpu and not other_types
        if not is_plain and not is_padded:
            return self._plan_by_stock(samples, is_dense)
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
                _common_dtype(samples), shape, _strides(shape, memory_format)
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

    def _plan_converted(self, samples: Sequence[Any]) -> Build:
        tensors: list[Tensor | None] = []
        for position, sample in enumerate(samples):
            try:
                is_list = self.fill is not None and isinstance(sample, (list, tuple))
                tensors.append(_list_as_tensor(sample) if is_list else torch.as_tensor(sample))
            except errors.REFUSALS as error:
                errors.quote(error, position, self.path)
                raise
        # An empty list has no dtype of its own, nor any later dims.
        model = next((x for x in tensors if x is not None), None)
        model = _list_as_tensor([self.fill]) if model is None else model
        assert model is not None
        empty = model.new_empty(0, *model.shape[1:]) if any(x is None for x in tensors) else None
        return self.plan_tensors([empty if x is None else x for x in tensors])

    def _plan_by_stock(self, samples: Sequence[Tensor], is_dense: bool) -> Build:
        first = samples[0]
        if self.parcel and is_dense and (dtype := _common_dtype(samples)) != first.dtype:
            samples = [first.to(dtype), *samples[1:]]  # PyTorch's output has the first one's dtype
        result = errors.call_stock(stock.collate_tensor_fn, samples, self.path)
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

    def _refuse_other_types(self, samples: Sequence[Any]) -> None:
        for position, sample in enumerate(samples):
            if not isinstance(sample, Tensor) and not hasattr(sample, "__torch_function__"):
                raise errors.NotATensorError(
                    f"{OP}: {name(position, self.path)} is {arguments.describe(sample)}; it must "
                    f"be a tensor, like {name(0, self.path)}"
                )

    def _refuse_gradients(self, samples: Sequence[Tensor]) -> None:
        for position, sample in enumerate(samples):
            if sample.requires_grad and torch.is_grad_enabled():
                raise RuntimeError(
                    f"{OP}: {name(position, self.path)} requires grad, which a worker cannot "
                    "send; detach it"
                )


def _list_as_tensor(items: Sequence[Any]) -> Tensor | None:
    """Python's floats are float64, as they are on their own."""
    kinds = set(map(type, items))
    if not kinds:
        return None
    dtype = torch.cdouble if complex in kinds else torch.double if float in kinds else None
    return torch.tensor(items, dtype=dtype)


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


def _common_dtype(samples: Sequence[Tensor]) -> torch.dtype:
    try:
        return functools.reduce(torch.promote_types, {sample.dtype: None for sample in samples})
    except (AttributeError, RuntimeError, TypeError):
        return samples[0].dtype  # there is none, and stacking will name the sample at fault
