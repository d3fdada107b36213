import pytest
import torch

import torch_ext
from tests.gpu.test_kernels import assert_devices_agree
from tests.ops.range_entries import RANGE_DTYPES


@pytest.mark.parametrize("dtype", RANGE_DTYPES)
def test_long_ranges_match_the_cpu(dtype):
    cases = [(-30_000, 30_001, 1), (60_000.0, -7.0, -2.0)]
    if dtype.is_floating_point:
        cases += [(-3.3, 4.1, 3.14159e-4), (-1e-4, 1e-4, 2**-27), (0.0, 1e-38, 1e-42)]
    if dtype not in (torch.int32, torch.half):
        cases += [(-(2**63), 2**63 - 1, 2**49 + 2**25 + 1), (2**53 - 99, 2**53 + 99, 1)]
    for values in cases:
        bounds = [torch.tensor(v, dtype=torch.double if type(v) is float else None) for v in values]
        assert_devices_agree(torch_ext.range, *bounds, dtype=dtype)
