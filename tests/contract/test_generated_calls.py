"""The first seeds of tests/fuzz; `make fuzz` runs a million."""

import dataclasses

import pytest
import torch

from tests.fuzz.check import check_seeds
from tests.support.opinfos import OPS, each_op

pytestmark = pytest.mark.sanitized


@each_op
def test_each_call_matches_its_oracle_or_is_refused(info):
    outcomes = check_seeds(range(OPS.index(info), 1000 * len(OPS), len(OPS)))
    assert outcomes[info.name, "right"] > 250 and outcomes[info.name, "refused"] > 50


def wraps_any_dim(x, dim):
    is_typed = isinstance(x, torch.Tensor) and x.dim() and isinstance(dim, int)
    return torch.ops.ext.unbind(x, dim % x.dim() if is_typed else dim)


def refuses_without_a_name(x, dim):
    try:
        return torch.ops.ext.unbind_copy(x, dim)
    except IndexError:
        raise IndexError("no such dim") from None


def writes_and_then_refuses(array, *args, **kwargs):
    array.untyped_storage().fill_(1)
    torch.ops.ext.array_write(array, *args, **kwargs)


FAULTS = {
    "another result": ("shard_range", lambda *args: torch.ops.ext.shard_range(*args)[::-1]),
    "invalid call returned": ("unbind", wraps_any_dim),
    "unclear": ("unbind_copy", refuses_without_a_name),
    "refused call wrote|other arguments": ("array_write", writes_and_then_refuses),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_planted_fault_is_found(complaint):
    name, faulty = FAULTS[complaint]
    (info,) = [info for info in OPS if info.name == name]
    with pytest.raises(AssertionError, match=complaint):
        check_seeds(range(1000), [dataclasses.replace(info, function=faulty)])
