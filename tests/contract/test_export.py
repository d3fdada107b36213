"""Every operator under torch.export: saved, loaded and decomposed."""

import io

import pytest
import torch

import torch_ext
from tests.support.entries import Sample
from tests.support.helpers import assert_same_bits, slow
from tests.support.opinfos import each_op
from tests.support.tracing import assert_only_stock_operators

pytestmark = pytest.mark.usefixtures("no_cached_graphs")


def program_inputs(sample):
    """A program takes no dtype or memory format, so those keywords become part of its code."""
    kinds = torch.dtype, torch.memory_format
    return Sample(sample.args, {k: x for k, x in sample.kwargs.items() if not isinstance(x, kinds)})


def export(info, sample, **options):
    inputs = program_inputs(sample)
    fixed = {name: x for name, x in sample.kwargs.items() if name not in inputs.kwargs}

    class Module(torch.nn.Module):
        def forward(self, *args, **kwargs):
            return info.function(*args, **kwargs, **fixed)

    return torch.export.export(Module(), inputs.args, inputs.kwargs, **options)


def run_program(program, sample):
    """Like `sample.run`."""
    return program_inputs(sample).run(program.module())[0], sample.args, sample.kwargs


@each_op
@pytest.mark.parametrize("strict", [False, slow(True)], ids=["traced", "strict"])
@pytest.mark.slow
@pytest.mark.portable
def test_exported_program_survives_saving_and_decomposing(info, strict):
    def sample():
        return info.samples(layout="contiguous")[0]

    program = export(info, sample(), strict=strict)
    assert info.op in [node.target for node in program.graph.nodes]
    saved = io.BytesIO()
    torch.export.save(program, saved)
    for each in (torch.export.load(saved), program.run_decompositions()):
        assert_same_bits(run_program(each, sample()), sample().run(info.reference))


@each_op
@pytest.mark.parametrize("chosen", [slice(1), slow(slice(1, 3))], ids=["first", "next"])
@pytest.mark.slow
@pytest.mark.portable
def test_each_operator_decomposes(info, chosen):
    for ours, theirs in zip(info.samples()[chosen], info.samples()[chosen], strict=True):
        stock = export(info, ours).run_decompositions(torch_ext.decompositions())
        assert_only_stock_operators(stock)
        assert_same_bits(run_program(stock, ours), theirs.run(info.reference))
