"""The native walk over plain samples must agree with the Python one, in results and errors."""

import collections
import gc
import random
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate_str_fn, default_collate_fn_map

import torch_ext
from tests.collation.batches import REFUSALS, Pair, Tagged, assert_same
from tests.support.helpers import make
from torch_ext.collation import plain, structure

pytestmark = pytest.mark.sanitized

PLAIN_LEAVES = (
    *(1, 2.5, True, "text"),
    *(torch.tensor(3), make((2, 3), torch.half), make((3, 2), torch.half).T),
    *(torch.ones(0), torch.ones(1, 1)),
)
OTHER_LEAVES = (
    *(None, b"bytes", 2**63, 1j, np.ones(2), np.int8(1), Pair(1, 2), {1}),
    *(torch.ones(2).as_subclass(Tagged), collections.OrderedDict(a=1)),
)


def draw_sample(rng, depth=0):
    kind = rng.choice([dict, list, tuple, *[None] * 2 * depth])
    if kind is None:
        return rng.choice(rng.choice([PLAIN_LEAVES] * 4 + [OTHER_LEAVES]))
    items = [draw_sample(rng, depth + 1) for _ in range(rng.randrange(4))]
    return (
        dict(zip(rng.sample(["a", "b", 0, (1,)], 3), items, strict=False))
        if kind is dict
        else kind(items)
    )


def vary(rng, sample):
    """Returns a copy that now and then has another value, order of keys or kind of sequence."""
    if rng.random() < 0.03:
        return draw_sample(rng, 2)
    if type(sample) is dict:
        return {key: vary(rng, sample[key]) for key in rng.sample(list(sample), len(sample))}
    if type(sample) in (list, tuple):
        return rng.choice([list, tuple])(vary(rng, x) for x in sample)
    return sample


def outcome(batch):
    try:
        return torch_ext.collate(batch)
    except REFUSALS as error:
        return type(error).__name__, str(error)


def test_generated_batches_come_out_as_from_the_python_walk(monkeypatch):
    rng = random.Random(0)
    samples = [draw_sample(rng) for _ in range(1500)]
    batches = [[vary(rng, x) for _ in range(rng.randint(1, 4))] for x in samples]
    native = list(map(outcome, batches))
    monkeypatch.setattr(plain, "suits", lambda options: False)
    for ours, batch in zip(native, batches, strict=True):
        assert_same(ours, outcome(batch))
    assert 100 < sum(type(x) is tuple for x in native) < 1000  # the errors


@pytest.mark.kernel_only
def test_only_the_fields_that_are_not_plain_reach_python(monkeypatch):
    def record(self, samples, keys, path, scope):
        paths.append(path)
        return plan(self, samples, keys, path, scope)

    paths, plan = [], structure.Planner.plan
    monkeypatch.setattr(structure.Planner, "plan", record)
    batch = [{"plain": PLAIN_LEAVES, "other": (1, {"array": np.ones(2)})}] * 3
    assert_same(torch_ext.collate(batch), default_collate(batch))
    assert paths == ["['other'][1]['array']"]


@pytest.mark.parametrize(
    "kind", [torch.Tensor, int, float, bool, dict, list, tuple, collections.abc.Sized]
)
def test_a_function_that_is_registered_between_two_batches_applies(kind, monkeypatch):
    batch = [{"x": (torch.ones(2), 1, 0.5, True, [2])}] * 2
    assert_same(torch_ext.collate(batch), default_collate(batch))
    monkeypatch.setitem(default_collate_fn_map, kind, collate_str_fn)
    assert_same(torch_ext.collate(batch), default_collate(batch))


def test_walks_deep_samples_and_raises_for_one_that_holds_itself():
    sample = 1
    for _ in range(40):
        sample = {"inner": sample}
    assert_same(torch_ext.collate([sample] * 2), default_collate([sample] * 2))
    sample["inner"] = sample
    with pytest.raises(RecursionError):
        torch_ext.collate([sample])


def test_holds_no_sample_afterwards():
    tensor, number, key = torch.ones(2), float("0.5"), object()
    before = [sys.getrefcount(x) for x in (tensor, number, key)]
    torch_ext.collate([{key: (tensor, [number], np.ones(1))}] * 2)
    assert outcome([{key: (tensor, number)}, {key: (tensor, None)}])[0] == "TypeError"
    gc.collect()
    assert [sys.getrefcount(x) for x in (tensor, number, key)] == before


@pytest.mark.kernel_only
def test_names_the_field_for_which_there_is_no_memory():
    with pytest.raises(RuntimeError, match=r"batch\[:\]\['x'\]: cannot allocate"):
        torch_ext.collate([{"x": torch.ones(1).expand(2**58)}] * 2)
