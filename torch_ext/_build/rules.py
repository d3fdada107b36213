"""The compiler flags, and the ninja file that applies them."""

import os
import platform
import shlex
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import torch

from . import checksums, toolkit

LIBRARY = "_C.so"

# Part of each command, so that a build that is killed leaves its finished outputs usable.
RECORD_CHECKSUM = f"sha256sum $out > $out{checksums.SUFFIX}"

# Contraction is off so that no result depends on whether an instruction set has FMA.
COMPILE_FLAGS = "-std=c++20 -DNDEBUG -fPIC -fopenmp -fvisibility=hidden -ffp-contract=off -Wall"
# Code that only checks and dispatches is no quicker at -O3, and much slower to compile.
KERNEL_FLAGS, GLUE_FLAGS = "-O3", "-O2"
TORCH_LIBRARIES = "-lc10 -ltorch_cpu -ltorch_python"

# Without NDEBUG, which would hide the declaration of device assertions.
NVCC_FLAGS = "-std=c++20 -O3 --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden,-Wall"
CUDA_GLUE_FLAGS = "-DEXT_WITH_CUDA"

# Compiled once per instruction set; cpu/isa.cpp picks one at run time.
HOT_LOOPS = "cpu/simd/loops.cpp"
AVX2_FLAGS = "-mavx2 -mfma -mf16c -mtune=skylake"
X86_FLAGS = {
    "avx2": AVX2_FLAGS,
    "avx512": f"{AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512",
}


def extra_flags() -> str:
    """Not CXXFLAGS, which conda sets to flags that would slow the kernels."""
    return os.environ.get("TORCH_EXT_CXXFLAGS", "")


def abi_flag() -> str:
    return f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"


def include_flags(cuda: toolkit.Toolkit | None) -> list[str]:
    folders = [
        Path(torch.__file__).parent / "include",
        *(cuda.includes if cuda else ()),
        sysconfig.get_path("include"),
    ]
    # conda keeps torch's headers under its prefix. No other prefix may be named: with
    # /usr/include among these, the standard library no longer finds the C headers.
    if Path(sys.base_prefix, "conda-meta").is_dir():
        folders.append(Path(sys.base_prefix, "include"))
    return [f"-isystem{folder}" for folder in folders]


def ninja_file(files: Sequence[str], cuda: toolkit.Toolkit | None) -> str:
    glue_flags = f"{GLUE_FLAGS} {CUDA_GLUE_FLAGS}" if cuda else GLUE_FLAGS
    units = [
        (f"{name}.o", "compile", name, KERNEL_FLAGS if name.startswith("cpu/") else glue_flags)
        for name in files
        if name.endswith(".cpp")
    ]
    if platform.machine() == "x86_64":
        # After the baseline, so that the linker keeps its copy of any shared inline function.
        units += [
            (
                f"{HOT_LOOPS}.{isa}.o",
                "compile",
                HOT_LOOPS,
                f"{KERNEL_FLAGS} -DEXT_ISA={isa} {flags}",
            )
            for isa, flags in X86_FLAGS.items()
        ]
    libraries = [f"-L{Path(torch.__file__).parent / 'lib'}", *TORCH_LIBRARIES.split()]
    if cuda:
        targets = _quote(cuda.architecture_flags(toolkit.architectures()))
        units += [(f"{name}.o", "nvcc", name, targets) for name in files if name.endswith(".cu")]
        # torch has already loaded this runtime when the library is.
        runtime = f"-l:libcudart.so.{cuda.version[0]}"
        libraries += ["-lc10_cuda", "-ltorch_cuda", *(f"-L{x}" for x in cuda.libraries), runtime]

    compilers = {"compile": f"$cxx {COMPILE_FLAGS} {_quote(include_flags(cuda))}"}
    if cuda:
        compilers["nvcc"] = f"{_quote(cuda.nvcc)} {NVCC_FLAGS}"
    lines = [f"cxx = {toolkit.host_compiler()}"]
    extra = "".join(f" {_quote([flag])}" for flag in shlex.split(extra_flags()))
    for rule, compiler in compilers.items():
        flags = "$flags" + extra * (rule == "compile")
        lines += [
            f"rule {rule}",
            f"  command = {compiler} {abi_flag()} -Icsrc {flags} -MMD -MF $out.d -c $in -o $out"
            f" && {RECORD_CHECKSUM}",
            "  depfile = $out.d",
            "  deps = gcc",
            "  description = $out",
        ]
    lines += [
        "rule link",
        f"  command = $cxx -shared -fopenmp{extra} $in {_quote(libraries)} -o $out"
        f" && {RECORD_CHECKSUM}",
        "  description = $out",
        *(
            f"build {out}: {rule} csrc/{name}\n  flags = {flags}"
            for out, rule, name, flags in units
        ),
        f"build {LIBRARY}: link {' '.join(unit[0] for unit in units)}",
    ]
    return "\n".join(lines) + "\n"


def _quote(words: Sequence[str]) -> str:
    return shlex.join(words).replace("$", "$$")
