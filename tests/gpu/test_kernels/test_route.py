import pytest
import torch

import torch_ext
from tests.gpu.test_kernels import assert_devices_agree
from tests.ops.route_entries import random_ids
from tests.support.helpers import INDEX_DTYPES, LAYOUTS


@pytest.mark.parametrize("dtype", INDEX_DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_size_and_layout_matches_the_cpu(dtype, layout):
    for shape in [(1, 1), (32, 32), (61, 103), (2,) * 8]:
        ids = random_ids(shape, dtype, layout, -99, 1100)
        assert_devices_agree(torch_ext.shard_route, ids, 999, 7, split="floor", out_of_range="drop")


@pytest.mark.parametrize("nshards", [1, 64, 1023, 1024, 2**20])
def test_every_number_of_passes_is_stable(nshards):
    for count in (0, 5, 9001):
        ids = torch.randint(2**63 - 1, (40,))[torch.randint(40, (count,))]
        assert_devices_agree(torch_ext.shard_route, ids, 2**63 - 1, nshards, split="balanced")


def test_more_tiles_than_one_scan_takes():
    assert_devices_agree(torch_ext.shard_route, torch.randint(3, (2**20 + 1500,)), 3, 3)
