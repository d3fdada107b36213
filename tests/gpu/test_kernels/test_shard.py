import pytest
import torch

import torch_ext
from tests.gpu.test_kernels import assert_devices_agree
from tests.support.helpers import LAYOUTS, make


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_size_and_layout_matches_the_cpu(dtype, layout):
    for shape in [(1, 1), (3, 11), (301, 103)]:
        ids = make(shape, dtype, layout, lambda sizes, _: torch.randint(999, sizes, dtype=dtype))
        assert_devices_agree(torch_ext.shard_index, ids, 999, 4, 2)
        assert_devices_agree(torch_ext.shard_range, make(shape, dtype, layout), 5, 2**30, -1)
