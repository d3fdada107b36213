"""Times calls in turn, on the CPU or a GPU, and measures their memory."""

import ctypes
import gc
import random
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

import torch_ext

Call = Callable[[], Any]

# A batch of calls lasts about this long: far above the clock's grain, and short enough that all
# contenders of a round meet the same state of the machine.
BATCH_SECONDS = 0.004

# A call this long has outgrown the caches, so it needs neither a warm-up nor a second look.
LONG_CALL_SECONDS = 0.05

# Several times any GPU's L2 cache.
FLUSH_BYTES = 256 << 20

# No GPU's clock is faster, so a spin of this many cycles lasts at least a second.
GPU_CYCLES_PER_SECOND = 3e9


def time_interleaved(calls: Mapping[str, Call], rounds: int, device: str) -> dict[str, list[float]]:
    """Seconds per call in a loop. On a GPU that is the host's time or the device's, if longer."""

    def batch_timer(call: Call) -> Call:
        if _time(call, 1, device) >= LONG_CALL_SECONDS:
            return lambda: _time(call, 1, device)
        repeats = max(1, round(BATCH_SECONDS / min(_time(call, 1, device) for _ in range(2))))

        def timer() -> float:
            call()  # takes the caches and the threads back from the last contender
            return _time(call, repeats, device)

        return timer

    return _take_turns({name: batch_timer(call) for name, call in calls.items()}, rounds)


def time_on_gpu(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """Seconds between CUDA events around one call, with a cold L2 and the host well ahead."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def event_timer(call: Call) -> Call:
        head_start = 1e-4 + min(_time(call, 1, "cuda") for _ in range(3))

        def timer() -> float:
            torch.cuda._sleep(int(head_start * GPU_CYCLES_PER_SECOND))
            flush.zero_()
            start.record()
            call()
            end.record()
            end.synchronize()
            return start.elapsed_time(end) / 1e3

        return timer

    return _take_turns({name: event_timer(call) for name, call in calls.items()}, rounds)


def peak_extra_bytes(call: Call) -> int:
    """The peak of resident memory during a call, over what is resident while its result lives.

    This sees every allocator, and is accurate to about one huge page, 2 MiB.
    """
    _, peak, after = _resident_bytes(call)
    return max(0, peak - after)


def peak_bytes(call: Call) -> int:
    """The same, over what was resident before, and so with the result."""
    before, peak, _ = _resident_bytes(call)
    return peak - before


def peak_extra_gpu_bytes(call: Call) -> int:
    """The same, as torch's CUDA allocator counts it."""
    torch.cuda.reset_peak_memory_stats()
    kept = call()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del kept
    return extra


def _resident_bytes(call: Call) -> tuple[int, int, int]:
    """Before a call, at its peak, and while its result lives."""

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


def _take_turns(timers: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """The order changes each round, so no one always follows the same rival."""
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
    return seconds


def _time(call: Call, repeats: int, device: str) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats
