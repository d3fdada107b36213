"""The one recipe for the native library, used by `setup.py` and by the loader.

This folder imports nothing else from the package, so that `setup.py` can run it before a binary
exists. It drives ninja itself because `torch.utils.cpp_extension` has no per-file flags, which the
instruction sets need, and leaves a stale lock when killed.
"""

import contextlib
import glob
import hashlib
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import torch

from . import checksums, rules, toolkit

OPERATORS_LIBRARY, LIBRARY = rules.OPERATORS_LIBRARY, rules.LIBRARY
LIBRARIES = (OPERATORS_LIBRARY, LIBRARY)  # together, a binary
RECORD = "build.json"
NO_GPUS = "none"
OLDEST_TORCH = "2.11"
CACHE_ADVICE = "Set TORCH_EXT_CACHE to a folder you can write to."


class BuildError(ImportError):
    """The native library could not be built."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} To run without kernels, more slowly, set TORCH_EXT_NATIVE=0.")


def check_torch_version() -> None:
    if torch.__version__ < f"{OLDEST_TORCH}.0.dev0":
        raise ImportError(
            f"torch_ext needs torch {OLDEST_TORCH} or later, and this is {torch.__version__}."
        )


def why_no_binary() -> str | None:
    """The reason to do without the native library, if any."""
    setting = os.environ.get("TORCH_EXT_NATIVE") or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"torch_ext: TORCH_EXT_NATIVE is {setting!r}; it must be 0 or 1")
    if setting == "0":
        return "TORCH_EXT_NATIVE is 0"
    if sys.platform != "linux":
        return f"its kernels build only on Linux, and this is {sys.platform}"
    return None


def cache_root() -> Path:
    if chosen := os.environ.get("TORCH_EXT_CACHE"):
        return Path(chosen).expanduser().absolute()
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torch_ext")
    except RuntimeError:  # a container's user may have no home
        raise BuildError(f"torch_ext has no home folder to build in. {CACHE_ADVICE}") from None


def environment() -> dict[str, str]:
    """What a binary is tied to, apart from its sources."""
    return {
        "torch": str(torch.__version__),
        "torch_commit": torch.version.git_version,
        "cuda": str(torch.version.cuda),
        "cxx11_abi": str(int(torch.compiled_with_cxx11_abi())),
        "python": sysconfig.get_config_var("SOABI"),
        "libc": " ".join(platform.libc_ver()),
        **({"flags": flags} if (flags := rules.extra_flags()) else {}),
    }


def describe(sources: Path, *, with_cuda: bool) -> dict[str, str]:
    """The record that a binary must carry to be loaded here."""
    check_torch_version()
    digest = hashlib.sha256(b"".join(Path(x).read_bytes() for x in (__file__, rules.__file__)))
    for name, text in _read_sources(sources).items():
        digest.update(f"{name}:{len(text)}:".encode() + text)
    gpus = toolkit.architectures() if with_cuda else NO_GPUS
    return {**environment(), "gpus": gpus, "sources": digest.hexdigest()[:16]}


def choose_toolkit() -> tuple[toolkit.Toolkit | None, str]:
    """The toolkit to build with, if any, and the choice in words."""
    try:
        cuda = toolkit.find()
    except toolkit.NoToolkitError as error:
        return None, f"no CUDA kernels, because {error}"
    return cuda, f"CUDA kernels by {cuda.nvcc[0]}"


def folder_name(record: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    return f"torch-{record['torch']}-{digest[:12]}"


def read_record(folder: Path) -> dict[str, str] | None:
    """The record of the finished binary in `folder`, if there is one. Neither is checked."""
    try:
        record = json.loads((folder / RECORD).read_text())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and (folder / LIBRARY).is_file() else None


def has_intact_binary(folder: Path) -> bool:
    return all(checksums.is_intact(folder / name) for name in LIBRARIES)


def publish(libraries: dict[str, bytes], record: dict[str, str], destination: Path) -> None:
    """The record goes last: a binary without one is never loaded."""
    for name, content in libraries.items():
        _write_if_changed(destination / name, content)
        checksums.record(destination / name)
    _write_if_changed(destination / RECORD, json.dumps(record, indent=2).encode())


def build(sources: Path, destination: Path, cuda: toolkit.Toolkit | None) -> None:
    """Puts a binary and its record in `destination`, unless another process just did."""
    record = describe(sources, with_cuda=cuda is not None)
    workspace = cache_root() / "objects" / (folder_name(environment()) + "-cuda" * bool(cuda))
    with _locked(workspace) as lock:
        if read_record(destination) == record and has_intact_binary(destination):
            return
        files = _read_sources(sources)
        for name, text in files.items():
            _write_if_changed(workspace / "csrc" / name, text)
        _check_tools()
        _write_if_changed(workspace / "build.ninja", rules.ninja_file(list(files), cuda).encode())
        if not _run_ninja(workspace, lock):
            raise BuildError(
                f"torch_ext failed to build for torch {torch.__version__} in {workspace}; the "
                "compiler's output is above. It needs g++ 11 or clang++ 14, or later. If a file "
                "in that folder is damaged, delete the folder."
                + " Set TORCH_EXT_CUDA=0 to build without the CUDA kernels."
                * (cuda is not None)
            )
        publish({name: (workspace / name).read_bytes() for name in LIBRARIES}, record, destination)


def _read_sources(sources: Path) -> dict[str, bytes]:
    return read_files(sources, (".cpp", ".h", ".cu", ".cuh", ".inc"))


def read_files(folder: Path, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    """By relative path. Every import does this, and `pathlib` would more than double its time."""
    files = {}
    for name in sorted(glob.glob("**/*.*", root_dir=folder, recursive=True)):
        if name.endswith(suffixes):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                files[name] = file.read()
    return files


def _write_if_changed(path: Path, content: bytes) -> None:
    """Writes atomically. Unchanged files keep their time, so ninja rebuilds by content."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave a record beside half a binary
    partial.replace(path)


@contextlib.contextmanager
def _locked(workspace: Path) -> Iterator[int]:
    """Holds a lock that the kernel drops when its holders die, so none is ever stale."""
    import fcntl  # which Windows lacks

    workspace.mkdir(parents=True, exist_ok=True)
    with (workspace / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def _check_tools() -> None:
    compiler = toolkit.host_compiler()[0]
    if shutil.which(compiler) is None:
        raise BuildError(
            f"torch_ext needs a C++20 compiler to build its kernels for torch {torch.__version__}, "
            f"and {compiler!r} was not found. Install g++, or set CXX, for example to clang++, "
            "or install a binary wheel that was built for this torch and system."
        )
    if not (header := Path(sysconfig.get_path("include"), "Python.h")).is_file():
        raise BuildError(
            f"torch_ext needs Python's headers to build its kernels, and there is no {header}. "
            "Install them: on Debian or Ubuntu they are in python3-dev."
        )


def _find_ninja() -> str:
    # pip's ninja is not on the PATH unless its environment is activated.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("ninja") or []:
            if file.name == "ninja" and (found := shutil.which(str(file.locate()))):
                return found
    if found := shutil.which("ninja"):
        return found
    raise BuildError("torch_ext needs ninja to build its kernels: run `pip install ninja`.")


def _run_ninja(workspace: Path, lock: int) -> bool:
    """Builds what is stale, and says whether that succeeded."""
    # ninja goes by times alone. Linking is quick, and a power cut can leave an object file empty,
    # which the linker would accept.
    empty_objects = [file for file in workspace.rglob("*.o") if file.stat().st_size == 0]
    for file in (*empty_objects, *(workspace / name for name in LIBRARIES)):
        file.unlink(missing_ok=True)
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    # ninja inherits the lock: if only Python is killed, the next build waits for the orphan.
    # Its output goes to stderr, since the importing program owns stdout.
    finished = subprocess.run(
        [_find_ninja(), "-j", jobs], cwd=workspace, pass_fds=[lock], stdout=2, check=False
    )
    return finished.returncode == 0
