"""Sizes that reach every CUDA kernel, against the CPU kernels. compute-sanitizer runs these too."""

import random

import pytest
import torch

import torch_ext
from tests.helpers import (
    DTYPE_OF_WIDTH,
    LAYOUTS,
    WRITABLE_LAYOUTS,
    assert_same_bits,
    make,
    moved,
    random_shape,
    storage_bytes,
    tensors_in,
)

RANGE_DTYPES = [torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double]


def assert_devices_agree(function, *args, **kwargs):
    """Whole storages are compared, so that a write into a gap between elements shows."""
    gpu_args, gpu_kwargs = moved((args, kwargs), "cuda")
    assert_same_bits(function(*gpu_args, **gpu_kwargs), function(*args, **kwargs))
    written = [kwargs.get("out"), args[0] if "write" in function.__name__ else None]
    gpu_written = [gpu_kwargs.get("out"), gpu_args[0] if "write" in function.__name__ else None]
    for ours, theirs in zip(tensors_in(gpu_written), tensors_in(written), strict=True):
        assert torch.equal(storage_bytes(ours).cpu(), storage_bytes(theirs))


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


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_shards(dtype, layout):
    for shape in [(1, 1), (3, 11), (301, 103)]:
        ids = make(shape, dtype, layout, lambda sizes, _: torch.randint(999, sizes, dtype=dtype))
        assert_devices_agree(torch_ext.shard_index, ids, 999, 4, 2)
        assert_devices_agree(torch_ext.shard_range, make(shape, dtype, layout), 5, 2**30, -1)


@pytest.mark.parametrize("dtype", RANGE_DTYPES)
def test_long_ranges(dtype):
    cases = [(-30_000, 30_001, 1), (60_000.0, -7.0, -2.0)]
    if dtype.is_floating_point:
        cases += [(-3.3, 4.1, 3.14159e-4), (-1e-4, 1e-4, 2**-27), (0.0, 1e-38, 1e-42)]
    if dtype not in (torch.int32, torch.half):
        cases += [(-(2**63), 2**63 - 1, 2**49 + 2**25 + 1), (2**53 - 99, 2**53 + 99, 1)]
    for values in cases:
        bounds = [torch.tensor(v, dtype=torch.double if type(v) is float else None) for v in values]
        assert_devices_agree(torch_ext.range, *bounds, dtype=dtype)


@pytest.mark.parametrize("dtype", RANGE_DTYPES)
def test_many_ranges(dtype):
    for rows in (1, 1024, 5003):
        starts, lengths = torch.randint(-999, 999, (rows,)), torch.randint(-3, 9, (rows,))
        lengths[rows // 2] = 20_001
        steps = torch.randint(1, 3, (rows,))
        assert_devices_agree(torch_ext.ranges, starts, starts + lengths, dtype=dtype)
        scale = 0.1 if dtype.is_floating_point else 1.0
        bounds = [bound * scale for bound in (starts, starts + lengths * steps, steps)]
        for size in (999, 50_001):
            options = {"output_size": size, "on_overflow": "drop", "fill": 1, "dtype": dtype}
            assert_devices_agree(torch_ext.ranges, *bounds, **options)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double])
def test_lengths_at_the_edge_of_the_tolerance(dtype):
    scales = (
        10.0 ** torch.randint(-7, 3, (2, 4000))
        if dtype == torch.half
        else 10.0 ** torch.randint(-30, 30, (4000,))
    )
    starts, steps = (torch.randn(2, 4000, dtype=torch.double) * scales).to(dtype)
    steps[steps == 0] = 1
    ends = (starts.double() + torch.randint(40, (4000,)) * steps.double()).to(dtype)
    options = {"output_size": 9000, "on_overflow": "drop", "dtype": torch.double}
    for _ in range(4):
        assert_devices_agree(torch_ext.ranges, starts, ends, steps, **options)
        ends = torch.nextafter(ends, steps * torch.inf)
