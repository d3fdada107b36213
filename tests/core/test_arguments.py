"""What the functions take beside plain tensors and ints, eagerly and under every tracer."""

import warnings

import numpy as np
import pytest
import torch
from torch import tensor as t
from torch._dynamo.testing import CompileCounterWithBackend

import torch_ext
from tests.support.helpers import assert_same_bits
from tests.support.tracing import TRACERS, compiled, each_dynamism

pytestmark = [
    pytest.mark.usefixtures("no_cached_graphs"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor"),
]

IDS = torch.arange(10)
SQUARE = torch.arange(4).view(2, 2)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_numpy_bound_has_the_rounding_of_its_own_type(wrap):
    for kind in (np.float16, np.float32, np.float64):
        values = wrap(torch_ext.range)(0, kind(0.3), kind(0.1))
        assert (len(values), values.dtype) == (3, torch.float)
        assert wrap(torch_ext.ranges)(0, kind(0.3), kind(0.1))[1].tolist() == [0, 3]
    assert wrap(torch_ext.range)(np.int32(3)).tolist() == [0, 1, 2]
    for fill in (np.int64(-1), np.float32(-1)):
        values, _ = wrap(torch_ext.ranges)(0, t([2]), output_size=np.int64(3), fill=fill)
        assert values.tolist() == [0, 1, -1]


def test_numpy_sizes_make_a_tensor_array_in_compiled_code():
    def function(size, slot):
        array = torch_ext.TensorArray((size,), size)
        array.write(slot, torch.ones(2))
        return array.buffer

    assert compiled(function)(np.int64(2), np.int64(1)).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("tracer", [x for x in TRACERS if "export" not in x])
def test_tensors_as_shard_bounds_are_read_at_each_call(tracer):
    def function(ids, start, end):
        return torch_ext.shard_range(ids, start, end), torch_ext.shard_index(ids, 10, end, start)

    traced = TRACERS[tracer](function, IDS, t(4), t(8))
    for bounds in ((t(4), t(8)), (t(1), t(3))):
        assert_same_bits(traced(IDS, *bounds), function(IDS, *bounds))


@pytest.mark.parametrize("tracer", TRACERS)
def test_sizes_as_arguments_follow_each_call(tracer):
    def function(ids, weight):
        rows = weight.shape[0]
        start, end = torch_ext.shard_bounds(rows * 4, 3, 1, "balanced")
        return (
            torch_ext.shard_range(ids, 1, rows + 1)[0],
            torch_ext.shard_range(ids, start, end)[0],
            torch_ext.shard_index(ids, rows + 10, 2, 1),
            torch_ext.range(rows),
            torch_ext.range(rows, 0, -1, dtype=torch.int32, device=weight.device),
            torch_ext.ranges(0, rows)[0],
            torch_ext.ranges(0, ids[:2], output_size=rows + 1, fill=-1)[0],
        )

    def with_any_ids(weight):
        return function(torch.arange(10), weight)

    traced = TRACERS[tracer](with_any_ids, torch.ones(4))
    for rows in (4, 7):
        assert_same_bits(traced(torch.ones(rows)), with_any_ids(torch.ones(rows)))


@pytest.mark.parametrize("tracer", ["compile", "export", "strict export"])
def test_range_of_a_size_makes_an_attention_mask(tracer):
    def attend(query):
        positions = torch_ext.range(query.shape[0])
        heads = query[None, None]
        mask = positions[:, None] >= positions
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, mask)

    traced = TRACERS[tracer](attend, torch.randn(5, 4))
    for query in (torch.randn(5, 4), torch.randn(9, 4)):
        torch.testing.assert_close(traced(query), attend(query))


@each_dynamism
@pytest.mark.slow
def test_range_of_sizes_and_constants_breaks_no_graph(dynamic):
    def function(x):
        n = x.shape[0]
        found = [
            torch_ext.range(n),
            torch_ext.range(n, 2 * n, dtype=torch.float),
            torch_ext.range(n, -n, -3),
            torch_ext.range(n, 1),
            torch_ext.range(0.0, n, 2.0),
            torch_ext.range(n, dtype=torch.half),
            torch_ext.range(0, 3 * n, n),
            torch_ext.range(0, 0.3, 0.1),
            torch_ext.range(-(2**63), 2**63 - 1, 2**62),
            torch_ext.ranges(1, n)[0],
        ]
        return [values + 1 if len(values) > 2 else values for values in found]

    counter = CompileCounterWithBackend("inductor")
    traced = torch.compile(function, backend=counter, dynamic=dynamic)
    for n in (7, 9) if dynamic else (7,):
        assert_same_bits(traced(torch.ones(n)), function(torch.ones(n)))
    assert counter.frame_count == 1


def test_range_of_a_size_still_refuses_what_does_not_fit():
    function = compiled(lambda x: torch_ext.range(x.shape[0], dtype=torch.half), dynamic=True)
    with pytest.raises(RuntimeError, match="is 69999, which does not fit float16"):
        function(torch.ones(70_000))
    with pytest.raises(RuntimeError, match="step is 0"):
        compiled(lambda: torch_ext.range(0, 5, 0))()


class Record:
    """Not a tensor, but it handles the stock functions, as a TensorDict does."""

    def __init__(self, values):
        self.values = values

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.stack:
            return cls(func([record.values for record in args[0]], *args[1:], **kwargs or {}))
        if func in (torch.unbind, torch.unbind_copy):
            return tuple(map(cls, func(args[0].values, *args[1:])))
        return NotImplemented


class Negating(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            return -result if func is torch.stack else result


def test_foreign_type_gets_the_stock_function():
    stacked = torch_ext.stack([Record(IDS), Record(IDS + 1)], 1)
    assert_same_bits(stacked.values, torch.stack([IDS, IDS + 1], 1))
    for function in (torch_ext.unbind, torch_ext.unbind_copy):
        assert_same_bits([x.values for x in function(stacked, axis=1)], [IDS, IDS + 1])


@pytest.mark.slow
def test_subclass_with_a_handler_for_the_stock_function_gets_it():
    for function in (torch_ext.stack, compiled(torch_ext.stack, "inductor")):
        assert function([IDS.as_subclass(Negating), IDS]).tolist() == [(-IDS).tolist()] * 2


def test_masked_tensors_keep_their_masks():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        masked = torch.masked.masked_tensor(SQUARE.float(), SQUARE > 1)
        stacked = torch_ext.stack([masked, masked], 1)
        assert_same_bits(stacked.get_mask(), torch.stack([SQUARE > 1] * 2, 1))


def test_axis_and_dim_together_are_refused():
    with pytest.raises(RuntimeError, match="ext::unbind: dim is 1 and axis is 0"):
        torch_ext.unbind(SQUARE, 1, axis=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda xs: torch_ext.stack([*xs, None]), "ext::stack: tensors[255] is None"),
        (lambda xs: torch_ext.stack([xs, xs]), "ext::stack: tensors[0] is of type list"),
        (lambda xs: torch_ext.stack([*xs, 1.5]), "ext::stack: tensors[255] is 1.5"),
        (lambda xs: torch_ext.stack(xs, out=xs), "ext::stack: out is of type list"),
        (lambda xs: torch_ext.unbind(xs), "ext::unbind: self is of type list"),
        (lambda xs: torch_ext.shard_index(xs, 2, 1, 0), "ext::shard_index: input is of type list"),
        (lambda xs: torch_ext.array_read(IDS, 1), "ext::array_read: index is 1"),
        (
            lambda xs: torch_ext.array_write(IDS, t(0), xs),
            "ext::array_write: value is of type list",
        ),
    ],
)
def test_what_is_no_tensor_is_named_in_a_few_words(call, message):
    with pytest.raises(RuntimeError) as caught:
        call([torch.ones(100)] * 255)
    assert str(caught.value) == f"{message}; it must be a tensor"
