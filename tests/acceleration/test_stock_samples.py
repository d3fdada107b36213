"""PyTorch's own samples and error inputs end alike with `accelerate` on and off."""

import itertools

import pytest
import torch
from torch.utils._pytree import tree_map

from tests.acceleration.outcomes import assert_unchanged, outcome, served
from tests.support.helpers import stock_opinfo, tensors_in
from torch_ext import accelerate

# Each of PyTorch's OpInfos, and the operator that must have served some of its samples.
BUILT_ON = {
    **dict.fromkeys(["cat", "hstack", "vstack", "dstack", "column_stack", "roll"], "cat"),
    **dict.fromkeys(
        ["index_select", "nn.functional.embedding", "repeat_interleave"], "index_select"
    ),
    **dict.fromkeys(["clone", "contiguous", "reshape", "flatten", "ravel"], "clone"),
    **dict.fromkeys(["stack", "cartesian_prod"], "stack"),
    "__getitem__": "index",
    "nn.functional.pixel_shuffle": "pixel_shuffle",
    "nn.functional.pixel_unshuffle": "pixel_unshuffle",
    **{name: name for name in ("index_put", "index_add", "masked_fill", "nonzero")},
}

# Their results hold whatever was in memory.
UNINITIALIZED = ("empty", "new_empty", "resize_")


def with_transposed_memory(x):
    if not torch.is_tensor(x) or x.dim() < 2:
        return x
    return x.detach().mT.contiguous().mT.requires_grad_(x.requires_grad)


def enlarged(x):
    """The same kind of sample, with enough elements to be served: its dim 0 is repeated."""
    if not torch.is_tensor(x) or x.dim() == 0:
        return x
    return torch.cat([x.detach()] * 300).requires_grad_(x.requires_grad)


def with_rows(x):
    """Each floating-point element becomes a row of eight."""
    if not torch.is_tensor(x) or not x.is_floating_point() or x.dim() == 0:
        return x
    return torch.stack([x.detach()] * 8, -1).requires_grad_(x.requires_grad)


def assert_same_errors(call, make_samples):
    def outcomes():
        """Of fresh samples, since a call may resize its `out`."""
        torch.manual_seed(0)
        return [outcome(call, each) for each in make_samples()]

    expected = outcomes()
    with accelerate():
        assert outcomes() == expected


def assert_same_error_inputs(info):
    if info.error_inputs_func:
        assert_same_errors(
            lambda x: info(x.input, *x.args, **x.kwargs),
            lambda: [error.sample_input for error in info.error_inputs("cpu")],
        )


def on_copies(function):
    """Some operators change an argument, such as the running mean of a batch norm."""

    def copy(x):
        is_plain = torch.is_tensor(x) and x.layout == torch.strided
        return x.clone() if is_plain and x.is_contiguous() else x

    return lambda *args, **kwargs: function(*tree_map(copy, args), **tree_map(copy, kwargs))


@pytest.mark.parametrize("name", BUILT_ON)
def test_operators_that_are_served(name):
    info, before = stock_opinfo(name), served(BUILT_ON[name])
    dtypes = {torch.float, torch.cdouble, torch.bfloat16, torch.uint8, torch.bool}
    variants = [lambda x: x.noncontiguous(), lambda x: x.transform(with_transposed_memory)]
    if BUILT_ON[name] not in ("cat", "stack", "clone", "index_select"):
        variants += [lambda x: x.transform(enlarged), lambda x: x.transform(with_rows)]
    for dtype in dtypes & info.supported_dtypes("cpu"):
        needs_grad = info.supports_autograd and dtype in (torch.float, torch.cdouble)
        for sample in info.reference_inputs("cpu", dtype, requires_grad=needs_grad):
            if "max_norm" in sample.kwargs:
                continue  # it rewrites the weights, so a second call differs anyway
            if sample.kwargs.get("alpha") == 2:
                sample.kwargs["alpha"] = 1  # which no sample has, though most calls do
            for each in (sample, *(vary(sample) for vary in variants)):
                assert_unchanged(info, each.input, *each.args, **each.kwargs)
    assert served(BUILT_ON[name]) > before
    assert_same_error_inputs(info)


def served_since(before):
    counts = accelerate.counts()
    return {name for name in counts if counts[name].served_calls > before[name].served_calls}


@pytest.mark.slow
@pytest.mark.parametrize("half", [0, 1])
def test_every_operator_of_op_db(half):
    from torch.testing._internal.common_methods_invocations import op_db

    before = accelerate.counts()
    for info in op_db[half::2]:
        supported = info.supported_dtypes("cpu")
        if info.name.startswith(UNINITIALIZED) or not supported:
            continue
        dtype = torch.float if torch.float in supported else min(supported, key=str)
        needs_grad = info.supports_autograd and dtype == torch.float
        samples = info.sample_inputs("cpu", dtype, requires_grad=needs_grad)
        for sample in itertools.islice(samples, 40):
            # LAPACK's default driver reads pivots that PyTorch leaves uninitialized.
            if info.name == "linalg.lstsq" and sample.kwargs.get("driver") in (None, "gelsy"):
                continue
            assert_unchanged(on_copies(info), sample.input, *sample.args, **sample.kwargs)
        assert_same_error_inputs(info)
    assert served_since(before) >= {"cat", "stack", "clone", "index_select", "masked_fill"}


@pytest.mark.slow
def test_every_module_of_module_db():
    from torch.testing._internal.common_modules import module_db

    def run(info, sample, training):
        made, given = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs).train(training)
        results = tensors_in(module(*given.args, **given.kwargs))
        total = sum(x.square().sum() for x in results)
        inputs = [*module.parameters(), *tensors_in((given.args, given.kwargs))]
        if inputs := [x for x in inputs if x.requires_grad and total.requires_grad]:
            results += torch.autograd.grad(total, inputs, allow_unused=True)
        return results, list(module.buffers())

    before = accelerate.counts()
    for info, training in itertools.product(module_db, (False, True)):
        options = {"device": "cpu", "dtype": torch.float, "requires_grad": True}
        for sample in info.module_inputs_func(info, **options, training=training):
            if sample.forward_input is not None:
                assert_unchanged(run, info, sample, training)
        if info.module_error_inputs_func:
            errors = info.module_error_inputs_func(info, **options, training=training)
            for error in errors:
                assert_unchanged(run, info, error.module_error_input, training)
    assert served_since(before) >= {"cat", "stack", "clone", "masked_fill"}
