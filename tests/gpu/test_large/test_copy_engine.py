import pytest
import torch

import torch_ext
from tests.gpu.test_large import noise


@pytest.mark.parametrize("length", [2**31 + 16, 2**31 + 1], ids=["aligned", "odd"])
@pytest.mark.parametrize("dim", [0, 1])
def test_unbind_copy_undoes_stack(length, dim):
    parts = [noise(length), noise(length)]
    whole = torch_ext.stack(parts, dim)
    assert all(map(torch.equal, whole.unbind(dim), parts))
    assert all(map(torch.equal, torch_ext.unbind_copy(whole, dim), parts))


def test_stack_of_strided_inputs():
    parts = [noise(2**32 + 6)[::2], noise(1).expand(2**31 + 3)]
    assert all(map(torch.equal, torch_ext.stack(parts).unbind(), parts))


def test_arrays_read_back_what_was_written():
    array, value = noise(3, 2**31 + 1), noise(2**31 + 1)
    last = torch.tensor(2, device="cuda")
    torch_ext.array_write(array, last, value)
    assert torch.equal(array[2], value)
    assert torch.equal(torch_ext.array_read(array, last), value)

    slots, rows = torch.tensor([5, 0, 2**31], device="cuda"), torch.arange(3, device="cuda")
    torch_ext.array_write_rows(array, slots, value[:3])
    assert torch.equal(array[rows, slots], value[:3])
    assert torch.equal(torch_ext.array_read_rows(array, slots), value[:3])
