"""Every operator refuses a bad argument by name. The families' test files pin the texts."""

import collections
import contextlib
import inspect
import re

import pytest
import torch
from torch import ones
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

import torch_ext
from tests.support.entries import int_ones
from tests.support.helpers import freed, random_values, refusal, tensors_in
from tests.support.opinfos import each_family, each_op, each_op_where
from torch_ext import array_read, array_read_rows, ranges

pytestmark = pytest.mark.sanitized


@each_family
@pytest.mark.parametrize("device", ["meta", "cuda:0"])
def test_meta_kernels_refuse_in_the_same_words(family, device):
    def without_data(x):
        empty = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
        return empty.requires_grad_(x.requires_grad)

    for function, args, kwargs in family.bad_without_data():
        expected = refusal(function, args, kwargs)
        with contextlib.nullcontext() if device == "meta" else FakeTensorMode():
            on_device = tree_map_only(torch.Tensor, without_data, (args, kwargs))
            assert refusal(function, *on_device, has_data=False) == expected


UNREADABLE = {
    "not strided": lambda x: x.to_sparse(),
    "quantized": lambda x: torch.quantize_per_tensor(ones(x.shape), 1.0, 0, torch.qint8),
    "nested": lambda x: torch.nested.nested_tensor([x.flatten()]),
    "its storage has 0": freed,
}


def named_tensors(info, sample):
    """Each tensor argument, with the name that an error gives it."""
    for name, value in sample.by_name(info.op).items():
        if isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, list):
            yield from ((f"{name}[{at}]", x) for at, x in enumerate(tensors_in(value)))


@each_op
@pytest.mark.filterwarnings("ignore:.*quantiz", "ignore:.*prototype stage")
@pytest.mark.parametrize("reason", UNREADABLE)
def test_every_tensor_argument_must_be_dense_and_backed(info, reason):
    sample = info.samples(layout="contiguous", fill=random_values)[0]
    for tensor in tensors_in((sample.args, sample.kwargs)):
        spoiled = sample.replacing(tensor, UNREADABLE[reason](tensor))
        if info.returns_views and UNREADABLE[reason] is freed:
            continue  # a view touches no data
        with pytest.raises(RuntimeError, match=f"^{info.op._schema.name}: .*{reason}"):
            spoiled.run(info.function)


@each_op_where(lambda info: not info.takes_jagged)
@pytest.mark.parametrize("entry", ["function", "op"])
def test_jagged_tensor_is_refused_by_name(info, entry):
    sample = info.samples()[0]
    for name, tensor in named_tensors(info, sample):
        rows = [tensor.new_zeros(length) for length in (2, 3)]
        jagged = torch.nested.nested_tensor(rows, layout=torch.jagged)
        words = f"{info.op._schema.name}: {name} is nested; it must be a dense"
        with pytest.raises(RuntimeError, match=f"^{re.escape(words)}"):
            sample.replacing(tensor, jagged).run(getattr(info, entry))


@each_family
def test_impossible_sizes_are_refused_and_resize_nothing(family):
    for each in family.impossible_sizes(int_ones(1).expand(2**58)):
        shapes = [tensor.shape for tensor in tensors_in(each)]
        with pytest.raises(RuntimeError, match=r"ext::.*(cannot|more than memory)"):
            each.run()
        assert [tensor.shape for tensor in tensors_in(each)] == shapes


def test_meta_kernels_take_bounds_and_indices_from_the_cpu_and_one_gpu():
    with FakeTensorMode(shape_env=ShapeEnv()):
        cpu, first, second = (
            torch.empty(1, dtype=torch.int64, device=x) for x in ("cpu", "cuda:0", "cuda:1")
        )
        square = torch.empty(1, 1, device=first.device)
        assert torch_ext.range(cpu, first, cpu).device == first.device
        assert torch_ext.range(first, first, first, device="cpu").device == cpu.device
        assert [x.device for x in ranges(cpu, second)] == [second.device] * 2
        assert array_read_rows(square, cpu).device == first.device
        for function in (torch_ext.range, ranges):
            with pytest.raises(RuntimeError, match="is on cuda:1; it must be on cpu or cuda:0"):
                function(first, cpu, second)
        for function in (array_read, array_read_rows):
            with pytest.raises(RuntimeError, match="index is on cuda:1; it must be on cuda:0"):
                function(square, second)


@each_op
def test_option_of_another_type_is_refused_in_one_line(info):
    sample = info.samples()[0]
    wrong = {"dtype": "int32", "device": "gpu", "memory_format": "channels_last"}
    wrong |= dict.fromkeys(("side", "split", "out_of_range", "on_overflow"))
    allowed = {"dtype": "torch.int32", "device": "'cpu'", "memory_format": "torch.channels_last"}
    for name in wrong.keys() & inspect.signature(info.function).parameters.keys():
        words = f"^{info.op._schema.name}: {name} is {wrong[name]!r}; it must be .*"
        with pytest.raises(RuntimeError, match=words + allowed.get(name, "' or '") + ".*$"):
            info.function(*sample.args, **sample.kwargs | {name: wrong[name]})


@pytest.mark.parametrize("join", [torch_ext.stack, torch_ext.cat, torch_ext.stack_padded])
def test_inputs_must_be_a_sequence(join):
    for tensors in (None, iter([ones(1)]), {"x": ones(1)}, ones(2, 2)):
        with pytest.raises(RuntimeError, match=r"^ext::\w+: tensors is .*; it must be a list or a"):
            join(tensors)
    assert tensors_in(join(collections.deque([ones(1)])))[0].sum() == 1
