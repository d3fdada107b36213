"""Past 2^31 elements and 2^32 bytes. Needs 22 GiB of GPU memory."""

import torch


def noise(*shape):
    return torch.empty(shape, dtype=torch.uint8, device="cuda").random_()
