"""Converts a leaf's numbers, lists and arrays to tensors, in dtypes independent of their order."""

import functools
import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext._core.arguments import describe
from torch_ext._core.native import direct
from torch_ext.collation import errors
from torch_ext.collation.errors import OP, name
from torch_ext.collation.layouts import Layout

# Keyed by `numpy.dtype.char`, with the sizes that those codes have on 64-bit Linux.
NUMPY_DTYPES = {
    **{"?": torch.bool, "b": torch.int8, "h": torch.int16, "i": torch.int32},
    **{"l": torch.int64, "q": torch.int64},
    **{"B": torch.uint8, "H": torch.uint16, "I": torch.uint32},
    **{"L": torch.uint64, "Q": torch.uint64},
    **{"e": torch.half, "f": torch.float, "d": torch.double, "F": torch.cfloat, "D": torch.cdouble},
}

_MOST_DIMS = 64

_PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.double, complex: torch.cdouble}


def common_dtype(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """Promotes floating-point dtypes first, since uint16 promotes with no other integer dtype."""
    ordered = sorted(set(dtypes), key=lambda x: (not x.is_floating_point, str(x)))
    return functools.reduce(torch.promote_types, ordered)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Number) or is_numpy_scalar(value)


def is_dense(sample: Tensor) -> bool:
    return sample.layout == torch.strided and not (sample.is_nested or sample.is_quantized)


def is_numpy_scalar(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.bool_, numpy.number))


def one_of_each_type(values: Sequence[Any]) -> list[Any]:
    examples = NotImplemented if is_dynamo_compiling() else direct.one_of_each_type(values)
    if examples is NotImplemented:
        return list({type(value): value for value in values}.values())
    return examples


def check_not_masked(samples: Sequence[Any], path: str) -> None:
    """Raises for masked elements, since PyTorch would drop the mask and read them as data."""
    masked = sys.modules.get("numpy.ma")
    for position, sample in enumerate(samples if masked else ()):
        if masked and isinstance(sample, masked.MaskedArray) and masked.is_masked(sample):
            raise ValueError(
                f"{OP}: {name(position, path)} has masked elements, and a tensor has no mask; "
                "use its filled(), and put numpy.ma.getmaskarray() of it in a field of its own"
            )


def flatten_numbers(sample: Any, *, is_nested: bool) -> tuple[list[int], Sequence[Any]] | None:
    """Returns the shape and the items of a list or tuple of numbers, and otherwise None.

    If `is_nested`, it may also hold lists, tuples, and 0-dim tensors and arrays. A size is -1 where
    the inner lists differ in length.
    """
    shape, items = [len(sample)], sample
    examples = one_of_each_type(items)
    while is_nested and examples and all(isinstance(x, (list, tuple)) for x in examples):
        if len(shape) == _MOST_DIMS:  # a list may contain itself
            return None
        lengths = set(map(len, items))
        shape.append(lengths.pop() if len(lengths) == 1 else -1)
        items = [item for row in items for item in row]
        examples = one_of_each_type(items)
    if all(map(is_number, examples)):
        return shape, items
    has_no_dims = is_nested and all(is_number(x) or getattr(x, "ndim", 1) == 0 for x in items)
    return (shape, items) if has_no_dims else None


def depth_of_lists(samples: Sequence[Any]) -> int:
    """How deeply the first sample with items nests lists and tuples, going by its first items."""
    depth, level = 1, next(filter(None, samples), ())
    while level and isinstance(level[0], (list, tuple)) and depth < _MOST_DIMS:
        depth, level = depth + 1, level[0]
    return depth


def numbers_as_tensor(items: Sequence[Any]) -> Tensor:
    """Returns a 1-D tensor. Python's numbers count as bool, int64, float64 and complex128."""
    examples = one_of_each_type(items)
    if set(map(type, examples)) == {int, float}:  # the commonest mixture
        return torch.tensor(items, dtype=torch.double)
    dtypes = set(map(_dtype_of, examples))
    dtype = common_dtype(dtypes)
    if any(map(is_numpy_scalar, examples)):
        items = [x.item() if is_numpy_scalar(x) else x for x in items]
    if len(dtypes) > 1 and dtype.is_floating_point and dtype != torch.double:
        # A NumPy float16 or float32 set the dtype. Use float64 if that would round an integer.
        wide = torch.tensor(items, dtype=torch.double)
        if _is_rounded_by(wide, dtype):
            return wide
    return torch.tensor(items, dtype=dtype)


def _is_rounded_by(tensor: Tensor, dtype: torch.dtype) -> bool:
    return not tensor.to(dtype).double().allclose(tensor.double(), 0, 0, equal_nan=True)


def _dtype_of(number: Any) -> torch.dtype:
    if is_numpy_scalar(number):
        dtype = NUMPY_DTYPES.get(number.dtype.char)
    else:
        dtype = next((x for kind, x in _PYTHON_DTYPES.items() if isinstance(number, kind)), None)
    if dtype is None:
        raise TypeError(
            f"{describe(number)} is a {type(number).__name__}, which has no torch dtype"
        )
    return dtype


def as_tensors(samples: Sequence[Any], path: str, layout: Layout) -> list[Tensor]:
    """Converts each sample. An empty list takes its dtype from the others."""
    check_not_masked(samples, path)
    tensors: list[Tensor | None] = []
    for position, sample in enumerate(samples):
        try:
            tensors.append(_as_tensor(sample))
        except errors.BAD_SAMPLE_ERRORS as error:
            errors.prefix_with_sample(error, position, path)
            raise
    known = [x for x in tensors if x is not None]
    floats = {x.dtype for x in known if x.is_floating_point() and x.numel() > 0}
    if floats and torch.double not in floats and layout.dtype is None:
        # Python ints become float64 if another sample's narrower float dtype would round them.
        for at, (tensor, sample) in enumerate(zip(tensors, samples, strict=True)):
            if tensor is None or not isinstance(sample, (int, list, tuple)):
                continue
            if tensor.dtype == torch.int64 and all(_is_rounded_by(tensor, x) for x in floats):
                tensors[at] = tensor.double()
    known = known or [numbers_as_tensor([0 if layout.fill is None else layout.fill])]
    template = max(known, key=lambda x: (x.dim(), x.numel() > 0))
    return [
        _empty_like(template, sample) if x is None else x
        for x, sample in zip(tensors, samples, strict=True)
    ]


def _as_tensor(sample: Any) -> Tensor | None:
    """Returns None for a list without any number, whose dtype is unknown."""
    if is_number(sample):
        return numbers_as_tensor([sample]).reshape(())
    if not isinstance(sample, (list, tuple)):
        return torch.as_tensor(_in_tensor_layout(sample))
    flat = flatten_numbers(sample, is_nested=True)
    if flat is None:
        raise TypeError("it must hold only numbers, all at one depth")
    shape, items = flat
    if -1 in shape:
        raise RuntimeError("its inner lists differ in length; each sample must be rectangular")
    if not items:
        return None
    if not all(map(is_number, one_of_each_type(items))):
        masked = sys.modules.get("numpy.ma")
        if masked and any(map(masked.is_masked, items)):
            raise ValueError("it holds a masked element, and a tensor has no mask")
        parts = [_as_tensor(x) for x in items]
        return torch.stack([x for x in parts if x is not None]).view(shape)
    return numbers_as_tensor(items).view(shape)


def _empty_like(template: Tensor, empty: Sequence[Any]) -> Tensor:
    shape, _ = flatten_numbers(empty, is_nested=True) or ([0], ())
    return template.new_empty(shape)


def _in_tensor_layout(sample: Any) -> Any:
    """Copies an array that no tensor can view: one that is flipped, big-endian or oddly strided."""
    numpy = sys.modules.get("numpy")
    if (
        numpy is None
        or not isinstance(sample, numpy.ndarray)
        or sample.dtype.char not in NUMPY_DTYPES
    ):
        return sample
    if sample.dtype.isnative and all(x >= 0 and x % sample.itemsize == 0 for x in sample.strides):
        return sample
    return numpy.array(sample, sample.dtype.newbyteorder("="), order="K")
