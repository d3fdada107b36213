"""Measures what `import torch_ext` costs a process that has already imported torch."""

import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace

from benchmarks.report import table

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
    """The median seconds, MiB and modules of importing torch, and then those of torch_ext."""
    # An installed package has cached bytecode. The first run writes it, and is not counted.
    with tempfile.TemporaryDirectory() as bytecode:
        settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        command = [sys.executable, "-c", PROGRAM]
        runs = [subprocess.check_output(command, env=settings).split() for _ in range(RUNS + 1)]
    return [statistics.median(map(float, column)) for column in zip(*runs[1:], strict=True)]


def run(_: Namespace) -> None:
    figures = measure()
    targets = {"seconds": TARGET_SECONDS, "MiB": TARGET_MIB, "modules": None}
    rows = [
        [name, f"{stock:.4g}", f"{ours:.3g}", f"{ours / stock:.3f}", targets[name]]
        for name, stock, ours in zip(targets, figures[:3], figures[3:], strict=True)
    ]
    print(table(["", "torch", "torch_ext", "ratio", "target"], rows))
