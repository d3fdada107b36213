"""Jobs stay on the calling thread while the other threads cannot run, and return to them later."""

import pytest

from tests.support.helpers import run_python

# A passive thread sleeps between jobs, so its count of context switches tells how often it was
# woken. With every thread on one core, no job gains by threads.
ON_ONE_CORE = """
import os, pathlib, threading, time, torch, torch_ext
torch.set_num_threads(2)
parts = [torch.arange(2.0**15)] * 2
expected = torch.stack(parts, 1).numpy()
torch_ext.stack(parts, 1)
workers = [x for x in os.listdir("/proc/self/task") if int(x) != threading.get_native_id()]
for thread in [0, *workers]:
    os.sched_setaffinity(int(thread), {min(os.sched_getaffinity(0))})

def wakings():
    texts = (pathlib.Path(f"/proc/self/task/{x}/status").read_text() for x in workers)
    return sum(int(text.split("\\nvoluntary_ctxt_switches:")[1].split()[0]) for text in texts)

def wakings_in(calls):
    before = wakings()
    for _ in range(calls):
        result = torch_ext.stack(parts, 1)
    assert (result.numpy() == expected).all()
    time.sleep(0.05)  # for the threads to go back to sleep
    return wakings() - before

wakings_in(5000)  # spends the credit
assert wakings_in(2000) < 500
time.sleep(1.1)  # the longest rest
assert wakings_in(100) > 0
torch_ext._core.native.direct.set_always_parallel(True)
assert wakings_in(2000) > 1000
"""


@pytest.mark.slow
def test_threads_are_left_alone_while_they_lose_time():
    run_python("-c", ON_ONE_CORE, OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
