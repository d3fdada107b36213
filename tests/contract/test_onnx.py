"""Every operator under torch.onnx.export, run by ONNX Runtime."""

import random

import pytest
import torch
from onnx.utils import Extractor
from torch.utils._pytree import tree_flatten, tree_unflatten

from tests.contract.test_decompositions import as_operator_calls
from tests.support.entries import Sample
from tests.support.helpers import assert_same_bits, moved, name_of, tensors_in
from tests.support.onnx_models import DTYPES, Model, model_of, to_onnx
from tests.support.opinfos import FAMILIES, OPS, each_op

ENTRIES = {info.op: info for info in OPS}


class Calls:
    """Samples, as one function of their tensors. It returns the results, or what was written."""

    def __init__(self, entries, samples, through="function"):
        self.entries, self.through = entries, through
        self.leaves, self.spec = tree_flatten([(x.args, x.kwargs) for x in samples])
        self.tensors = [x.detach() for x in tensors_in(self.leaves)]  # each an input of its own

    def samples(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        return [Sample(*each) for each in tree_unflatten(leaves, self.spec)]

    def __call__(self, *tensors):
        results = []
        for info, sample in zip(self.entries, self.samples(tensors), strict=True):
            result = sample.run(getattr(info, self.through))[0]
            results += tensors_in(info.destination(sample) if info.writes else result)
        return results


def varied(tensors, model, rng):
    """Other sizes along the model's dynamic dims, and sometimes one other integer."""
    sizes, results = {}, []
    for tensor, declared in zip(tensors, model.session.get_inputs(), strict=True):
        for dim, name in enumerate(declared.shape):
            if isinstance(name, str):
                size = tensor.shape[dim]
                size = sizes.setdefault(name, rng.choice([0, 1, size, size, size, size + 5]))
                kept = torch.arange(size).clamp(max=tensor.shape[dim] - 1)
                tensor = tensor.index_select(dim, kept)
        results.append(tensor.clone(memory_format=torch.contiguous_format))
    integers = [x for x in results if x.dtype in (torch.int32, torch.int64) and x.numel()]
    if integers and rng.random() < 0.5:
        flat = rng.choice(integers).view(-1)
        flat[rng.randrange(len(flat))] = rng.randrange(-2, 12)
    return results


def assert_serves_other_sizes_and_values(info, sample):
    calls, rng, compared = Calls([info], [sample]), random.Random(0), 0
    model = model_of(calls, *calls.tensors, dynamic=True)
    for _ in range(100):
        tensors = varied(calls.tensors, model, rng)
        (changed,) = calls.samples(tensors)
        if info.traced_as and changed.kwargs["out"].numel() == 0:
            continue  # eager code would resize it
        try:
            expected = calls(*moved(tensors, "cpu"))
        except (IndexError, RuntimeError):
            assert model.failed_check(*tensors).startswith(f"{info.op._schema.name}: ")
            continue
        if len(expected) == len(model.proto.graph.output):  # a model is tied to that number
            assert_same_bits(model(*tensors), expected)
            compared += [x.shape for x in tensors] != [x.shape for x in calls.tensors]
    assert compared or all(x.numel() == 1 for x in calls.tensors)


@each_op
@pytest.mark.slow
@pytest.mark.portable
def test_one_model_serves_other_sizes_and_refuses_what_eager_refuses(info):
    assert_serves_other_sizes_and_values(info, info.samples(layout="contiguous")[0])


@pytest.mark.slow
@each_op
def test_every_sample_and_dtype_through_the_operator(info):
    """The dtypes take turns with the samples, until both have run out."""
    by_dtype = [info.samples(dtype) for dtype in info.dtypes if dtype in DTYPES]
    count = max(len(by_dtype), *map(len, by_dtype))
    turns = [by_dtype[-1 - at % len(by_dtype)] for at in range(count)]
    samples = [each[at % len(each)] for at, each in enumerate(turns)]
    calls = Calls([info] * count, samples, through="op")
    tensors = [x.clone() for x in calls.tensors]
    model = model_of(calls, *tensors, optimize=False)  # whose time is quadratic in the nodes
    assert_same_bits(model(*tensors), calls(*tensors))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
def test_bad_value_stops_the_run_and_names_the_operator(family):
    """All share one export, and each is then cut out of the model."""
    bad = list(as_operator_calls(family.bad_values()))
    if not bad:
        pytest.skip("it refuses no value")
    each = [Calls([ENTRIES[op]], [Sample(args, kwargs)], "op") for op, args, kwargs in bad]
    inputs = [calls.tensors for calls in each]

    def last_results(*inputs):
        return [calls(*tensors)[-1] for calls, tensors in zip(each, inputs, strict=True)]

    proto = to_onnx(last_results, *inputs, optimize=False)
    names, extractor = (x.name for x in proto.graph.input), Extractor(proto)
    for (op, _, _), tensors, output in zip(bad, inputs, proto.graph.output, strict=True):
        model = Model(extractor.extract_model([next(names) for _ in tensors], [output.name]))
        assert model.failed_check(*tensors).startswith(f"{op.name()}: ")
