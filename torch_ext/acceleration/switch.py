"""`accelerate`: our kernels and our arena behind PyTorch's own CPU operators."""

from typing import NamedTuple

from torch_ext._core import arguments
from torch_ext._core.native import direct
from torch_ext.collation import unchanged


class Counts(NamedTuple):
    """The calls of one operator, and the bytes of their results."""

    served_calls: int
    served_bytes: int
    declined_calls: int
    declined_bytes: int


def _switch(enabled: bool) -> bool:
    """Returns the previous setting."""
    unchanged.set_enabled(enabled)
    return direct.set_accelerated(enabled)


class accelerate:
    """Makes stock PyTorch faster on the CPU, with the same results.

    Large tensors reuse freed memory, and operators that move data, such as `cat`, `x[i]` and
    `index_add_`, run on our kernels. The workers of a `DataLoader` with the default `collate_fn`
    reuse their shared memory. It holds for the whole process, and so for libraries too. Bits,
    strides, gradients, errors and warnings stay stock's. As a context manager it restores the
    previous setting.

    Args:
        enabled: `False` turns it off again.

    Returns:
        A context manager, which a plain call may ignore.

    Raises:
        RuntimeError: `enabled` is not a bool.

    Example:
        >>> with torch_ext.accelerate():
        ...     torch.cat([torch.tensor([1, 2]), torch.tensor([3])])
        tensor([1, 2, 3])
    """

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            described = arguments.describe(enabled)
            raise RuntimeError(f"torch_ext.accelerate: enabled is {described}; it must be a bool")
        self._previous: bool = _switch(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self._previous)

    @staticmethod
    def counts() -> dict[str, Counts]:
        """For each operator, what this process has served and declined while it was on."""
        return {name: Counts(*numbers) for name, *numbers in direct.acceleration_counts()}
