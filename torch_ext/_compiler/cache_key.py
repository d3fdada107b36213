"""Puts a hash of our sources in the keys of PyTorch's compile caches.

Those caches hold the results of our meta kernels and decompositions, which an upgrade may change.
"""

import hashlib
from pathlib import Path

import torch.compiler.config

from torch_ext._build import loader, recipe
from torch_ext._core.native import HAS_KERNELS, direct


def _hash_sources() -> str:
    """Hashes the Python sources. The binary's record already has a hash of the C++ sources."""
    record = recipe.read_record(Path(direct.__file__).parent) if HAS_KERNELS else None
    digest = hashlib.sha256((record or {}).get("sources", "").encode())
    for name, text in recipe.read_files(loader.PACKAGE, (".py",)).items():
        digest.update(f"\0{name}\0".encode() + text)
    return digest.hexdigest()[:16]


TAG = f"torch_ext-{_hash_sources()}"


def tag_compile_caches() -> None:
    """Appends to the user's tag. The user may set that at any time, so this runs at each trace."""
    if TAG not in torch.compiler.config.cache_key_tag:
        torch.compiler.config.cache_key_tag += TAG
