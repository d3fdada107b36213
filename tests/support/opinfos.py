"""The entries of every family, found by their file names, and marks that run a test over them."""

import importlib

import pytest
import torch
from torch.utils._pytree import tree_map_only

from tests.support.helpers import ROOT, name_of, random_values, tensors_in

FAMILIES = [
    importlib.import_module(f"tests.ops.{path.stem}").FAMILY
    for path in sorted(ROOT.glob("tests/ops/*_entries.py"))
]
OPS = [info for family in FAMILIES for info in family.ops]


def each_op_where(condition):
    return pytest.mark.parametrize("info", list(filter(condition, OPS)), ids=name_of)


each_op = pytest.mark.parametrize("info", OPS, ids=name_of)
each_op_and_dtype = pytest.mark.parametrize(
    ("info", "dtype"), [(info, dtype) for info in OPS for dtype in info.dtypes], ids=name_of
)
each_family = pytest.mark.parametrize("family", FAMILIES, ids=name_of)


def entry_for(call):
    """The entry of the operator that a call reaches, or None for a function that has none."""
    overloads = [info for info in OPS if info.function is call.function]
    chosen = [info for info in overloads if set(info.keywords) & set(call.kwargs)]
    return next(iter(chosen or overloads), None)


def with_conj_and_neg_bits(info, which, bit):
    """Samples whose `which` tensors hold the same values in other bytes."""
    dtype = torch.cfloat if torch.cfloat in info.dtypes else info.typical_dtype
    samples = info.samples(dtype, "contiguous", random_values)
    for sample in samples:
        first = tensors_in(sample.args)[0]

        def flip(tensor, first=first):
            chosen = which == "all" or (which == "first") == (tensor is first)
            return bit(bit(tensor).clone()) if chosen and tensor.dtype != torch.bool else tensor

        sample.args, sample.kwargs = tree_map_only(torch.Tensor, flip, (sample.args, sample.kwargs))
    return samples
