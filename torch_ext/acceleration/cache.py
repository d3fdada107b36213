"""The pool of large freed CPU outputs, which later calls reuse."""

from torch_ext._core.native import direct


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


# Otherwise the library would read the setting, and raise for a bad one, only at its first use.
direct.set_pool_bound(direct.pool_bound_from_environment())
