import pytest
import torch


@pytest.fixture(autouse=True)
def _warn_each_time():
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)
