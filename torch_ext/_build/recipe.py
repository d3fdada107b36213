"""The one recipe for the native library, used by `setup.py` and by the loader.

It imports nothing from the package, so that `setup.py` can run it before a binary exists. It
drives ninja itself because `torch.utils.cpp_extension` has no per-file flags, which the
instruction sets need, and leaves a stale lock when killed.
"""

import contextlib
import fcntl
import hashlib
import importlib.metadata
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import torch

LIBRARY = "_C.so"
RECORD = "build.json"

# Contraction is off so that no result depends on whether an instruction set has FMA.
COMPILE_FLAGS = "-std=c++20 -DNDEBUG -fPIC -fopenmp -fvisibility=hidden -ffp-contract=off -Wall"
# Code that only checks and dispatches is no quicker at -O3, and much slower to compile.
KERNEL_FLAGS, GLUE_FLAGS = "-O3", "-O2"
TORCH_LIBRARIES = "-lc10 -ltorch_cpu -ltorch_python"

# Compiled once per instruction set; cpu/isa.cpp picks one at run time.
HOT_LOOPS = "cpu/simd/loops.cpp"
AVX2_FLAGS = "-mavx2 -mfma -mtune=skylake"
X86_FLAGS = {
    "avx2": AVX2_FLAGS,
    "avx512": f"{AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512",
}


class BuildError(ImportError):
    """The native library could not be built."""


def cache_root() -> Path:
    if chosen := os.environ.get("TORCH_EXT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torch_ext")


def environment() -> dict[str, str]:
    """What a binary is tied to, apart from its sources."""
    return {
        "torch": str(torch.__version__),
        "torch_commit": torch.version.git_version,
        "cuda": str(torch.version.cuda),
        "cxx11_abi": str(int(torch.compiled_with_cxx11_abi())),
        "python": sysconfig.get_config_var("SOABI"),
        "libc": os.confstr("CS_GNU_LIBC_VERSION") or "unknown",
    }


def describe(sources: Path) -> dict[str, str]:
    """The record that a binary must carry to be loaded here."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for name, text in _read_sources(sources).items():
        digest.update(f"{name}:{len(text)}:".encode() + text)
    return {**environment(), "sources": digest.hexdigest()[:16]}


def folder_name(record: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    return f"torch-{record['torch']}-{digest[:12]}"


def read_record(folder: Path) -> dict[str, str] | None:
    """The record of the finished binary in `folder`, if there is one."""
    try:
        return json.loads((folder / RECORD).read_text()) if (folder / LIBRARY).is_file() else None
    except (OSError, ValueError):
        return None


def build(sources: Path, destination: Path) -> None:
    """Puts a binary and its record in `destination`, unless another process just did."""
    record = describe(sources)
    workspace = cache_root() / "objects" / folder_name(environment())
    with _locked(workspace) as lock:
        if read_record(destination) == record:
            return
        files = _read_sources(sources)
        for name, text in files.items():
            _write_if_changed(workspace / "csrc" / name, text)
        _write_if_changed(workspace / "build.ninja", _ninja_file(list(files)).encode())
        _run_ninja(workspace, lock)
        # The record goes last: a binary without one is never loaded.
        _write_if_changed(destination / LIBRARY, (workspace / LIBRARY).read_bytes())
        _write_if_changed(destination / RECORD, json.dumps(record, indent=2).encode())


def _read_sources(sources: Path) -> dict[str, bytes]:
    paths = sorted(path for path in sources.rglob("*") if path.suffix in (".cpp", ".h"))
    return {path.relative_to(sources).as_posix(): path.read_bytes() for path in paths}


def _write_if_changed(path: Path, content: bytes) -> None:
    """Writes atomically. Unchanged files keep their time, so ninja rebuilds by content."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


@contextlib.contextmanager
def _locked(workspace: Path) -> Iterator[int]:
    """Holds a lock that the kernel drops when its holders die, so none is ever stale."""
    workspace.mkdir(parents=True, exist_ok=True)
    with (workspace / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def _find_compiler() -> str:
    compiler = os.environ.get("CXX") or "g++"
    if shutil.which(shlex.split(compiler)[0]) is None:
        raise BuildError(
            f"torch_ext needs a C++20 compiler to build its kernels for torch {torch.__version__}, "
            f"and {compiler!r} was not found. Install g++, or set CXX."
        )
    return compiler


def _find_ninja() -> str:
    # pip's ninja is not on the PATH unless its environment is activated.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("ninja") or []:
            if file.name == "ninja" and (found := shutil.which(str(file.locate()))):
                return found
    if found := shutil.which("ninja"):
        return found
    raise BuildError("torch_ext needs ninja to build its kernels: run `pip install ninja`.")


def _quote(path: Path) -> str:
    return shlex.quote(str(path)).replace("$", "$$")


def _ninja_file(files: list[str]) -> str:
    torch_root = Path(torch.__file__).parent
    # conda keeps some of the headers that torch includes under the prefix.
    headers = [
        torch_root / "include",
        Path(sysconfig.get_path("include")),
        Path(sys.prefix, "include"),
    ]
    includes = " ".join(f"-isystem {_quote(folder)}" for folder in headers)
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={environment()['cxx11_abi']}"

    units = [
        (f"{name}.o", name, KERNEL_FLAGS if name.startswith("cpu/") else GLUE_FLAGS)
        for name in files
        if name.endswith(".cpp")
    ]
    if platform.machine() == "x86_64":
        # After the baseline, so that the linker keeps its copy of any shared inline function.
        units += [
            (f"{HOT_LOOPS}.{isa}.o", HOT_LOOPS, f"{KERNEL_FLAGS} -DEXT_ISA={isa} {flags}")
            for isa, flags in X86_FLAGS.items()
        ]
    lines = [
        f"cxx = {_find_compiler()}",
        f"common = {COMPILE_FLAGS} {abi} -Icsrc {includes}",
        f"libraries = -L{_quote(torch_root / 'lib')} {TORCH_LIBRARIES}",
        "rule compile",
        "  command = $cxx $common $flags -MMD -MF $out.d -c $in -o $out",
        "  depfile = $out.d",
        "  deps = gcc",
        "  description = $out",
        "rule link",
        "  command = $cxx -shared -fopenmp $in $libraries -o $out",
        "  description = $out",
        *(f"build {out}: compile csrc/{name}\n  flags = {flags}" for out, name, flags in units),
        f"build {LIBRARY}: link {' '.join(out for out, _, _ in units)}",
    ]
    return "\n".join(lines) + "\n"


def _run_ninja(workspace: Path, lock: int) -> None:
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    # ninja inherits the lock: if only Python is killed, the next build waits for the orphan.
    # Its output goes to stderr, since the importing program owns stdout.
    finished = subprocess.run(
        [_find_ninja(), "-j", jobs], cwd=workspace, pass_fds=[lock], stdout=2, check=False
    )
    if finished.returncode != 0:
        raise BuildError(
            f"torch_ext failed to build for torch {torch.__version__} in {workspace}; the "
            "compiler's output is above. It needs g++ 11 or later and Python's headers."
        )
