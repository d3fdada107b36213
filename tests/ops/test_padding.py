"""Fills, empty rows, each of the kernels' loops on any threads, gradients and traced sizes."""

import contextlib
import itertools
import math
import threading

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from torch import ones
from torch import tensor as t
from torch.nn.utils.rnn import pad_sequence

from tests.ops.padding_entries import (
    FAMILY,
    SIDES,
    from_padded_oracle,
    offsets_of,
    random_lengths,
)
from tests.support.helpers import (
    DTYPE_OF_WIDTH,
    INDEX_DTYPES,
    LAYOUTS,
    PROMOTABLE,
    assert_same_bits,
    make,
    name_of,
    random_values,
    refusal,
    slow,
)
from tests.support.tracing import TRACERS, assert_only_stock_operators, compiled, exported
from torch_ext import decompositions, row_ids, stack_padded, to_packed, to_padded
from torch_ext._core.registry import OPERATORS

pytestmark = pytest.mark.usefixtures("implementation")

each_side = pytest.mark.parametrize("side", SIDES)
each_index_dtype = pytest.mark.parametrize("index", INDEX_DTYPES, ids=name_of)

ORACLES = {info.function: info.reference for info in FAMILY.ops}
from_padded = torch.ops.ext._from_padded


def as_lists(results):
    return [result.tolist() for result in results]


def assert_matches_oracle(function, *args, **kwargs):
    assert_same_bits(function(*args, **kwargs), ORACLES[function](*args, **kwargs))


@pytest.fixture
def assert_matches_on_any_threads(set_threads):
    def check(function, *args, **kwargs):
        expected = ORACLES[function](*args, **kwargs)
        for threads in (1, 3):
            set_threads(threads)
            assert_same_bits(function(*args, **kwargs), expected)
        set_threads(1)

    return check


# Fills


def fills_of(fill, dtype):
    """The padding that each operator gives."""
    item = torch.zeros(1, dtype=dtype)
    return stack_padded([item[:0], item], fill)[0][0], to_padded(item, t([0, 0, 1]), fill)[0][0]


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        (torch.int64, 2**63 - 1, 2**63 - 1),
        (torch.int64, -(2**63), -(2**63)),
        (torch.int64, 2**53 + 1, 2**53 + 1),
        (torch.int64, -3.0, -3),
        (torch.uint64, 2**64 - 1, 2**64 - 1),
        (torch.uint8, 255, 255),
        (torch.int8, True, 1),
        (torch.bool, 1.0, True),
        (torch.float, -0.0, -0.0),
        (torch.float, 2**63, 2.0**63),
        (torch.double, 0.1, 0.1),
        (torch.half, 65519, 65504),
        (torch.bfloat16, -math.inf, -math.inf),
        (torch.float8_e4m3fn, -460.0, -448),
        (torch.cfloat, 2, 2),
        (torch.cdouble, 0.1 - 3j, 0.1 - 3j),
        (torch.int64, np.int64(-1), -1),
        (torch.float, np.float32(0.1), 0.1),
        (torch.int32, t([7]), 7),
    ],
    ids=name_of,
)
def test_fill_is_exact_or_the_nearest_real(dtype, fill, expected):
    assert_same_bits(fills_of(fill, dtype), [t([expected], dtype=dtype)] * 2)


@pytest.mark.parametrize(
    "dtype", [torch.half, torch.bfloat16, torch.float, torch.double, torch.float8_e5m2], ids=name_of
)
def test_masking_values_fit_every_real_dtype(dtype):
    lowest = torch.finfo(dtype).min
    assert [each.item() for each in fills_of(lowest, dtype)] == [lowest] * 2
    assert all(math.isnan(each.item()) for each in fills_of(math.nan, dtype))


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.int64, torch.uint64], ids=name_of
)
def test_fill_that_an_integer_cannot_hold_is_refused(dtype):
    limits = torch.iinfo(dtype)
    for fill in (1.5, math.inf, math.nan, limits.min - 1, limits.max + 1, float(limits.max + 1)):
        item = torch.zeros(1, dtype=dtype)
        with pytest.raises(RuntimeError, match=r"ext::stack_padded: fill is .* does not fit"):
            stack_padded([item], fill)
        with pytest.raises(RuntimeError, match=r"ext::to_padded: fill is .* does not fit"):
            to_padded(item, t([0, 1]), fill)
    assert stack_padded([torch.zeros(1, dtype=dtype), ones(2)], 1.5)[0][0].tolist() == [0, 1.5]


# stack_padded


def test_inputs_promote_before_they_are_padded():
    padded, mask = stack_padded([t([1, 2]), t([0.75])])
    assert_same_bits((padded, mask), (t([[1, 2], [0.75, 0]]), t([[True, True], [True, False]])))


@pytest.mark.parametrize("empty", [torch.float, torch.cfloat, torch.uint16, torch.bool], ids=str)
def test_input_without_elements_has_no_say_in_the_dtype(empty):
    ids, nothing = t([2**24 + 1, 3]), torch.empty(0, dtype=empty)
    assert_same_bits(stack_padded([ids, nothing], -1)[0], t([[2**24 + 1, 3], [-1, -1]]))
    assert_same_bits(stack_padded([nothing, ids], -1)[0], t([[-1, -1], [2**24 + 1, 3]]))


def test_inputs_that_are_all_empty_promote():
    assert stack_padded([t([]).long(), t([])])[0].dtype == torch.float


def test_empty_input_may_need_a_gradient_that_the_result_has_no_dtype_for():
    nothing, row = t([], dtype=torch.cdouble, requires_grad=True), ones(2, requires_grad=True)
    assert not stack_padded([nothing, t([1])])[0].requires_grad
    padded = stack_padded([nothing, row])[0]
    assert padded.dtype == torch.float and torch.autograd.grad(padded.sum(), row)[0].sum() == 2


def test_inputs_are_not_broadcast():
    with pytest.raises(RuntimeError, match=r"tensors\[1\] has shape \[1, 1\]; it must have shape"):
        stack_padded([ones(2, 3), ones(1, 1)])
    assert stack_padded([ones(2, 3), ones(1, 1)], dims=(0, 1))[0].sum() == 7


@each_side
def test_matches_pad_sequence(side):
    parts = [make((length, 3), fill=random_values) for length in (4, 0, 9, 1)]
    assert_same_bits(stack_padded(parts, -1.5, side=side)[0], pad_sequence(parts, True, -1.5, side))


def test_length_is_rounded_up_and_the_mask_follows_the_order_of_dims():
    parts = [ones(3, 2, 5), ones(1, 2, 4)]
    padded, mask = stack_padded(parts, dims=(-1, 0), length=(9, 3), multiple_of=4, side="left")
    assert (padded.shape, mask.shape) == ((2, 4, 2, 12), (2, 12, 4))
    assert torch.equal(padded[:, :, 0].mT.bool(), mask) and mask[1, -4:, -1].all()
    assert stack_padded([ones(0)], multiple_of=8)[0].shape == (1, 0)


@pytest.mark.each_isa
def test_every_pair_of_dtypes_promotes_as_stack_does():
    def values(shape, dtype):
        return torch.randint(100, shape).to(dtype)

    for first, second in itertools.product(PROMOTABLE, repeat=2):
        assert_matches_oracle(stack_padded, [values((70,), first), values((9,), second)], 1)
        parts = [values((40, 3), first).T, values((2, 35), second), values((0, 1), second)]
        assert_matches_oracle(stack_padded, parts, 1, dims=(0, 1), side="left")


@pytest.mark.kernel_only
def test_inference_tensors_and_lazy_bits_mix_with_others():
    plain = make((4,), torch.cfloat, fill=random_values)
    with torch.inference_mode():
        frozen = plain[:3].clone()
    assert_matches_oracle(stack_padded, [plain[:1], frozen], 1j)
    assert_matches_oracle(stack_padded, [plain.conj(), frozen, plain.conj().imag], 1j)


@each_side
@pytest.mark.parametrize("width", DTYPE_OF_WIDTH)
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_a_fill_of_any_length_keeps_its_bytes_in_order(width, side):
    parts = [make((length,), DTYPE_OF_WIDTH[width]) for length in range(140)]
    assert_matches_oracle(stack_padded, parts, 77, side=side)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("count", "largest", "dims"),
    [
        (300, (500,), (0,)),  # a segment copy
        (2, (200_000,), (0,)),  # whose threads share an input
        (9, (300, 40), (0,)),  # whose dims merge if they are contiguous
        (9, (40, 300), (1,)),  # long rows, with a fill between them
        (3, (5000, 7), (0, 1)),  # short rows, written over blocks of the fill
        (4, (3, 150, 140), (2, 1)),
        (5, (20, 1, 6, 150), (0, 1, 2)),
    ],
)
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_each_route_of_stack_padded(count, largest, dims, layout, assert_matches_on_any_threads):
    def shape():
        return [int(torch.randint(n + 1, ())) if d in dims else n for d, n in enumerate(largest)]

    shapes = [largest, *(shape() for _ in range(count - 1))]
    parts = [make(each, torch.int32, layout) for each in shapes]
    assert_matches_on_any_threads(stack_padded, parts, dims=dims)
    parts[-1] = make(shapes[-1], torch.int16, layout)
    assert_matches_on_any_threads(stack_padded, parts, -7, dims=dims, multiple_of=4, side="left")


# to_padded, to_packed and row_ids


def test_empty_rows_are_all_fill():
    values = torch.arange(1, 6)
    padded, mask = as_lists(to_padded(values, t([0, 2, 2, 5])))
    assert padded == [[1, 2, 0], [0, 0, 0], [3, 4, 5]]
    assert mask == [[True, True, False], [False] * 3, [True] * 3]
    assert as_lists(to_padded(values, t([2, 2, 2]), 9, length=1)) == [[[9], [9]], [[False]] * 2]
    assert as_lists(to_padded(values, t([2, 2, 2]))) == [[[], []]] * 2


def test_a_size_of_zero_is_not_the_default():
    assert to_padded(ones(5), t([0, 2, 5]), length=0, on_overflow="drop")[0].shape == (2, 0)
    assert row_ids(t([0, 2, 5]), output_size=0).shape == (0,)
    with pytest.raises(RuntimeError, match=r"ext::to_packed: .*output_size"):
        to_packed(ones(1, 2), t([1]), output_size=0)


def test_a_long_row_keeps_its_first_elements_on_either_side():
    options = {"length": 2, "on_overflow": "drop"}
    values, offsets = torch.arange(1, 8), t([1, 2, 6])
    assert to_padded(values, offsets, **options)[0].tolist() == [[2, 0], [3, 4]]
    assert to_padded(values, offsets, side="left", **options)[0].tolist() == [[0, 2], [3, 4]]


def test_a_long_row_can_keep_its_last_elements_on_either_side():
    options = {"length": 2, "on_overflow": "keep_last"}
    values, offsets = torch.arange(1, 8), t([1, 2, 6])
    assert to_padded(values, offsets, **options)[0].tolist() == [[2, 0], [5, 6]]
    assert to_padded(values, offsets, side="left", **options)[0].tolist() == [[0, 2], [5, 6]]


def test_int32_lengths_give_cu_seqlens_and_a_tail_of_zeros():
    padded, lengths = t([[9, 1, 2], [9, 9, 9], [3, 4, 5]]), t([2, 0, 3], dtype=torch.int32)
    assert_same_bits(
        to_packed(padded, lengths, output_size=7, side="left"),
        (t([1, 2, 3, 4, 5, 0, 0]), t([0, 2, 2, 5], dtype=torch.int32)),
    )


@each_index_dtype
def test_positions_that_no_row_holds_get_the_fill(index):
    offsets, lowest = t([1, 3, 3, 4], dtype=index), torch.iinfo(index).min
    assert_same_bits(row_ids(offsets), t([-1, 0, 0, 2], dtype=index))
    assert row_ids(offsets, output_size=5, fill=lowest).tolist() == [lowest, 0, 0, 2, lowest]
    assert row_ids(offsets, output_size=2).tolist() == [-1, 0]


@each_side
def test_the_four_operators_agree(side):
    lengths = random_lengths(30, 9)
    values, offsets = make((int(lengths.sum()), 2)), offsets_of(lengths)
    padded, mask = to_padded(values, offsets, 1, side=side)
    assert_same_bits(stack_padded(values.split(lengths.tolist()), 1, side=side), (padded, mask))
    assert_same_bits(to_packed(padded, mask.sum(1), side=side), (values, offsets))
    assert_same_bits(to_packed(padded, mask), (values, offsets))
    assert_same_bits(row_ids(offsets), mask.nonzero()[:, 0])


@each_side
@pytest.mark.parametrize("item_bytes", [1, 2, 3, 8, 12, 16, 40, 256])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_rows_around_each_vector_and_the_limits_of_short_rows(item_bytes, side):
    width = math.gcd(item_bytes, 16)
    dtype, item = DTYPE_OF_WIDTH[width], item_bytes // width
    edges = [row_bytes // item_bytes for row_bytes in (1, 16, 32, 64, 256, 1024)]
    for length, rows in itertools.product({n + more for n in edges for more in (0, 1)}, (2, 41)):
        index = INDEX_DTYPES[length % 2]
        offsets = offsets_of(random_lengths(rows, length + 1, index), first=length % 3)
        size = int(offsets[-1]) + rows % 2
        for on_overflow in ("drop", "keep_last"):
            options = {"length": length, "side": side, "on_overflow": on_overflow}
            assert_matches_oracle(to_padded, make((size, item), dtype), offsets, 77, **options)
        padded = make((rows, length, item), dtype)
        assert_matches_oracle(to_packed, padded, random_lengths(rows, length, index), side=side)
        arguments = padded, offsets, size, side
        assert_same_bits(from_padded(*arguments), from_padded_oracle(*arguments))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rows", "length", "item"),
    [
        (1100, 60, ()),  # short rows, in both directions
        (150, 1500, ()),  # a segment copy, and a mask of long rows
        (1, 150_000, ()),  # whose threads share a row
        (40, 30, (9, 11)),
        (2, 3, (250, 200)),  # and an item
    ],
)
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_each_route_of_the_conversions(rows, length, item, layout, assert_matches_on_any_threads):
    for side, index in zip(SIDES, INDEX_DTYPES, strict=True):
        lengths = random_lengths(rows, length, index)
        lengths[rows // 2] = length
        total, dtype = int(lengths.sum()), torch.int32 if item else torch.int64
        values = make((total + 5, *item), dtype, layout)
        assert_matches_on_any_threads(to_padded, values, offsets_of(lengths, 2), -7, side=side)
        options = {"length": length * 2 // 3, "side": side, "on_overflow": "keep_last"}
        assert_matches_on_any_threads(to_padded, values, offsets_of(lengths), **options)
        padded = make((rows, length, *item), dtype if item else torch.int32, layout)
        assert_matches_on_any_threads(to_packed, padded, lengths, output_size=total + 3, side=side)


@each_side
@pytest.mark.parametrize("length", [1, 5, 70])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_many_tiny_rows_match_a_boolean_mask(length, side, set_threads):
    set_threads(3)
    lengths = random_lengths(300_001 // length, length)
    values, offsets = make((int(lengths.sum()),), torch.int32), offsets_of(lengths)
    padded, mask = to_padded(values, offsets, -7, length=length, side=side)
    expected = torch.arange(length) < lengths[:, None]
    assert_same_bits(mask, expected.flip(1) if side == "left" else expected)
    assert_same_bits(padded, torch.full_like(padded, -7).masked_scatter(mask, values))
    assert_same_bits(to_packed(padded, lengths, side=side), (values, offsets))


@each_index_dtype
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_row_ids_of_every_length_at_every_alignment(index):
    for first, length in itertools.product(range(9), range(0, 120, 1 + (index == torch.int64))):
        offsets = offsets_of(t([length, 0, 1, length], dtype=index), first)
        assert_matches_oracle(row_ids, offsets, output_size=2 * length + first * 7 % 11)


@each_index_dtype
@pytest.mark.parametrize(("rows", "longest"), [(200_000, 2), (3000, 128), (3, 200_000)])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_row_ids_match_repeat_interleave_on_any_threads(index, rows, longest, set_threads):
    lengths = random_lengths(rows, longest, index)
    expected = torch.nn.functional.pad(torch.repeat_interleave(lengths), (70_001,) * 2, value=-1)
    offsets = offsets_of(lengths, 70_001)
    for threads, each in itertools.product((1, 3), (offsets, offsets.repeat_interleave(2)[::2])):
        set_threads(threads)
        assert_same_bits(row_ids(each, output_size=len(expected)), expected)


@each_index_dtype
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_sees_a_bad_offset_or_length_anywhere(index, set_threads):
    set_threads(3)
    rows, limits = 60_000, torch.iinfo(index)
    values = ones(rows + 9)
    for at in (*range(35), 20_031, 20_032, 20_033, rows - 1, rows):
        for bad in (-1, limits.min, limits.max, rows + 10, at + 7 if at else -2):
            offsets = torch.arange(9, rows + 10, dtype=index)
            offsets[at] = bad
            with pytest.raises(RuntimeError, match=rf"offsets\[{at}\] is {bad};"):
                to_padded(values, offsets)
        lengths = ones(rows + 1, dtype=index)
        lengths[at] = 2
        with pytest.raises(RuntimeError, match=f"length is 1, but row {at} has 2 elements"):
            to_padded(values, offsets_of(lengths), length=1)
        with pytest.raises(RuntimeError, match=rf"lengths\[{at}\] is 2,"):
            to_packed(values[: rows + 1, None], lengths)


@each_side
@pytest.mark.parametrize("length", [1, 6, 300])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_unchecked_offsets_of_the_gradient_reach_no_other_memory(length, side):
    padded = torch.full((60, length), 9, dtype=torch.int32)[10:50].fill_(1)
    for _ in range(50):
        offsets = offsets_of(random_lengths(40, length))
        size = int(offsets[-1])
        offsets[torch.randint(41, (5,))] = t([-1, 0, size + 1, 2**63 - 1, -(2**63)])
        assert set(from_padded(padded, offsets, size, side).tolist()) <= {0, 1}


@pytest.mark.kernel_only
def test_offsets_that_change_during_the_call_reach_no_other_memory():
    values = torch.full((90_000,), 9)[20_000:70_000].fill_(1)
    good, stop = torch.arange(0, 50_001, 2), threading.Event()
    offsets, bad = good.clone(), torch.randint(-20_000, 70_000, good.shape)

    def scramble():
        while not stop.is_set():
            for each in (bad, *[good] * 9):
                offsets.copy_(each)

    scrambler, finished = threading.Thread(target=scramble), 0
    scrambler.start()
    try:
        while finished < 50:
            with contextlib.suppress(RuntimeError):
                assert to_padded(values, offsets, length=4, on_overflow="drop")[0].max() <= 1
                assert row_ids(offsets, output_size=50_000).max() < 25_000
                finished += 1
    finally:
        stop.set()
        scrambler.join()


# Gradients


def test_only_elements_that_are_kept_get_a_gradient():
    values = ones(7, requires_grad=True)
    padded, mask = to_padded(values, t([1, 2, 6]), 5, length=2, side="left", on_overflow="drop")
    padded.backward(t([[math.nan, 2], [3, 4]]))
    assert values.grad.tolist() == [0, 2, 3, 4, 0, 0, 0] and not mask.requires_grad

    values.grad = None
    padded, _ = to_padded(values, t([1, 2, 6]), 5, length=2, on_overflow="keep_last")
    padded.backward(t([[2, math.nan], [3, 4]]))
    assert values.grad.tolist() == [0, 2, 0, 0, 3, 4, 0]

    padded = ones(2, 3, requires_grad=True)
    to_packed(padded, t([1, 2]), output_size=4, side="left")[0].backward(t([1, 2, 3, math.nan]))
    assert padded.grad.tolist() == [[0, 0, 1], [0, 2, 3]]


def test_each_input_gets_a_gradient_of_its_own_dtype():
    parts = [ones(n, dtype=x, requires_grad=True) for n, x in [(1, torch.half), (2, torch.cfloat)]]
    padded, _ = stack_padded([*parts, t([1, 2, 3]), parts[0]], side="left")
    padded.backward(torch.arange(12).view(4, 3) + 1j)
    assert_same_bits([x.grad for x in parts], [t([13.0]).half(), t([4 + 1j, 5 + 1j])])


@pytest.mark.kernel_only
def test_offsets_that_change_before_the_backward_pass_are_refused():
    offsets = t([0, 1, 3])
    padded, _ = to_padded(ones(3, requires_grad=True), offsets)
    offsets[1] = 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        padded.sum().backward()


@pytest.mark.kernel_only
def test_per_example_gradients_take_rows_of_their_own():
    def loss(padded, lengths):
        values, offsets = to_packed(padded, lengths, output_size=6)
        return (to_padded(values, offsets, length=3)[0] ** 2).sum()

    padded, lengths = torch.randn(4, 2, 3), torch.randint(4, (4, 2))
    expected = 2 * padded * (torch.arange(3) < lengths[..., None])
    assert torch.equal(torch.vmap(torch.func.grad(loss))(padded, lengths), expected)
    assert torch.vmap(loss)(padded[:0], lengths[:0]).shape == (0,)
    with pytest.raises(RuntimeError, match="ext::row_ids: output_size is None; it must be given"):
        torch.vmap(row_ids)(lengths.cumsum(1))


# Traced sizes


def round_trip(padded, lengths):
    """No size is given, so each depends on the data."""
    values, offsets = to_packed(padded, lengths, side="left")
    return *to_padded(values * 2, offsets, -1), row_ids(offsets)


def with_given_sizes(values, ends, places):
    size, length, offsets = values.shape[0], places.shape[0], torch.nn.functional.pad(ends, (1, 0))
    padded, mask = to_padded(values, offsets, size, length=length, on_overflow="drop")
    packed = to_packed(padded, mask.sum(1), output_size=size)
    return padded, packed, row_ids(offsets, output_size=size, fill=length)


def masks_and_row_ends(padded, scores):
    values, offsets = to_packed(padded, scores > 0)
    ends, mask = to_padded(values, offsets, length=2, side="left", on_overflow="keep_last")
    return ends, to_packed(ends, mask, output_size=padded.numel())


def stack_two(first, second):
    padded, mask = stack_padded([first, second], -1, multiple_of=4, side="left")
    length = first.shape[0] + second.shape[0], 3
    return padded, mask, stack_padded([first, second], 0.5, dims=(0, 1), length=length)


def ragged_inputs(size, rows, length):
    return torch.randn(size, 2), torch.randint(size + 1, (rows,)).sort().values, ones(length)


TRACED = {
    round_trip: lambda: [(torch.randn(n, 6 + n), random_lengths(n, 6)) for n in (3, 5)],
    with_given_sizes: lambda: [ragged_inputs(9, 4, 3), ragged_inputs(20, 2, 11)],
    masks_and_row_ends: lambda: [(torch.randn(n, 3 + n), torch.randn(n, 3 + n)) for n in (3, 5)],
    stack_two: lambda: [(torch.randn(a, 2), torch.randn(b, 2)) for a, b in [(3, 5), (9, 4)]],
}
each_traced = pytest.mark.parametrize("function", TRACED, ids=lambda each: each.__name__)


@pytest.mark.parametrize("function", [with_given_sizes, stack_two], ids=lambda each: each.__name__)
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_traced_results_follow_sizes(tracer, function):
    calls = TRACED[function]()
    traced = TRACERS[tracer](function, *calls[0])
    for args in calls:
        assert_same_bits(traced(*args), function(*args))


@each_traced
@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_one_graph_serves_all_sizes_with_gradients(function, backend):
    def run(callee, data, *others):
        results = callee(data.requires_grad_(), *others)
        return results, torch.autograd.grad(results[0], data, results[0].detach())

    graph = compiled(function, backend, dynamic=True)
    for calls, args in enumerate(TRACED[function]()):
        with torch.compiler.set_stance("fail_on_recompile") if calls else contextlib.nullcontext():
            ours = run(graph, *args)
        assert_same_bits(ours, run(function, *args))


@each_traced
@pytest.mark.kernel_only
@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.portable
def test_decomposed_program_takes_any_sizes(function):
    calls = TRACED[function]()
    shapes = {"args": tuple(dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in calls[0])}
    program = exported(function, *calls[0], dynamic_shapes=shapes)
    stock = program.run_decompositions(decompositions())
    assert_only_stock_operators(stock)
    for each, args in itertools.product((program.module(), stock.module()), calls):
        assert_same_bits(each(*args), function(*args))


@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_compiled_code_takes_each_new_fill_and_refuses_a_bad_one():
    def pad(values, offsets, fill):
        return to_padded(values, offsets, fill, length=3), stack_padded([values], fill, length=5)

    graph, args = compiled(pad, dynamic=True), (torch.arange(4, dtype=torch.int8), t([0, 1, 4]))
    for fill in (5, -7, 2.0, 3.0):
        assert_same_bits(graph(*args, fill), pad(*args, fill))
    for fill in (np.int64(-1), t(9)):
        assert_same_bits(compiled(pad)(*args, fill), pad(*args, fill))
    with pytest.raises(RuntimeError, match="ext::to_padded: fill is 300, which does not fit int8"):
        graph(*args, 300)
    with pytest.raises(RuntimeError, match=r"ext::to_padded: offsets\[2\] is 5"):
        graph(args[0], t([0, 2, 5]), 5)


@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_inputs_may_have_sizes_that_depend_on_data():
    def by_sign(x):
        return stack_padded([x[x > 0], x[x < 0]], multiple_of=2)

    graph = compiled(by_sign)
    for x in (t([1, -2, 3, 4]), t([0, 0, -1, 0])):
        assert_same_bits(graph(x), by_sign(x))


@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
@pytest.mark.slow
def test_aot_inductor_takes_numbers_that_are_given_or_left_at_their_defaults(tmp_path):
    def function(values, offsets):
        padded, mask = to_padded(values, offsets, length=9)
        return (
            to_padded(values, offsets, 1.5, side="left"),
            to_packed(padded, mask.sum(1)),
            row_ids(offsets),
            row_ids(offsets, output_size=11, fill=5),
            stack_padded([values, values[:2]]),
            stack_two(values, values[:3]),
        )

    args, path = (torch.randn(9, 2), t([0, 2, 9])), str(tmp_path / "program.pt2")
    torch._inductor.aoti_compile_and_package(exported(function, *args), package_path=path)
    assert_same_bits(torch._inductor.aoti_load_package(path)(*args), function(*args))


@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_only_calls_without_a_size_are_kept_out_of_cuda_graphs():
    def waits(function):
        nodes = TRACERS["make_fx"](function, *TRACED[function]()[0]).graph.nodes
        return [OPERATORS[x.target].needs_host(x) for x in nodes if x.target in OPERATORS]

    assert (waits(round_trip), waits(with_given_sizes)) == ([True] * 3, [False] * 3)


# Errors


@pytest.mark.kernel_only
def test_arguments_of_another_type_are_refused_by_name():
    calls = [
        (stack_padded, ([ones(1), None],), {}),
        (stack_padded, ([ones(1)], "0"), {}),
        (stack_padded, ([ones(1)], ones(2)), {}),
        (stack_padded, ([ones(1)], np.ones(2)), {}),
        (stack_padded, ([ones(1)], ones(1, requires_grad=True)), {}),
        (stack_padded, ([ones(1)],), {"length": 2.0}),
        (to_padded, (ones(1), [0, 1]), {}),
        (to_padded, (ones(1), t([0, 1]), 2**64), {}),
        (to_padded, (ones(1), t([0, 1])), {"on_overflow": None}),
        (to_packed, (ones(1, 1), [1]), {}),
        (row_ids, (t([0, 1]),), {"fill": 0.5}),
    ]
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in calls),
        """\
RuntimeError: ext::stack_padded: tensors[1] is None; it must be a tensor
RuntimeError: ext::stack_padded: fill is '0'; it must be a number
RuntimeError: ext::stack_padded: fill is float32 with shape [2]; it must be a number
RuntimeError: ext::stack_padded: fill is of type ndarray; it must be a number
RuntimeError: ext::stack_padded: fill requires grad, but it is not differentiable; detach it
RuntimeError: ext::stack_padded: length is 2.0; it must be an int
RuntimeError: ext::to_padded: offsets is of type list; it must be a tensor
RuntimeError: ext::to_padded: fill is 18446744073709551616, which does not fit 64 bits
RuntimeError: ext::to_padded: on_overflow is None; it must be 'error', 'drop' or 'keep_last'
RuntimeError: ext::to_packed: lengths is of type list; it must be a tensor
RuntimeError: ext::row_ids: fill is 0.5; it must be an int""",
    )


@pytest.mark.kernel_only
def test_refusals_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in (*FAMILY.bad_without_data(), *FAMILY.bad_values())),
        """\
RuntimeError: ext::stack_padded: tensors is empty; it must hold at least one tensor
RuntimeError: ext::stack_padded: tensors[1] has shape [1, 1]; it must have shape [2, 3], like tensors[0], except along dims [0]
RuntimeError: ext::stack_padded: tensors[1] has shape [2, 1]; it must have shape [2], like tensors[0], except along dims [0]
IndexError: ext::stack_padded: dim is 0, but a 0-dim tensor has no dims
IndexError: ext::stack_padded: dim is 1, outside [-1, 1)
RuntimeError: ext::stack_padded: dims is [1, -1]; it must not name a dim twice
RuntimeError: ext::stack_padded: tensors[1] is float8_e5m2, which has no common dtype with float32
RuntimeError: ext::stack_padded: length is 2; it must be at least 3, the largest size along dim 1
RuntimeError: ext::stack_padded: length is -1; it must be at least 0, the largest size along dim 0
RuntimeError: ext::stack_padded: length has 2 elements; it must have 1, or 1 like dims
RuntimeError: ext::stack_padded: multiple_of is 0; it must be positive
RuntimeError: ext::stack_padded: cannot round a length of 9223372036854775807 up to a multiple of 2
ValueError: ext::stack_padded: side is 'both'; it must be 'left' or 'right'
RuntimeError: ext::stack_padded: fill is 1.5, which does not fit int64
RuntimeError: ext::stack_padded: fill is 9223372036854775808, which does not fit int64
RuntimeError: ext::stack_padded: fill is -1, which does not fit uint8
RuntimeError: ext::stack_padded: fill is 2, which does not fit bool
RuntimeError: ext::stack_padded: fill is 65520, which does not fit float16
RuntimeError: ext::stack_padded: fill is -inf, which does not fit float8_e4m3fn
RuntimeError: ext::stack_padded: fill is complex; it must be an integer or real
RuntimeError: ext::stack_padded: fill.imag is 1e+39, which does not fit complex64
RuntimeError: ext::to_padded: values has shape []; it must have at least 1 dim
RuntimeError: ext::to_padded: offsets is float32 with shape [3]; it must be int32 or int64, and 1-D
RuntimeError: ext::to_padded: offsets is int64 with shape [1, 3]; it must be int32 or int64, and 1-D
RuntimeError: ext::to_padded: offsets is empty; it must have at least one element
RuntimeError: ext::to_padded: fill is nan, which does not fit int64
RuntimeError: ext::to_padded: length is -1; it must not be negative
ValueError: ext::to_padded: side is 'Left'; it must be 'left' or 'right'
ValueError: ext::to_padded: on_overflow is 'wrap'; it must be 'error', 'drop' or 'keep_last'
RuntimeError: ext::to_packed: padded has shape [5]; it must have at least 2 dims
RuntimeError: ext::to_packed: lengths is int16 with shape [2]; it must be int32 or int64, and 1-D, or else a bool mask
RuntimeError: ext::to_packed: lengths has shape [3]; it must have shape [2], one for each row of padded
RuntimeError: ext::to_packed: output_size is -1; it must not be negative
ValueError: ext::to_packed: side is ''; it must be 'left' or 'right'
RuntimeError: ext::to_packed: lengths has shape [2]; it must have shape [2, 3] to be a mask of padded
RuntimeError: ext::to_packed: lengths has shape [3, 2]; it must have shape [2, 3] to be a mask of padded
RuntimeError: ext::to_packed: lengths has shape [2, 3, 1]; it must have shape [2, 3] to be a mask of padded
RuntimeError: ext::to_packed: lengths is int64 with shape [2, 3]; it must be int32 or int64, and 1-D, or else a bool mask
RuntimeError: ext::row_ids: offsets is int64 with shape []; it must be int32 or int64, and 1-D
RuntimeError: ext::row_ids: offsets is empty; it must have at least one element
RuntimeError: ext::row_ids: output_size is -1; it must not be negative
RuntimeError: ext::row_ids: fill is 2147483648, which does not fit int32
RuntimeError: ext::stack_padded: tensors[1] is on meta; it must be on cpu, like tensors[0]
RuntimeError: ext::to_padded: offsets is on meta; it must be on cpu, like values
RuntimeError: ext::to_padded: offsets[0] is -1; it must not be negative
RuntimeError: ext::to_padded: offsets[2] is 6; it must be at most 5, the length of values
RuntimeError: ext::to_padded: offsets[0] is 6; it must be at most 5, the length of values
RuntimeError: ext::to_padded: offsets[2] is 2; it must be at least 3, the offset before it
RuntimeError: ext::to_padded: offsets[1] is 9223372036854775807; it must be at most 5, the length of values
RuntimeError: ext::to_padded: length is 2, but row 1 has 3 elements; on_overflow='drop' would cut it short
RuntimeError: ext::to_padded: length is 0, but row 1 has 1 elements; on_overflow='drop' would cut it short
RuntimeError: ext::to_packed: lengths[1] is 4, outside [0, 3]
RuntimeError: ext::to_packed: lengths[0] is -1, outside [0, 3]
RuntimeError: ext::to_packed: lengths[0] is 9223372036854775807, outside [0, 3]
RuntimeError: ext::to_packed: output_size is 4; it must be at least 5
RuntimeError: ext::to_packed: output_size is 1; it must be at least 2
RuntimeError: ext::to_packed: output_size is 5; it must be at least 6
RuntimeError: ext::to_packed: lengths is on meta; it must be on cpu, like padded
RuntimeError: ext::to_packed: lengths sum to 2147483648, which does not fit int32; they must be int64
RuntimeError: ext::row_ids: offsets[0] is -1; it must not be negative
RuntimeError: ext::row_ids: offsets[2] is 2; it must be at least 3, the offset before it
RuntimeError: ext::row_ids: offsets[2] is 2; it must be at least 3, the offset before it""",
    )


@pytest.mark.each_isa
@each_side
@pytest.mark.parametrize("layout", ["contiguous", "stepped", "expanded", "permuted"])
@pytest.mark.parametrize("filled", [0, 1, 3, 150])
def test_pads_many_short_rows_that_end_in_empty_ones(filled, layout, side):
    for item in [(), (3,)]:
        lengths = torch.zeros(300, dtype=torch.int64)
        lengths[20 : 20 + filled] = torch.arange(filled) % 4 + 1
        values = make((int(lengths.sum()), *item), torch.int32, layout)
        padded, mask = to_padded(values, offsets_of(lengths), -7, length=4, side=side)
        assert torch.equal(mask.sum(1), lengths) and torch.equal(padded[mask], values)
        assert padded[~mask].eq(-7).all()
