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
