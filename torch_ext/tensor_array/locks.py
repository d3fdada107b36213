"""The locks that make each call on a `TensorArray` atomic among threads.

A store gets its lock from a table at its first eager call, because Dynamo cannot make a lock, and
because stores that share an array's state must share its lock.
"""

import os
from threading import RLock

from torch_ext.tensor_array.fixed import FixedStore
from torch_ext.tensor_array.stores import Store

# Unrelated arrays that hash to one lock block each other needlessly. A prime count spreads their
# aligned addresses evenly.
_LOCKS = [RLock() for _ in range(509)]


def assign_lock(store: Store) -> RLock:
    # The key must outlive the store: an array without a capacity switches stores as gradients come
    # and go, but keeps its origin.
    shared = store.length if isinstance(store, FixedStore) else store.origin
    store.lock = lock = _LOCKS[id(shared) % len(_LOCKS)]
    return lock


def _release_all() -> None:
    """The threads that held locks in the parent do not exist in a forked child."""
    for lock in _LOCKS:
        lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
