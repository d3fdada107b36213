"""A traced program is not tied to the sizes and the numbers of its example."""

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.support.helpers import assert_same_bits, moved, slow
from tests.support.tracing import compiled, exported

pytestmark = pytest.mark.usefixtures("no_cached_graphs")


def decomposed(function, *args):
    """With every dim dynamic. It is decomposed twice, as it is on the way to another runtime."""
    shapes = tuple([torch.export.Dim.AUTO] * x.dim() for x in args)
    program = exported(function, *args, dynamic_shapes={"args": shapes})
    return program.run_decompositions(torch_ext.decompositions()).run_decompositions().module()


def assert_as_eager(traced, function, *args):
    ours, eager = moved(args, "cpu"), moved(args, "cpu")
    assert_same_bits((traced(*ours), ours), (function(*eager), eager))


@pytest.mark.parametrize(
    "options", [{}, {"side": "left", "multiple_of": 4}, {"length": 7}], ids=str
)
@pytest.mark.slow
@pytest.mark.portable
def test_any_input_of_stack_padded_may_be_the_longest(options):
    def pad(*rows):
        return torch_ext.stack_padded(rows, -1, **options)

    traced = decomposed(pad, torch.ones(3), torch.ones(5), torch.ones(4))
    for lengths in ((4, 2, 3), (2, 2, 7), (5, 5, 5), (0, 1, 0), (6, 0, 1)):
        assert_as_eager(traced, pad, *map(torch.randn, lengths))


def test_fixed_input_of_stack_padded_is_never_cut_short():
    traced = decomposed(lambda row: torch_ext.stack_padded([row, torch.ones(2)]), torch.ones(3))
    with pytest.raises(RuntimeError, match="an input of fixed size is longer"):
        traced(torch.ones(1))


def pad_two(first, second):
    return torch_ext.stack_padded([first, second])[0] + 1


def test_graph_stops_where_an_empty_input_would_change_its_dtype():
    ids = t([2**24 + 1, 3])
    traced = decomposed(pad_two, ids, torch.ones(3))
    assert_as_eager(traced, pad_two, ids[:0], torch.ones(4))
    with pytest.raises(RuntimeError, match="an empty input would change the result's dtype"):
        traced(ids, torch.ones(0))


@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
def test_compiled_code_has_a_graph_for_an_empty_input_of_another_dtype(backend):
    traced = compiled(pad_two, backend, dynamic=True)
    for length in (3, 0, 4):
        assert_as_eager(traced, pad_two, t([2**24 + 1, 3]), torch.ones(length))


def exchange_one(array, index, values):
    old = torch_ext.array_read(array, index[0, 0], 1, out_of_range="drop")
    torch_ext.array_write(array, index[0, 0], values[:, 0], 1, out_of_range="drop")
    return old


def exchange_rows(array, index, values):
    old = torch_ext.array_read_rows(array, index[:, 0], out_of_range="drop")
    torch_ext.array_write_rows(array, index[:, 0], values[:, 0], out_of_range="drop")
    return old


def exchange_many(array, index, values):
    old = [torch_ext.array_gather(array, x, 1, out_of_range="drop") for x in (index, index[0])]
    torch_ext.array_scatter(array, index, values, 1, out_of_range="drop")
    torch_ext.array_scatter(array, index[1], values, 1, out_of_range="drop")
    return old


@pytest.mark.parametrize("exchange", [exchange_one, exchange_rows, exchange_many])
@pytest.mark.slow
@pytest.mark.portable
def test_dynamic_array_may_have_no_slots(exchange):
    def inputs(slots):
        return torch.randn(2, slots, 5), torch.randint(-1, 3, (2, 4)), torch.randn(2, 4, 5)

    traced = decomposed(exchange, *inputs(3))
    for slots in (0, 1, 6):
        assert_as_eager(traced, exchange, *inputs(slots))


def test_row_ids_serves_one_row_and_none():
    traced = decomposed(torch_ext.row_ids, t([0, 2, 3, 3]))
    for offsets in ([0, 2], [0]):
        assert_as_eager(traced, torch_ext.row_ids, t(offsets))


FILLED = {
    "stack_padded": lambda fill: torch_ext.stack_padded([torch.ones(0)], fill, length=1)[0],
    "to_padded": lambda fill: torch.ops.ext.to_padded(torch.ones(1), t([0, 0]), fill, length=1)[0],
    "ranges": lambda fill: torch_ext.ranges(t([0.0]), t([0.0]), output_size=1, fill=fill)[0],
}


@pytest.mark.parametrize("function", FILLED.values(), ids=FILLED)
@pytest.mark.parametrize("fills", [(0.0, -0.0, 0.0), (1.5, 2.5, -0.0, 0.0, -0.0)], ids=str)
@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
def test_zero_fill_keeps_its_sign_from_call_to_call(function, fills, backend):
    traced = compiled(function, backend)
    for fill in fills:
        assert_same_bits(traced(fill).reshape(()), t(fill))


def test_zero_fill_may_come_from_a_module_a_dict_or_a_default():
    class Pad(torch.nn.Module):
        def forward(self, options, names, default=0.0):
            fills = [self.fill, default, *(options[x] for x in options if x in names)]
            return torch.cat([FILLED["stack_padded"](fill)[0] for fill in fills])

    module = Pad()
    traced = compiled(module)
    for module.fill, other in ((0.0, 0.0), (-0.0, 0.0), (-0.0, -0.0)):
        arguments = {torch.float: other, "unused": 0.0}, {torch.float}
        assert_same_bits(traced(*arguments), t([module.fill, 0.0, other]))


@pytest.mark.slow
def test_generated_code_never_reads_a_result_of_another_dtype():
    def pad_chosen(ids, scores):
        return pad_two(ids, scores[scores > 0])

    traced = compiled(pad_chosen, "inductor")
    assert_as_eager(traced, pad_chosen, t([1, 2]), t([0.5, -1]))
    with pytest.raises(RuntimeError, match="an empty input would change the result's dtype"):
        traced(t([1, 2]), t([-0.5, -1]))
