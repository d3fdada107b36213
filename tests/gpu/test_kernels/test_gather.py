import pytest
import torch

import torch_ext
from tests.gpu.test_kernels import assert_devices_agree
from tests.support.helpers import WRITABLE_LAYOUTS, assert_same_bits, make, name_of


@pytest.mark.parametrize("places", [1, 32, 33, 64, 512, 2048, 2049, 3000])
@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_last_write_wins_as_on_the_cpu(places, layout):
    for dtype, index_shape in [(torch.uint8, (places,)), (torch.float, (3, places))]:
        array, values = (make((3, count, 20), dtype, layout) for count in (70, places))
        index = torch.randint(-1, 71, index_shape)
        assert_devices_agree(torch_ext.array_scatter, array, index, values, 1, out_of_range="drop")
        assert_devices_agree(torch_ext.array_gather, array, index, 1, out_of_range="drop")


def test_unique_slots_need_no_table():
    array, index, values = make((5000, 8)), torch.randperm(5000)[:999], make((999, 8))
    assert_devices_agree(torch_ext.array_scatter, array, index, values, assume_unique=True)


def assert_gradient_has_the_cpus_bits_and_does_not_wait(grad, index, slots):
    sum_slots = torch.ops.ext._array_gather_backward
    on_gpu = grad.cuda(), index.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours = sum_slots(*on_gpu, slots, 1, False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(ours, sum_slots(grad, index, slots, 1, False))


SUMMED_DTYPES = [torch.float, torch.cdouble, torch.bfloat16, torch.half]


@pytest.mark.parametrize("dtype", SUMMED_DTYPES, ids=name_of)
@pytest.mark.parametrize("slots", [30, 3000])
@pytest.mark.parametrize("places", [1, 64, 1024, 2000])
def test_gradient_has_the_cpus_bits_and_does_not_wait(dtype, slots, places):
    grad, index = torch.randn(3, places, 9, dtype=dtype), torch.randint(-1, 30, (3, places))
    assert_gradient_has_the_cpus_bits_and_does_not_wait(grad, index, slots)


@pytest.mark.parametrize("dtype", SUMMED_DTYPES, ids=name_of)
@pytest.mark.parametrize(("places", "elements"), [(40, 1100), (1024, 33), (8192, 33), (8192, 1)])
def test_gradient_of_hot_slots_has_the_cpus_bits(dtype, places, elements):
    """Slot k gets half as many terms as the one before, so some are hot and some nearly so."""
    index = torch.empty(places).geometric_(0.5).int() - 1
    grad = torch.randn(2, places, elements, dtype=dtype)
    assert_gradient_has_the_cpus_bits_and_does_not_wait(grad, index, 12)
