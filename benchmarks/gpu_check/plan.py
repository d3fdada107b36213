"""The commands that build, test and time the CUDA kernels, in their order and with their limits."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu_check.processes import ROOT, Step

TEST, BENCH = "test", "bench"
# Each entry is a test file, or a folder with a test file for each operator family.
TEST_FILES = {path.stem: path.relative_to(ROOT) for path in sorted(ROOT.glob("tests/gpu/test_*"))}
USUAL_SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
PARTS = [TEST, BENCH, *TEST_FILES, *USUAL_SANITIZER_TOOLS, "initcheck"]

# The time limit of each half of the check (tests and benchmarks). With the grace period of a
# late step, one half ends within five minutes, and both within ten.
HALF_SECONDS = 280

# The test processes run in parallel, and would starve each other if each had a thread per core.
_FEW_THREADS = {"OMP_NUM_THREADS": "2"}

FIND_GPUS = "gpu"
_FIND_GPUS_PROGRAM = """
import sys, torch
if not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} sees no GPU")
gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
architectures = sorted({f"{gpu.major}.{gpu.minor}" for gpu in gpus})
print(f"{gpus[0].name}, torch {torch.__version__}, architectures:", *architectures)
"""

# Without a CUDA toolkit the build succeeds but has no CUDA kernels, which only a launch reveals.
_FIRST_LAUNCH_PROGRAM = "import torch_ext; print(torch_ext.range(3, device='cuda'))"


@dataclass(frozen=True)
class Stage:
    """Steps that run side by side."""

    steps: Sequence[Step]
    log: str
    # In seconds from the start of the check, so a stage that ends early leaves the next more time.
    ends_by: float
    is_required: bool = False  # whether the later stages are pointless if it fails


def stages_for(
    parts: Sequence[str],
    half_seconds: float,
    sanitizer: str,
    benchmark_arguments: Sequence[str],
    folder: Path,
) -> list[Stage]:
    def required(name: str, fraction_of_half: float, *arguments: str) -> Stage:
        step = Step(name, [sys.executable, *arguments])
        return Stage([step], "build.log", fraction_of_half * half_seconds, is_required=True)

    stages = [
        required(FIND_GPUS, 0.25, "-c", _FIND_GPUS_PROGRAM),
        required("build", 0.8, "-m", "torch_ext"),
        required("first launch", 0.9, "-c", _FIRST_LAUNCH_PROGRAM),
    ]
    named = [part for part in parts if part not in (TEST, BENCH)]
    if names := dict.fromkeys([*TEST_FILES, *USUAL_SANITIZER_TOOLS] * (TEST in parts) + named):
        tests = [_tests(x) if x in TEST_FILES else _sanitized(x, sanitizer) for x in names]
        stages.append(Stage(tests, "tests.log", half_seconds))
    if BENCH in parts:
        # The caller's arguments come last, so that `--compile` among them wins.
        options = ["--device", "cuda", "--no-compile", "--out", str(folder), *benchmark_arguments]
        step = Step("benchmarks", [sys.executable, "-m", "benchmarks", "operators", *options])
        stages.append(Stage([step], "benchmarks.log", (2 if names else 1) * half_seconds))
    return stages


def build_settings(gpus_found: str) -> dict[str, str]:
    """Limits the build to the architectures that the FIND_GPUS step printed, to shorten it."""
    return {"TORCH_CUDA_ARCH_LIST": gpus_found.partition("architectures: ")[2].partition("\n")[0]}


def _tests(stem: str) -> Step:
    options = ["-q", "-p", "no:cacheprovider", "--tb=short", str(TEST_FILES[stem])]
    return Step(stem, [sys.executable, "-m", "pytest", *options], _FEW_THREADS)


def _sanitized(tool: str, sanitizer: str) -> Step:
    options = f"--tool {tool} --error-exitcode 1 --launch-timeout 600 --kernel-name kns=3ext4cuda"
    command = [*shlex.split(f"{sanitizer} {options}"), *_tests("test_kernels").command]
    # Without the caching allocator each tensor is its own allocation, whose bounds memcheck knows.
    return Step(tool, command, {**_FEW_THREADS, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
