"""Times calls side by side, on the CPU or a GPU, and measures their memory."""

import ctypes
import gc
import os
import platform
import random
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

import torch_ext
from benchmarks.timings import Timings
from torch_ext._core.native import direct

Call = Callable[[], Any]
Timer = Callable[[], float]  # measures one call for one round, and returns its seconds
MakeTimer = Callable[[Call], Timer]

STOCK_HAS_HUGE_PAGES = os.environ.get("THP_MEM_ALLOC_ENABLE") == "1"

# A batch of calls lasts about this long. That is far above the clock's resolution, and short
# enough that all contenders of a round find the machine in the same state.
BATCH_SECONDS = 0.004

# A call this long works on more data than the caches hold, so it is timed once, with no warm-up.
LONG_CALL_SECONDS = 0.05

# Several times the size of any GPU's L2 cache.
FLUSH_BYTES = 256 << 20

# No GPU's clock is faster, so a spin of this many cycles lasts at least a second.
GPU_CYCLES_PER_SECOND = 3e9


def describe_machine(device: str = "cpu") -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    if device == "cuda":
        gpu = torch.cuda.get_device_name()
        return {"gpu": gpu, "processor": processor, "torch": f"torch {torch.__version__}"}
    return {
        "processor": processor,
        "isa": direct.cpu_isa(),
        "threads": f"{torch.get_num_threads()} threads",
        "torch": f"torch {torch.__version__}" + " with huge pages" * STOCK_HAS_HUGE_PAGES,
    }


def mean_seconds(call: Call, repeats: int = 1, device: str = "cpu") -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return (time.perf_counter() - start) / repeats


def batch_timer(call: Call, device: str = "cpu", seconds: float = BATCH_SECONDS) -> Timer:
    """Times calls in a loop. On a GPU that gives the longer of the host's and the device's time."""
    if mean_seconds(call, 1, device) >= LONG_CALL_SECONDS:
        return lambda: mean_seconds(call, 1, device)
    repeats = max(1, round(seconds / min(mean_seconds(call, 1, device) for _ in range(2))))

    def timer() -> float:
        call()  # warms up the caches and the threads, which the previous contender has used
        return mean_seconds(call, repeats, device)

    return timer


def time_interleaved(
    calls: Mapping[str, Call], rounds: int, make_timer: MakeTimer = batch_timer
) -> Timings:
    """Times each call once a round, in shuffled order, so that none always follows another."""
    timers = {name: make_timer(call) for name, call in calls.items()}
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    order, shuffler = list(timers), random.Random(0)
    gc.disable()
    try:
        for _ in range(rounds):
            shuffler.shuffle(order)
            for name in order:
                seconds[name].append(timers[name]())
    finally:
        gc.enable()
    return Timings(seconds)


def time_on_gpu(calls: Mapping[str, Call], rounds: int) -> Timings:
    """Times single calls between CUDA events, with a cold L2 cache.

    The GPU first spins for as long as the host needs to queue the call, which hides that time.
    """
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def event_timer(call: Call) -> Timer:
        head_start = 1e-4 + min(mean_seconds(call, 1, "cuda") for _ in range(3))

        def timer() -> float:
            torch.cuda._sleep(int(head_start * GPU_CYCLES_PER_SECOND))
            flush.zero_()
            start.record()
            call()
            end.record()
            end.synchronize()
            return start.elapsed_time(end) / 1e3

        return timer

    return time_interleaved(calls, rounds, event_timer)


def peak_extra_bytes(call: Call) -> int:
    """The peak of resident memory during a call, less what is resident while its result is alive.

    This sees every allocator, and is accurate to about one huge page, 2 MiB.
    """
    _, peak, after = _resident_bytes(call)
    return max(0, peak - after)


def peak_bytes(call: Call) -> int:
    """The peak of resident memory during a call, less what was resident before the call."""
    before, peak, _ = _resident_bytes(call)
    return peak - before


def peak_extra_gpu_bytes(call: Call) -> int:
    """Like `peak_extra_bytes`, for the memory that torch's CUDA allocator counts."""
    torch.cuda.reset_peak_memory_stats()
    kept = call()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del kept
    return extra


def _resident_bytes(call: Call) -> tuple[int, int, int]:
    """Resident memory before a call, at its peak, and while its result is alive."""

    def read(field: str) -> int:
        torch_ext.empty_cache()
        ctypes.CDLL(None).malloc_trim(0)
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024

    before = read("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    kept = call()
    peak, after = read("VmHWM"), read("VmRSS")
    del kept
    return before, peak, after
