"""Finds a CUDA toolkit that suits this torch, or says why there is none."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

# A GPU runs the code of any lower minor version. The PTX serves those between and after.
DEFAULT_ARCHITECTURES = "7.5+PTX 8.0 9.0 10.0 12.0+PTX"

# Kernel arguments of more than 4 KiB need both.
OLDEST_TOOLKIT, OLDEST_ARCHITECTURE = (12, 1), 70


class NoToolkitError(Exception):
    """Why the CUDA kernels cannot be built."""


@dataclass(frozen=True)
class Toolkit:
    nvcc: tuple[str, ...]  # with its choice of host compiler
    version: tuple[int, int]
    includes: tuple[str, ...]
    libraries: tuple[str, ...]

    def architecture_flags(self, architectures: str) -> list[str]:
        """Leaves out what this nvcc cannot build, since the list is often set for other code."""
        listed = subprocess.run(
            [*self.nvcc, "--list-gpu-arch"], capture_output=True, text=True, check=True
        ).stdout.split()
        flags = []
        for major, minor, ptx in re.findall(r"(\d+)\.(\d)[af]?(\+PTX)?", architectures):
            number = major + minor
            if f"compute_{number}" in listed and int(number) >= OLDEST_ARCHITECTURE:
                codes = f"sm_{number}" + f",compute_{number}" * bool(ptx)
                flags.append(f"-gencode=arch=compute_{number},code=[{codes}]")
        if not flags and architectures != DEFAULT_ARCHITECTURES:
            return self.architecture_flags(DEFAULT_ARCHITECTURES)
        return list(dict.fromkeys(flags))


def architectures() -> str:
    return os.environ.get("TORCH_CUDA_ARCH_LIST") or DEFAULT_ARCHITECTURES


def host_compiler() -> list[str]:
    """The words of `CXX`, which may hold a launcher before the compiler and flags after it."""
    return shlex.split(os.environ.get("CXX", "")) or ["g++"]


def _host_compiler_program() -> str:
    """nvcc takes the compiler alone: the last word of `CXX` that names a program."""
    words = host_compiler()
    return next(filter(shutil.which, reversed(words)), words[0])


def why_unwanted() -> str | None:
    """The reason to leave CUDA out whatever toolkit there is, if any."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build"
    if os.environ.get("TORCH_EXT_CUDA") == "0":
        return "TORCH_EXT_CUDA is 0"
    return None


def find() -> Toolkit:
    """The first toolkit of torch's major CUDA version that works with the host compiler."""
    if reason := why_unwanted():
        raise NoToolkitError(reason)
    wanted = str(torch.version.cuda)
    major = int(wanted.split(".")[0])
    reasons = []
    for nvcc in dict.fromkeys(_candidates(wanted)):
        try:
            toolkit = probe(nvcc)
        except NoToolkitError as error:
            reasons.append(str(error))
            continue
        if toolkit.version[0] == major and toolkit.version >= OLDEST_TOOLKIT:
            return toolkit
        reasons.append(f"{nvcc} is CUDA {toolkit.version[0]}.{toolkit.version[1]}")
    raise NoToolkitError(
        f"torch is built for CUDA {wanted}, but {'; '.join(reasons) or 'nvcc was not found'}. "
        f"Install a CUDA {major} toolkit (12.1 or later), and put nvcc on the PATH or set CUDA_HOME"
    )


def probe(nvcc: str) -> Toolkit:
    """Asks nvcc itself where its toolkit is: the one on the PATH may be a wrapper outside it."""
    command = (nvcc, "-ccbin", _host_compiler_program())
    try:
        # Preprocessing is enough for CUDA's headers to reject a host compiler.
        trial = [*command, "-v", "-E", "-x", "cu", os.devnull, "-o", os.devnull]
        finished = subprocess.run(trial, capture_output=True, text=True, check=False)
    except OSError as error:
        raise NoToolkitError(f"{nvcc} cannot be run ({error.strerror})") from error
    log = finished.stderr
    version = re.search(r"__CUDACC_VER_MAJOR__=(\d+) -D__CUDACC_VER_MINOR__=(\d+)", log)
    if finished.returncode != 0 or version is None:
        complaints = [line for line in log.splitlines() if line and not line.startswith("#")]
        raise NoToolkitError(f"{nvcc} fails with {command[-1]} ({' '.join(complaints)[:400]})")

    def folders(variable: str, flag: str) -> tuple[str, ...]:
        settings = re.findall(rf"^#\$ {variable}=(.*)", log, re.MULTILINE)
        words = shlex.split(settings[-1] if settings else "")
        return tuple(word.removeprefix(flag) for word in words if word.startswith(flag))

    return Toolkit(
        command,
        (int(version[1]), int(version[2])),
        folders("INCLUDES", "-I"),
        folders("LIBRARIES", "-L"),
    )


def _candidates(version: str) -> Iterator[str]:
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        yield str(Path(home, "bin", "nvcc"))
        return
    for place in ("nvcc", f"/usr/local/cuda-{version}/bin/nvcc", "/usr/local/cuda/bin/nvcc"):
        if found := shutil.which(place):
            yield found
