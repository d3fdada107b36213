"""Stacks, pads or packs one leaf of every sample into a tensor.

When the samples share a type and a dtype, `csrc/python/field.cpp` copies straight from their
memory, without making a tensor for each. That is the *direct* path. Other samples are converted to
tensors and passed to the operators. Tensors that those do not handle here, such as sparse ones, go
to PyTorch's own `collate_tensor_fn`.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core.native import direct
from torch_ext.collation import errors, extras, joining, values
from torch_ext.collation.errors import OP, Keys, name
from torch_ext.collation.layouts import STACKED, Layout
from torch_ext.collation.options import Choice
from torch_ext.collation.transport.arena import Arena
from torch_ext.collation.values import is_dense
from torch_ext.ops.joining.stack import stack

# Builds one field of the batch. It is called after all the fields have been planned.
Build: TypeAlias = Callable[[], Any]

# The channels-last format of a batch, by the rank of one of its rows.
_CHANNELS_LAST = {3: torch.channels_last, 4: torch.channels_last_3d}

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})


@dataclasses.dataclass(slots=True)
class Leaf:
    """Plans one leaf. Each `plan_` method takes that leaf from every sample."""

    keys: Keys
    path: str
    arena: Arena | None  # None outside a DataLoader worker
    memory_format: torch.memory_format | None = None
    layout: Layout = STACKED
    choice: Choice | None = None  # where the layout comes from

    def plan_numbers(self, samples: Sequence[Any]) -> Build:
        first = samples[0]
        if type(first) in (int, float) or not values.is_numpy_scalar(first):
            build = self.plan_direct(samples)
        else:
            dtype = values.NUMPY_DTYPES.get(first.dtype.char)
            build = self.plan_direct(samples, dtype) if dtype else None
        if build:
            return build
        result = errors.call_naming_bad_sample(values.numbers_as_tensor, samples, self.path)
        return self._plan_finished([result.to(self.layout.dtype or result.dtype)])

    def plan_lists(self, samples: Sequence[Any], rank: int) -> Build | None:
        """Returns None unless the samples are lists of Python numbers that fit the layout."""
        if self._may_need_format(rank, is_contiguous=True):
            return None
        # Converting the numbers twice, to measure them first, would take longer than a copy.
        outputs = self._call_direct(direct.join_samples, samples, None, self.layout, None)
        return outputs and self._plan_finished(outputs)

    def plan_arrays(self, samples: Sequence[Any]) -> Build:
        first, numpy = samples[0], sys.modules["numpy"]
        is_plain = type(first) in (numpy.ndarray, numpy.memmap) and first.dtype.isnative
        dtype = values.NUMPY_DTYPES.get(first.dtype.char) if is_plain else None
        if dtype and not self._may_need_format(first.ndim, first.flags.c_contiguous):
            build = self.plan_direct(samples, dtype)
            if build:
                return build
        return self.plan_converted(samples)

    def plan_converted(self, samples: Sequence[Any]) -> Build:
        return self.plan_tensors(values.as_tensors(samples, self.path, self.layout))

    def plan_tensors(self, samples: Sequence[Any]) -> Build:
        memory_format = self.memory_format and self._format_for(samples)
        if memory_format is None:
            return self.plan_direct(samples) or self._plan_by_operators(samples)
        if not self.layout.dims and not self.layout.dtype:
            # Samples that could be read directly are alike, and need no further checks.
            found = self._call_direct(direct.measure_samples, samples, None, STACKED)
            if found:
                return self._plan_by_stack(samples, found[0][0], memory_format)
        return self._plan_by_operators(samples)

    def plan_direct(
        self, samples: Sequence[Any], numpy_dtype: torch.dtype | None = None
    ) -> Build | None:
        """Plans the direct path, or returns None if it cannot read these samples.

        `numpy_dtype` is given when the samples are NumPy arrays or scalars.
        """
        if not self.arena:
            made = self._call_direct(direct.join_samples, samples, numpy_dtype, self.layout, None)
            return made and (made.pop if len(made) == 1 else self._plan_finished(made))
        found = self._call_direct(direct.measure_samples, samples, numpy_dtype, self.layout)
        if not found:
            return None
        makers = [self.arena.reserve(*each) for each in found]

        def join() -> list[Tensor]:
            outputs = [make() for make in makers]
            if not self._call_direct(
                direct.join_samples, samples, numpy_dtype, self.layout, outputs
            ):
                raise RuntimeError(f"{OP}: batch[:]{self.path} changed while it was being collated")
            return outputs

        return self._plan_extras(join, found[0][1][0], self.arena)

    def _plan_by_operators(self, samples: Sequence[Any]) -> Build:
        if all(map(is_dense, samples)):
            samples = joining.with_one_shape(
                samples, self.layout, self.keys, self.path, self.choice
            )
        samples, dtype = joining.with_joinable_dtypes(samples, self.layout)
        first = samples[0]
        is_ragged = is_dense(first) and bool(self.layout.dims)
        is_plain = is_dense(first) and first.is_cpu and _PLAIN_TYPES.issuperset(map(type, samples))
        if self.arena:
            self._check_no_grad(samples)
        if not is_plain and not is_ragged:
            return self._plan_by_stock(samples, dtype)
        memory_format = self._format_for(samples)
        if not is_ragged:
            return self._plan_by_stack(samples, dtype or first.dtype, memory_format)
        result, *rest = self._call(joining.pad_or_pack, samples, self.layout)
        return self._plan_finished([_in_format(result, memory_format), *rest], is_plain=is_plain)

    def _plan_by_stack(
        self, samples: Sequence[Tensor], dtype: torch.dtype, memory_format: Any
    ) -> Build:
        if not self.arena or memory_format == torch.preserve_format:
            return self._plan_finished([self._call(stack, samples, memory_format=memory_format)])
        shape = (len(samples), *samples[0].shape)
        make_out = self.arena.reserve(dtype, shape, _strides(shape, memory_format))
        return lambda: self._call(stack, samples, out=make_out())

    def _plan_by_stock(self, samples: Sequence[Tensor], dtype: torch.dtype | None) -> Build:
        if self.arena and dtype and is_dense(samples[0]):
            # In a worker, PyTorch allocates the output with the dtype of the first sample.
            samples = [samples[0].to(dtype), *samples[1:]]
        build = errors.call_naming_bad_sample(
            functools.partial(joining.plan_as_stock, arena=self.arena), samples, self.path
        )
        memory_format = self._format_for(samples)
        return lambda: _in_format(self._call(build), memory_format)

    def _plan_finished(self, outputs: list[Tensor], *, is_plain: bool = True) -> Build:
        """Plans outputs that are already computed. In a worker, they are copied into the arena."""
        first = outputs[0]
        if self.arena and is_plain and first.is_cpu:
            copies = [self.arena.reserve_copy(x) for x in outputs]
            return self._plan_extras(lambda: [x() for x in copies], first.shape[0], self.arena)
        if len(outputs) == 1:
            return lambda: first
        return self._plan_extras(lambda: outputs, first.shape[0], None)

    def _plan_extras(
        self, join: Callable[[], list[Tensor]], rows: int, arena: Arena | None
    ) -> Build:
        """`join` returns the values, which have `rows` rows, and then any mask or offsets."""
        choice = self.choice
        if not choice or not self.layout.has_extra:
            return lambda: join()[0]
        per_row = [name for name, _ in choice.extras if name in ("positions", "row_ids")]
        makers = {name: arena.reserve(torch.int64, (rows,)) for name in per_row} if arena else {}

        def extra(mask_or_offsets: Tensor, name: str) -> Tensor:
            if name not in per_row:
                return mask_or_offsets
            result = extras.from_offsets(name, mask_or_offsets, rows)
            return makers[name]().copy_(result) if makers else result

        def build() -> Any:
            joined, mask_or_offsets = join()
            return extras.attach(
                joined, functools.partial(extra, mask_or_offsets), choice, self.path
            )

        return build

    def _may_need_format(self, rank: int, is_contiguous: bool) -> bool:
        asked, row_rank = self.memory_format, rank - self.layout.packs
        if asked == torch.preserve_format:
            return row_rank in _CHANNELS_LAST and not is_contiguous and not self.layout.packs
        return asked is not None and asked == _CHANNELS_LAST.get(row_rank)

    def _format_for(self, samples: Sequence[Tensor]) -> torch.memory_format | None:
        asked, first = self.memory_format, samples[0]
        if asked is None or not is_dense(first):
            return None
        if not self._may_need_format(first.dim(), first.is_contiguous()):
            return None
        if asked == torch.preserve_format and all(map(_has_channels_last, samples)):
            return _CHANNELS_LAST[first.dim()]
        return asked

    def _call_direct(self, function: Callable[..., Any], *args: Any) -> Any:
        """Returns None where `function` declines."""
        if is_dynamo_compiling():
            return None
        try:
            result = function(*args)
        except RuntimeError as error:
            self._reword(error)
            raise
        return None if result is NotImplemented else result

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            self._reword(error)
            raise

    def _reword(self, error: Exception) -> None:
        choice = self.choice
        errors.reword(error, self.path, f"{choice.name}.fill" if choice and choice.rule else "pad")

    def _check_no_grad(self, samples: Sequence[Tensor]) -> None:
        for position, sample in enumerate(samples):
            if sample.requires_grad and torch.is_grad_enabled():
                raise RuntimeError(
                    f"{OP}: {name(position, self.path)} requires grad, which a worker cannot "
                    "send; detach it"
                )


def _has_channels_last(sample: object) -> bool:
    """Whether it has the strides of an HWC image permuted to CHW, possibly cropped."""
    strides = sample.stride() if isinstance(sample, Tensor) and is_dense(sample) else ()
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
