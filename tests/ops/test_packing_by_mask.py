"""`to_packed` by a mask: holes, every layout of both arguments, threads, gradients and ONNX."""

import contextlib
import itertools
import math
import threading

import pytest
import torch
from torch import tensor as t

from tests.ops.padding_entries import SIDES, offsets_of, random_lengths
from tests.support.helpers import LAYOUTS, assert_same_bits, make
from torch_ext import stack_padded, to_packed, to_padded

pytestmark = pytest.mark.usefixtures("implementation")


def assert_matches_indexing(padded, mask, spare=None):
    values, offsets = padded[mask], offsets_of(mask.sum(1))
    if spare is not None:
        values = torch.cat([values, values.new_zeros(spare, *values.shape[1:])])
    size = None if spare is None else len(values)
    assert_same_bits(to_packed(padded, mask, output_size=size), (values.contiguous(), offsets))


@pytest.mark.parametrize("side", SIDES)
def test_keeps_the_true_places_in_order_whatever_the_side(side):
    padded, mask = t([[1, 2, 3], [4, 5, 6], [7, 8, 9]]), t([[1, 0, 1], [0, 0, 0], [0, 1, 0]]).bool()
    assert_same_bits(to_packed(padded, mask, side=side), (t([1, 3, 8]), t([0, 2, 2, 3])))
    assert to_packed(padded, mask, output_size=5, side=side)[0].tolist() == [1, 3, 8, 0, 0]


@pytest.mark.parametrize("side", SIDES)
def test_undoes_stack_padded(side):
    parts = [make((length, 3)) for length in (4, 0, 70, 1)]
    values, offsets = to_packed(*stack_padded(parts, 7, multiple_of=8, side=side))
    assert_same_bits((values, offsets), (torch.cat(parts), t([0, 4, 4, 74, 75])))


@pytest.mark.parametrize("length", [1, 2, 9, 63, 64, 65, 128, 131])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_one_odd_place_among_padded_rows_is_seen_anywhere(length):
    padded = torch.arange(3 * length).view(3, length)
    for row, kept, place in itertools.product(
        (0, 2), {0, 1, 64, length - 1, length}, range(length)
    ):
        mask = torch.arange(length) < t([[1], [length], [1]])
        mask[row] = torch.arange(length) < kept
        mask[row, place] ^= True
        for each in (mask, mask.flip(1)):
            assert to_packed(padded, each)[0].tolist() == padded[each].tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(5, 70), (1, 9, 2), (9, 1, 2), (4, 6, 3, 2)], ids=str)
def test_takes_any_layouts(layout, shape):
    """A mask whose rows are not contiguous takes the route that a GPU takes."""
    padded = make(shape, torch.int32, layout)
    for mask_layout, spare in itertools.product(LAYOUTS, (None, 3)):
        assert_matches_indexing(padded, make(shape[:2], torch.bool, mask_layout), spare)


@pytest.mark.parametrize(
    "strides", [(0, 0), (0, 1), (1, 0), (1, 1), (6, 4), (4, 6), (2, 20)], ids=str
)
def test_places_may_overlap_or_interleave(strides):
    padded = torch.arange(1, 200).as_strided((4, 5, 2), (*strides, 3), 1)
    for mask in (torch.rand(4, 5) < 0.5, torch.rand(5, 4).T < 0.5):
        assert_matches_indexing(padded, mask, spare=2)


@pytest.mark.kernel_only
def test_any_byte_but_zero_is_true():
    flags = t([[2, 0, 255], [0, 128, 0]], dtype=torch.uint8)
    for each in (flags, flags.T.contiguous().T):
        assert to_packed(flags, each.view(torch.bool))[0].tolist() == [2, 255, 128]


@pytest.mark.parametrize(("rows", "length"), [(60_000, 5), (3000, 200), (1, 300_000)])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_gives_the_same_on_any_threads(rows, length, set_threads):
    padded = make((rows, length), torch.int32)
    right = torch.arange(length) < random_lengths(rows, length)[:, None]
    mixed = torch.cat([right[: rows // 2], right[rows // 2 :].flip(1)])
    masks = right, right.flip(1), mixed, torch.rand(rows, length) < 0.3, right.T.contiguous().T
    for threads, mask in itertools.product((1, 3), masks):
        set_threads(threads)
        assert_matches_indexing(padded, mask, spare=1)


@pytest.mark.kernel_only
def test_mask_that_changes_during_the_call_reaches_no_other_memory():
    padded = torch.full((900, 100), 9)[300:600].fill_(1)
    mask, stop = torch.zeros(300, 100, dtype=torch.bool), threading.Event()

    def scramble():
        for each in itertools.cycle([torch.rand(300, 100) < share for share in (0.1, 0.9)]):
            if stop.is_set():
                return
            mask.copy_(each)

    with contextlib.ExitStack() as stack:
        scrambler = threading.Thread(target=scramble)
        scrambler.start()
        stack.callback(scrambler.join)
        stack.callback(stop.set)
        for _ in range(100):
            assert set(to_packed(padded, mask)[0].unique().tolist()) <= {0, 1}


def test_only_true_places_get_a_gradient():
    padded, mask = torch.ones(2, 3, requires_grad=True), t([[1, 0, 1], [0, 1, 0]]).bool()
    to_packed(padded, mask, output_size=4)[0].backward(t([1, -0.0, 3, math.nan]))
    assert_same_bits(padded.grad, t([[1, 0, -0.0], [0, 3, 0]]))


@pytest.mark.kernel_only
def test_mask_that_changes_before_the_backward_pass_is_an_error():
    mask = t([[True, False]])
    values, _ = to_packed(torch.ones(1, 2, requires_grad=True), mask)
    mask.logical_not_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        values.sum().backward()


def keep_two(padded, mask):
    """Each row's last two true places."""
    values, offsets = to_packed(padded, mask, output_size=mask.numel())
    return to_padded(values, offsets, length=2, on_overflow="keep_last")[0]


def gradient_of_squares(padded, mask):
    return 2 * padded * (mask & (mask.flip(-1).cumsum(-1).flip(-1) <= 2))


@pytest.mark.kernel_only
def test_per_example_gradients_take_masks_of_their_own():
    padded, masks = torch.randn(4, 3, 5), torch.rand(4, 3, 5) < 0.6
    gradient = torch.func.grad(lambda *args: keep_two(*args).square().sum())
    for in_dim, mask in ((0, masks), (None, masks[0])):
        found = torch.vmap(gradient, (0, in_dim))(padded, mask)
        assert torch.equal(found, gradient_of_squares(padded, mask))


@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_compiled_autograd_follows_new_masks_and_sizes():
    for shape in ((3, 5), (4, 6), (2, 7)):
        padded, mask = torch.randn(shape, requires_grad=True), torch.rand(shape) < 0.6
        loss = keep_two(padded, mask).square().sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            loss.backward()
        assert torch.equal(padded.grad, gradient_of_squares(padded, mask))


@pytest.mark.kernel_only
@pytest.mark.unsanitized
@pytest.mark.slow
def test_one_onnx_model_serves_any_mask_and_size():
    from tests.support.onnx_models import model_of

    def function(padded, mask):
        return *to_packed(padded, mask), keep_two(padded, mask)

    def inputs(*shape):
        return torch.randn(*shape, 2), torch.rand(shape) < 0.6

    model = model_of(function, *inputs(3, 5), dynamic=True)
    for shape in ((3, 5), (6, 4), (1, 1), (0, 4), (4, 0)):
        args = inputs(*shape)
        assert_same_bits(model(*args), function(*args))
