"""Sizes that reach every CUDA kernel, against the CPU kernels. compute-sanitizer runs these too."""

import torch

from tests.support.entries import Call, Sample
from tests.support.helpers import assert_same_bits, moved, storage_bytes
from tests.support.opinfos import entry_for


def assert_devices_agree(function, *args, **kwargs):
    """Whole storages are compared, so that a write into a gap between elements shows."""
    gpu_args, gpu_kwargs = moved((args, kwargs), "cuda")
    assert_same_bits(function(*gpu_args, **gpu_kwargs), function(*args, **kwargs))
    info = entry_for(Call(function, args, kwargs))
    if info.writes:
        ours = info.destination(Sample(gpu_args, gpu_kwargs))
        theirs = info.destination(Sample(args, kwargs))
        assert torch.equal(storage_bytes(ours).cpu(), storage_bytes(theirs))
