"""The pool of large freed CPU outputs, which later calls reuse."""

import os

from torch_ext._native import direct

_SETTING, _DEFAULT_MIB, _MOST_MIB = "TORCH_EXT_POOL_MB", 256, 2**30


def empty_cache() -> None:
    """Returns to the system the freed CPU outputs that are kept for reuse.

    `TORCH_EXT_POOL_MB`, which is read at import, bounds them: 256 by default, and 0 for none.

    Returns:
        None. Tensors in use are not affected.

    Example:
        >>> len(torch_ext.range(2**20))
        1048576
        >>> torch_ext.empty_cache()
    """
    direct.empty_pool()


def _bound_in_bytes() -> int:
    text = os.environ.get(_SETTING) or str(_DEFAULT_MIB)
    if not text.isdecimal() or int(text) > _MOST_MIB:
        raise ValueError(
            f"torch_ext: {_SETTING} is {text!r}; it must be a whole number from 0 to {_MOST_MIB}"
        )
    return int(text) << 20


direct.set_pool_bound(_bound_in_bytes())
