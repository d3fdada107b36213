import random

import pytest
import torch

import torch_ext
from tests.gpu.test_kernels import assert_devices_agree
from tests.ops.cat_entries import result_shape, with_length
from tests.support.helpers import DTYPE_OF_WIDTH, LAYOUTS, WRITABLE_LAYOUTS, make, random_shape


@pytest.mark.parametrize("seed", range(4))
def test_random_layouts(seed):
    rng = random.Random(seed)
    for _ in range(12):
        width, dtype = rng.choice(list(DTYPE_OF_WIDTH.items()))
        count = rng.choice([2, 3, 9, 150])
        shape = random_shape(rng, int(2 ** rng.uniform(10, 22)) // (width * count))
        dim = rng.randrange(len(shape))
        layouts = rng.sample(LAYOUTS, rng.choice([1, 3])) if seed % 2 else ["contiguous"]
        shapes = [with_length(shape, dim, rng.randint(0, 2 * shape[dim])) for _ in range(count)]
        parts = [make(each, dtype, rng.choice(layouts)) for each in shapes]
        out = make(result_shape(parts, dim), dtype, rng.choice(WRITABLE_LAYOUTS))
        assert_devices_agree(torch_ext.cat, parts, dim)
        assert_devices_agree(torch_ext.cat, parts, dim, out=out)


def test_promotes_as_on_the_cpu():
    dtypes = (torch.bool, torch.int8, torch.float, torch.float, torch.half)
    parts = [(torch.rand(3, 1 + 40 * n) * 100).to(dtype) for n, dtype in enumerate(dtypes)]
    assert_devices_agree(torch_ext.cat, parts, 1)
    assert_devices_agree(torch_ext.stack, [parts[2]] * 9, dtype=torch.bfloat16)


@pytest.mark.parametrize("width", DTYPE_OF_WIDTH)
@pytest.mark.parametrize(
    "lengths", [(3, 1), (1, 3), (2, 1), (1, 2), (13, 2, 7), range(1, 65)], ids=str
)
def test_short_runs_are_interleaved_in_registers_or_tiles(width, lengths):
    rows = 100_003 // (sum(lengths) * width) + 3
    parts = [make((rows + 1, length), DTYPE_OF_WIDTH[width]) for length in lengths]
    assert_devices_agree(torch_ext.cat, parts, 1)
    assert_devices_agree(torch_ext.cat, [part[1:] for part in parts], 1)  # misaligned


@pytest.mark.parametrize("small_parts", [3, 199, 600])
def test_one_large_part_among_small_ones(small_parts):
    large, small, scalar = make((2**20 + 4,)), list(make((small_parts, 768))), make((1,))
    for parts in ([large, *small, scalar], [scalar, *small[:2], large, *small[2:]]):
        assert_devices_agree(torch_ext.cat, parts)


def test_long_runs_beside_many_short_ones():
    parts = [make((1000, length), layout="permuted") for length in [3] * 100 + [1100, 1]]
    assert_devices_agree(torch_ext.cat, parts, 1)
