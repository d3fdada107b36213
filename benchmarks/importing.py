"""What `import torch_ext` adds to a process that has torch: `python -m benchmarks.importing`."""

import os
import statistics
import subprocess
import sys
import tempfile

RUNS = 9
TARGET_SECONDS, TARGET_MIB = 0.15, 10

PROGRAM = """
import resource, sys, time

def state():
    pages = int(open("/proc/self/statm").read().split()[1])
    return time.perf_counter(), pages * resource.getpagesize() / 2**20, len(sys.modules)

states = [state()]
import torch
states.append(state())
import torch_ext
states.append(state())
print(*(after - before for pair in zip(states, states[1:]) for before, after in zip(*pair)))
"""


def measure() -> list[float]:
    """The medians of seconds, MiB and modules: torch's, and then ours."""
    with tempfile.TemporaryDirectory() as bytecode:  # which an installed package has
        settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        command = [sys.executable, "-c", PROGRAM]
        runs = [subprocess.check_output(command, env=settings).split() for _ in range(RUNS + 1)]
    return [statistics.median(map(float, column)) for column in zip(*runs[1:], strict=True)]


def main() -> None:
    figures = measure()
    print(f"{'':<10}{'torch':>10}{'torch_ext':>12}{'ratio':>10}{'target':>10}")
    targets = {"seconds": TARGET_SECONDS, "MiB": TARGET_MIB, "modules": ""}
    for (name, target), stock, ours in zip(targets.items(), figures[:3], figures[3:], strict=True):
        print(f"{name:<10}{stock:>10.4g}{ours:>12.3g}{ours / stock:>10.3f}{target:>10}")


if __name__ == "__main__":
    main()
