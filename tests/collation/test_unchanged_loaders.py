"""Under `accelerate`, a loader with the default `collate_fn` gives what it gives without."""

import random
import re

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils import collate as stock

import torch_ext
from tests.collation.batches import REFUSALS, Tagged, assert_same, draw_batch, segments_of
from tests.collation.test_collate import ODD_SAMPLES
from tests.support.helpers import LAYOUTS, make, run_python

pytestmark = pytest.mark.filterwarnings("ignore")


def outcomes(batches, *, is_accelerated):
    """Each batch as one worker collates it, with its strides, or its error's type and text."""
    samples = [sample for batch in batches for sample in batch]
    numbers = iter(range(len(samples)))
    sampler = [[next(numbers) for _ in batch] for batch in batches]
    with torch_ext.accelerate(is_accelerated):
        loader = iter(DataLoader(samples, batch_sampler=sampler, num_workers=1, timeout=120))
    results = []
    for _ in batches:
        try:
            batch = next(loader)
        except (*REFUSALS, AttributeError) as error:
            results.append((type(error), re.findall(r"^\w+Error: .*", str(error), re.M)[-1]))
        else:
            tensors = [x for x in tree_leaves(batch) if isinstance(x, torch.Tensor)]
            results.append((batch, [x.stride() for x in tensors]))
    return results


def assert_unchanged(batches):
    ours, expected = (outcomes(batches, is_accelerated=x) for x in (True, False))
    for batch, our_outcome, outcome in zip(batches, ours, expected, strict=True):
        assert type(our_outcome[1]) is type(outcome[1]), (batch, our_outcome[1], outcome[1])
        assert_same(our_outcome, outcome)


def test_generated_batches_are_stocks():
    assert_unchanged([draw_batch(random.Random(seed), [None]) for seed in range(100)])


def test_odd_samples_and_errors_are_stocks():
    odd = [*ODD_SAMPLES.values(), None, np.arange(3)[::-1], np.ones(2, ">f4"), np.uint64(1)]
    one, large = torch.ones(1), torch.ones(5000)
    tensors = [one, one.long(), one.cfloat().conj(), one.as_subclass(Tagged), one.to_sparse()]
    tensors += [one.clone().requires_grad_(), large, large.byte(), torch.ones(0), 1]
    rng = random.Random(0)
    batches = [[x, x] for x in odd] + [rng.sample(odd, 2) for _ in range(150)]
    assert_unchanged(batches + [[a, b] for a in tensors for b in tensors])


def test_strides_are_stocks():
    shapes = [(3, 4, 5), (3, 40, 50), (2, 3, 4, 5), (2, 3, 40, 50), (1, 1, 7)]
    assert_unchanged([[make(x, torch.uint8, layout)] * 2 for x in shapes for layout in LAYOUTS])


def test_registered_function_stays(monkeypatch):
    def collate_complex(batch, *, collate_fn_map):
        return stock.collate([x.real for x in batch], collate_fn_map=collate_fn_map) * 2

    before = dict(stock.default_collate_fn_map)
    with monkeypatch.context() as patch:
        patch.setitem(stock.default_collate_fn_map, complex, collate_complex)
        patch.setitem(stock.default_collate_fn_map, torch.Tensor, lambda batch, **_: len(batch))
        ((batch, _),) = outcomes([[(1j + 1, torch.ones(1), np.ones(1))] * 3], is_accelerated=True)
    assert batch[0].tolist() == [2, 2, 2] and batch[1:] == [3, 3]
    assert stock.default_collate_fn_map == before


@pytest.mark.kernel_only
def test_only_default_loaders_started_under_accelerate_change():
    def is_in_our_segment(**options):
        loader = DataLoader([torch.ones(20_000)], **options)
        assert loader.collate_fn is options.get("collate_fn", default_collate)
        return bool(segments_of(next(iter(loader))))

    with torch_ext.accelerate():
        assert is_in_our_segment(num_workers=1) and not is_in_our_segment()
        assert not is_in_our_segment(num_workers=1, collate_fn=torch.stack)
    assert not is_in_our_segment(num_workers=1)


SCRIPT = """
import torch
if __name__ == "__main__":
    for context in ("fork", "spawn"):
        options = dict(num_workers=1, multiprocessing_context=context)
        (batch,) = torch.utils.data.DataLoader([torch.ones(20_000)], **options)
        print(int(batch.sum()), "memfd:torch_ext" in open("/proc/self/maps").read())
"""


@pytest.mark.slow
def test_run_serves_forked_and_spawned_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = run_python("-m", "torch_ext", "run", tmp_path / "script.py").stdout
    assert printed.splitlines() == ["20000 True"] * 2
