"""Loads a binary built for this very torch, building one first if there is none."""

import contextlib
import ctypes
import filecmp
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import torch

from torch_ext._build import pruning, recipe, toolkit

PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = PACKAGE / "_binary"
DEFAULT_GPUS = toolkit.DEFAULT_ARCHITECTURES

Record = dict[str, str]


def find_sources() -> Path:
    """The C++ sources: inside an installed package, beside it in a checkout."""
    installed = PACKAGE / "csrc"
    return installed if installed.is_dir() else PACKAGE.parent / "csrc"


def find_or_build(link_error: OSError | None = None) -> Path:
    """The folder of a matching binary. Another torch's can abort the process as it loads.

    With the `link_error` that the installed binary gave, that one is passed over.
    """
    sources = find_sources()
    shipped = None if link_error else _read_shipped_record()
    # A machine that only runs the CUDA kernels needs no toolkit, so look for none yet.
    with_cuda = None if toolkit.why_unwanted() else recipe.describe(sources, with_cuda=True)
    if with_cuda and (found := _find(with_cuda, shipped)):
        return found
    cuda, choice = recipe.choose_toolkit()
    # The architectures that were asked for cannot be built, and the default ones serve any GPU.
    if with_cuda and not cuda and _is_shipped({**with_cuda, "gpus": DEFAULT_GPUS}, shipped):
        return SHIPPED
    wanted = recipe.describe(sources, with_cuda=cuda is not None)
    if found := _find(wanted, shipped):
        return found

    cached = recipe.cache_root() / recipe.folder_name(wanted)
    reason = _why_build(wanted, cached, link_error)
    print(f"torch_ext: {reason}; building one, once, into {cached}", file=sys.stderr)
    print(f"torch_ext: it will have {choice}", file=sys.stderr)
    try:
        recipe.build(sources, cached, cuda)
    except OSError as error:
        raise recipe.BuildError(
            f"torch_ext could not build into {cached}: {error}. {recipe.CACHE_ADVICE}"
        ) from error
    return cached


def load() -> ModuleType:
    """Registers the C++ operators and returns the module of direct entry points."""
    folder = find_or_build()
    link_error = _link(folder)
    if link_error and folder == SHIPPED:
        folder = find_or_build(link_error)
        link_error = _link(folder)
    if link_error:
        raise recipe.BuildError(
            f"torch_ext cannot load the binary that it built: {link_error}. If the compiler is "
            f"newer than the libstdc++ that Python loads, update that library, or delete {folder} "
            "and set CXX to an older compiler."
        )
    spec = importlib.util.spec_from_file_location("torch_ext._C", folder / recipe.LIBRARY)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with contextlib.suppress(recipe.BuildError):  # an installed binary needs no cache
        pruning.prune(recipe.cache_root())
    return module


def _check_no_other_library(ours: Path) -> None:
    """The module would bind to any loaded library of that name, whatever it was built from."""
    for path in map(Path, torch.ops.loaded_libraries):
        if path.name == ours.name and not filecmp.cmp(path, ours, shallow=False):
            raise ImportError(
                f"torch_ext needs {ours}, but torch.ops.load_library has loaded another build, "
                f"{path}. Restart Python, and leave that call out."
            )


def _link(folder: Path) -> OSError | None:
    """Loads the libraries, or returns the dynamic linker's reason not to.

    It alone knows whether this process's glibc and libstdc++ are new enough. It checks both
    libraries before it runs any of their code, so another binary can be loaded after a refusal.
    """
    _check_no_other_library(folder / recipe.OPERATORS_LIBRARY)
    try:
        ctypes.CDLL(str(folder / recipe.LIBRARY))
    except OSError as error:
        return error
    return None


def _read_shipped_record() -> Record | None:
    """The installed binary's record, as if it had been built on this C library: `_link` decides."""
    record = recipe.read_record(SHIPPED)
    return record and {**record, "libc": recipe.environment()["libc"]}


def _is_shipped(wanted: Record, shipped: Record | None) -> bool:
    return shipped == wanted and recipe.has_intact_binary(SHIPPED)


def _find(wanted: Record, shipped: Record | None) -> Path | None:
    # An image often names its architectures only while it is built.
    if shipped and shipped.get("gpus") != recipe.NO_GPUS and wanted["gpus"] == DEFAULT_GPUS:
        shipped = {**shipped, "gpus": DEFAULT_GPUS}
    if _is_shipped(wanted, shipped):
        return SHIPPED
    cached = recipe.cache_root() / recipe.folder_name(wanted)
    pruning.mark_as_used(cached)  # first, so that no other process prunes what this one finds
    is_usable = recipe.read_record(cached) == wanted and recipe.has_intact_binary(cached)
    return cached if is_usable else None


def _why_build(wanted: Record, cached: Path, link_error: OSError | None) -> str:
    if (cached / recipe.RECORD).exists():
        return "the cached binary is damaged"
    if link_error:
        return f"the installed binary cannot be loaded on this system ({link_error})"
    if not SHIPPED.exists():
        return f"no binary for torch {wanted['torch']} yet"
    shipped = _read_shipped_record()
    if not shipped or (
        {**shipped, "gpus": wanted["gpus"]} == wanted and not recipe.has_intact_binary(SHIPPED)
    ):
        return "the installed binary is damaged, or was changed by more than `strip`"
    changes = (
        f"{key} {shipped.get(key)}, not {value}"
        for key, value in {"flags": None, **wanted}.items()
        if shipped.get(key) != value
    )
    return f"the installed binary is for {'; '.join(changes)}"
