import pytest
import torch

from tests.gpu.test_kernels import assert_devices_agree
from tests.ops.padding_entries import SIDES, offsets_of, random_lengths
from tests.support.helpers import DTYPE_OF_WIDTH, INDEX_DTYPES, LAYOUTS, assert_same_bits, make
from torch_ext import row_ids, stack_padded, to_packed, to_padded


def assert_conversions_agree(lengths, length, item, dtype, layout, side):
    total, offsets = int(lengths.sum()), offsets_of(lengths, 2)
    values = make((total + 3, *item), dtype, layout)
    padded = make((len(lengths), length, *item), dtype, layout)
    for size in (None, total + 5):  # the host waits, and does not
        cut = {"length": size and length - 1, "on_overflow": "drop"}
        assert_devices_agree(to_padded, values, offsets, 77, side=side, **cut)
        assert_devices_agree(to_packed, padded, lengths, output_size=size, side=side)
        assert_devices_agree(row_ids, offsets, output_size=size)


@pytest.mark.parametrize("width", DTYPE_OF_WIDTH)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_conversions_match_the_cpu_in_every_unit_and_layout(width, layout):
    for item, side, index in zip([(), (3, 16)], SIDES, INDEX_DTYPES, strict=True):
        lengths = random_lengths(70, 33, index)
        assert_conversions_agree(lengths, 33, item, DTYPE_OF_WIDTH[width], layout, side)


@pytest.mark.parametrize("rows", [0, 1023, 1024, 1025, 2**20 + 77])
def test_any_number_of_chunks_is_checked_and_summed(rows):
    assert_conversions_agree(random_lengths(rows, 2), 2, (), torch.uint8, "contiguous", "left")


@pytest.mark.parametrize("empty_rows", [0, 3000, 70_000])
def test_short_rows_are_found_across_any_number_of_empty_ones(empty_rows):
    lengths = random_lengths(2000 + empty_rows, 8)
    lengths[1000 : 1000 + empty_rows] = 0
    assert_conversions_agree(lengths, 8, (), torch.int32, "contiguous", "right")


@pytest.mark.parametrize("width", DTYPE_OF_WIDTH)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stack_padded_matches_the_cpu_in_every_unit_and_layout(width, layout):
    shapes = [(5, 3, 16), (0, 3, 16), (40, 3, 32), (1, 3, 48)]
    parts = [make(shape, DTYPE_OF_WIDTH[width], layout) for shape in shapes]
    for side in SIDES:
        assert_devices_agree(stack_padded, parts, 77, dims=(2, 0), side=side)
        assert_devices_agree(stack_padded, [part[..., :7] for part in parts], side=side)


@pytest.mark.parametrize("count", [341, 342, 1000])
def test_inputs_of_several_launches_and_dtypes(count):
    parts = [torch.arange(length) for length in random_lengths(count, 20).tolist()]
    assert_devices_agree(stack_padded, parts, -1, multiple_of=8)
    assert_devices_agree(stack_padded, [*parts, torch.ones(3)], 0.5, side="left")


def test_gradients_match_the_cpu_and_do_not_wait():
    def gradient(padded, lengths):
        values, offsets = to_packed(padded.requires_grad_(), lengths, output_size=400)
        again, _ = to_padded(values, offsets, length=5, side="left", on_overflow="drop")
        stacked, _ = stack_padded([again, again[:3]])
        return torch.autograd.grad(stacked, padded, stacked.detach())

    args = torch.randn(40, 9, 3), random_lengths(40, 9)
    on_gpu = [each.cuda() for each in args]
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours = gradient(*on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(ours, gradient(*args))
