"""Loads a binary built for this very torch, building one first if there is none."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from torch_ext._build import recipe

PACKAGE = Path(__file__).resolve().parents[1]


def find_sources() -> Path:
    """The C++ sources: inside an installed package, beside it in a checkout."""
    installed = PACKAGE / "csrc"
    return installed if installed.is_dir() else PACKAGE.parent / "csrc"


def find_or_build() -> Path:
    """The folder of a matching binary. Another torch's can abort the process as it loads."""
    sources = find_sources()
    wanted = recipe.describe(sources)
    shipped = recipe.read_record(PACKAGE / "_binary")
    if shipped == wanted:
        return PACKAGE / "_binary"

    cached = recipe.cache_root() / recipe.folder_name(wanted)
    if recipe.read_record(cached) != wanted:
        reason = _explain_mismatch(shipped, wanted)
        print(f"torch_ext: {reason}; building one, once, into {cached}", file=sys.stderr)
        try:
            recipe.build(sources, cached)
        except OSError as error:
            raise recipe.BuildError(
                f"torch_ext could not build into {cached}: {error}. "
                "Set TORCH_EXT_CACHE to a folder you can write to."
            ) from error
    return cached


def load() -> ModuleType:
    """Registers the C++ operators and returns the module of direct entry points."""
    spec = importlib.util.spec_from_file_location("torch_ext._C", find_or_build() / recipe.LIBRARY)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explain_mismatch(shipped: dict[str, str] | None, wanted: dict[str, str]) -> str:
    if shipped is None:
        return f"no binary for torch {wanted['torch']} yet"
    changes = (
        f"{key} {shipped.get(key)}, not {value}"
        for key, value in wanted.items()
        if shipped.get(key) != value
    )
    return f"the installed binary is for {'; '.join(changes)}"
