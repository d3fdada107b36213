"""Memory that runs out, leaks, and threads."""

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
from tests import oracles
from tests.bad_inputs import bad_values, bad_without_data, call
from tests.fuzz.check import NAMES, check_seeds
from tests.helpers import assert_same_bits, make, run_python, tensors_in
from tests.opinfos import OPS

# Each call needs 2 GiB or more, and half a GiB is left.
CAPPED = """
import resource, torch
from torch_ext import *
def zeros(*shape): return torch.zeros((), dtype=torch.int64).expand(shape)
def peak_mib(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
stack([zeros(10**5)] * 2)  # starts the threads
untouched = torch.empty(2, 2**28)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29,) * 2)
N, out, before = 2**28, torch.empty(0, dtype=torch.int64), peak_mib()
growing = TensorArray((), dtype=torch.int64)
for text in {calls}:
    try:
        eval(text)
    except RuntimeError as error:
        print(str(error).splitlines()[0])
assert peak_mib() - before < 64, "a call started on its work"
assert out.shape == (0,) and growing.length == 0
assert stack([range(10**6)] * 2).sum() == 10**6 * (10**6 - 1)
"""
TOO_LARGE = {
    "stack([zeros(N)])": "ext::stack: cannot allocate an output of shape [1, 268435456]",
    "stack([zeros(N)], out=out)": "ext::stack: cannot resize out to shape [1, 268435456]",
    "stack([zeros(N), zeros(N)._neg_view()], out=untouched)": "ext::stack: cannot allocate",
    "unbind(zeros(10**7))": "ext::unbind: dim 0 has 10000000 slices, more than memory can list",
    "unbind_copy(zeros(10**7))": "ext::unbind_copy: dim 0 has 10000000 slices, more than memory",
    "unbind_copy(zeros(2**12, 2**16))": "ext::unbind_copy: cannot allocate 4096 outputs of 524288",
    "range(N)": "ext::range: cannot allocate",
    "ranges(0, N)": "ext::ranges: cannot allocate",
    "ranges(0, zeros(N))": "ext::ranges: cannot allocate",
    "shard_index(zeros(N), 4, 2, 0)": "ext::shard_index: cannot allocate",
    "shard_range(zeros(N), 0, 2)": "ext::shard_range: cannot allocate",
    "array_read(zeros(1, N), zeros())": "ext::array_read: cannot allocate",
    "array_read_rows(zeros(N, 1), zeros(N))": "ext::array_read_rows: cannot allocate",
    "growing.write(N, zeros())": "allocate",
}


def test_size_that_cannot_be_allocated_is_refused_before_any_work():
    errors = run_python("-c", CAPPED.format(calls=list(TOO_LARGE))).stdout.splitlines()
    for expected, error in zip(TOO_LARGE.values(), errors, strict=True):
        assert expected in error


# Each trial is a child with `margin` bytes for each slice, of the 550 to 1,450 that one needs.
NEAR_THE_LIMIT = """
import contextlib, os, resource, torch, torch_ext
from torch.autograd import forward_ad
torch.set_num_threads(1)
def trial(function, kind, margin, count={count}):
    with forward_ad.dual_level() if kind == "tangent" else contextlib.nullcontext():
        whole = torch.zeros(count, requires_grad=kind in ("grad", "stock views"))
        torch._C._set_view_replay_enabled(kind == "stock views")
        if kind == "tangent":
            whole = forward_ad.make_dual(whole, torch.ones(count))
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limit = mapped + margin * count
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            return "listed" if len(function(whole)) == count else "short"
        except Exception as error:
            return repr(error).replace(str(limit >> 20), "LIMIT")
with forward_ad.dual_level():
    forward_ad.make_dual(torch.ones(1), torch.ones(1))  # imports what it needs
for kind in ("plain", "grad", "tangent", "stock views"):
    for function in (torch_ext.{name}, torch.ops.ext.{name}):
        low, high = 256, 2304  # a bisection ends at the margin where a wrong estimate would show
        while high - low > 64:
            margin = (low + high) // 2
            if not os.fork():
                outcome = trial(function, kind, margin)
                print(outcome, flush=True)
                os._exit(outcome == "listed")
            status = os.waitstatus_to_exitcode(os.wait()[1])
            assert status >= 0, "killed by a signal"
            low, high = (low, margin) if status else (margin, high)
"""


@pytest.mark.parametrize("name", ["unbind", "unbind_copy"])
def test_slices_near_the_limit_are_listed_or_refused_in_our_words(name):
    code = NEAR_THE_LIMIT.format(name=name, count=100_000)
    outcomes = set(run_python("-c", code).stdout.splitlines())
    limit = "ulimit -v allows the process LIMIT MiB"
    too_many = f"ext::{name}: dim 0 has 100000 slices, more than memory can list; {limit}"
    too_large = f"ext::{name}: cannot allocate 100000 outputs of 4 bytes each; {limit}"
    assert outcomes - {repr(RuntimeError(too_large))} == {"listed", repr(RuntimeError(too_many))}


class MallocCounts(ctypes.Structure):
    _fields_ = [(f"word{i}", ctypes.c_size_t) for i in range(10)]


def bytes_and_objects_in_use():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocCounts
    counts = mallinfo()
    return counts.word4 + counts.word7, sys.getallocatedblocks()  # mapped, and in the heap


def growth_over(rounds, calls):
    """Of the heap's bytes, of Python's objects, and of references to the arguments."""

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
def test_a_million_calls_leak_nothing():
    leaf = torch.ones(2, 3, requires_grad=True)
    good = [
        call(function, *sample.args, **sample.kwargs)
        for info in OPS
        for sample in info.samples()[:5]
        for function in (info.function,) * 5 + (info.op,)
    ]
    good += [
        call(torch_ext.stack, [leaf, leaf]),
        call(torch_ext.unbind, leaf),
        call(torch_ext.unbind_copy, leaf),
        call(torch_ext.stack, [leaf.detach().T, leaf.detach().T.int()], -1),
        call(torch_ext.stack, [leaf, None]),
        call(torch_ext.range, 0, 1.0, 0.5),
    ]
    calls = [*good, *bad_without_data(), *bad_values()]
    rounds = 10**6 // len(calls) + 1
    heap_bytes, objects, references = growth_over(rounds, calls)
    # Any one of the calls that kept the least block would pass these.
    assert heap_bytes < 16 * rounds and objects < rounds / 2 and references == 0

    kept = []
    assert min(growth_over(rounds, [call(lambda x: kept.append((x, x + 1)), t(0))])) >= rounds


def test_eight_threads_at_once():
    parts = [make((300, 200), layout="permuted") for _ in range(5)]
    stacked, cache = oracles.stack(parts, 2), torch.zeros(8, 300, 200)
    start = threading.Barrier(8)

    def work(thread):
        start.wait()
        for first in range(thread * 10**5, thread * 10**5 + 360, len(NAMES) * 3):
            check_seeds(range(first, first + len(NAMES) * 3))
            assert_same_bits(torch_ext.stack(parts, 2), stacked)
            assert_same_bits(torch_ext.unbind_copy(stacked, 2), parts)
            torch_ext.array_write(cache, t(thread), parts[thread % 5])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert_same_bits(cache, oracles.stack([parts[thread % 5] for thread in range(8)]))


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


def test_long_calls_release_the_gil(set_threads):
    set_threads(1)  # leaves a core for the other thread
    ids = torch.zeros(2, 2**21, dtype=torch.int64)
    tall, rows = ids.T, torch.zeros(2**21, dtype=torch.int64)
    for long_call in [
        call(torch_ext.stack, [ids]),
        call(torch_ext.stack, [t(0)] * 10**5),
        call(torch_ext.stack, [rows] * 2, out=ids),
        call(torch_ext.unbind, rows[:30_000]),
        call(torch_ext.unbind_copy, ids),
        call(torch_ext.range, 2**22),
        call(torch_ext.ranges, 0, rows),
        call(torch_ext.shard_index, ids, 4, 2, 0),
        call(torch_ext.shard_range, ids, 0, 2),
        call(torch_ext.array_write, ids, t(0), rows),
        call(torch_ext.array_read, ids, t(0)),
        call(torch_ext.array_write_rows, tall, rows, rows),
        call(torch_ext.array_read_rows, tall, rows),
    ]:
        assert lets_another_thread_run(*long_call), long_call[0]
    assert not lets_another_thread_run(*call(torch_ext.stack, [t(0)]))
