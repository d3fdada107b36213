import random

import pytest
import torch

import torch_ext
from tests.gpu.test_kernels import assert_devices_agree
from tests.support.helpers import DTYPE_OF_WIDTH, LAYOUTS, WRITABLE_LAYOUTS, make, random_shape


@pytest.mark.parametrize("dtype", DTYPE_OF_WIDTH.values(), ids=DTYPE_OF_WIDTH)
def test_part_counts_on_the_last_dim(dtype):
    for count in (*range(1, 10), 33, 65, 200):
        for layout in ("contiguous", "offset"):
            whole = make((70_000 // count + 1, count), dtype, layout)
            parts = [make(whole.shape[:1], dtype, layout) for _ in range(count)]
            assert_devices_agree(torch_ext.unbind_copy, whole, 1)
            assert_devices_agree(torch_ext.stack, parts, 1)


@pytest.mark.parametrize("dtype", DTYPE_OF_WIDTH.values(), ids=DTYPE_OF_WIDTH)
def test_transposed_parts_on_the_last_dim(dtype):
    for count, rows, columns in [(2, 256, 192), (3, 131, 203), (7, 150, 67)]:
        parts = [make((columns, rows), dtype).T for _ in range(count)]
        assert_devices_agree(torch_ext.stack, parts, 2)
        whole = make((rows, columns, count), dtype, "offset").transpose(0, 1)
        assert_devices_agree(torch_ext.unbind_copy, whole, 2)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32])
def test_runs_that_end_inside_a_vector(dtype):
    for length, layout in [(3, "contiguous"), (3, "offset"), (5, "offset"), (17, "contiguous")]:
        whole = make((18_000 // length, 4, length), dtype, layout)
        parts = [make((len(whole), length), dtype, layout) for _ in range(4)]
        assert_devices_agree(torch_ext.unbind_copy, whole, 1)
        assert_devices_agree(torch_ext.stack, parts, 1)


@pytest.mark.parametrize("dim", [0, 1])
def test_more_parts_than_one_launch_takes(dim):
    assert_devices_agree(torch_ext.stack, make((2500, 70)).unbind(), dim)
    assert_devices_agree(torch_ext.stack, [*make((600, 70)), *make((70, 600)).T], dim)


@pytest.mark.parametrize("seed", range(8))
def test_random_layouts(seed):
    rng = random.Random(seed)
    for _ in range(12):
        width, dtype = rng.choice(list(DTYPE_OF_WIDTH.items()))
        count = rng.choice([1, 2, 3, 4, 5, 9, 16, 67])
        shape = random_shape(rng, int(2 ** rng.uniform(10, 20)) // (width * count))
        dim = rng.randrange(len(shape) + 1)
        layouts = rng.sample(LAYOUTS, rng.choice([1, 1, 3]))
        parts = [make(shape, dtype, rng.choice(layouts)) for _ in range(count)]
        stacked = (*shape[:dim], count, *shape[dim:])
        whole = make(stacked, dtype, rng.choice(WRITABLE_LAYOUTS))
        assert_devices_agree(torch_ext.stack, parts, dim)
        assert_devices_agree(torch_ext.unbind_copy, whole, dim)
        assert_devices_agree(torch_ext.stack, parts, dim, out=whole)

        slot = torch.tensor(rng.randrange(count))
        assert_devices_agree(torch_ext.array_read, whole, slot, dim)
        assert_devices_agree(torch_ext.array_write, whole, slot, parts[0], dim)
        if dim > 0:
            slots, drop = torch.randint(-1, count + 1, (shape[0],)), {"out_of_range": "drop"}
            assert_devices_agree(torch_ext.array_read_rows, whole, slots, dim, **drop)
            assert_devices_agree(torch_ext.array_write_rows, whole, slots, parts[0], dim, **drop)


def test_permutation_of_many_dims():
    parts = [make((2,) * 17, torch.int16, "permuted") for _ in range(3)]
    assert_devices_agree(torch_ext.stack, parts, 5)
