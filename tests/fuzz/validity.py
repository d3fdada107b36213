"""What the families' `is_valid` functions share."""

import torch

# The oracles are slow. Between these sizes a call may be valid, and is not worth making.
MOST_CHECKED, LEAST_IMPOSSIBLE = 300, 2**48


class TooLargeToCheckError(Exception):
    pass


def is_possible(size):
    if MOST_CHECKED < size < LEAST_IMPOSSIBLE:
        raise TooLargeToCheckError
    return size <= MOST_CHECKED


def overlaps_itself(tensor):
    offsets = {0}
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = {offset + i * stride for offset in offsets for i in range(size)}
    return len(offsets) < tensor.numel()


def fits(value, dtype):
    if dtype.is_floating_point:
        exact = torch.int64 if isinstance(value, int) else torch.double
        return torch.tensor(value, dtype=exact).to(dtype).isfinite().item()
    limits = torch.iinfo(dtype)
    return limits.min <= value <= limits.max and value == int(value)
