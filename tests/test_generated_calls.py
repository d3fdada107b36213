"""The first seeds of tests/fuzz; `make fuzz` runs a million."""

import pytest
import torch

import torch_ext
from tests.fuzz.check import NAMES, check_seeds


def test_each_call_matches_its_oracle_or_is_refused():
    outcomes = check_seeds(range(1000 * len(NAMES)))
    assert all(outcomes[name, "right"] > 250 and outcomes[name, "refused"] > 50 for name in NAMES)


def writes_and_then_refuses(array, *args, **kwargs):
    array.untyped_storage().fill_(1)
    torch.ops.ext.array_write(array, *args, **kwargs)


FAULTS = {
    "another result": ("shard_range", lambda *args: torch.ops.ext.shard_range(*args)[::-1]),
    "invalid call returned": ("unbind", lambda x, dim: torch.ops.ext.unbind(x, dim % x.dim())),
    "unclear": ("unbind_copy", lambda x, dim: list(torch.unbind_copy(x, dim))),
    "refused call wrote|other arguments": ("array_write", writes_and_then_refuses),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_planted_fault_is_found(monkeypatch, complaint):
    name, faulty = FAULTS[complaint]
    monkeypatch.setattr(torch_ext, name, faulty)
    with pytest.raises(AssertionError, match=complaint):
        check_seeds(range(NAMES.index(name), 1000 * len(NAMES), len(NAMES)))
