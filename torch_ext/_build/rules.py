"""The compiler flags, and the ninja file that applies them."""

import os
import platform
import shlex
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from . import toolkit

# The operators need libtorch alone. The Python entries are a module on top of them.
OPERATORS_LIBRARY, LIBRARY = "libtorch_ext.so", "_C.so"
PYTHON_FOLDER = "python"

# Contraction is off so that no result depends on whether an instruction set has FMA.
# The few exported functions are inlined and called directly, as the hidden ones are.
COMPILE_FLAGS = (
    "-std=c++20 -DNDEBUG -fPIC -pthread -fvisibility=hidden -fno-semantic-interposition"
    " -ffp-contract=off -Wall"
)
# Code that only checks and dispatches is no quicker at -O3, and much slower to compile.
# Its many small calls into torch are quicker without the procedure linkage table.
KERNEL_FLAGS, GLUE_FLAGS = "-O3", "-O2 -fno-plt -fvisibility-inlines-hidden"
TORCH_LIBRARIES, PYTHON_LIBRARIES = "-lc10 -ltorch_cpu", "-ltorch_python"
# With the old tag, the library beside the module comes before any on LD_LIBRARY_PATH.
LOOK_BESIDE = "-Wl,--disable-new-dtags,-rpath,$ORIGIN"

# Without NDEBUG, which would hide the declaration of device assertions.
NVCC_FLAGS = "-std=c++20 -O3 --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden,-Wall"
CUDA_GLUE_FLAGS = "-DEXT_WITH_CUDA"

# The glue: the folders whose files include torch's headers. Parsing those takes longer than
# compiling any one file, so each folder is one unit. Its files see one another's anonymous
# namespaces, which is why each family has a named namespace around its own.
GLUE_FOLDERS = (PYTHON_FOLDER, "autograd", "ops", "acceleration")  # the slowest first

# Compiled once per instruction set; cpu/isa.cpp picks one at run time.
HOT_LOOPS = "cpu/simd/loops.cpp"
AVX2_FLAGS = "-mavx2 -mfma -mf16c -mtune=skylake"
X86_FLAGS = {
    "avx2": AVX2_FLAGS,
    "avx512": f"{AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512",
}


class Unit(NamedTuple):
    """One run of a compiler."""

    output: str
    source: str  # relative to csrc/
    flags: str
    rule: str = "compile"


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


def glue_units(files: Sequence[str], *, with_cuda: bool) -> list[Unit]:
    """A unit for each glue folder: its last file, with the others included ahead of it."""
    flags = f"{GLUE_FLAGS} {CUDA_GLUE_FLAGS}" if with_cuda else GLUE_FLAGS
    units = []
    for folder in GLUE_FOLDERS:
        if sources := [x for x in files if x.startswith(f"{folder}/") and x.endswith(".cpp")]:
            includes = "".join(f" -include csrc/{source}" for source in sources[:-1])
            units.append(Unit(f"{folder}.cpp.o", sources[-1], flags + includes))
    return units


def cpu_units(files: Sequence[str]) -> list[Unit]:
    units = [
        Unit(f"{name}.o", name, KERNEL_FLAGS)
        for name in files
        if name.endswith(".cpp") and name.split("/")[0] not in GLUE_FOLDERS
    ]
    if platform.machine() == "x86_64":
        # Linked after the baseline, so that the linker keeps the baseline's copy of any shared
        # inline function.
        units += [
            Unit(f"{HOT_LOOPS}.{isa}.o", HOT_LOOPS, f"{KERNEL_FLAGS} -DEXT_ISA={isa} {flags}")
            for isa, flags in X86_FLAGS.items()
        ]
    return units


def ninja_file(files: Sequence[str], cuda: toolkit.Toolkit | None) -> str:
    units = glue_units(files, with_cuda=cuda is not None) + cpu_units(files)
    torch_flags = [f"-L{Path(torch.__file__).parent / 'lib'}", *TORCH_LIBRARIES.split()]
    python_flags = [LOOK_BESIDE, *torch_flags, *PYTHON_LIBRARIES.split()]
    operators_flags = [f"-Wl,-soname,{OPERATORS_LIBRARY}", *torch_flags]
    if cuda:
        targets = _quote(cuda.architecture_flags(toolkit.architectures()))
        units += [Unit(f"{x}.o", x, targets, "nvcc") for x in files if x.endswith(".cu")]
        # torch has already loaded this runtime when the library is.
        runtime = f"-l:libcudart.so.{cuda.version[0]}"
        folders = [f"-L{folder}" for folder in cuda.libraries]
        operators_flags += ["-lc10_cuda", "-ltorch_cuda", *folders, runtime]
    python = [unit.output for unit in units if unit.source.startswith(f"{PYTHON_FOLDER}/")]
    operators = [unit.output for unit in units if unit.output not in python]

    compilers = {"compile": f"$cxx {COMPILE_FLAGS} {_quote(include_flags(cuda))}"}
    if cuda:
        compilers["nvcc"] = f"{_quote(cuda.nvcc)} {NVCC_FLAGS}"
    lines = [f"cxx = {_quote(toolkit.host_compiler())}"]
    extra = "".join(f" {_quote([flag])}" for flag in shlex.split(extra_flags()))
    for rule, compiler in compilers.items():
        flags = "$flags" + extra * (rule == "compile")
        lines += [
            f"rule {rule}",
            f"  command = {compiler} {abi_flag()} -Icsrc {flags} -MMD -MF $out.d -c $in -o $out",
            "  depfile = $out.d",
            "  deps = gcc",
            "  description = $out",
        ]
    lines += [
        "rule link",
        f"  command = $cxx -shared -pthread{extra} $in $flags -o $out",
        "  description = $out",
        # ninja starts jobs in this order. With the slow ones first, no core idles at the end.
        *(
            f"build {unit.output}: {unit.rule} csrc/{unit.source}\n  flags = {unit.flags}"
            for unit in sorted(units, key=_is_quick)
        ),
        f"build {OPERATORS_LIBRARY}: link {' '.join(operators)}",
        f"  flags = {_quote(operators_flags)}",
        f"build {LIBRARY}: link {' '.join(python)} {OPERATORS_LIBRARY}",
        f"  flags = {_quote(python_flags)}",
    ]
    return "\n".join(lines) + "\n"


def _is_quick(unit: Unit) -> bool:
    return unit.source.startswith("cpu/") and unit.source != HOT_LOOPS


def _quote(words: Sequence[str]) -> str:
    return shlex.join(words).replace("$", "$$")
