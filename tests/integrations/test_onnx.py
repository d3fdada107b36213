"""Whole models in ONNX Runtime: writes, arrays, sizes as arguments, and the lengths of ranges."""

import math
import random

import onnx
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from torch import tensor as t
from torch.export import Dim

import torch_ext
from tests.support.helpers import assert_same_bits, make, random_bits, run_python, slow
from tests.support.onnx_models import Model, as_module, assert_same_as_eager, model_of, to_onnx
from torch_ext import TensorArray, TensorArrayModule

ext = torch.ops.ext


# Writes


def write_views(cache, cursors, new):
    torch_ext.array_write_rows(cache[1], cursors, new)
    torch_ext.array_write(cache[0, :, 1:], cursors[0], new, 1, out_of_range="drop")
    pair = cache.new_empty(2, *new.shape)
    torch_ext.stack([new, cache[1, :, 0]], 1, out=pair.transpose(0, 1))
    return cache, pair


def cache_inputs(batch, time, dtype=torch.half, layout="contiguous"):
    cache = make((2, batch, time, 3), dtype, layout)
    return cache, torch.randint(time, (batch,)), random_bits((batch, 3), dtype)


@pytest.mark.slow
def test_writes_through_views_of_inputs_and_intermediates():
    model = model_of(write_views, *cache_inputs(3, 4), dynamic=True)
    for sizes in ((3, 4), (1, 2), (5, 9), (2, 1)):
        assert_same_as_eager(model, write_views, *cache_inputs(*sizes))
    cache, _, new = cache_inputs(2, 4)
    failure = model.failed_check(cache, t([0, -1]), new)
    assert failure == "ext::array_write_rows: index is outside [0, slots)"


@pytest.mark.parametrize("layout", ["permuted", "cropped"])
@pytest.mark.slow
def test_program_that_was_decomposed_with_a_strided_input(layout):
    inputs = cache_inputs(3, 4, torch.bfloat16, layout)
    program = torch.export.export(as_module(write_views), inputs).run_decompositions()
    assert "ext._array_write_rows_functional" in str(program)  # ONNX has changed nothing here
    assert_same_as_eager(model_of(program), write_views, *inputs)


@pytest.mark.slow
def test_contiguous_view_is_written_without_an_index_for_each_element():
    def write_layer(cache, cursors, new):
        torch_ext.array_write_rows(cache[1], cursors, new)
        return cache

    proto = to_onnx(write_layer, *cache_inputs(3, 4), dynamic=True)
    assert [node.op_type for node in proto.graph.node].count("ScatterND") == 1


class Stateful(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.history = TensorArrayModule(TensorArray.from_tensor(torch.ones(1, 2), 4))
        self.register_buffer("rows", torch.zeros(2, 2), persistent=False)
        self.step = step

    def forward(self, row):
        self.step(self, row)
        return self.history.array.length + self.rows.sum()


STATEFUL_STEPS = {
    "append": lambda module, row: module.history.array.append(row),
    "pop": lambda module, row: module.history.array.pop(),
    "a view": lambda module, row: torch_ext.array_write(module.rows[1], t(0), row[0]),
    "a shift": lambda module, row: torch_ext.stack([module.rows[1], row], out=module.rows),
}


@pytest.mark.parametrize("step", STATEFUL_STEPS.values(), ids=STATEFUL_STEPS)
@pytest.mark.parametrize("source", ["module", "program", "decomposed"])
@pytest.mark.slow
def test_module_that_writes_its_state_is_refused(step, source):
    exported = Stateful(step).eval()
    if source != "module":
        exported = torch.export.export(exported, (torch.ones(2),))
    if source == "decomposed":
        exported = exported.run_decompositions(torch_ext.decompositions())
    with pytest.raises(torch.onnx.OnnxExporterError, match="pass the array in as an input and"):
        to_onnx(exported, torch.ones(2))


def test_module_may_read_its_array_and_write_an_input_or_a_scratch_buffer():
    def step(module, row):
        torch_ext.array_write(row, t(0), module.history.array[0].sum())
        torch_ext.stack([row, row], out=module.rows)

    model = model_of(Stateful(step).eval(), torch.ones(2))
    assert_same_as_eager(model, Stateful(step), t([3.0, 4.0]))


def test_decode_step_carries_an_array_from_run_to_run():
    def step(history, token):
        history.append(token)
        history.extend([history[-1], history.pop()])
        return history, history.stack()

    history = TensorArray((2,), capacity=5, dtype=torch.half)
    model = model_of(step, history, torch.ones(2).half())
    state = torch.zeros(5, 2).half(), t(0)
    for _ in range(2):
        token = random_bits((2,), torch.half)
        *state, stacked = model(state, token)
        assert_same_bits(((*state,), stacked), step(history, token))
    assert "exceed the capacity" in model.failed_check(state, token)


def test_bad_index_stops_a_provider_that_does_not_check_a_gather():
    proto = to_onnx(torch_ext.array_read, torch.ones(3), t(0))
    proto.graph.initializer.append(
        onnx.helper.make_tensor("in_bounds", onnx.TensorProto.INT64, [], [0])
    )
    for node in proto.graph.node:
        if node.op_type == "Gather" and "(check " in node.name:
            node.input[1] = "in_bounds"
    model = Model(proto)
    assert model(torch.ones(3), t(2)) == [1]
    with pytest.raises((Fail, RuntimeException), match="ext::array_read: index is outside"):
        model(torch.ones(3), t(3))


@pytest.mark.parametrize(
    ("function", "example", "other"),
    [
        (torch_ext.range, t(5), t(9)),
        (lambda ends: torch_ext.ranges(7, ends, -2), t([1, 9]), t([-4, 2])),
        (lambda n: torch_ext.shard_index(torch_ext.range(n), 10, 2, 1), t(7), t(10)),
        (lambda ids: torch_ext.shard_route(ids, 10, 3), t([7, 1, 9, 0]), t([2, 2, 8, 1])),
        slow(lambda end: torch_ext.range(t(0.0), end, t(0.1)), t(1.0), t(0.3)),
    ],
    ids=["range", "ranges", "shard_index", "shard_route", "real range"],
)
@pytest.mark.slow
def test_decomposed_program_runs_by_the_stock_exporter_alone(function, example, other):
    program = torch.export.export(as_module(function), (example,))
    model = model_of(program.run_decompositions(torch_ext.decompositions()))
    assert_same_as_eager(model, function, other)


# Sizes


@pytest.mark.slow
def test_sizes_serve_as_arguments_and_data_dependent_ones_flow_on():
    def pipeline(padded, lengths, like):
        size = like.shape[0]
        values, offsets = torch_ext.to_packed(padded, lengths)
        rows = torch_ext.row_ids(offsets, output_size=values.shape[0])
        return (
            torch_ext.to_padded(torch_ext.cat([rows, values]), offsets, size, length=size + 2),
            torch_ext.shard_index(rows, lengths.shape[0], size, 1, split="balanced"),
            torch_ext.stack_padded([values, lengths], multiple_of=size, side="left"),
            torch_ext.range(size, -1, -2, dtype=torch.int32),
        )

    def inputs(lengths, size):
        return torch.randint(9, (len(lengths), 5)), t(lengths), torch.empty(size)

    model = model_of(pipeline, *inputs([2, 0, 4], 6), dynamic=True)
    for each in (([2, 0, 4], 6), ([0, 0], 2), ([1], 3), ([5, 1, 0, 2, 3, 3], 3)):
        assert_same_as_eager(model, pipeline, *inputs(*each))
    assert model.failed_check(*inputs([1], 1)).startswith("ext::shard_index: a size or an int")
    assert model.failed_check(*inputs([5], 2)) == "ext::to_padded: a row is longer than length"


@pytest.mark.slow
def test_program_with_named_dims_drops_every_index_of_an_array_without_slots():
    def swap(array, index, values):
        old = torch_ext.array_gather(array, index, 1, out_of_range="drop")
        torch_ext.array_scatter(array, index, values, 1, out_of_range="drop")
        return array, old

    def inputs(rows, slots, count):
        index = torch.randint(-1, slots + 1, (rows, count))
        return -torch.zeros(rows, slots), index, random_bits((rows, count), torch.float)

    rows, slots, count = Dim("rows"), Dim("slots"), Dim("count")
    shapes = {"args": ((rows, slots), (rows, count), (rows, count))}
    model = model_of(torch.export.export(as_module(swap), inputs(2, 3, 4), dynamic_shapes=shapes))
    for sizes in ((2, 0, 3), (0, 3, 2), (2, 3, 0), (1, 1, 1), (3, 5, 300)):
        assert_same_as_eager(model, swap, *inputs(*sizes))


def test_empty_row_that_would_change_the_dtype_stops_the_run():
    def pad(ids, scores):
        return torch_ext.stack_padded([ids, scores])

    model = model_of(pad, t([1, 2]), torch.ones(3), dynamic=True)
    assert_same_as_eager(model, pad, t([1, 2, 3]), torch.ones(1))
    assert "would change the result's dtype" in model.failed_check(t([1, 2]), torch.ones(0))


def test_number_of_slices_is_checked():
    model = model_of(torch_ext.unbind_copy, torch.ones(2, 3), dynamic=True)
    assert model.failed_check(torch.ones(4, 3)).startswith("ext::unbind_copy: a size")


# Ranges


def only_offsets(*bounds):
    return torch_ext.ranges(*bounds, output_size=0, on_overflow="drop", dtype=torch.double)[1]


def test_integer_ranges_over_all_of_int64():
    rng = random.Random(0)
    edges = [x * y + z for x in (0, 2**31, 2**32, 2**63 - 2) for y in (1, -1) for z in (-1, 0, 1)]
    edges += [-(2**63), *(rng.randrange(-(2**63), 2**63) >> rng.randrange(63) for _ in range(8))]
    rows = [
        (a, b, c) for a in edges for b in edges for c in edges if c and abs(b - a) < 99 * abs(c)
    ]
    bounds = t(rows).unbind(1)
    assert_same_as_eager(model_of(torch_ext.ranges, *bounds), torch_ext.ranges, *bounds)


@pytest.mark.parametrize("dtype", [torch.double, torch.float])
@pytest.mark.slow
def test_real_lengths_are_the_kernels_near_ties_and_at_every_scale(dtype):
    count, limits = 20_000, torch.finfo(dtype)
    lowest, highest = math.log2(limits.tiny * limits.eps), math.log2(limits.max) - 45
    scale = torch.empty(count, dtype=torch.double).uniform_(lowest, highest).floor().exp2()
    scale[::2] = 1
    steps = (torch.randint(1, 100, (count,)) / 10.0 * torch.randn(count).sign()) * scale
    starts = steps * torch.randint(-50, 50, (count,)) / 3
    ends = starts + steps * (2 ** (torch.rand(count, dtype=torch.double) ** 4 * 36)).floor()
    ends *= 1 + limits.eps * torch.randint(-4, 5, (count,)).double()
    bounds = torch.stack([starts, ends, steps]).to(dtype)
    bounds = bounds[:, bounds[2] != 0].unbind()
    assert_same_as_eager(model_of(only_offsets, *bounds), only_offsets, *bounds)


@pytest.mark.slow
def test_python_float_is_not_rounded_to_float32():
    def tenths(end):
        return torch_ext.range(0, end, 0.1, dtype=torch.double)

    model = model_of(tenths, t(1.0, dtype=torch.double))
    for end in (0.3, 0.3 + 1e-9, 1000.0, -1.0):
        assert_same_as_eager(model, tenths, t(end, dtype=torch.double))


# Dtypes


def test_float64_is_cast_by_way_of_float32():
    def narrow(x):
        return [torch_ext.stack([x], dtype=dtype) for dtype in (torch.half, torch.bfloat16)]

    near_ties = t([1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40], dtype=torch.double)
    assert_same_bits(model_of(narrow, near_ties)(near_ties), narrow(near_ties.float()))


@pytest.mark.parametrize(
    ("dtype", "text"),
    [(torch.cfloat, "an argument is complex"), (torch.float8_e5m2, "tensors is float8e5m2")],
)
def test_dtype_that_the_runtime_cannot_move_is_refused(dtype, text):
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"ext::cat: {text}, which ONNX Runtime"):
        to_onnx(lambda x: torch_ext.cat([x, x]), torch.zeros(2, dtype=dtype))


# Setting up

EXPORTS_FIRST = """
import sys, torch

class Pair(torch.nn.Module):
    def forward(self, x):
        return join([x, -x])

for name in ("torch", "torch_ext"):
    join = __import__(name).stack
    print(torch.onnx.export(Pair(), (torch.ones(1),), verbose=False)(torch.ones(1))[0].tolist())
"""


@pytest.mark.slow
def test_package_may_be_imported_after_an_export():
    assert run_python("-c", EXPORTS_FIRST).stdout.splitlines() == ["[[1.0], [-1.0]]"] * 2
