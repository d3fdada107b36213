"""Puts a hash of our sources in the keys of PyTorch's compile caches.

Those caches hold the results of our meta kernels and decompositions, which an upgrade may change.
"""

import hashlib
from pathlib import Path

import torch.compiler.config

from torch_ext._build import loader


def _hash_sources() -> str:
    digest = hashlib.sha256()
    csrc = loader.find_sources()
    for root, pattern in ((loader.PACKAGE, "*.py"), (csrc, "*.*")):
        for path in sorted(root.rglob(pattern)):
            digest.update(_name(root, path) + path.read_bytes())
    return digest.hexdigest()[:16]


def _name(root: Path, path: Path) -> bytes:
    return b"\0" + path.relative_to(root).as_posix().encode() + b"\0"


TAG = f"torch_ext-{_hash_sources()}"


def tag_compile_caches() -> None:
    """Keeps the user's tag. Called again while tracing, since they may have set it after import."""
    if TAG not in torch.compiler.config.cache_key_tag:
        torch.compiler.config.cache_key_tag += TAG


tag_compile_caches()
