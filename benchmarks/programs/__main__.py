"""Runs one program, and prints its time, its peak memory and a hash of its results, as JSON."""

import argparse
import hashlib
import importlib
import json
import time
from pathlib import Path

import torch

from benchmarks.programs import PROGRAMS

parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
parser.add_argument("name", choices=PROGRAMS)
parser.add_argument("--accelerate", action="store_true")
args = parser.parse_args()
module, function = PROGRAMS[args.name].split(".")
program = getattr(importlib.import_module(f"benchmarks.programs.{module}"), function)
if args.accelerate:
    importlib.import_module("torch_ext").accelerate()
torch.manual_seed(0)

digest, start = hashlib.sha256(), time.perf_counter()
for result in program():
    hashing = time.perf_counter()
    digest.update(result.detach().contiguous().numpy().data)
    start += time.perf_counter() - hashing
seconds = time.perf_counter() - start

peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
print(json.dumps({"seconds": seconds, "peak_mib": peak_kib / 1024, "bits": digest.hexdigest()}))
