"""A call keeps its tensor arguments alive, whatever Python code runs during it."""

import sys

import pytest
import torch
from torch import tensor as t
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode

import torch_ext
from tests.support.helpers import assert_same_bits, run_python

pytestmark = pytest.mark.sanitized

# Each swap frees the tensor that was swapped out.
SWAPPED_MEANWHILE = """
import contextlib, threading, torch
from tests.support.helpers import tensors_in
from tests.support.opinfos import FAMILIES
torch.set_num_threads(1)
def total(result):
    parts = [x.flatten() for x in tensors_in(result)]
    return parts and torch.cat(parts).sum()
def swap(pairs, stop):
    while pairs and not stop.is_set():
        for argument, original in pairs:
            with contextlib.suppress(RuntimeError):
                torch.utils.swap_tensors(argument, original.clone())
for each in (each for family in FAMILIES for each in family.long_calls(2**18)):
    expected, stop = total(each.run()), threading.Event()
    pairs = [(x, x.clone()) for x in set(tensors_in(each))]
    swapper = threading.Thread(target=swap, args=(pairs, stop), daemon=True)
    swapper.start()
    for _ in range(10):
        assert total(each.run()) == expected
    stop.set()
    swapper.join()
"""


@pytest.mark.slow
def test_another_thread_may_try_to_swap_any_argument():
    # Freed blocks are unmapped, so a read of one is a crash.
    run_python("-c", SWAPPED_MEANWHILE, MALLOC_MMAP_THRESHOLD_=2**16)


class During(TorchDispatchMode):
    """Calls `look` in the middle of each operator call, and collects its results in `found`."""

    def __init__(self, look):
        super().__init__()
        self.look, self.found = look, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.found.append(self.look())
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("others", [0, 30])
def test_swap_raises_while_a_small_call_runs_python(monkeypatch, others):
    """Anomaly mode runs Python code after the kernel, when only our binding holds the input."""
    constant, errors = torch.ones(2), []

    def try_to_swap():
        try:
            torch.utils.swap_tensors(constant, torch.ones(2))
        except RuntimeError as error:
            errors.append(error)
        return []

    monkeypatch.setattr(torch.fx.traceback, "format_stack", try_to_swap)
    with torch.autograd.set_detect_anomaly(True):
        torch_ext.stack([constant, *torch.ones(others, 2), torch.ones(2, requires_grad=True)])
    assert errors


@pytest.mark.parametrize("references", [1, 2])
def test_references_are_counted_as_in_a_stock_call(references):
    tensor = t([1.0])
    views = [tensor[:] for _ in range(references - 1)]

    def counts():
        return sys.getrefcount(tensor), tensor._use_count() > 1

    def counts_around(stack):
        with During(counts) as during:
            stack([tensor, tensor])
        return during.found, counts(), tensor._use_count()

    assert counts_around(torch_ext.stack) == counts_around(torch.stack)
    assert tensor._use_count() == len(views) + 1


def test_long_list_may_end_in_any_tensor():
    class Tagged(torch.Tensor):
        pass

    parts, odd = list(torch.ones(30, 2)), t([2.5, 3.5])
    lasts = [odd, odd.double(), torch._neg_view(odd), odd.as_subclass(Tagged), Parameter(odd)]
    for last in lasts:
        ours, stock = torch_ext.stack([*parts, last]), torch.stack([*parts, last])
        assert (type(ours), ours.requires_grad) == (type(stock), stock.requires_grad)
        assert_same_bits(ours, stock)
    assert {part._use_count() for part in parts} == {1}


def test_list_may_be_emptied_during_the_call():
    parts = [torch.full((2,), 1.0, requires_grad=True) * value for value in (1, 2)]
    with During(parts.clear):
        stacked = torch_ext.stack(parts)
    assert stacked.tolist() == [[1, 1], [2, 2]] and len(stacked.grad_fn.next_functions) == 2
