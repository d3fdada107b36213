"""Loads a binary built for this very torch, building one first if there is none."""

import contextlib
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


def find_sources() -> Path:
    """The C++ sources: inside an installed package, beside it in a checkout."""
    installed = PACKAGE / "csrc"
    return installed if installed.is_dir() else PACKAGE.parent / "csrc"


def find_or_build() -> Path:
    """The folder of a matching binary. Another torch's can abort the process as it loads."""
    sources = find_sources()
    # A machine that only runs the CUDA kernels needs no toolkit, so look for none yet.
    if not toolkit.why_unwanted() and (found := _find(recipe.describe(sources, with_cuda=True))):
        return found
    cuda, choice = recipe.choose_toolkit()
    wanted = recipe.describe(sources, with_cuda=cuda is not None)
    if found := _find(wanted):
        return found

    cached = recipe.cache_root() / recipe.folder_name(wanted)
    reason = _why_build(wanted, cached)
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
    _check_no_other_library(folder / recipe.OPERATORS_LIBRARY)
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


def _find(wanted: dict[str, str]) -> Path | None:
    shipped = recipe.read_record(SHIPPED)
    # An image often names its architectures only while it is built.
    if shipped and shipped.get("gpus") != recipe.NO_GPUS and wanted["gpus"] == DEFAULT_GPUS:
        shipped["gpus"] = DEFAULT_GPUS
    if shipped == wanted and recipe.has_intact_binary(SHIPPED):
        return SHIPPED
    cached = recipe.cache_root() / recipe.folder_name(wanted)
    pruning.mark_as_used(cached)  # first, so that no other process prunes what this one finds
    is_usable = recipe.read_record(cached) == wanted and recipe.has_intact_binary(cached)
    return cached if is_usable else None


def _why_build(wanted: dict[str, str], cached: Path) -> str:
    if (cached / recipe.RECORD).exists():
        return "the cached binary is damaged"
    if not SHIPPED.exists():
        return f"no binary for torch {wanted['torch']} yet"
    shipped = recipe.read_record(SHIPPED)
    if shipped is None or shipped == wanted:
        return "the installed binary is damaged"
    changes = (
        f"{key} {shipped.get(key)}, not {value}"
        for key, value in {"flags": None, **wanted}.items()
        if shipped.get(key) != value
    )
    return f"the installed binary is for {'; '.join(changes)}"
