"""Running out of memory, memory leaks, concurrent calls and the GIL."""

import contextlib
import ctypes
import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.fuzz.check import check_seeds
from tests.ops.stack_entries import stack_oracle
from tests.support.entries import call
from tests.support.helpers import assert_same_bits, make, run_python, tensors_in
from tests.support.opinfos import FAMILIES, OPS, each_family

# Each call needs 2 GiB or more, and half a GiB is left.
CAPPED = """
import resource, pytest, torch, torch_ext
from tests.support.entries import call
from tests.support.helpers import tensors_in
from tests.support.opinfos import FAMILIES
def peak_mib(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
torch_ext.stack([torch.zeros(10**5)] * 2)  # starts the threads
growing = torch_ext.TensorArray((), dtype=torch.int64)
cases = [case for family in FAMILIES for case in family.too_large(2**28)]
cases.append((call(growing.write, 2**28, torch.tensor(0)), "allocate"))
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29,) * 2)
shapes, before = [x.shape for x in tensors_in(cases)], peak_mib()
for each, words in cases:
    with pytest.raises(RuntimeError) as caught:
        each.run()
    assert words in str(caught.value).splitlines()[0], (words, caught.value)
assert peak_mib() - before < 64, "a call started on its work"
assert [x.shape for x in tensors_in(cases)] == shapes and growing.length == 0
assert torch_ext.stack([torch_ext.range(10**6)] * 2).sum() == 10**6 * (10**6 - 1)
"""


@pytest.mark.kernel_only
def test_size_that_cannot_be_allocated_raises_before_any_work():
    run_python("-c", CAPPED)


class MallocCounts(ctypes.Structure):
    _fields_ = [(f"word{i}", ctypes.c_size_t) for i in range(10)]


def bytes_and_objects_in_use():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocCounts
    counts = mallinfo()
    return counts.word4 + counts.word7, sys.getallocatedblocks()  # mapped, and in the heap


def growth_over(rounds, calls):
    """Returns the growth in heap bytes, Python objects and argument references."""

    def state():
        references = sum(sys.getrefcount(x) + x._use_count() for x in tensors)
        return *bytes_and_objects_in_use(), references

    def repeat(times):
        for _ in range(times):
            for function, args, kwargs in calls:
                with contextlib.suppress(RuntimeError, IndexError, ValueError):
                    function(*args, **kwargs)

    tensors = tensors_in(calls)
    repeat(20)
    before = state()
    repeat(rounds)
    return [after - first for first, after in zip(before, state(), strict=True)]


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
@pytest.mark.slow
@pytest.mark.kernel_only
def test_a_million_calls_leak_nothing():
    calls = [
        call(function, *sample.args, **sample.kwargs)
        for info in OPS
        for sample in info.samples()[:5]
        for function in (info.function,) * 5 + (info.op,)
    ]
    for family in FAMILIES:
        calls += [*family.other_calls(), *family.bad_without_data(), *family.bad_values()]
    rounds = 10**6 // len(calls) + 1
    heap_bytes, objects, references = growth_over(rounds, calls)
    # One call that leaked the smallest block each round would exceed these bounds.
    assert heap_bytes < 16 * rounds and objects < rounds / 2 and references == 0

    kept = []
    assert min(growth_over(rounds, [call(lambda x: kept.append((x, x + 1)), t(0))])) >= rounds


def test_eight_threads_at_once_get_the_right_results():
    parts = [make((300, 200), layout="permuted") for _ in range(5)]
    stacked, cache = stack_oracle(parts, 2), torch.zeros(8, 300, 200)
    start = threading.Barrier(8)

    def work(thread):
        start.wait()
        for first in range(thread * 10**5, thread * 10**5 + 360, len(OPS) * 3):
            check_seeds(range(first, first + len(OPS) * 3))
            assert_same_bits(torch_ext.stack(parts, 2), stacked)
            assert_same_bits(torch_ext.unbind_copy(stacked, 2), parts)
            torch_ext.array_write(cache, t(thread), parts[thread % 5])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert_same_bits(cache, stack_oracle([parts[thread % 5] for thread in range(8)]))


def lets_another_thread_run(function, args, kwargs):
    ticks, stop = [], threading.Event()

    def tick():
        while not stop.is_set():
            ticks.append(time.sleep(1e-4))

    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)  # the GIL now changes hands only when it is given up
    try:
        ticker.start()
        before = len(ticks)
        kept = [function(*args, **kwargs) for _ in range(5)]  # freeing a tensor gives it up too
        return bool(kept) and len(ticks) > before
    finally:
        stop.set()
        ticker.join()
        sys.setswitchinterval(interval)


@each_family
@pytest.mark.kernel_only
def test_long_calls_release_the_gil(family, set_threads):
    set_threads(1)
    for long_call in family.long_calls(2**21):
        # On busy cores the other thread may miss its chance.
        assert any(lets_another_thread_run(*long_call) for _ in range(10)), long_call.function


@pytest.mark.kernel_only
def test_short_call_keeps_the_gil():
    assert not lets_another_thread_run(*call(torch_ext.stack, [t(0)]))
