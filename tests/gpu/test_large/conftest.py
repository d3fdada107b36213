import pytest
import torch


@pytest.fixture(autouse=True)
def _needs_memory_and_gives_it_back():
    if torch.cuda.get_device_properties().total_memory < 22 << 30:
        pytest.skip("needs 22 GiB of GPU memory")
    yield
    torch.cuda.empty_cache()
