import pytest
import torch

import torch_ext
from tests.gpu.test_large import noise


@pytest.mark.parametrize("dim", [0, 1], ids=["own launches", "one batch"])
def test_splitting_undoes_cat(dim):
    parts = [noise(2**30 + 1, length).movedim(1, dim) for length in (3, 1)]
    assert all(map(torch.equal, torch_ext.cat(parts, dim).split([3, 1], dim), parts))
