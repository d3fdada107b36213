"""The freed CPU memory that the arena keeps for reuse."""

from typing import NamedTuple

from torch_ext._core.native import direct


class Usage(NamedTuple):
    """The arena's bytes. The last two are totals, and reused bytes needed no page fault."""

    live: int
    kept: int
    mapped: int
    allocated: int
    reused: int


def usage() -> Usage:
    return Usage(*direct.arena_usage())


def empty_cache() -> None:
    """Returns to the system the freed CPU memory that is kept for reuse.

    That is up to 256 MiB of our outputs, or under `accelerate` up to the most that large tensors
    have taken at once. `TORCH_EXT_POOL_MB`, which is read at import, sets another bound.

    Returns:
        None. Tensors in use are not affected.

    Example:
        >>> len(torch_ext.range(2**20))
        1048576
        >>> torch_ext.empty_cache()
    """
    direct.empty_cache()


# Otherwise the library would read the setting, and raise for a bad one, only at its first use.
direct.set_cache_bound(direct.cache_bound_from_environment())
