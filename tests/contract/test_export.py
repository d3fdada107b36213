"""Every operator under torch.export: saved, loaded and decomposed."""

import io

import pytest
import torch

import torch_ext
from tests.helpers import assert_same_bits, assert_same_up_to_a_rounding, slow
from tests.opinfos import each_op
from tests.tracing import assert_only_stock_operators

pytestmark = pytest.mark.usefixtures("no_cached_graphs")


def export(info, sample, **options):
    class Module(torch.nn.Module):
        def forward(self, *args, **kwargs):
            return info.function(*args, **kwargs)

    return torch.export.export(Module(), sample.args, sample.kwargs, **options)


@each_op
@pytest.mark.parametrize("strict", [False, slow(True)], ids=["traced", "strict"])
def test_exported_program_survives_saving_and_decomposing(info, strict):
    def sample():
        return info.samples(layout="contiguous")[0]

    program = export(info, sample(), strict=strict)
    assert info.op in [node.target for node in program.graph.nodes]
    saved = io.BytesIO()
    torch.export.save(program, saved)
    for each in (torch.export.load(saved), program.run_decompositions()):
        assert_same_bits(sample().run(each.module()), sample().run(info.reference))


@each_op
@pytest.mark.parametrize("chosen", [slice(1), slow(slice(1, 3))], ids=["first", "next"])
def test_each_operator_decomposes(info, chosen):
    for ours, kernel in zip(info.samples()[chosen], info.samples()[chosen], strict=True):
        stock = export(info, ours).run_decompositions(torch_ext.decompositions())
        assert_only_stock_operators(stock)
        same = assert_same_up_to_a_rounding if info.decomposition_rounds else assert_same_bits
        same(ours.run(stock.module()), kernel.run(info.op))
