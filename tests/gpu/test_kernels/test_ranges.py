import pytest
import torch

import torch_ext
from tests.gpu.test_kernels import assert_devices_agree
from tests.ops.range_entries import RANGE_DTYPES


@pytest.mark.parametrize("dtype", RANGE_DTYPES)
def test_many_rows_match_the_cpu(dtype):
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
