"""A call keeps its arguments alive, whatever Python does meanwhile."""

import sys

import pytest
import torch
from torch import tensor as t
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode

import torch_ext
from tests.helpers import assert_same_bits, run_python

# Each swap frees the tensor that was swapped out.
SWAPPED_MEANWHILE = """
import contextlib, threading, torch
from torch_ext import *
from builtins import range as times
torch.set_num_threads(1)
N = 2**18
def ones(*shape): return torch.ones(shape, dtype=torch.int64)
def as_tensor(result): return torch.cat([x.flatten() for x in result])
CALLS = [
    (lambda *xs: stack(xs), [(N,)] * 3),
    (lambda *xs: stack(xs), [(2**15,)] * 20),
    (lambda x, out: stack([x, x], out=out), [(N,), (2, N)]),
    (lambda x: as_tensor(unbind(x)), [(2**10, 2**5)]),
    (lambda x: as_tensor(unbind_copy(x)), [(2, N)]),
    (lambda start, step: range(start, N, step), [(), ()]),
    (lambda starts, steps: ranges(starts, 3, steps)[0], [(N,), (N,)]),
    (lambda ids: shard_index(ids, 4, 2, 0), [(N,)]),
    (lambda ids: shard_range(ids, 0, 2)[0], [(N,)]),
    (lambda *xs: array_write(*xs) or ones(), [(2, N), (), (N,)]),
    (array_read, [(2, N), ()]),
    (lambda *xs: array_write_rows(*xs) or ones(), [(N, 2), (N,), (N,)]),
    (array_read_rows, [(N, 2), (N,)]),
]
def swap(args, shapes, stop):
    while not stop.is_set():
        for arg, shape in zip(args, shapes):
            with contextlib.suppress(RuntimeError):
                torch.utils.swap_tensors(arg, ones(*shape))
for function, shapes in CALLS:
    args, stop = [ones(*shape) for shape in shapes], threading.Event()
    expected = function(*args).clone()
    swapper = threading.Thread(target=swap, args=(args, shapes, stop), daemon=True)
    swapper.start()
    for _ in times(10):
        assert function(*args).sum() == expected.sum()
    stop.set()
    swapper.join()
"""


def test_another_thread_may_try_to_swap_any_argument():
    # Freed blocks are unmapped, so a read of one is a crash.
    run_python("-c", SWAPPED_MEANWHILE, MALLOC_MMAP_THRESHOLD_=2**16)


class During(TorchDispatchMode):
    """Runs Python inside a call, and notes what it finds."""

    def __init__(self, look):
        super().__init__()
        self.look, self.found = look, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.found.append(self.look())
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("others", [0, 30])
def test_swap_is_refused_while_a_small_call_runs_python(monkeypatch, others):
    """Anomaly mode formats a traceback after the kernel, when only the entry holds the input."""
    constant, refusals = torch.ones(2), []

    def try_to_swap():
        try:
            torch.utils.swap_tensors(constant, torch.ones(2))
        except RuntimeError as error:
            refusals.append(error)
        return []

    monkeypatch.setattr(torch.fx.traceback, "format_stack", try_to_swap)
    with torch.autograd.set_detect_anomaly(True):
        torch_ext.stack([constant, *torch.ones(others, 2), torch.ones(2, requires_grad=True)])
    assert refusals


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
