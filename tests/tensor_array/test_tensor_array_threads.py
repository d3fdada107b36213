"""Threads share a TensorArray as they share a list."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torch_ext import TensorArray, TensorArrayModule

THREADS, EACH = 4, 60

# A call on the larger elements releases the GIL.
each_width = pytest.mark.parametrize("width", [2, 40_000])
each_kind = pytest.mark.parametrize("kind", ["fixed", "growing", "any shape", "gradients"])


@pytest.fixture(autouse=True)
def _switch_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def module_of(kind, width):
    """Its `array` is a new object each time, if that has a capacity."""
    capacity = THREADS * EACH if kind == "fixed" else None
    return TensorArrayModule(TensorArray(None if kind == "any shape" else (width,), capacity))


def in_threads(work):
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, range(THREADS)))


@each_kind
@each_width
def test_no_append_is_lost(kind, width):
    module = module_of(kind, width)

    def work(thread):
        for number in range(thread * EACH, (thread + 1) * EACH):
            needs_grad = kind == "gradients" and number % EACH > 9
            value = torch.full((width,), float(number), requires_grad=needs_grad)
            module.array.append(value) if number % 3 else module.array.extend([value])

    in_threads(work)
    rows = module.array.stack()
    assert sorted(rows[:, 0].tolist()) == [*range(THREADS * EACH)]
    assert torch.equal(rows[:, 0], rows[:, -1])


@each_kind
@each_width
def test_each_element_is_popped_once_while_others_are_read(kind, width):
    module = module_of(kind, width)
    numbers = torch.arange(1.0, THREADS * EACH + 1, requires_grad=kind == "gradients")
    module.array.extend(numbers[:, None].expand(-1, width))

    def work(thread):
        if thread == 0:
            assert all(element.all() for element in module.array)
        return [module.array.pop()[-1].item() for _ in range(EACH)]

    assert sorted(x for popped in in_threads(work) for x in popped) == numbers.tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_does_not_wait_for_a_thread_of_its_parent():
    array, is_held, may_go = TensorArray((2,)), threading.Event(), threading.Event()

    def hold():
        with array._lock():
            is_held.set()
            may_go.wait()

    threading.Thread(target=hold).start()
    is_held.wait()
    if (child := os.fork()) == 0:
        os._exit(0 if array._lock().acquire(timeout=5) else 1)
    may_go.set()
    assert os.waitpid(child, 0)[1] == 0
