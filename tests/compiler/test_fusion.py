"""Which calls Inductor fuses, and which keep our kernel. Either way the bits are eager's."""

import re

import pytest
import torch
from torch import tensor as t
from torch._inductor.utils import run_and_get_code
from torch.utils._pytree import tree_map_only

import torch_ext
from tests.support.helpers import (
    DTYPE_OF_WIDTH,
    assert_same_bits,
    make,
    random_values,
    run_python,
    slow,
)

pytestmark = pytest.mark.usefixtures("no_cached_graphs")

DROP = {"out_of_range": "drop"}


def values(*shape, dtype=torch.float):
    return make(shape, dtype, fill=random_values)


def rotate_pairs(x):
    even, odd = torch_ext.unbind(x.unflatten(-1, (-1, 2)), -1)
    return torch_ext.stack([-odd, even * 2], -1).flatten(-2)


def corners(boxes):
    x, y, width, height = torch_ext.unbind_copy(boxes, -1)
    return torch_ext.stack([x, y, x + width, y + height], -1)


def embed(ids, table):
    local, foreign = torch_ext.shard_range(ids, 10, 30)
    return table[local].masked_fill(foreign[:, None], 0)


def decode_step(cache, cursors, value, **options):
    previous = torch_ext.array_read_rows(cache, cursors - 1, **options)
    torch_ext.array_write_rows(cache, cursors, value, **options)
    torch_ext.array_write(cache, cursors[0] + 1, previous, 1, **options)
    return torch_ext.array_read(cache, cursors[1], 1, **options)


def decode_inputs(dtype, cursors):
    return make((3, 7, 33), dtype), t(cursors), make((3, 33), dtype)


ARRAY_KERNELS = {"array_read", "array_write", "array_read_rows", "array_write_rows"}

GRAPHS = {
    "rotary": (rotate_pairs, lambda: (values(64, 512),), set()),
    "rotary of halves": (rotate_pairs, lambda: (values(64, 512, dtype=torch.bfloat16),), set()),
    "boxes": (corners, lambda: (values(9000, 4),), set()),
    "embedding": (embed, lambda: (torch.randint(-5, 40, (9000,)), values(20, 3)), set()),
    "small ready inputs": (torch_ext.stack, lambda: ([make((9,), torch.half)] * 2,), set()),
    "dropping step": (
        lambda *args: decode_step(*args, **DROP),
        lambda: decode_inputs(torch.float, [6, -1, 0]),
        set(),
    ),
    "dropping step of halves": (
        lambda *args: decode_step(*args, **DROP),
        lambda: decode_inputs(torch.half, [6, -1, 0]),
        ARRAY_KERNELS,
    ),
    "refusing step": (decode_step, lambda: decode_inputs(torch.float, [5, 1, 2]), ARRAY_KERNELS),
    "large ready inputs": (
        lambda *planes: torch_ext.stack([plane[1:] for plane in planes], -1) * 2,
        lambda: (values(9000), values(9000)),
        {"stack"},
    ),
    "many ready inputs": (torch_ext.stack, lambda: (list(values(9, 2).clone()),), {"stack"}),
    "computed bytes": (
        lambda x: torch_ext.stack([x + 1, x + 2], -1),
        lambda: (make((99,), torch.uint8),),
        {"stack"},
    ),
    "returned copies": (torch_ext.unbind_copy, lambda: (values(2, 9000),), {"unbind_copy"}),
}


QUICK = ("rotary", "dropping step", "large ready inputs")


@pytest.mark.parametrize("name", [x if x in QUICK else slow(x) for x in GRAPHS])
def test_calls_only_the_kernels_that_pay(name):
    function, make_inputs, kernels = GRAPHS[name]
    ours = make_inputs()
    eager = tree_map_only(torch.Tensor, torch.clone, ours)
    result, (code,) = run_and_get_code(torch.compile(function, fullgraph=True), *ours)
    assert_same_bits((result, ours), (function(*eager), eager))
    assert (
        set(re.findall(r"^[^#]*torch\.ops\.ext\.(\w+)\.default\(", code, re.MULTILINE)) == kernels
    )
    assert "empty_strided_cpu((3, 7, 33)" not in code  # the cache is never cloned


def test_fused_results_are_contiguous_and_alias_nothing():
    @torch.compile(fullgraph=True)
    def function(x):
        doubled = x * 2
        return doubled, *torch_ext.unbind_copy(doubled), torch_ext.stack([doubled, doubled])

    results = function(values(2, 3, 4, 5).contiguous(memory_format=torch.channels_last))
    assert all(result.is_contiguous() for result in results[1:])
    assert len({result.untyped_storage().data_ptr() for result in results}) == 4


@pytest.mark.slow
def test_fused_graph_has_dynamic_shapes_and_gradients():
    function = torch.compile(lambda x: corners(rotate_pairs(x)), fullgraph=True, dynamic=True)
    for rows in (5, 9):
        x, grad = values(rows, 4).requires_grad_(), values(rows, 4)
        ours, eager = (
            torch.autograd.grad(y, x, grad) for y in (function(x), corners(rotate_pairs(x)))
        )
        assert_same_bits(ours, eager)


@pytest.mark.slow
def test_call_stays_opaque_if_inductor_lacks_the_hook():
    program = """
import torch, torch_ext
from torch._inductor import pattern_matcher, utils
torch.compile(torch.neg)(torch.ones(1))  # after which Inductor itself no longer needs the name
del pattern_matcher.CallFunctionVarArgs
function = torch.compile(lambda x: torch_ext.stack([x + 1, x + 2]), fullgraph=True)
result, (code,) = utils.run_and_get_code(function, torch.zeros(1))
print(result.tolist(), "torch.ops.ext.stack.default(" in code)
"""
    finished = run_python(
        "-c", program, TORCHINDUCTOR_FX_GRAPH_CACHE=0, TORCHINDUCTOR_AUTOGRAD_CACHE=0
    )
    assert finished.stdout.strip() == "[[1.0], [2.0]] True"
    assert finished.stderr.count("torch_ext: compiled code calls its kernels") == 1


@pytest.mark.parametrize(
    "dtype", [slow(torch.half), torch.bfloat16, torch.float, slow(torch.double)]
)
@pytest.mark.slow
def test_fusing_keeps_the_payloads_of_signalling_nans(dtype):
    def nans(*shape):
        bits = torch.full(shape, torch.inf, dtype=dtype).view(DTYPE_OF_WIDTH[dtype.itemsize])
        return (bits + torch.randint_like(bits, 1, 60)).view(dtype)

    def function(cache, cursors, value, zeros):
        pairs = torch_ext.stack([value, zeros + 1], -1)
        copies = torch_ext.unbind_copy(torch_ext.stack([value, value], 1), 1)
        return pairs, copies, decode_step(cache, cursors, value, **DROP)

    ours = nans(3, 7, 33), t([6, 2, -1]), nans(3, 33), torch.zeros(3, 33, dtype=dtype)
    eager = tree_map_only(torch.Tensor, torch.clone, ours)
    assert_same_bits(
        (torch.compile(function, fullgraph=True)(*ours), ours), (function(*eager), eager)
    )


@pytest.mark.slow
def test_bounds_that_depend_on_data_are_still_checked():
    @torch.compile(fullgraph=True)
    def function(ids, end):
        return torch_ext.shard_range(ids + 1, 2, end.sum().item())[0]

    assert function(t([1, 2, 9]), t([2, 3])).tolist() == [0, 1, 0]
    with pytest.raises(RuntimeError, match="end is 1; it must be at least start"):
        function(t([1, 2, 9]), t([0, 1]))


@pytest.mark.slow
def test_long_chain_of_our_operators_compiles():
    def chain(pairs):
        for _ in range(40):
            pairs = torch_ext.stack(torch_ext.unbind_copy(pairs)[::-1])
        return pairs

    pairs = values(2, 9000)
    assert_same_bits(torch.compile(chain, fullgraph=True)(pairs), pairs)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.slow
def test_list_of_one_slice_or_none_compiles(rows):
    def function(x):
        return [*torch_ext.unbind_copy(x), *torch_ext.unbind_copy(x + 1), torch_ext.stack([x])]

    x = values(rows, 4)
    assert_same_bits(torch.compile(function, fullgraph=True)(x), function(x))
