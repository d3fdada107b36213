"""Many slots at once: duplicates, padding, overlap, every CPU loop, and the gradient's sums."""

import itertools
import random
import re
import threading

import pytest
import torch
from expecttest import assert_expected_inline
from torch import tensor as t
from torch._inductor.utils import run_and_get_code
from torch.autograd import gradcheck, gradgradcheck

from tests.ops.gather_entries import (
    DROP,
    FAMILY,
    backward_oracle,
    sizes_with,
)
from tests.support.entries import call
from tests.support.helpers import (
    INDEX_DTYPES,
    LAYOUTS,
    WRITABLE_LAYOUTS,
    assert_same_bits,
    make,
    moved,
    name_of,
    random_values,
    refusal,
    stock_opinfo,
    storage_bytes,
)
from tests.support.tracing import TRACERS, compiled
from torch_ext import TensorArray, array_gather, array_read, array_read_rows, array_scatter

pytestmark = pytest.mark.usefixtures("implementation")

sum_slots = torch.ops.ext._array_gather_backward.default
each_thread_count = pytest.mark.parametrize("threads", [1, 2, 5])


def test_padding_slot_is_refused_before_any_write_or_dropped():
    cache, slots, values = torch.zeros(4), t([3, 0, -1]), t([5.0, 6.0, 99.0])
    with pytest.raises((IndexError, RuntimeError), match="ext::array_scatter: index"):
        array_scatter(cache, slots, values)
    assert not cache.any()
    array_scatter(cache, slots, values, **DROP)
    assert cache.tolist() == [6, 0, 0, 5]


@pytest.mark.parametrize("bad", [-1, 3, -(2**63), 2**63 - 1, 2**32])
def test_dropping_neither_wraps_nor_clamps(bad):
    array = t([1, 2, 3])
    assert array_gather(array, t([bad, 1, bad]), **DROP).tolist() == [0, 2, 0]
    array_scatter(array, t([0, 2, bad]), t([7, 8, 9]), **DROP)
    assert array.tolist() == [7, 2, 8]


@each_thread_count
@pytest.mark.parametrize("width", [1, 24, 300])
def test_ring_keeps_the_last_tokens(set_threads, threads, width):
    set_threads(threads)
    tokens = torch.arange(4096)
    values = tokens[:, None].expand(-1, width).contiguous()
    for _ in range(5):
        ring = torch.zeros(64, width, dtype=torch.int64)
        array_scatter(ring, tokens % 64, values)
        assert torch.equal(ring, values[-64:])


def test_false_promise_of_unique_slots_still_gives_a_candidate():
    values = torch.arange(4096)[:, None].repeat(1, 50)
    array = torch.full((10, 50), -1)
    array_scatter(array[1:-1], values[:, 0] % 8, values, assume_unique=True)
    assert (array[1:-1] % 8 == torch.arange(8)[:, None]).all() and (array[[0, -1]] == -1).all()


@pytest.mark.parametrize("shape", [(), (1, 1), (4, 70), (2, 3, 4), (3, 0)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_index_of_any_rank_gives_what_indexing_gives_along_dim_0(shape, layout):
    index = make(shape, torch.int64, layout, lambda size, dtype: torch.randint(5, size))
    for array in (make((5,)), make((5, 3, 2), layout=layout)):
        expected = array[index[None]][0].contiguous()
        assert_same_bits(array_gather(array, index), expected)
        assert_same_bits(array_gather(array, index.int(), -array.dim()), expected)


@pytest.mark.parametrize("in_dims", [(0, 0), (None, 1), (0, None)])
@pytest.mark.parametrize("shape", [(), (2, 2), (2, 1, 3)], ids=str)
@pytest.mark.kernel_only
def test_per_example_gradients_take_an_index_of_any_rank(in_dims, shape):
    def gradients(gather):
        gradient = torch.func.grad(lambda array, index: gather(array, index).square().sum())
        return torch.vmap(gradient, dims)(arrays, indices)

    dims = in_dims[0], in_dims[1] and min(in_dims[1], len(shape))
    arrays, indices = torch.arange(24.0).view(3, 4, 2), torch.randint(4, (3, *shape))
    arrays = arrays[0] if dims[0] is None else arrays
    indices = indices[0] if dims[1] is None else indices.movedim(0, dims[1])
    assert torch.equal(gradients(array_gather), gradients(lambda x, index: x[index[None]]))


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_one_trace_serves_any_sizes_of_such_an_index(tracer):
    def look_up(table, ids):
        return array_gather(table, ids)

    calls = [(torch.randn(n + 4, 2), torch.randint(n, (n, 5))) for n in (3, 6)]
    traced = TRACERS[tracer](look_up, *calls[0])
    for table, ids in calls:
        assert_same_bits(traced(table, ids), table[ids])


def test_gradient_operator_checks_the_dims_of_such_an_index():
    with pytest.raises(RuntimeError, match=r"grad has shape \[3, 2\]; it must start with index's"):
        sum_slots(torch.ones(3, 2), t([[0, 0, 0]] * 2), 4, 0, False)


def test_values_and_index_may_be_views_of_the_array():
    array = torch.arange(6)
    array_scatter(array, t([1, 2, 3, 4, 5]), array[:-1])
    assert array.tolist() == [0, 0, 1, 2, 3, 4]
    array = t([1, 2, 0])
    array_scatter(array, array, array)  # the first write changes neither
    assert array.tolist() == [0, 1, 2]
    square = t([[1, 0], [0, 1]])
    array_scatter(square, square, square.T + 5, 1)
    assert square.tolist() == [[5, 6], [5, 6]]


@pytest.mark.kernel_only
def test_endless_index_into_empty_slots_is_checked_at_once():
    index = t([1]).expand(2**50)
    assert array_gather(torch.ones(2, 0), index).shape == (2**50, 0)
    with pytest.raises(IndexError, match=r"index\[0\] is 1"):
        array_scatter(torch.ones(1, 0), index, torch.ones(2**50, 0))


# Every CPU loop, on sizes at which threads split the work. Each is a shape, its dim, and n.
LOOP_CASES = {
    "words": ((3000,), 0, 30_000),
    "prefetched words": ((900_000,), 0, 60_000),
    "words in long lines": ((3, 700), 1, 9000),
    "shuffled columns": ((9001, 3), 1, 4),
    "shuffled wide columns": ((3001, 8), 1, 7),
    "shuffled triples": ((5001, 2, 3), 1, 3),
    "packed columns": ((1001, 40), 1, 21),
    "prefetched columns": ((1500, 700), 1, 150),
    "swept runs": ((401, 9, 5), 1, 37),
    "swept lines": ((301, 9, 40), 1, 3),
    "listed runs": ((500, 5), 0, 20_000),
    "prefetched runs": ((200_000, 5), 0, 52_000),
    "lines": ((50, 77), 0, 3000),
    "prefetched lines": ((4000, 301), 0, 3100),
    "prefetched pages": ((400, 2500), 0, 350),
    "long runs": ((7, 33_001), 0, 19),
    "few long runs": ((3, 200_001), 0, 5),
    "planes around and within": ((3, 5, 40, 6, 7), 2, 130),
}


def spread_like(index, shape, dim):
    along = [1] * len(shape)
    along[0], along[dim] = len(index) if index.dim() == 2 else 1, index.shape[-1]
    return index.long().reshape(along).expand(sizes_with(shape, dim, index.shape[-1]))


def check_both_against_stock(array, index, values, dim, **options):
    """Stock's gather, and a scatter in which only the last writer of a slot has a say."""
    slots = array.shape[dim]
    spread = spread_like(index, array.shape, dim)
    exist = (spread >= 0) & (spread < slots)
    expected = array.gather(dim, spread.clamp(0, slots - 1)) * exist
    assert torch.equal(array_gather(array, index, dim, **options), expected)

    places = spread_like(torch.arange(index.shape[-1]), array.shape, dim)
    last = torch.full(array.shape, -1)
    last.scatter_reduce_(dim, spread.clamp(0, slots - 1), torch.where(exist, places, -1), "amax")
    expected = moved(array, "cpu")
    expected.copy_(torch.where(last >= 0, values.gather(dim, last.clamp(min=0)), array))
    array_scatter(array, index, values, dim, **options)
    assert torch.equal(storage_bytes(array), storage_bytes(expected))


@pytest.mark.kernel_only
@pytest.mark.each_isa
@pytest.mark.parametrize("name", LOOP_CASES)
def test_each_loop_matches_stock_at_any_thread_count(name, set_threads):
    shape, dim, places = LOOP_CASES[name]
    dtypes = [torch.int32, torch.uint8, torch.int64, torch.int16]
    for threads, dtype, drops in zip([1, 3, 2, 3], dtypes, [0, 0, 1, 0], strict=True):
        set_threads(threads)
        index = torch.randint(
            -drops, shape[dim] + drops, (places,), dtype=INDEX_DTYPES[threads % 2]
        )
        values = make(sizes_with(shape, dim, places), dtype)
        check_both_against_stock(make(shape, dtype), index, values, dim, **DROP if drops else {})


@pytest.mark.kernel_only
def test_threads_share_a_line_of_words_that_outgrows_the_caches(set_threads):
    set_threads(3)
    index = torch.randint(5000, (50_000,)) * 1000
    array, values = torch.zeros(5 * 10**6, dtype=torch.int64), torch.arange(1, 50_001)
    array_scatter(array, index, values)
    assert torch.equal(array, torch.zeros_like(array).scatter_reduce(0, index, values, "amax"))


@pytest.mark.kernel_only
@pytest.mark.each_isa
@each_thread_count
def test_random_layouts_match_stock(set_threads, threads):
    set_threads(threads)
    rng = random.Random(threads)
    for _ in range(120):
        shape = [rng.choice([1, 2, 3, 8, 19, 70]) for _ in range(rng.randint(2, 3))]
        dim, per_row, drops = rng.randrange(len(shape)), rng.random() < 0.4, rng.random() < 0.4
        places = rng.choice([1, 3, 40, 600])
        rows = shape[:1] if per_row and dim > 0 else []
        index = torch.randint(-drops, shape[dim] + drops, (*rows, places))
        dtype = rng.choice([torch.uint8, torch.int16, torch.int32, torch.int64])
        array = make(shape, dtype, rng.choice(WRITABLE_LAYOUTS))
        values = make(sizes_with(shape, dim, places), dtype, rng.choice(LAYOUTS))
        check_both_against_stock(array, index, values, dim, **DROP if drops else {})


@pytest.mark.kernel_only
@pytest.mark.parametrize("name", LOOP_CASES)
def test_each_loop_reports_a_bad_last_index(name):
    shape, dim, places = LOOP_CASES[name]
    index = torch.zeros(places, dtype=torch.int64)
    index[-1] = shape[dim]
    with pytest.raises(IndexError, match=rf"index\[{places - 1}\] is {shape[dim]}, outside"):
        array_gather(torch.zeros(shape), index, dim)


@pytest.mark.kernel_only
def test_index_that_another_thread_changes_reaches_nothing_outside():
    memory, index = torch.zeros(3, 1000, 20), torch.zeros(20_000, dtype=torch.int64)
    values, stop = torch.ones(20_000, 20), threading.Event()

    def flicker():
        for slot in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle([1500, 5])):
            index.fill_(slot)

    thread = threading.Thread(target=flicker)
    thread.start()
    try:
        for _ in range(100):
            try:
                array_scatter(memory[1], index, values)
            except IndexError as error:
                assert "is 1500" in str(error)
    finally:
        stop.set()
        thread.join()
    assert not memory[0].any() and not memory[2].any()


# PyTorch's own samples. Stock also takes 0-dim tensors, which become vectors of one element here.


def stock_samples(name, dtype):
    samples = list(stock_opinfo(name).reference_inputs("cpu", dtype))
    assert samples
    return [*samples, *(sample.noncontiguous() for sample in samples)]


@pytest.mark.kernel_only
def test_stock_samples_of_index_select():
    for dtype in stock_opinfo("index_select").supported_dtypes("cpu"):
        for sample in stock_samples("index_select", dtype):
            array, (dim, index) = torch.atleast_1d(sample.input), sample.args
            ours = array_gather(array, torch.atleast_1d(index), dim)
            assert_same_bits(ours, array.index_select(dim, index))


@pytest.mark.kernel_only
def test_stock_samples_of_index_copy():
    for dtype in stock_opinfo("index_copy").supported_dtypes("cpu"):
        for sample in stock_samples("index_copy", dtype):
            array, (dim, *others) = torch.atleast_1d(sample.input), sample.args
            expected = array.index_copy(dim, *others)
            array_scatter(array, *torch.atleast_1d(others), dim)
            assert_same_bits(array, expected)


# Gradients


@pytest.mark.kernel_only
@each_thread_count
@pytest.mark.parametrize("dtype", [torch.float, torch.cdouble, torch.bfloat16], ids=name_of)
def test_gradient_sums_duplicates_in_order(set_threads, threads, dtype):
    set_threads(threads)
    for shape, dim, index_shape in [
        ((9, 300), 0, (700,)),
        ((2000, 70), 0, (900,)),
        ((400, 7), 1, (300,)),
        ((3, 4, 500, 11), 2, (3, 200)),
    ]:
        index = torch.randint(-1, min(shape[dim], 50), index_shape)
        array = torch.zeros(shape, dtype=dtype, requires_grad=True)
        result = array_gather(array, index, dim, **DROP)
        for layout in ("contiguous", "permuted", "expanded"):
            grad = make(result.shape, dtype, layout, random_values)
            (ours,) = torch.autograd.grad(result, array, grad, retain_graph=True)
            assert_same_bits(ours, backward_oracle(grad, index, shape[dim], dim))


@pytest.mark.parametrize("slots", [2, 5000])
def test_narrow_floats_are_rounded_once(slots):
    array = torch.zeros(slots, dtype=torch.bfloat16, requires_grad=True)
    array_gather(array, torch.ones(1000, dtype=torch.int32)).sum().backward()
    assert array.grad[1] == 1000 and array.grad.count_nonzero() == 1


@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.parametrize("index", [t([2, -1, 0]), t([[3, 0, 9], [1, 2, 0]])], ids=["all", "rows"])
def test_gradient_operator_matches_its_oracle_and_has_gradients(index, unique):
    grad = torch.randn(2, 3, 2, dtype=torch.double, requires_grad=True)
    assert_same_bits(sum_slots(grad, index, 4, -2, unique), backward_oracle(grad.data, index, 4, 1))
    assert sum_slots(grad, index, 0, 1, unique).shape == (2, 0, 2)

    def function(grad):
        return sum_slots(grad, index, 4, 1, unique)

    assert gradcheck(function, grad, check_forward_ad=True) and gradgradcheck(function, grad)


@pytest.mark.kernel_only
def test_gradient_operator_passes_opcheck():
    grad = make((2, 3, 4), layout="permuted", fill=random_values).requires_grad_()
    results = torch.library.opcheck(sum_slots, (grad, t([1, 1, 7]), 5, 1, False))
    assert set(results.values()) == {"SUCCESS"}


def reads(array, index):
    """Every differentiable read, for an index of shape [rows, n]."""
    return (
        array_gather(array, index, 1).pow(3).sum()
        + array_gather(array, index[0], -1).pow(2).sum()
        + array_read(array, index[0, 0], 1).pow(2).sum()
        + array_read_rows(array, index[:, 1]).pow(2).sum()
    )


def stock_reads(array, index):
    return (
        array.gather(1, index).pow(3).sum()
        + array.index_select(1, index[0]).pow(2).sum()
        + array.gather(1, index[:1, :1].expand(len(array), 1)).pow(2).sum()
        + array.gather(1, index[:, 1:2]).pow(2).sum()
    )


@pytest.mark.kernel_only
@pytest.mark.parametrize("in_dims", [(0, 0), (None, 0), (0, None), (2, 2)], ids=str)
def test_functional_transforms_match_stock(in_dims):
    arrays, indices = torch.randint(9, (3, 3, 3)).double(), torch.randint(3, (3, 3, 3))
    args = [x[0] if dim is None else x for x, dim in zip((arrays, indices), in_dims, strict=True)]
    for transform in (torch.func.grad, torch.func.jacfwd, torch.func.hessian):
        ours, stock = (torch.vmap(transform(x), in_dims)(*args) for x in (reads, stock_reads))
        assert torch.equal(ours, stock)


@pytest.mark.kernel_only
@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.portable
def test_compiled_autograd_follows_new_indices_and_sizes():
    compiler = torch.compile(backend="aot_eager")
    for slots in (3, 4, 5):
        array = torch.randint(9, (2, slots)).double().requires_grad_()
        index = torch.randint(slots, (2, 6))
        loss = reads(array, index)
        with torch._dynamo.compiled_autograd._enable(compiler):
            loss.backward()
        assert torch.equal(array.grad, torch.autograd.grad(stock_reads(array, index), array)[0])


def test_index_that_changed_since_the_gather_is_an_error_in_backward():
    index = t([0, 1])
    result = array_gather(torch.ones(3, requires_grad=True), index)
    index += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.kernel_only
def test_tensor_array_still_refuses_a_gradient():
    array = TensorArray((2,), 3)
    array.buffer.requires_grad_()
    with pytest.raises(RuntimeError, match=r"TensorArray\.read: buffer requires grad"):
        array.read(0)
    with torch.no_grad():
        assert array.read(0).tolist() == [0, 0]


# Batching and tracing


@pytest.mark.kernel_only
def test_refused_scatter_under_vmap_changes_no_example():
    caches, indices = torch.zeros(2, 3, 2), t([[[0], [1]], [[1], [3]]])

    def write(cache, index):
        array_scatter(cache, index, torch.ones(2, 1), 1)
        return index

    with pytest.raises(IndexError, match=r"array_scatter: index\[3, 0\] is 3"):
        torch.vmap(write, (2, 0))(caches, indices)
    assert not caches.any()


@pytest.mark.kernel_only
@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_one_trace_serves_any_number_of_slots_and_places(tracer):
    def function(array, index):
        copy = array + 1
        array_scatter(copy, index, array_gather(array, index - 1, **DROP), **DROP)
        return copy

    traced = TRACERS[tracer](function, torch.randn(5, 2), t([0, 3, 3]))
    args = torch.randn(7, 2), t([6, -1, 0, 2])
    assert_same_bits(traced(*args), function(*args))


@pytest.mark.kernel_only
@pytest.mark.unsanitized
@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.slow
@pytest.mark.portable
def test_compiled_step_writes_the_cache_in_place():
    def step(cache, slots, values):
        for layer in cache:
            array_scatter(layer, slots, values, **DROP)
            values = values + array_gather(layer, slots.flip(0), **DROP)
        return values

    ours, eager = torch.ones(2, 7, 33), torch.ones(2, 7, 33)
    args = t([5, -1, 0, 5]), torch.randn(4, 33)
    result, (code,) = run_and_get_code(compiled(step, "inductor", dynamic=True), ours, *args)
    assert_same_bits((result, ours), (step(eager, *args), eager))
    assert re.findall(r"torch\.ops\.ext\.(\w*scatter\w*)\.default\(", code) == ["array_scatter"] * 2
    assert not re.search(r"empty_strided_cpu\(\([^,)]*, [^,)]*, [^)]", code)  # no cache
    assert "cpp_fused_copy" not in code


@pytest.mark.kernel_only
def test_refusals_that_need_no_data_keep_their_text():
    others = [
        call(array_gather, t([1]), t([0]), assume_unique="no"),
        call(sum_slots, t([1]), t([0]), 1, 0, False),
        call(sum_slots, t([1.0]), t([0, 0]), 1, 0, False),
        call(sum_slots, t([1.0]), t([0]), -1, 0, False),
    ]
    for function, args, kwargs in others:
        on_meta = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in args]
        assert refusal(function, on_meta, kwargs) == refusal(function, args, kwargs)
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in [*FAMILY.bad_without_data(), *others]),
        """\
IndexError: ext::array_gather: dim is 0, but a 0-dim tensor has no dims
IndexError: ext::array_gather: dim is -3, outside [-2, 2)
RuntimeError: ext::array_gather: index is int64 with shape []; it must be int32 or int64 with shape [n] or [rows, n]
RuntimeError: ext::array_gather: index is int64 with shape [1, 1, 1]; it must be int32 or int64 with shape [n] or [rows, n]
RuntimeError: ext::array_gather: index is bool with shape [3]; it must be int32 or int64 with shape [n] or [rows, n]
RuntimeError: ext::array_gather: index is float32 with shape [1]; it must be int32 or int64 with shape [n] or [rows, n]
RuntimeError: ext::array_gather: index is float32 with shape [1, 1]; it must be int32 or int64
RuntimeError: ext::array_gather: index has shape [1, 2]; it must have 3 row(s), like array
ValueError: ext::array_gather: out_of_range is 'wrap'; it must be 'error' or 'drop'
RuntimeError: ext::array_scatter: index is int16 with shape [1]; it must be int32 or int64 with shape [n] or [rows, n]
IndexError: ext::array_scatter: dim is -2, which holds the rows; it must be a later dim
RuntimeError: ext::array_scatter: index is int64 with shape []; it must be int32 or int64 with shape [n] or [rows, n]
RuntimeError: ext::array_scatter: values has shape [1, 2]; it must have the named slots' shape, [2, 2]
RuntimeError: ext::array_scatter: values has shape [2]; it must have the named slots' shape, [1, 2]
RuntimeError: ext::array_scatter: values is float16; it must be float32, like array
ValueError: ext::array_scatter: out_of_range is 'clamp'; it must be 'error' or 'drop'
RuntimeError: ext::array_scatter: array has shape [3, 2] and strides [0, 1]; it is written, so it must not overlap itself
RuntimeError: ext::array_scatter: values requires grad, but the operator is not differentiable; detach it or use torch.no_grad()
RuntimeError: ext::array_gather: assume_unique is 'no'; it must be a bool
RuntimeError: ext::_array_gather_backward: grad is int64; it must be real or complex
RuntimeError: ext::_array_gather_backward: grad has shape [1]; it must have the named slots' shape, [2]
RuntimeError: ext::_array_gather_backward: slots is -1; it must be at least 0""",
    )


@pytest.mark.kernel_only
def test_refusals_of_values_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_values()),
        """\
IndexError: ext::array_gather: index[1] is 3, outside [0, 3)
IndexError: ext::array_gather: index[1, 1] is -1, outside [0, 3)
IndexError: ext::array_gather: index[0, 0, 1] is 3, outside [0, 3)
IndexError: ext::array_gather: index is -1, outside [0, 3)
IndexError: ext::array_gather: index[0] is 0, outside [0, 0)
IndexError: ext::array_gather: index[0] is 1099511627776, outside [0, 3)
RuntimeError: ext::array_gather: index is on meta; it must be on cpu, like array
IndexError: ext::array_scatter: index[2] is -1, outside [0, 4)
IndexError: ext::array_scatter: index[1, 0] is 3, outside [0, 3)
IndexError: ext::array_scatter: index[0] is 3, outside [0, 3)
RuntimeError: ext::array_scatter: values is on meta; it must be on cpu, like array""",
    )
