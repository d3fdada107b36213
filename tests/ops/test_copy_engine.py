"""The copies behind stack, unbind_copy and the arrays, at sizes that reach every CPU loop."""

import itertools
import random

import pytest
import torch

import torch_ext
from tests.ops.array_entries import array_read_rows_oracle, array_write_rows_oracle
from tests.ops.stack_entries import stack_oracle
from tests.ops.unbind_entries import unbind_copy_oracle, unbind_oracle
from tests.support.helpers import (
    DTYPE_OF_WIDTH,
    LAYOUTS,
    PROMOTABLE,
    WRITABLE_LAYOUTS,
    assert_same_bits,
    make,
    random_bits,
    random_shape,
)

pytestmark = pytest.mark.each_isa

each_width = pytest.mark.parametrize("dtype", DTYPE_OF_WIDTH.values(), ids=DTYPE_OF_WIDTH)


def check_both_directions(whole, dim):
    parts = unbind_copy_oracle(whole, dim)
    assert_same_bits(torch_ext.unbind_copy(whole, dim), parts)
    assert_same_bits(torch_ext.stack(parts, dim), whole)


@each_width
def test_every_part_count_on_the_last_dim(dtype):
    for count in [*range(1, 19), 31, 32, 33, 63, 64, 65, 129, 530]:
        for rows in (1, 3, 16, 63, 64, 131, 1100) if count < 100 else (64, 1100):
            check_both_directions(make((rows, count), dtype, "offset"), 1)


def test_runs_of_every_length_are_copied():
    for run in [*range(1, 140), 255, 256, 257, 1023, 1024, 1025, 4097]:
        for rows, count in ((1, 3), (9, 2), (7, 21), (300, 3)):
            check_both_directions(make((rows, count, run), torch.uint8, "offset"), 1)


@pytest.mark.parametrize(
    "shape", [(3, 1, 1_500_001), (40, 3, 40_003), (7, 6001, 101), (7, 3, 9, 25_001)]
)
def test_copies_too_large_for_the_cache(shape):
    check_both_directions(make(shape, torch.uint8, "offset"), 0)
    check_both_directions(make(shape, torch.uint8, "cropped"), 1)


@pytest.mark.parametrize("seed", range(12))
def test_random_layouts_and_thread_counts(seed, set_threads):
    rng = random.Random(seed)
    for _ in range(25):
        set_threads(rng.choice([1, 2, 3, 7]))
        width, dtype = rng.choice(list(DTYPE_OF_WIDTH.items()))
        count = rng.choice([1, 2, 3, 4, 5, 9, 16, 67, 150])
        shape = random_shape(rng, int(2 ** rng.uniform(6, 21)) // (width * count))
        dim = rng.randrange(len(shape) + 1)
        layouts = rng.sample(LAYOUTS, rng.choice([1, 1, 3]))
        parts = [make(shape, dtype, rng.choice(layouts)) for _ in range(count)]
        expected = stack_oracle(parts, dim)
        assert_same_bits(torch_ext.stack(parts, dim), expected)

        # The whole storage is compared, so that a write into a gap between elements shows.
        out = make(expected.shape, dtype, rng.choice(WRITABLE_LAYOUTS))
        storage = torch.empty(0, dtype=dtype).set_(out.untyped_storage())
        wanted = storage.clone()
        wanted.as_strided(out.shape, out.stride(), out.storage_offset()).copy_(expected)
        torch_ext.stack(parts, dim, out=out)
        assert_same_bits(storage, wanted)

        whole = make(expected.shape, dtype, rng.choice(LAYOUTS))
        assert_same_bits(torch_ext.unbind_copy(whole, dim), unbind_oracle(whole, dim))

        slot = rng.randrange(count)
        assert_same_bits(
            torch_ext.array_read(whole, torch.tensor(slot), dim), whole.select(dim, slot)
        )
        torch_ext.array_write(out, torch.tensor(slot), parts[0], dim)
        wanted.as_strided(out.shape, out.stride(), out.storage_offset()).select(dim, slot).copy_(
            parts[0]
        )
        assert_same_bits(storage, wanted)

        if dim > 0 and shape[0] <= 130:
            slots, drop = torch.randint(-1, count + 1, shape[:1]), {"out_of_range": "drop"}
            assert_same_bits(
                torch_ext.array_read_rows(whole, slots, dim, **drop),
                array_read_rows_oracle(whole, slots, dim),
            )
            torch_ext.array_write_rows(out, slots, parts[-1], dim, **drop)
            wanted_out = wanted.as_strided(out.shape, out.stride(), out.storage_offset())
            array_write_rows_oracle(wanted_out, slots, parts[-1], dim)
            assert_same_bits(storage, wanted)


@each_width
@pytest.mark.parametrize(
    ("count", "shape"),
    [(2, (300, 4)), (3, (2, 3, 67, 2, 5)), (150, (2, 33, 7)), (70, (1100, 3, 3)), (5, (9001, 9))],
)
def test_parts_that_are_adjacent_along_their_longest_dim(dtype, count, shape, set_threads):
    adjacent = shape.index(max(shape))
    stored = (*shape[:adjacent], *shape[adjacent + 1 :], max(shape))
    parts = [make(stored, dtype, "offset").movedim(-1, adjacent) for _ in range(count)]
    for dim, threads in itertools.product(range(len(shape) + 1), (1, 3)):
        set_threads(threads)
        expected = stack_oracle(parts, dim)
        assert_same_bits(torch_ext.stack(parts, dim), expected)
    for layout in WRITABLE_LAYOUTS:
        assert_same_bits(
            torch_ext.stack(parts, -1, out=make(expected.shape, dtype, layout)), expected
        )
    parts[-1] = parts[-1].contiguous()
    assert_same_bits(torch_ext.stack(parts, -1), expected)


@each_width
@pytest.mark.parametrize("blocks", [8, 33, 259, 4100])
def test_many_small_blocks_that_are_reordered(dtype, blocks):
    for rows, columns in [(2, 2), (2, 3), (5, 3), (3, 7), (16, 8), (16, 16), (13, 20)]:
        dense = make((blocks, rows, columns), dtype, "offset")
        parts = [
            dense.mT,
            dense[:, 1:].mT,
            dense[::2, :, :2, None].expand(-1, -1, -1, 3),
            dense[:1].expand_as(dense).mT,
            dense.flatten().unfold(0, 9, 2)[:blocks].unflatten(1, (3, 3)).mT,
        ]
        for part, dim in itertools.product(parts, (0, 1, -1)):
            assert_same_bits(torch_ext.stack([part] * 2, dim), stack_oracle([part] * 2, dim))
        for part in parts:
            assert_same_bits(torch_ext.unbind_copy(part[None]), unbind_oracle(part[None], 0))


@each_width
def test_expanded_rows_of_every_length(dtype):
    for length in [*range(1, 70), 131, 4099]:
        parts = [make((3, 1), dtype, "offset").expand(3, length) for _ in range(2)]
        out = make((2, 3, length), dtype, "offset")
        assert_same_bits(torch_ext.stack(parts, out=out), stack_oracle(parts))
        whole = make((3, 5, 1), dtype, "offset").expand(3, 5, length)
        assert_same_bits(torch_ext.unbind_copy(whole, 1), unbind_oracle(whole, 1))


@pytest.mark.parametrize("source", PROMOTABLE, ids=str)
def test_promotion_gives_the_bits_of_a_cast(source):
    values = make((2**16,), source)
    if source.itemsize == 2:
        values = torch.arange(2**16).to(torch.int16).view(source)
    elif source in (torch.int32, torch.int64):
        values >>= torch.randint(8 * source.itemsize, values.shape, dtype=source)
    for target in {torch.promote_types(source, other) for other in PROMOTABLE}:
        other = make(values.shape, target)
        for dim in (0, 1):
            expected = stack_oracle([values.to(target), other], dim)
            assert_same_bits(torch_ext.stack([values, other], dim), expected)


def without_nans(shape, dtype):
    """PyTorch drops a half NaN's payload in the tail of its loop, so it is no oracle there."""
    bits = random_bits(shape, dtype)
    return bits.nan_to_num() if dtype == torch.half else bits


@pytest.mark.parametrize("seed", range(4))
def test_mixed_dtypes_in_random_layouts(seed, set_threads):
    rng = random.Random(seed)
    for _ in range(25):
        set_threads(rng.choice([1, 3]))
        dtypes, layouts = rng.sample(PROMOTABLE, 3), rng.sample(LAYOUTS, rng.choice([1, 2]))
        count = rng.choice([2, 3, 9, 70])
        shape = random_shape(rng, int(2 ** rng.uniform(6, 19)) // count)
        dim = rng.randrange(len(shape) + 1)
        parts = [
            make(shape, rng.choice(dtypes), rng.choice(layouts), without_nans) for _ in range(count)
        ]
        expected = stack_oracle(parts, dim)
        assert_same_bits(torch_ext.stack(parts, dim), expected)
        out = make(expected.shape, expected.dtype, rng.choice(WRITABLE_LAYOUTS))
        assert_same_bits(torch_ext.stack(parts, dim, out=out), expected)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
def test_data_that_is_not_aligned_to_its_dtype(dtype):
    buffer = bytearray(make((40_001,), torch.uint8).tolist())
    whole = torch.frombuffer(buffer, dtype=dtype, offset=1)
    aligned = torch.frombuffer(buffer[1:], dtype=dtype)
    for count in (2, 5, 40):
        parts = torch_ext.unbind_copy(whole.view(-1, count), 1)
        assert_same_bits(parts, aligned.view(-1, count).unbind(1))
        parts = whole.view(count, -1).unbind()
        assert_same_bits(torch_ext.stack(parts, 1), aligned.view(count, -1).T)


def test_stacks_inputs_of_a_rank_above_64():
    parts = [make((2, 3), layout="permuted")[(slice(None), *[None] * 70)] for _ in range(2)]
    stacked = torch_ext.stack(parts, -1)
    assert stacked.dim() == 73
    assert_same_bits(stacked.squeeze(), torch.stack([part.squeeze() for part in parts], -1))
