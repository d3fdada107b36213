"""Loads the native library as `direct`, or a substitute if there is no binary.

Its functions, the *direct entries*, skip the boxing of `torch.ops` and take every argument by
position. They return `NotImplemented` for calls that must go through `torch.ops`: those with tensor
subclasses, torch function modes or symbolic values.
"""

import warnings
from typing import Any

from torch_ext._build import loader, recipe
from torch_ext._core import reimport

recipe.check_torch_version()
WHY_NO_KERNELS = recipe.why_no_binary()
HAS_KERNELS = WHY_NO_KERNELS is None

direct: Any
if HAS_KERNELS:
    direct = loader.load()
else:
    from torch_ext._core import no_entries, schemas

    warnings.warn(
        f"torch_ext: {WHY_NO_KERNELS}, so its operators run as stock ones, and more slowly",
        RuntimeWarning,
        stacklevel=1,
    )
    schemas.define_operators(loader.find_sources())
    direct = no_entries.NoEntries()
reimport.note_operators_registered()
