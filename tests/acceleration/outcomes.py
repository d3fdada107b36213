"""All that a caller can see of a call, to compare it with `accelerate` on and off."""

import warnings

import torch

from tests.support.helpers import as_bytes, tensors_in
from torch_ext import accelerate


def served(name):
    return accelerate.counts()[name].served_calls


def describe(x):
    if x.layout != torch.strided:
        return x.layout, describe(x.to_dense())
    flags = x.requires_grad, x._is_view(), x.is_conj(), x.is_neg(), type(x.grad_fn).__name__
    with accelerate(False):
        contents = as_bytes(x.clone() if x._is_zerotensor() else x).numpy().tobytes()
    return x.dtype, x.shape, x.stride(), x.storage_offset(), flags, contents


def outcome(function, /, *args, **kwargs):
    """The results and their gradients, or the error; and the warnings."""
    torch.default_generator.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            results = tensors_in(function(*args, **kwargs))
            inputs = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
            if inputs and (outputs := [x for x in results if x.requires_grad]):
                seeds = [x.detach() for x in outputs]
                gradients = torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
                results += [x for x in gradients if x is not None]
            ending = [describe(x) for x in results]
        except Exception as error:
            ending = type(error), str(error)
    return ending, [str(each.message) for each in caught]


def assert_unchanged(function, /, *args, **kwargs):
    """For a call that changes none of its arguments."""
    expected = outcome(function, *args, **kwargs)
    with accelerate():
        actual = outcome(function, *args, **kwargs)
    assert actual == expected, (function, args, kwargs)
